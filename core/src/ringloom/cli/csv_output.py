"""Writes a result as CSV, in which numbers keep every bit and names stay text."""

import csv
import math
import re

from ringloom.cli.csv_options import CsvOptions, load_pandas
from ringloom.errors import ParameterError
from ringloom.ir.port import Port
from ringloom.values.sparse import Floats

# A spreadsheet that expects another separator starts a cell within a name, quoted or not.
_BEFORE_FORMULA = re.compile(r'^(?=[\t\r]|\s*[-=+@])|(?<=[,;\t\r\n])(?="*[-=+@])')


def row_width(port: Port) -> int:
    """Return the cells in a line: all that a table's row holds, or another tensor's last axis."""
    return int(math.prod(port.shape[1:] if port.is_table else port.shape[-1:]))


def column_names(port: Port) -> tuple[str, ...]:
    """Return the name of each cell in a line, or nothing if the model does not name them all."""
    return port.columns if port.columns and len(port.columns) == row_width(port) else ()


def csv_bytes(array: Floats, port: Port, options: CsvOptions, tabs: bool) -> bytes:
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
