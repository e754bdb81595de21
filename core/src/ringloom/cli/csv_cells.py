"""Splits a CSV file into rows of text cells, and keeps each row's line number for errors."""

import csv
import io
import re
import reprlib
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringloom.cli.csv_options import CsvOptions, load_pandas
from ringloom.errors import FormatError

# These separators are tried in order. The comma is last, because numbers may contain commas too.
_SEPARATORS = "\t;|,"
# Excel reads and writes a first line such as `sep=;`, which declares the separator.
_SEPARATOR_LINE = re.compile(r'"?sep=([,;|: \t])"?[,;\t]*$', re.IGNORECASE | re.MULTILINE)
# The separator is detected from this many lines at the start of the file.
_SAMPLE_LINES = 100

# `show` quotes a cell or a list of cells for a message, and shortens a long one.
_short_repr = reprlib.Repr()
_short_repr.maxstring, _short_repr.maxlist = 60, 8
show = _short_repr.repr


@dataclass(frozen=True)
class Sheet:
    """The non-empty rows of a CSV file, as text.

    `cells` is a `[row, column]` array of strings, in which short rows are padded with "". Row i
    starts on line `lines[i]` of the file, counted from 1, and has `lengths[i]` cells before that
    padding. In a file of one column, a row with one empty cell is kept too.
    """

    cells: NDArray[Any]
    lines: NDArray[np.int64]
    lengths: NDArray[np.int64]
    separator: str

    def rows_from(self, start: int) -> "Sheet":
        return Sheet(self.cells[start:], self.lines[start:], self.lengths[start:], self.separator)

    def row(self, index: int) -> list[str]:
        """Return one row's cells, without the padding and with surrounding spaces stripped."""
        return [cell.strip() for cell in self.cells[index, : self.lengths[index]]]


def counted(number: int, noun: str) -> str:
    """Return a number with its noun in the singular or plural, such as "1 row" or "2 rows"."""
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def name_key(name: str) -> str:
    """Return a column's name in a normalized form, for matching a header with the model's names.

    The form ignores letter case, extra spaces, and any `'` or `#` at the start.
    """
    return " ".join(unicodedata.normalize("NFC", name).casefold().split()).lstrip("'# ")


def read_sheet(data: bytes, names: Sequence[str], options: CsvOptions) -> Sheet:
    """Decode a CSV file's bytes, and split them into cells.

    `names` are the column names that the model expects, if it has any. They help to detect the
    separator.
    """
    text, separator = _decode_text(data, options.encoding), options.separator
    if declared := _SEPARATOR_LINE.match(text):
        text, separator = text[declared.end() :], separator or declared[1]
    separator = separator or _likely_separator(text, names)
    lines, lengths, has_text = _scan_rows(text, separator)
    if not has_text.any():
        raise FormatError("the file is empty")
    if lengths.max() == 1:
        # In a file of one column, pandas writes a missing value as "". Such a row is kept, so
        # that the missing value is reported.
        has_text = lengths == 1
    # With `header=None`, and `names` that number all the columns, pandas does not rename repeated
    # columns or turn a column into the index.
    frame = load_pandas().read_csv(
        io.StringIO(text),
        sep=separator,
        header=None,
        names=range(lengths.max()),
        dtype=object,
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
        low_memory=False,
    )
    rows = np.flatnonzero(has_text)
    return Sheet(frame.to_numpy()[rows], lines[rows], lengths[rows], separator)


def _decode_text(data: bytes, encoding: str) -> str:
    remedy = (
        "Save it as CSV in UTF-8, or name its encoding: --encoding cp1252 for Windows in a "
        "Western European language, or --encoding utf-16 for a spreadsheet's Unicode text"
    )
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding).read()
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise FormatError(f"line {line} is not {encoding} text. {remedy}") from None
    if "\0" in text:
        raise FormatError(f"the file has zero bytes, so it is not {encoding} text. {remedy}")
    return text.lstrip("\ufeff")


def _likely_separator(text: str, names: Sequence[str]) -> str:
    """Return the separator that yields the most of the expected column `names` in a single row.

    A tie goes to the first of `_SEPARATORS` that splits at least half of the lines, or else to the
    comma.
    """
    sample = [line for line in text.split("\n", _SAMPLE_LINES)[:_SAMPLE_LINES] if line.strip()]
    wanted = set(map(name_key, names))

    def score(separator: str) -> tuple[int, bool]:
        try:
            rows = list(csv.reader(sample, delimiter=separator, skipinitialspace=True))
        except csv.Error:
            return 0, False
        found = max((len(wanted & set(map(name_key, row))) for row in rows), default=0)
        splits_most = 2 * sum(len(row) > 1 for row in rows) >= len(rows)
        return found, splits_most or separator == ","

    return max(_SEPARATORS, key=score)


def _scan_rows(text: str, separator: str) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Return arrays of each row's first line, its number of cells and whether it has text.

    This separate pass is needed because pandas reports no line numbers, and silently pads short
    rows.
    """
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    lines, lengths, has_text = [1], [], []
    try:
        for row in reader:
            lines.append(reader.line_num + 1)
            lengths.append(len(row))
            has_text.append(any(map(str.strip, row)))
    except csv.Error as error:
        raise FormatError(
            f"line {lines[-1]} cannot be split into cells at {separator!r} ({error}). Close each "
            "quote right before a separator, or pass another --separator"
        ) from None
    return np.array(lines[:-1]), np.array(lengths), np.array(has_text)
