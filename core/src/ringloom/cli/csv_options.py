"""The flags that say how a CSV file is written, where the file itself does not show it."""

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
    """None leaves a choice to the file's contents."""

    assume_csv: bool = False
    separator: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    header: bool | None = None
    no_totals: bool = False

    def is_csv(self, name: str) -> bool:
        suffix = Path(name).suffix.lower()
        return suffix in _CSV_SUFFIXES or (self.assume_csv and suffix != ".npy")


DEFAULT_CSV = CsvOptions()


def load_pandas() -> Any:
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
        raise click.BadParameter("expected one of , ; | : or a space, or the word tab")
    return value


def _checked_encoding(_context: Any, _flag: Any, value: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), value)
    except (LookupError, ValueError):
        raise click.BadParameter("expected a text encoding, such as cp1252 or utf-16") from None
    return value


_FORMAT_FLAGS = (
    click.option(
        "--csv",
        "assume_csv",
        is_flag=True,
        help="Arrays in pipes, and in files not named .npy, are CSV.",
    ),
    click.option(
        "--separator",
        callback=_checked_separator,
        metavar="CHARACTER",
        help="Between the cells of a CSV file, such as ';' or tab.",
    ),
    click.option("--decimal", type=click.Choice([".", ","]), help="A CSV file's decimal mark."),
    click.option(
        "--encoding",
        default=DEFAULT_CSV.encoding,
        callback=_checked_encoding,
        show_default=True,
        help="Of a CSV file.",
    ),
    click.option(
        "--header/--no-header", default=None, help="Whether a CSV file has a row of column names."
    ),
)
_TOTALS_FLAG = click.option(
    "--no-totals", is_flag=True, help="Take a row of a CSV file that looks like totals as data."
)


def csv_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the CSV flags to a command, which receives them as one argument, `csv`."""
    return csv_output_options(_TOTALS_FLAG(command))


def csv_output_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """As `csv_options`, for a command that writes CSV and reads none."""

    @functools.wraps(command)
    def with_options(*args: Any, **flags: Any) -> Any:
        given = {f.name: flags.pop(f.name) for f in fields(CsvOptions) if f.name in flags}
        return command(*args, csv=CsvOptions(**given), **flags)

    decorated: Callable[..., Any] = with_options
    for flag in reversed(_FORMAT_FLAGS):
        decorated = flag(decorated)
    return decorated
