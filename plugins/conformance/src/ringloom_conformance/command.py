"""The `ringloom-conformance` command."""

import os
import pkgutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click
import pytest
import torch

from ringloom.backend.registry import find
from ringloom.config.arguments import as_device
from ringloom.errors import RingloomError
from ringloom.plugin import Backend, Runner
from ringloom_conformance import report
from ringloom_conformance.harness import Harness
from ringloom_conformance.subject import Subject

LADDER = Path(__file__).parent / "ladder"


class PytestPlugin:
    """The pytest plugin that gives the tests their `harness` fixture, and prints the report.

    `whole_suite` is false if the user selected only some of the tests.
    """

    def __init__(self, harness: Harness, whole_suite: bool) -> None:
        self._harness, self._whole_suite = harness, whole_suite

    @pytest.fixture
    def harness(self) -> Harness:
        return self._harness

    def pytest_terminal_summary(self, terminalreporter: Any, exitstatus: int) -> None:
        subjects = self._harness.subjects
        # A run that was cut short, or whose tests failed although no subject has a recorded fault,
        # cannot show that a subject conforms. It is reported as a partial run.
        explained = exitstatus == pytest.ExitCode.TESTS_FAILED and any(s.is_wrong for s in subjects)
        self._whole_suite &= exitstatus == pytest.ExitCode.OK or explained
        for subject in subjects:
            terminalreporter.section("conformance")
            terminalreporter.line("\n".join(report.lines(subject, self._whole_suite)))


@click.command()
@click.argument("names", nargs=-1, required=True)
@click.option(
    "--device", help="Where the operands are. By default, the current device of the backend's type."
)
@click.option(
    "--cases",
    multiple=True,
    metavar="MODULE:FUNCTION",
    help="More cases, for a plugin's own operations: function(config, depth, batch) yields them.",
)
@click.option("-k", "selection", help="Run only the tests that this pytest expression selects.")
def main(
    names: tuple[str, ...],
    device: str | None,
    cases: tuple[str, ...],
    selection: str | None,
) -> None:
    """Check backends and runners against the plugin contract, bit for bit.

    Each of NAMES is the name of an installed backend or runner, or MODULE:FUNCTION for a function
    that returns a list of backends or runners. A runner, such as cudagraph, is tested on top of the
    first backend in NAMES or, if there is none, on top of the installed backends.
    """
    try:
        harness = Harness(list(_subjects(names, device)), list(map(_import_function, cases)))
    except RingloomError as error:
        raise click.UsageError(str(error)) from None
    # Neither the caller's pytest settings nor its plugins may change the suite.
    os.environ.update(PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", PYTEST_ADDOPTS="", PYTEST_PLUGINS="")
    options = ["-q", "-rN", "--capture=sys", "--noconftest", "-p", "no:cacheprovider"]
    options += ["-c", os.devnull, f"--rootdir={LADDER}", "--import-mode=importlib"]
    if selection:
        options.append(f"-k={selection}")
    whole_suite = not selection
    status = pytest.main([str(LADDER), *options], plugins=[PytestPlugin(harness, whole_suite)])
    failed = any(report.verdict(subject, whole_suite) for subject in harness.subjects)
    raise SystemExit(int(status) or int(failed))


def _subjects(names: Sequence[str], device: str | None) -> Iterator[Subject]:
    """Yield a subject for each backend or runner that the command's arguments name."""
    found = [
        item
        for name in names
        for item in (_import_function(name)() if ":" in name else [find(name)])
    ]
    if not found or not all(isinstance(item, Backend | Runner) for item in found):
        raise click.UsageError(f"expected backends or runners, found {found}")
    wrapped = [item for item in found if isinstance(item, Backend)][:1]
    if wrapped:
        default = wrapped[0].device_type
    elif torch.cuda.is_available():
        default = "cuda"
    else:
        default = "cpu"
    for item in found:
        device_type = item.device_type if isinstance(item, Backend) else None
        resolved = as_device(device or device_type or default)
        if device_type not in (None, resolved.type):
            raise click.UsageError(f"{item.name} runs on {device_type}, not on {resolved}")
        yield Subject(item, resolved, wrapped)


def _import_function(name: str) -> Any:
    """Import and return the function that `name`, as MODULE:FUNCTION, refers to."""
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise click.UsageError(f"cannot import {name}: {error}") from None
    if not callable(found):
        raise click.UsageError(f"{name} must be a function, found {type(found).__name__}")
    return found
