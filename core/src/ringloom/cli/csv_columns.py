"""Finds a CSV file's header and data rows, and selects the columns that a model takes.

If the model has column names, columns are selected by name. Otherwise they are taken by position.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ringloom.cli.csv_cells import Sheet, counted, name_key, show
from ringloom.cli.csv_numbers import looks_like_data
from ringloom.errors import FormatError

# The search for the header passes over at most this many rows, such as titles, at a file's start.
_MAX_TITLE_ROWS = 100
# pandas saves its index in a column with an empty name, which becomes "Unnamed: 0" if that file is
# read and saved again.
_INDEX_NAMES = ("", "Unnamed: 0")


@dataclass(frozen=True)
class Selection:
    """The part of a CSV file that holds a model's input.

    - `data` has the rows below the header, with all their columns.
    - `positions` has the index in `data` of each of the model's columns, in the model's order.
    - `titles` has each of those columns' quoted name, or else its number, for error messages.
    - `warning` states an assumption that the user should confirm, if one was made.
    """

    data: Sheet
    positions: list[int]
    titles: list[str]
    warning: str | None = None


def select_by_name(sheet: Sheet, names: Sequence[str]) -> Selection:
    """Select the columns called `names`, and ignore any others.

    The header is the row near the top that contains the most of those names. Rows above it, such
    as titles, are skipped. One that has the header's length and looks like data is an error.
    """
    wanted = set(map(name_key, names))
    candidates = range(min(len(sheet.lines), _MAX_TITLE_ROWS + 1))
    start = max(candidates, key=lambda row: len(wanted & set(map(name_key, sheet.row(row)))))
    header, line = sheet.row(start), sheet.lines[start]
    matches = _find_columns(header, names)
    missing = [name for name, found in zip(names, matches, strict=True) if not found]
    if len(missing) == len(names):
        raise FormatError(
            f"no line names the model's columns, {show(list(names))}. Line {line} has "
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
    return Selection(_data_rows(sheet.rows_from(start), True), positions, list(map(show, names)))


def select_by_position(sheet: Sheet, has_header: bool | None, any_row_count: bool) -> Selection:
    """Select all columns in order, except a saved pandas index and empty first or last columns.

    `has_header` is the user's `--header` or `--no-header`, or None to detect a header.
    `any_row_count` says that the model accepts any number of rows. A header that is mistaken for
    data would then go unnoticed, so a first row of 0, 1, 2, ... is refused if `has_header` is None.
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
        elif any_row_count and _counts_from_zero(labels):
            raise FormatError(
                f"line {table.lines[0]} counts from 0, so it may be data, or the header that "
                "pandas gives to columns with no names. Pass --header or --no-header"
            )
    data = _data_rows(table, found_header)
    if found_header and first[positions[0]] in _INDEX_NAMES:
        del positions[0]
    titles = [show(first[i]) if found_header and first[i] else str(i + 1) for i in positions]
    warning = None
    names = [first[i] for i in positions] if found_header else []
    # An empty list counts from zero too, so a file with no header gives no warning.
    if has_header is None and not _counts_from_zero(names):
        warning = (
            f"the model has no column names, so the columns that line {table.lines[0]} calls "
            f"{show(names)} are taken in that order. Pass --header if that is right"
        )
    return Selection(data, positions, titles, warning)


def _find_columns(header: list[str], names: Sequence[str]) -> list[list[int]]:
    """Return, for each of `names`, the positions of the header's cells that match it.

    An exact match is preferred to one that ignores case and spacing. If two of `names` differ only
    in case or spacing, only exact matches count.
    """
    exact: dict[str, list[int]] = {}
    loose: dict[str, list[int]] = {}
    for position, cell in enumerate(header):
        exact.setdefault(cell, []).append(position)
        loose.setdefault(name_key(cell), []).append(position)
    if len(set(map(name_key, names))) < len(names):
        return [exact.get(name, []) for name in names]
    return [exact.get(name.strip()) or loose.get(name_key(name), []) for name in names]


def _is_mostly_data(sheet: Sheet, row: int, positions: list[int]) -> bool:
    """Return whether more than half of a row's cells at `positions` look like values."""
    return 2 * sum(map(looks_like_data, sheet.cells[row, positions])) > len(positions)


def _counts_from_zero(cells: list[str]) -> bool:
    """Return whether the cells are 0, 1, 2, ..., as pandas names columns by default."""
    return cells == [str(number) for number in range(len(cells))]


def _table_start(sheet: Sheet, has_header: bool | None) -> tuple[int, bool]:
    """Return the index of the table's first row, and whether that row is a header.

    Two kinds of row above the table are skipped. A title has text in its first cell only. A note,
    such as `Exported,2024-05-01`, has a second cell too. Since a note could also be a damaged row
    of data, notes are skipped only if a header follows them.
    """
    if has_header is False:
        return 0, False
    rows = [sheet.row(row) for row in range(min(len(sheet.lines), _MAX_TITLE_ROWS + 2))]
    filled_cells = [sum(map(bool, row)) for row in rows]
    is_remark = [
        bool(row[0]) and not looks_like_data(row[0]) and count < max(filled_cells)
        for row, count in zip(rows, filled_cells, strict=True)
    ]
    below_titles = next(i for i, count in enumerate(filled_cells) if not is_remark[i] or count > 1)
    below_notes = next(i for i, count in enumerate(filled_cells) if not is_remark[i] or count > 2)
    for start in (below_notes, below_titles):
        if not any(map(looks_like_data, rows[start])):
            return start, True
    return below_titles, bool(has_header)


def _data_rows(table: Sheet, has_header: bool) -> Sheet:
    """Return the rows below the header, or all rows if there is no header.

    Rows of unequal length are refused, since their cells may have shifted into the wrong columns.
    So is an empty line between the rows of a single column, since it may be a missing value.
    """
    if len(ragged := np.flatnonzero(table.lengths != table.lengths[0])):
        line, length = table.lines[ragged[0]], table.lengths[ragged[0]]
        raise FormatError(
            f"line {line} has {counted(length, 'cell')}, and line {table.lines[0]} has "
            f"{table.lengths[0]}. Give every row the same number of cells, put quotes around a "
            f"cell that contains {table.separator!r}, or pass another --separator"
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
