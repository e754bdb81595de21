"""Converts CSV cells to numbers, in the formats that spreadsheets write.

Examples are `1,234.5`, `1.234,5`, `12%`, `$12` and `TRUE`. All numbers in a file must use the same
decimal mark, called `mark` below. Unless `--decimal` gives the mark, it is detected from the
numbers. A number such as `1,234` fits both marks, and is refused if no other number decides,
because a wrong guess would change it by a factor of 1,000. The exception is a comma-separated file,
where `1.234` is taken to have a decimal point unless another number shows otherwise.
"""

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
# These spaces and apostrophes may separate groups of thousands.
_GROUP_MARKS = " '\u00a0\u2009\u202f\u2019"
_STARTS_AS_NUMBER = re.compile(rf"(?:{_SIGN}|{_CURRENCY}|[\s(<>~.,'])*\d")
# This matches placeholders for a missing value, such as `NaN`, `n/a` and a spreadsheet's `#DIV/0!`.
_NO_VALUE = re.compile(r"[-+]?(?:nan|inf|infinity)|n/?a|<na>|null|none|[-?.]+|#\S+[!?]|#n/a|##+")


def _number_pattern(mark: str, other_mark: str) -> re.Pattern[str]:
    """Return the pattern for a number with the decimal mark `mark`.

    `other_mark` may separate thousands. The number may have a sign, an exponent, and either a
    currency sign before it or a currency or percent sign after it.
    """
    grouped = rf"[1-9]\d{{0,2}}(?P<group>[{other_mark}{_GROUP_MARKS}])\d{{3}}(?:(?P=group)\d{{3}})*"
    return re.compile(
        rf"(?P<sign>{_SIGN})?(?:(?P<prefix>{_CURRENCY})\s*(?(sign)|(?P<late_sign>{_SIGN})?))?"
        rf"(?=[{mark}]?\d)(?P<whole>{grouped}|\d*)(?:[{mark}](?P<fraction>\d*))?"
        rf"(?:[eE](?P<exponent>[-+]?\d{{1,4}}))?(?(prefix)|\s*(?P<suffix>%|{_CURRENCY})?)"
    )


_NUMBER_PATTERNS = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
# For each mark, this matches text with only the characters of numbers that `float` can read once a
# decimal comma is replaced by a point.
_BARE_NUMBERS = {mark: re.compile(rf"[-+0-9eE{mark} ]*") for mark in _NUMBER_PATTERNS}


@dataclass(frozen=True)
class Number:
    """A parsed cell. `unit` is its percent or currency sign, if any. The `value` of 12% is 0.12."""

    value: float
    unit: str = ""


def parse_number(cell: str, mark: str) -> Number | None:
    """Parse a cell, taking `mark` as the decimal mark. Return None if it is not a finite number."""
    cell = cell.strip()
    if cell.lower() in _BOOLEANS:
        return Number(_BOOLEANS[cell.lower()])
    if not (parts := _NUMBER_PATTERNS[mark].fullmatch(cell)):
        return None
    unit = parts["prefix"] or parts["suffix"] or ""
    sign = "" if (parts["sign"] or parts["late_sign"]) in (None, "+") else "-"
    whole = parts["whole"].replace(parts["group"] or "", "")
    exponent = int(parts["exponent"] or 0) - (2 if unit == "%" else 0)
    value = float(f"{sign}0{whole}.{parts['fraction'] or 0}e{exponent}")
    return Number(value, unit) if math.isfinite(value) else None


def looks_like_data(cell: str) -> bool:
    """Return whether a cell looks like a value, even a malformed or missing one, and not a name."""
    cell = cell.strip().lower()
    return bool(cell in _BOOLEANS or _STARTS_AS_NUMBER.match(cell) or _NO_VALUE.fullmatch(cell))


