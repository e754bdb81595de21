"""Reads a CSV file as one input of a model.

There are three steps: `csv_cells` splits the file into text cells, `csv_columns` selects the
model's rows and columns, and `csv_numbers` converts those cells to numbers. This module runs the
steps, checks the shape, and refuses a row of totals that a spreadsheet's author has added.
"""

import math
import re
import warnings
from typing import Any

import numpy as np

from ringloom.cli.csv_cells import Sheet, counted, read_sheet, show
from ringloom.cli.csv_columns import Selection, select_by_name, select_by_position
from ringloom.cli.csv_numbers import TextTable
from ringloom.cli.csv_options import CsvOptions, load_pandas
from ringloom.cli.csv_output import column_names, row_width
from ringloom.errors import FormatError, PurposeWarning
from ringloom.ir.port import Port
from ringloom.values.sparse import Floats

# These two patterns match the lower-case label of a row that summarizes the other rows.
_TOTAL_LABEL = re.compile(
    r"(?:.* |sub)?totals?|totals? .*|sum|summe|gesamt|totale?|totaal|somme|suma"
)
_STATISTIC_LABEL = re.compile(r"average|avg|mean|median|min|max|count|std")
_TOTALS_REMEDY = "Delete the line, or pass --no-totals if it is data"
# Sums are compared with this relative tolerance, because a spreadsheet saves a number with only the
# digits that it displays.
_SUM_TOLERANCE = 1e-3


def read_csv(data: bytes, source: str, port: Port, options: CsvOptions) -> Any:
    """Return the numbers in the CSV file `data`, for the model's input that `port` describes.

    The result is an array in the port's shape. An encrypted input with two axes gives a pandas
    DataFrame instead, and a table with one axis gives a Series. Both are indexed by line number, so
    that a later error about a value can name its line. `source` is the file's name for messages.
    """
    pandas = load_pandas()
    try:
        selection = _select_cells(data, port, options)
        numbers = _checked_numbers(selection, port, options)
    except FormatError as error:
        raise FormatError(f"{source}: {error}") from None
    if selection.warning:
        warnings.warn(f"{source}: {selection.warning}", PurposeWarning, stacklevel=2)
    index = pandas.Index(selection.data.lines, name="line")
    if port.is_encrypted and len(port.shape) == 2:
        return pandas.DataFrame(numbers, index=index, columns=port.columns)
    if port.shape == (None,):
        return pandas.Series(numbers[:, 0], index=index)
    return numbers.reshape((-1, *port.shape[1:]) if port.is_table else port.shape)


def _select_cells(data: bytes, port: Port, options: CsvOptions) -> Selection:
    names = () if options.header is False else column_names(port)
    sheet = read_sheet(data, names, options)
    if names:
        return select_by_name(sheet, names)
    return select_by_position(sheet, options.header, port.is_table)


def _checked_numbers(selection: Selection, port: Port, options: CsvOptions) -> Floats:
    """Check the selected cells' shape, refuse totals, and return the numbers as `[row, column]`."""
    rows = selection.data
    if not options.no_totals:
        _refuse_labelled_totals(selection)
    _check_size(selection, port)
    table = TextTable(rows.cells[:, selection.positions], rows.lines, selection.titles)
    comma_separated = rows.separator == "," and rows.lengths[0] > 1
    numbers = table.numbers(options.decimal, comma_separated)
    if port.is_table and not options.no_totals:
        _refuse_unlabelled_totals(numbers, rows)
    return numbers


def _check_size(selection: Selection, port: Port) -> None:
    """Check that the selected cells have the numbers of rows and columns that the port needs."""
    rows, width = selection.data, row_width(port)
    height, found = len(rows.lines), len(selection.positions)
    if len(port.shape) == 1 and not port.is_table and (height, found) == (width, 1):
        return  # A vector may be written as one column, as well as one row.
    if found != width:
        raise FormatError(
            f"the model takes {counted(width, 'column')} by position, and line {rows.lines[0]} has "
            f"{found} when split at {rows.separator!r}. Keep just the model's columns, in its "
            "order, or pass another --separator"
        )
    if not port.is_table and height != (wanted := math.prod(port.shape[:-1])):
        raise FormatError(
            f"the model was compiled for shape {list(port.shape)}, which is "
            f"{counted(wanted, 'row')}, and lines {rows.lines[0]} to {rows.lines[-1]} have "
            f"{height}. Correct the number of rows, or pass --header if the first row names the "
            "columns"
        )


def _refuse_labelled_totals(selection: Selection) -> None:
    """Refuse a row whose label, in a column that the model does not use, marks it as a summary.

    A label such as "Total" is refused in any row. A label such as "Average" could be a category, so
    it is refused only if it is in the last row and in no other.
    """
    rows = selection.data
    for position in sorted(set(range(rows.lengths[0])) - set(selection.positions)):
        labels = [cell.strip(" :").lower() for cell in rows.cells[:, position]]
        row = next((row for row, label in enumerate(labels) if _TOTAL_LABEL.fullmatch(label)), None)
        if row is None and _STATISTIC_LABEL.fullmatch(labels[-1]) and labels.count(labels[-1]) == 1:
            row = len(labels) - 1
        if row is not None:
            raise FormatError(
                f"line {rows.lines[row]} is labelled {show(rows.cells[row, position])}, like a "
                f"row of totals. {_TOTALS_REMEDY}"
            )


def _refuse_unlabelled_totals(numbers: Floats, rows: Sheet) -> None:
    """Refuse a last row in which most columns hold the sum of the rows above."""
    # A column with fewer than two non-zero values above the last row could match by chance.
    informative = np.count_nonzero(numbers[:-1], axis=0) > 1
    with np.errstate(over="ignore", invalid="ignore"):
        is_sum = np.isclose(numbers[-1], numbers[:-1].sum(axis=0), rtol=_SUM_TOLERANCE, atol=0)
    if 2 * np.count_nonzero(is_sum & informative) > np.count_nonzero(informative):
        raise FormatError(
            f"line {rows.lines[-1]} has the sums of the lines above it, like a row of totals. "
            f"{_TOTALS_REMEDY}"
        )
