"""The `ringloom` command."""

import warnings
from typing import Any

import click

from ringloom.cli import deploying, describing, joint, serving, timing
from ringloom.errors import RingloomError, in_command


def _show_warning(message: Warning | str, *args: Any, **kwargs: Any) -> None:
    click.echo(f"Warning: {message}", err=True)


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        """Show an error or a warning as one message, with no traceback."""
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            token = in_command.set(True)
            try:
                return super().invoke(ctx)
            except BrokenPipeError:
                raise
            except (RingloomError, OSError) as error:
                raise click.ClickException(str(error)) from None
            finally:
                in_command.reset(token)


@click.group(cls=_Commands)
@click.version_option(package_name="ringloom")
def main() -> None:
    """CKKS homomorphic encryption for Python and PyTorch."""


for _module in (describing, deploying, serving, joint, timing):
    for _command in _module.COMMANDS:
        main.add_command(_command)
