"""Finds where a CSV file's data starts, and which of its columns a model takes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ringloom.cli.csv_cells import Sheet, name_key, show
from ringloom.cli.csv_numbers import looks_like_data
from ringloom.errors import FormatError

_MAX_TITLE_ROWS = 100
_INDEX_NAMES = ("", "Unnamed: 0")  # as pandas saves an index, and as it saves that file again


@dataclass(frozen=True)
class Selection:
    """The rows of data, and the positions of the model's columns with their titles for errors."""

    data: Sheet
    positions: list[int]
    titles: list[str]


def select_by_name(sheet: Sheet, names: Sequence[str]) -> Selection:
    """The header is the row with the most of `names`. Titles above it are left out."""
    wanted = set(map(name_key, names))
    candidates = range(min(len(sheet.lines), _MAX_TITLE_ROWS + 1))
    start = max(candidates, key=lambda row: len(wanted & set(map(name_key, sheet.row(row)))))
    header, line = sheet.row(start), sheet.lines[start]
    matches = _matches(header, names)
    missing = [name for name, found in zip(names, matches, strict=True) if not found]
    if len(missing) == len(names):
        raise FormatError(
            f"no line names the model's columns, {show(list(names))}, and line {line} has "
            f"{show(header)}. Add a header, or pass --no-header if the file has just those "
            "columns, in that order"
        )
    if missing:
        raise FormatError(
            f"the header on line {line} lacks {len(missing)} of the model's columns: "
            f"{show(missing)}. Add them, or correct their names"
        )
    for name, found in zip(names, matches, strict=True):
        if len(found) > 1:
            raise FormatError(
                f"the header on line {line} repeats {show(name)}, in columns {found[0] + 1} and "
                f"{found[1] + 1}. Rename or delete one of them"
            )
    positions = [found[0] for found in matches]
    for row in range(start):
        if sheet.lengths[row] == len(header) > 1 and _is_mostly_data(sheet, row, positions):
            raise FormatError(
                f"line {sheet.lines[row]} has data above the header on line {line}. Move the "
                "header to the top, or delete the lines above it"
            )
    return Selection(_data(sheet.rows_from(start), True), positions, list(map(show, names)))


def select_by_position(sheet: Sheet, has_header: bool | None, any_rows: bool) -> Selection:
    """Take every column, but for a saved index and empty columns at either side.

    With `any_rows`, no count of rows will show that a header was taken for data.
    """
    start, found_header = _table_start(sheet, has_header)
    table = sheet.rows_from(start)
    first = table.row(0)
    used = [i for i, column in enumerate(table.cells.T) if any(map(str.strip, column))]
    positions = list(range(used[0], used[-1] + 1))
    if has_header is None and not found_header:
        labels = [first[i] for i in positions if i < len(first)]
        if len(labels) > 1 and labels[0] in _INDEX_NAMES and _counts_from_zero(labels[1:]):
            found_header = True
        elif any_rows and _counts_from_zero(labels):
            raise FormatError(
                f"line {table.lines[0]} counts from 0, so it may be data, or the header that "
                "pandas gives to columns with no names. Pass --header or --no-header"
            )
    data = _data(table, found_header)
    if found_header and first[positions[0]] in _INDEX_NAMES:
        del positions[0]
    titles = [show(first[i]) if found_header and first[i] else str(i + 1) for i in positions]
    return Selection(data, positions, titles)


def _matches(header: list[str], names: Sequence[str]) -> list[list[int]]:
    """Return the positions of each name. Case and spacing count only where they tell two apart."""
    exact: dict[str, list[int]] = {}
    loose: dict[str, list[int]] = {}
    for position, cell in enumerate(header):
        exact.setdefault(cell, []).append(position)
        loose.setdefault(name_key(cell), []).append(position)
    if len(set(map(name_key, names))) < len(names):
        return [exact.get(name, []) for name in names]
    return [exact.get(name.strip()) or loose.get(name_key(name), []) for name in names]


def _is_mostly_data(sheet: Sheet, row: int, positions: list[int]) -> bool:
    return 2 * sum(map(looks_like_data, sheet.cells[row, positions])) > len(positions)


def _counts_from_zero(cells: list[str]) -> bool:
    return cells == [str(number) for number in range(len(cells))]


def _table_start(sheet: Sheet, has_header: bool | None) -> tuple[int, bool]:
    """Return the first row below any titles, and whether that row is a header."""
    if has_header is False:
        return 0, False
    rows = range(min(len(sheet.lines), _MAX_TITLE_ROWS + 2))
    if has_header:
        filled = [sum(map(bool, sheet.row(row))) for row in rows]
        # A title has one cell, and a header lacks at most the name of an index.
        least = max(max(filled) - 1, min(max(filled), 2))
        return next(row for row in rows if filled[row] >= least), True
    first_data = next((row for row in rows if _has_data(sheet, row)), None)
    if first_data is None:
        raise FormatError(
            f"no line has numbers, when split at {sheet.separator!r}. Add rows of data, or pass "
            "another --separator"
        )
    above = first_data - 1
    if above >= 0 and not _is_title(sheet, above):
        return above, True
    return first_data, False


def _is_title(sheet: Sheet, row: int) -> bool:
    """A title or a note fills less than half of the last row's width, or just the first cell."""
    filled, widest = sum(map(bool, sheet.row(row))), sum(map(bool, sheet.row(-1)))
    return 2 * filled < widest or (filled == 1 < widest and bool(sheet.row(row)[0]))


def _has_data(sheet: Sheet, row: int) -> bool:
    """A note such as `Exported,2024-05-01` is no data, though it has a number."""
    values = [looks_like_data(cell) for cell in sheet.row(row) if cell]
    is_note = not values[0] and len(values) == 2 < sum(map(bool, sheet.row(-1)))
    return any(values) and not is_note


def _data(table: Sheet, has_header: bool) -> Sheet:
    """Return the rows below any header. A ragged row is refused, as its cells may have moved."""
    if len(ragged := np.flatnonzero(table.lengths != table.lengths[0])):
        raise FormatError(
            f"line {table.lines[ragged[0]]} has {table.lengths[ragged[0]]} cells, and line "
            f"{table.lines[0]} has {table.lengths[0]}. Give every row the same cells, put quotes "
            f"around a cell that contains {table.separator!r}, or pass another --separator"
        )
    data = table.rows_from(int(has_header))
    if not len(data.lines):
        raise FormatError(f"there are no rows below the header on line {table.lines[0]}")
    if data.lengths[0] == 1 and len(gaps := np.flatnonzero(np.diff(table.lines) > 1)):
        raise FormatError(
            f"line {table.lines[gaps[0]] + 1} is empty, which in a file of one column is a "
            "missing value. Fill it in, or delete the line"
        )
    return data
