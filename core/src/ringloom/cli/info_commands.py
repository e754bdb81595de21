"""The commands `backends` and `inspect`, which describe the installed plugins and saved files."""

import warnings

import click

from ringloom.backend import discovery
from ringloom.backend.contract import Unavailable
from ringloom.cli import options
from ringloom.cli.files import origin_of
from ringloom.errors import PluginWarning
from ringloom.serialization.inspection import describe_file


@click.command()
def backends() -> None:
    """List the installed plugins and their backends.

    For a plugin that cannot be used, the output says why.
    """
    with warnings.catch_warnings(action="ignore", category=PluginWarning):
        plugins = discovery.plugins()
    for plugin in plugins:
        click.echo(f"{plugin.name} ({plugin.package}): {plugin.state}")
        for line in _details(plugin):
            click.echo(f"  {line}")
    if not any(plugin.backends for plugin in plugins):
        click.echo("No backend is ready. Install ringloom-cpu: `pip install ./plugin_cpu`.")


@click.command()
@click.argument("file", type=options.INPUT)
def inspect(file: str) -> None:
    """Verify a saved file and describe its contents.

    FILE is any file that Ringloom wrote, such as a model, a key or a ciphertext. The output has its
    kind, parameters, security level and sizes, and never shows keys, weights or encrypted data.
    """
    click.echo("\n".join(describe_file(origin_of(file))))


def _details(plugin: discovery.Plugin) -> list[str]:
    """Return the lines that explain a plugin's state and list what it provides."""
    lines = plugin.reason.splitlines()
    if isinstance(plugin.cause, Unavailable):
        lines += [f"{name}: {value}" for name, value in plugin.cause.details.items()]
    for backend in plugin.backends:
        use = "only if named or alone" if backend.fallback else f"priority {backend.priority}"
        lines.append(
            f"backend {backend.name}: {len(backend.kernels)} operations on "
            f"{backend.device_type}, {use}"
        )
        lines += [f"{name}: {value}" for name, value in backend.details.items()]
    lines += [f"runner {runner.name}" for runner in plugin.runners]
    for extension in plugin.extensions:
        lines += [f"operation {operation.name}" for operation in extension.operations]
        lines += [f"pass {name}" for name in extension.passes]
    return lines


COMMANDS = (backends, inspect)
