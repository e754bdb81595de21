"""The click parameter types and options that several commands share."""

import click

from ringloom.ir.interface_checks import MAX_CLIENT_BYTES

# FILE must be an existing path. INPUT and OUTPUT also accept `-`, for standard input and output.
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
    help="The file to write. Repeat it for each tensor, in order.",
)
overwrite = click.option(
    "--overwrite", is_flag=True, help="Replace existing output files, unless they hold keys."
)
device = click.option(
    "--device",
    default="cpu",
    show_default=True,
    help="The device to compute on, such as cpu or cuda.",
)
backends = click.option(
    "--backend",
    "backends",
    multiple=True,
    metavar="NAME",
    help="A backend to use, as 'ringloom backends' lists them. May be repeated. By default, the "
    "best installed one is used.",
)
max_client_bytes = click.option(
    "--max-client-bytes",
    type=click.IntRange(min=0),
    default=MAX_CLIENT_BYTES,
    help="Refuse a model whose keys, inputs and results need more memory than this many bytes. "
    "The default is 64 GiB.",
)
