"""Finds where a CSV file's data starts, and which of its columns a model takes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ringloom.cli.csv_cells import Sheet, counted, name_key, show
from ringloom.cli.csv_numbers import looks_like_data
from ringloom.errors import FormatError

_MAX_TITLE_ROWS = 100
_INDEX_NAMES = ("", "Unnamed: 0")  # as pandas saves an index, and as it saves that file again


@dataclass(frozen=True)
class Selection:
    """The rows of data, and the positions of the model's columns with their titles for errors.

    `warning` says what was assumed, if the file might mean something else.
    """

    data: Sheet
    positions: list[int]
    titles: list[str]
    warning: str | None = None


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
    warning = None
    names = [first[i] for i in positions] if found_header else []
    if has_header is None and not _counts_from_zero(names):
        warning = (
            f"the model has no column names, so the columns that line {table.lines[0]} calls "
            f"{show(names)} are taken in that order. Pass --header if that is right"
        )
    return Selection(data, positions, titles, warning)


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
    """Return the first row below any titles, and whether that row is a header.

    A title is text in the first cell alone. A note, such as `Exported,2024-05-01`, has one more
    cell. That could be a spoilt row of data, so notes are left out only above a header.
    """
    if has_header is False:
        return 0, False
    rows = [sheet.row(row) for row in range(min(len(sheet.lines), _MAX_TITLE_ROWS + 2))]
    filled = [sum(map(bool, row)) for row in rows]
    is_remark = [
        bool(row[0]) and not looks_like_data(row[0]) and count < max(filled)
        for row, count in zip(rows, filled, strict=True)
    ]
    below_titles = next(i for i, count in enumerate(filled) if not is_remark[i] or count > 1)
    below_notes = next(i for i, count in enumerate(filled) if not is_remark[i] or count > 2)
    for start in (below_notes, below_titles):
        if not any(map(looks_like_data, rows[start])):
            return start, True
    return below_titles, bool(has_header)


def _data(table: Sheet, has_header: bool) -> Sheet:
    """Return the rows below any header. A ragged row is refused, as its cells may have moved."""
    if len(ragged := np.flatnonzero(table.lengths != table.lengths[0])):
        line, length = table.lines[ragged[0]], table.lengths[ragged[0]]
        raise FormatError(
            f"line {line} has {counted(length, 'cell')}, and line {table.lines[0]} has "
            f"{table.lengths[0]}. Give every row the same cells, put quotes around a cell that "
            f"contains {table.separator!r}, or pass another --separator"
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
