"""The kinds of file name and the options that several commands share."""

import click

from ringloom.ir.interface_checks import MAX_CLIENT_BYTES

FILE = click.Path(exists=True, dir_okay=False)
INPUT = click.Path(exists=True, dir_okay=False, allow_dash=True)
OUTPUT = click.Path(dir_okay=False, readable=False, allow_dash=True)

outputs = click.option(
    "--output",
    "-o",
    "outputs",
    type=OUTPUT,
    multiple=True,
    required=True,
    help="One for each tensor.",
)
overwrite = click.option(
    "--overwrite", is_flag=True, help="Replace output files that exist, unless they hold keys."
)
device = click.option("--device", default="cpu", show_default=True)
backends = click.option(
    "--backend", "backends", multiple=True, help="By default, the best one installed."
)
max_client_bytes = click.option(
    "--max-client-bytes",
    type=click.IntRange(min=0),
    default=MAX_CLIENT_BYTES,
    help="The most memory that the interface may ask for. By default 64 GiB.",
)
