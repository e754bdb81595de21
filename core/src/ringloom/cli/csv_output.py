"""Writes a decrypted result as CSV, with numbers at full precision.

The column names come from the model's author, so they are escaped to keep a spreadsheet from
running them as formulas.
"""

import csv
import math
import re

from ringloom.cli.csv_options import CsvOptions, load_pandas
from ringloom.errors import ParameterError
from ringloom.ir.port import Port
from ringloom.values.sparse import Floats

# This matches each position in a column's name where a formula could begin, so that an apostrophe
# can be inserted there. A formula can begin at the name's start. It can also begin after a comma,
# semicolon, tab or line break, where a spreadsheet that assumes a different separator from the
# file's may start a new cell, even within quotes.
_BEFORE_FORMULA = re.compile(r'^(?=[\t\r]|\s*[-=+@])|(?<=[,;\t\r\n])(?="*[-=+@])')


def row_width(port: Port) -> int:
    """Return the number of cells in each CSV line, for the input or result that `port` describes.

    For a table, that is all the elements of one row. For a tensor of fixed shape, it is the length
    of the last axis.
    """
    return int(math.prod(port.shape[1:] if port.is_table else port.shape[-1:]))


def column_names(port: Port) -> tuple[str, ...]:
    """Return the model's name for each cell of a line, or `()` if it does not name them all."""
    return port.columns if port.columns and len(port.columns) == row_width(port) else ()


def csv_bytes(array: Floats, port: Port, options: CsvOptions, tabs: bool) -> bytes:
    """Return a result as the bytes of a CSV file. With `tabs`, the default separator is a tab."""
    width = row_width(port)
    names = column_names(port) or [f"result_{index}" for index in range(width)]
    frame = load_pandas().DataFrame(
        array.reshape(-1, width), columns=[_BEFORE_FORMULA.sub("'", name) for name in names]
    )
    decimal = options.decimal or "."
    usual_separator = "\t" if tabs else {".": ",", ",": ";"}[decimal]
    style = {"sep": options.separator or usual_separator, "index": False, "lineterminator": "\n"}
    text: str = frame.to_csv(header=False, decimal=decimal, **style)
    if options.header is not False:
        text = frame.head(0).to_csv(quoting=csv.QUOTE_ALL, **style) + text
    try:
        return text.encode(options.encoding)
    except UnicodeError:
        raise ParameterError(
            f"the result's column names cannot be written in {options.encoding}. Pass another "
            "--encoding, or --no-header"
        ) from None
