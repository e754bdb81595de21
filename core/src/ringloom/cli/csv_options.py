"""The command-line options that describe a CSV file's format."""

import functools
import io
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import click

from ringloom.errors import ParameterError

_CSV_SUFFIXES = (".csv", ".tsv")


@dataclass(frozen=True)
class CsvOptions:
    """The CSV options of one command, which apply to every CSV file that it reads or writes.

    - `assume_csv` treats a file as CSV unless its suffix is `.npy`. Otherwise only `.csv` and
      `.tsv` files are CSV.
    - `separator` is the character between cells, and `decimal` is the decimal mark.
    - `header` says whether the file has a row of column names.
    - `no_totals` turns off the check that refuses a row that looks like totals.

    An option that is None is detected from the file when reading, and takes a default when writing.
    """

    assume_csv: bool = False
    separator: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    header: bool | None = None
    no_totals: bool = False

    def is_csv(self, name: str) -> bool:
        """Return whether the file called `name` is to be read or written as CSV."""
        suffix = Path(name).suffix.lower()
        return suffix in _CSV_SUFFIXES or (self.assume_csv and suffix != ".npy")


DEFAULT_CSV = CsvOptions()


def load_pandas() -> Any:
    """Import and return the optional pandas, or raise an error that says how to install it."""
    try:
        import pandas
    except ImportError:
        raise ParameterError(
            'CSV files need pandas, which is the extra `tables`: run pip install ".[tables]" in a '
            "clone of Ringloom"
        ) from None
    return pandas


def _checked_separator(_context: Any, _flag: Any, value: str | None) -> str | None:
    if value in ("tab", r"\t"):
        return "\t"
    if value is not None and value not in (",", ";", "|", ":", " ", "\t"):
        raise click.BadParameter(
            f"expected one of , ; | : or a space, or the word tab; found {value!r}"
        )
    return value


def _checked_encoding(_context: Any, _flag: Any, value: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), value)
    except (LookupError, ValueError):
        raise click.BadParameter(
            f"expected a text encoding, such as cp1252 or utf-16; found {value!r}"
        ) from None
    return value


_FORMAT_FLAGS = (
    click.option(
        "--csv",
        "assume_csv",
        is_flag=True,
        help="Treat every pipe or file as CSV, unless its name ends in .npy. By default, only "
        ".csv and .tsv files are CSV.",
    ),
    click.option(
        "--separator",
        callback=_checked_separator,
        metavar="CHARACTER",
        help="The character between the cells of a CSV file, such as ';', or the word 'tab'.",
    ),
    click.option(
        "--decimal", type=click.Choice([".", ","]), help="The decimal mark in a CSV file's numbers."
    ),
    click.option(
        "--encoding",
        default=DEFAULT_CSV.encoding,
        callback=_checked_encoding,
        show_default=True,
        help="The text encoding of a CSV file.",
    ),
    click.option(
        "--header/--no-header", default=None, help="Whether a CSV file has a row of column names."
    ),
)
_TOTALS_FLAG = click.option(
    "--no-totals",
    is_flag=True,
    help="Read every row of a CSV file as data. By default, a row that looks like totals is "
    "refused.",
)


def csv_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add all the CSV options to a command, which receives them as one CsvOptions named `csv`."""
    return csv_output_options(_TOTALS_FLAG(command))


def csv_output_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the CSV options except `--no-totals`, for a command that writes CSV and reads none."""

    @functools.wraps(command)
    def with_options(*args: Any, **flags: Any) -> Any:
        given = {f.name: flags.pop(f.name) for f in fields(CsvOptions) if f.name in flags}
        return command(*args, csv=CsvOptions(**given), **flags)

    decorated: Callable[..., Any] = with_options
    for flag in reversed(_FORMAT_FLAGS):
        decorated = flag(decorated)
    return decorated
