"""Writes the typed wrappers of the operators, their reference, and the native modules' stubs.

It reads the installed packages, so install those from this checkout first.
"""

import difflib
import importlib
import inspect
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import click

from ringloom.operators.schemas import OPERATORS, Kind, Operator

ROOT = Path(__file__).parents[1]
NOTICE = "Written by tools/generate.py. Change its source, and not this file."

_ANNOTATIONS = {
    Kind.TENSOR: "Tensor",
    Kind.TENSORS: "Sequence[Tensor]",
    Kind.INTEGER: "int",
    Kind.INTEGERS: "Sequence[int]",
}
# From pybind11's spellings, which change with its version, to ours.
_SPELLINGS = {
    r"typing\.SupportsInt( \| typing\.SupportsIndex)?": "int",
    r'typing\.Annotated\[(.*?), "FixedSize\(\d+\)"\]': r"\1",
    r"self: [\w.]+": "self",
    r"collections\.abc\.|ringloom_\w+\._native\.": "",
    r"numpy\.ndarray": "NDArray[Any]",
    r"torch\.Tensor": "Tensor",
}
_STUB_IMPORTS = """from collections.abc import Sequence
from typing import Any
from numpy.typing import NDArray
from torch import Tensor
"""


def wrappers() -> str:
    head = f'''# {NOTICE}
"""`torch.ops.ringloom`, with types. `docs/operators.md` describes the tables."""

from collections.abc import Sequence
import torch
from torch import Tensor
from ringloom.operators.kernels import served_by

__all__ = {sorted([*OPERATORS, "served_by"])}
'''
    return "\n".join([head, *map(_wrapper, OPERATORS.values())])


def _wrapper(operator: Operator) -> str:
    parameters = (f"{name}: {_ANNOTATIONS[kind]}" for name, kind in operator.arguments.items())
    returns = {None: "None", Kind.TENSOR: "Tensor", Kind.TENSORS: "list[Tensor]"}[operator.returns]
    call = f"torch.ops.ringloom.{operator.name}({', '.join(operator.arguments)})"
    body = call if operator.mutates else f"result: {returns} = {call}\n    return result"
    text = _description(operator)
    text = text.replace("\n", "\n    ") + "\n    " * ("\n" in text)
    head = f"def {operator.name}({', '.join(parameters)}) -> {returns}:"
    return f'{head}\n    """{text}"""\n    {body}\n'


def _description(operator: Operator) -> str:
    if operator.mutates:
        return f"`{operator.name[:-1]}`, with the result in x."
    return inspect.cleandoc(operator.operation.__doc__ or "")


def reference() -> str:
    """The page's introduction is written by hand, and stays."""
    marker = f"<!-- From here on: {NOTICE} -->"
    introduction = (ROOT / "docs/operators.md").read_text().partition(marker)[0]
    rows = (
        f"| `{operator.schema}` | {' '.join(_description(operator).split())} |\n"
        for operator in OPERATORS.values()
    )
    return f"{introduction}{marker}\n\n| Schema | Result |\n|---|---|\n{''.join(rows)}"


def stub(package: str) -> str:
    module = importlib.import_module(f"{package}._native")
    return "\n".join([f"# {NOTICE}", _STUB_IMPORTS, *_declarations(module, "")])


def _declarations(owner: object, indent: str) -> Iterator[str]:
    for name in sorted(name for name in vars(owner) if not name.startswith("_")):
        if inspect.isclass(member := getattr(owner, name)):
            yield f"class {name}:"
            yield from _declarations(member, "    ")
            continue
        signature = member.__doc__.splitlines()[0]
        for pattern, replacement in _SPELLINGS.items():
            signature = re.sub(pattern, replacement, signature)
        yield f"{indent}def {signature}: ..."


TARGETS: dict[str, tuple[str, Callable[[], str]]] = {
    "wrappers": ("core/src/ringloom/operators/__init__.py", wrappers),
    "reference": ("docs/operators.md", reference),
    "cpu": ("plugin_cpu/src/ringloom_cpu/_native.pyi", lambda: stub("ringloom_cpu")),
    "cuda": ("plugin_cuda/src/ringloom_cuda/_native.pyi", lambda: stub("ringloom_cuda")),
}


def _tidied(text: str, path: str) -> str:
    """Sort the imports, drop the unused ones and format, as the lint session expects."""
    steps = [["check", "--fix-only", "--select", "I,F401,RUF022"], ["format"]]
    for step in [] if path.endswith(".md") else steps:
        command = [sys.executable, "-m", "ruff", *step, "--quiet", "--stdin-filename", path]
        text = subprocess.check_output(command, input=text, text=True, cwd=ROOT)
    return text


@click.command(help=__doc__)
@click.option("--check", is_flag=True, help="Write nothing, and fail if a file is out of date.")
@click.argument("targets", nargs=-1, type=click.Choice(list(TARGETS)))
def main(check: bool, targets: tuple[str, ...]) -> None:
    differences: list[str] = []
    for path, write in (TARGETS[name] for name in targets or TARGETS):
        try:
            text = _tidied(write(), path)
        except ImportError as error:
            raise click.ClickException(f"{path} needs its plugin installed: {error}") from None
        if not check:
            (ROOT / path).write_text(text)
            continue
        old = (ROOT / path).read_text().splitlines(keepends=True)
        differences += difflib.unified_diff(old, text.splitlines(keepends=True), path, "generated")
    if differences:
        raise click.ClickException(f"run tools/generate.py.\n{''.join(differences)}")


if __name__ == "__main__":
    main()
