"""The `ringloom` command, whose entry point is `main`.

Start with `file_commands`, which has `keygen`, `encrypt`, `run` and `decrypt`. The other commands
are in `http_commands` (`serve` and `query`), `joint_commands` (`joint`), `info_commands`
(`backends` and `inspect`) and `bench_command` (`bench`).

The commands share `options` for their flags and `files` for reading and writing. The `csv_` modules
handle CSV: `csv_input` reads a file and `csv_output` writes one. `workloads` and `contender` define
the benchmark.

A model's interface is what a client needs to know of it, without the weights. The interface has a
`Port` for each input and result, which gives its shape and range and whether it is encrypted. A
table is an input or result with any number of rows. A release is a decryption with flooding noise
added, so that its result may be shown to others.
"""

import warnings
from typing import Any

import click

from ringloom.cli import bench_command, file_commands, http_commands, info_commands, joint_commands
from ringloom.errors import RingloomError, in_command


def _show_warning(message: Warning | str, *args: Any, **kwargs: Any) -> None:
    click.echo(f"Warning: {message}", err=True)


class _Commands(click.Group):
    """A command group that shows Ringloom's errors and warnings as messages, with no traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            # This makes error messages suggest command-line flags rather than Python arguments.
            token = in_command.set(True)
            try:
                return super().invoke(ctx)
            except BrokenPipeError:
                raise  # click exits quietly when the reader of a pipe has gone.
            except (RingloomError, OSError) as error:
                raise click.ClickException(str(error)) from None
            finally:
                in_command.reset(token)


@click.group(cls=_Commands)
@click.version_option(package_name="ringloom")
def main() -> None:
    """CKKS homomorphic encryption for Python and PyTorch.

    To run a saved model on encrypted data through files, use keygen, encrypt, run and decrypt, in
    that order. To do it over HTTP, use serve and query. Run 'ringloom COMMAND --help' for a
    command's options.
    """


for _module in (info_commands, file_commands, http_commands, joint_commands, bench_command):
    for _command in _module.COMMANDS:
        main.add_command(_command)