@dataclass(frozen=True)
class TextTable:
    """A `[row, column]` array of text cells that should all be numbers.

    Error messages refer to row i by its line number `lines[i]`, and to column j as `titles[j]`.
    """

    cells: NDArray[Any]
    lines: NDArray[np.int64]
    titles: Sequence[str]

    def numbers(self, decimal: str | None, comma_separated: bool) -> Floats:
        """Return the cells as numbers, or raise a `FormatError` that names a bad cell.

        `decimal` is the decimal mark, or None to detect it. `comma_separated` says that commas
        separate the file's cells.
        """
        mark, reason = (
            (decimal, "--decimal") if decimal else self._detect_decimal_mark(comma_separated)
        )
        columns = [self._parse_column(index, mark, reason) for index in range(len(self.titles))]
        return np.stack(columns, axis=1)

    def _describe_cell(self, row: int, column: int) -> str:
        """Return a cell's line, column and text, to start an error message with."""
        cell = self.cells[row, column].strip()
        return f"line {self.lines[row]}, column {self.titles[column]}: {show(cell)}"

    def _detect_decimal_mark(self, comma_separated: bool) -> tuple[str, str]:
        """Return the file's decimal mark, and the evidence for it, as a phrase for errors.

        The first number that is valid with only one of the two marks decides.
        """
        ambiguous = None
        for row, cells in enumerate(self.cells):
            for column, cell in enumerate(cells):
                if "." not in cell and "," not in cell:
                    continue
                marks = [mark for mark in _NUMBER_PATTERNS if parse_number(cell, mark)]
                if len(marks) == 1:
                    return marks[0], f"{show(cell.strip())} on line {self.lines[row]}"
                # Where commas separate the cells, a point is the decimal mark by convention.
                if marks and not ambiguous and ("," in cell or not comma_separated):
                    ambiguous = self._describe_cell(row, column)
        if ambiguous:
            raise FormatError(
                f"{ambiguous} is ambiguous, since its point or comma may separate decimals or "
                "thousands, and no other number shows which. Pass --decimal . or --decimal ,"
            )
        return ".", "the default"

    def _parse_column(self, column: int, mark: str, reason: str) -> Floats:
        """Return one column as numbers. `reason` says what implies `mark`, for error messages."""
        cells = self.cells[:, column]
        # Most columns have no units or thousands separators, and `float` reads those many times
        # faster.
        if _BARE_NUMBERS[mark].fullmatch("".join(cells)):
            with contextlib.suppress(ValueError):
                values = np.array([float(cell.replace(",", ".")) for cell in cells])
                if np.isfinite(values).all():
                    return values
        numbers = [self._parse_cell(row, column, mark, reason) for row in range(len(cells))]
        self._check_units(column, [number.unit for number in numbers])
        return np.array([number.value for number in numbers])

    def _parse_cell(self, row: int, column: int, mark: str, reason: str) -> Number:
        cell = self.cells[row, column]
        if number := parse_number(cell, mark):
            return number
        if any(parse_number(cell, other) for other in _NUMBER_PATTERNS):
            problem = (
                f"does not fit the decimal {_MARK_NAMES[mark]} that {reason} implies. Write all "
                "numbers with the same decimal mark"
            )
        elif not cell.strip() or _NO_VALUE.fullmatch(cell.strip().lower()):
            problem = "is a missing value. Fill it in, or delete the line"
        else:
            problem = "is not a number. Correct it, or delete the line"
        raise FormatError(f"{self._describe_cell(row, column)} {problem}")

    def _check_units(self, column: int, units: list[str]) -> None:
        """Refuse a column that mixes units.

        Cells may omit the column's currency sign. They may not omit its percent sign, because 15
        next to 12% could mean either 15 or 0.15.
        """
        first = next((row for row, unit in enumerate(units) if unit), 0)
        allowed = ("%",) if units[first] == "%" else (units[first], "")
        for row, unit in enumerate(units):
            if unit not in allowed:
                raise FormatError(
                    f"{self._describe_cell(row, column)} is not in {units[first]}, but the cell on "
                    f"line {self.lines[first]} is. Write the whole column in one unit"
                )
