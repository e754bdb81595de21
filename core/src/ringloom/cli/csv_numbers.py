"""Reads numbers as spreadsheets show them. A file has one decimal mark, which is never guessed."""

import contextlib
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringloom.cli.csv_cells import show
from ringloom.errors import FormatError
from ringloom.values.sparse import Floats

_MARK_NAMES = {".": "point", ",": "comma"}
_BOOLEANS = {"true": 1.0, "false": 0.0}
_CURRENCY = "[$\u00a3\u00a5\u20a0-\u20bf]"
_SIGN = "[-+\u2212]"
_GROUPING = " '\u00a0\u2009\u202f\u2019"  # spaces and apostrophes
_STARTS_AS_NUMBER = re.compile(rf"(?:{_SIGN}|{_CURRENCY}|[\s(<>~.,'])*\d")
_NO_VALUE = re.compile(r"[-+]?(?:nan|inf|infinity)|n/?a|<na>|null|none|[-?.]+|#\S+[!?]|#n/a|##+")


def _number_pattern(mark: str, other_mark: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?P<group>[{other_mark}{_GROUPING}])\d{{3}}(?:(?P=group)\d{{3}})*"
    return re.compile(
        rf"(?P<sign>{_SIGN})?(?:(?P<prefix>{_CURRENCY})\s*(?(sign)|(?P<late_sign>{_SIGN})?))?"
        rf"(?=[{mark}]?\d)(?P<whole>{grouped}|\d*)(?:[{mark}](?P<fraction>\d*))?"
        rf"(?:[eE](?P<exponent>[-+]?\d{{1,4}}))?(?(prefix)|\s*(?P<suffix>%|{_CURRENCY})?)"
    )


_NUMBERS = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
_PLAIN = {mark: re.compile(rf"[-+0-9eE{mark} ]*") for mark in _NUMBERS}


@dataclass(frozen=True)
class Number:
    """`unit` is a percent or currency sign, or empty. The value of 12% is 0.12."""

    value: float
    unit: str = ""


def parse_number(cell: str, mark: str) -> Number | None:
    cell = cell.strip()
    if cell.lower() in _BOOLEANS:
        return Number(_BOOLEANS[cell.lower()])
    if not (parts := _NUMBERS[mark].fullmatch(cell)):
        return None
    unit = parts["prefix"] or parts["suffix"] or ""
    sign = "" if (parts["sign"] or parts["late_sign"]) in (None, "+") else "-"
    whole = parts["whole"].replace(parts["group"] or "", "")
    exponent = int(parts["exponent"] or 0) - (2 if unit == "%" else 0)
    value = float(f"{sign}0{whole}.{parts['fraction'] or 0}e{exponent}")
    return Number(value, unit) if math.isfinite(value) else None


def looks_like_data(cell: str) -> bool:
    """Whether a cell is a value, even a spoilt or a missing one, rather than a name."""
    cell = cell.strip().lower()
    return bool(cell in _BOOLEANS or _STARTS_AS_NUMBER.match(cell) or _NO_VALUE.fullmatch(cell))


@dataclass(frozen=True)
class TextTable:
    """Cells that should all be numbers. Errors call column j `titles[j]`."""

    cells: NDArray[Any]
    lines: NDArray[np.int64]
    titles: Sequence[str]

    def numbers(self, decimal: str | None, comma_separated: bool) -> Floats:
        mark, reason = (decimal, "--decimal") if decimal else self._decimal_mark(comma_separated)
        columns = [self._column(index, mark, reason) for index in range(len(self.titles))]
        return np.stack(columns, axis=1)

    def _cell(self, row: int, column: int) -> str:
        cell = self.cells[row, column].strip()
        return f"line {self.lines[row]}, column {self.titles[column]}: {show(cell)}"

    def _decimal_mark(self, comma_separated: bool) -> tuple[str, str]:
        """Return the mark of the first number that can be read in only one way, and its place."""
        doubtful = None
        for row, cells in enumerate(self.cells):
            for column, cell in enumerate(cells):
                if "." not in cell and "," not in cell:
                    continue
                marks = [mark for mark in _NUMBERS if parse_number(cell, mark)]
                if len(marks) == 1:
                    return marks[0], f"{show(cell.strip())} on line {self.lines[row]}"
                # Where commas separate the cells, a point is the decimal mark by convention.
                if marks and not doubtful and ("," in cell or not comma_separated):
                    doubtful = self._cell(row, column)
        if doubtful:
            raise FormatError(
                f"{doubtful} is ambiguous, since its mark may set off decimals or thousands, and "
                "no other number shows which. Pass --decimal . or --decimal ,"
            )
        return ".", "the separator"

    def _column(self, column: int, mark: str, reason: str) -> Floats:
        cells = self.cells[:, column]
        if _PLAIN[mark].fullmatch("".join(cells)):  # the usual case, and many times faster
            with contextlib.suppress(ValueError):
                values = np.array([float(cell.replace(",", ".")) for cell in cells])
                if np.isfinite(values).all():
                    return values
        numbers = [self._number(row, column, mark, reason) for row in range(len(cells))]
        self._check_units(column, [number.unit for number in numbers])
        return np.array([number.value for number in numbers])

    def _number(self, row: int, column: int, mark: str, reason: str) -> Number:
        cell = self.cells[row, column]
        if number := parse_number(cell, mark):
            return number
        if any(parse_number(cell, other) for other in _NUMBERS):
            problem = (
                f"does not fit the decimal {_MARK_NAMES[mark]} that {reason} implies. Write all "
                "numbers with the same decimal mark"
            )
        elif not cell.strip() or _NO_VALUE.fullmatch(cell.strip().lower()):
            problem = "is a missing value. Fill it in, or delete the line"
        else:
            problem = "is not a number. Correct it, or delete the line"
        raise FormatError(f"{self._cell(row, column)} {problem}")

    def _check_units(self, column: int, units: list[str]) -> None:
        """A currency sign may be left out, but 15 beside 12% may mean 15 or 0.15."""
        first = next((row for row, unit in enumerate(units) if unit), 0)
        allowed = ("%",) if units[first] == "%" else (units[first], "")
        for row, unit in enumerate(units):
            if unit not in allowed:
                raise FormatError(
                    f"{self._cell(row, column)} is not in {units[first]}, as line "
                    f"{self.lines[first]} is. Write the whole column in one unit"
                )
