"""Splits a CSV file into rows of text cells, each row with its line number."""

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

_SEPARATORS = "\t;|,"  # the comma is last, because numbers may have commas too
_SEPARATOR_LINE = re.compile(r'"?sep=([,;|: \t])"?[,;\t]*$', re.IGNORECASE | re.MULTILINE)
_SAMPLE_LINES = 100  # from which the separator is chosen

_short = reprlib.Repr()
_short.maxstring, _short.maxlist = 60, 8
show = _short.repr


@dataclass(frozen=True)
class Sheet:
    """The rows of a file that are not empty.

    Row i starts on line `lines[i]` and has `lengths[i]` cells, which `cells[i]` pads with "".
    """

    cells: NDArray[Any]
    lines: NDArray[np.int64]
    lengths: NDArray[np.int64]
    separator: str

    def rows_from(self, start: int) -> "Sheet":
        return Sheet(self.cells[start:], self.lines[start:], self.lengths[start:], self.separator)

    def row(self, index: int) -> list[str]:
        return [cell.strip() for cell in self.cells[index, : self.lengths[index]]]


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def name_key(name: str) -> str:
    """Return what is left of a column's name without case, spacing, or a mark in front of it."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split()).lstrip("'# ")


def read_sheet(data: bytes, names: Sequence[str], options: CsvOptions) -> Sheet:
    """`names` are the columns to expect, if known. They help to find the separator."""
    text, separator = _decoded(data, options.encoding), options.separator
    if declared := _SEPARATOR_LINE.match(text):
        text, separator = text[declared.end() :], separator or declared[1]
    separator = separator or _likely_separator(text, names)
    lines, lengths, filled = _outline(text, separator)
    if not filled.any():
        raise FormatError("the file is empty")
    if lengths.max() == 1:
        filled = lengths == 1  # pandas writes "" for a missing value that is alone in its row
    # With no header and enough names, pandas neither renames a column nor makes one the index.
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
    rows = np.flatnonzero(filled)
    return Sheet(frame.to_numpy()[rows], lines[rows], lengths[rows], separator)


def _decoded(data: bytes, encoding: str) -> str:
    remedy = (
        "Save it as CSV in UTF-8, or name its encoding: --encoding cp1252 for a Western Windows, "
        "or --encoding utf-16 for a spreadsheet's Unicode text"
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
    """Return the separator that finds the most names, or else the first that splits most rows."""
    sample = [line for line in text.split("\n", _SAMPLE_LINES)[:_SAMPLE_LINES] if line.strip()]
    wanted = set(map(name_key, names))

    def merit(separator: str) -> tuple[int, bool]:
        try:
            rows = list(csv.reader(sample, delimiter=separator, skipinitialspace=True))
        except csv.Error:
            return 0, False
        found = max((len(wanted & set(map(name_key, row))) for row in rows), default=0)
        splits_most = 2 * sum(len(row) > 1 for row in rows) >= len(rows)
        return found, splits_most or separator == ","

    return max(_SEPARATORS, key=merit)


def _outline(text: str, separator: str) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Return each row's first line, its number of cells, and whether it has any text.

    pandas reports neither of the first two, and pads a short row in silence.
    """
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    lines, lengths, filled = [1], [], []
    try:
        for row in reader:
            lines.append(reader.line_num + 1)
            lengths.append(len(row))
            filled.append(any(map(str.strip, row)))
    except csv.Error as error:
        raise FormatError(
            f"line {lines[-1]} cannot be split into cells at {separator!r} ({error}). Close each "
            "quote right before a separator, or pass another --separator"
        ) from None
    return np.array(lines[:-1]), np.array(lengths), np.array(filled)
