"""Regenerates the source files that are derived from other code.

The targets are `wrappers` (the typed functions in ringloom.operators), `reference` (the table in
docs/operators.md), and `cpu` and `cuda` (the type stubs of the native modules). With no target, all
are written. It imports the installed packages, so install those from this checkout first.
"""

import difflib
import importlib
import inspect
import re
import subprocess
import sys
import textwrap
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
# What each argument of an operator means, for the wrappers' docstrings. The operations' own
# docstrings describe the polynomial operands.
_ARGUMENTS = {
    "key": "the data of the evaluation key, `[2, digit, limb, N]`. A key that was made for an "
    "earlier depth serves too.",
    "keys": "the data of each rotation key, `[2, digit, limb, N]`.",
    "raised": "the result of `rns_mod_up`, on the primes of `special` and then those of `basis`.",
    "basis": "the prime of each limb of the polynomials, such as `config.primes_at(depth)`.",
    "special": "the special primes of the key switch, `config.p_moduli`.",
    "digits": "the number of primes in each digit of the key switch, `config.digits`.",
    "primes": "the prime of each limb of the result.",
    "keep": "the consecutive primes of `basis` that the result keeps. For a rescale, they are the "
    "first ones.",
    "scalars": "`[limb, 2]`, with a residue for each half of each limb.",
    "step": "the rotation step that `key` was made for.",
    "steps": "the rotation step that each key was made for.",
}
_PACKAGE_DOCSTRING = """Typed functions for the operators in `torch.ops.ringloom`.

The operators run RNS and CKKS arithmetic on bare tensors, and can be traced by `torch.compile`. A
polynomial is a tensor `[*axes, limb, N]` of residues, in the NTT domain unless an operator says
otherwise, and a ciphertext is `[component, *batch, limb, N]`. A tensor carries no primes, depth or
scale, so the caller passes the primes and keeps track of the rest. The arguments `basis`,
`special`, `primes`, `keep` and `scalars` are int64 or int32 tensors on the CPU, wherever the
operands are. `docs/operators.md` has an example.

To read the implementation, start with `schemas.py`, which lists the operators. `kernels.py`
registers and runs them, and `calls.py` gives types to their arguments.
"""
# Patterns in pybind11's signatures, which vary with its version, and their replacements in a stub.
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
    """Return the source of `ringloom.operators`, which has a typed function for each operator."""
    head = f'''# {NOTICE}
"""{_PACKAGE_DOCSTRING}"""

from collections.abc import Sequence
import torch
from torch import Tensor
from ringloom.operators.kernels import served_by

__all__ = {sorted([*OPERATORS, "served_by"])}
'''
    return "\n".join([head, *map(_wrapper, OPERATORS.values())])


def _wrapper(operator: Operator) -> str:
    """Return the source of the typed function that calls one operator."""
    parameters = (f"{name}: {_ANNOTATIONS[kind]}" for name, kind in operator.arguments.items())
    returns = {None: "None", Kind.TENSOR: "Tensor", Kind.TENSORS: "list[Tensor]"}[operator.returns]
    call = f"torch.ops.ringloom.{operator.name}({', '.join(operator.arguments)})"
    body = call if operator.mutates else f"result: {returns} = {call}\n    return result"
    head = f"def {operator.name}({', '.join(parameters)}) -> {returns}:"
    docstring = f'"""{_description(operator)}\n\n{_argument_list(operator)}\n"""'
    return f"{head}\n{textwrap.indent(docstring, '    ')}\n    {body}\n"


def _description(operator: Operator) -> str:
    """Return what an operator does: its operation's docstring, unless it is an in-place form."""
    if operator.mutates:
        functional = operator.name.removesuffix("_")
        return f"Overwrite x with the result of `{functional}`, which must have the shape of x."
    return inspect.cleandoc(operator.operation.__doc__ or "")


def _argument_list(operator: Operator) -> str:
    """Return a Markdown list that explains the operator's keys, tables and steps."""
    items = (f"- `{name}`: {_ARGUMENTS[name]}" for name in operator.arguments if name in _ARGUMENTS)
    return "\n".join(textwrap.fill(item, 96, subsequent_indent="  ") for item in items)


def reference() -> str:
    """Return `docs/operators.md` with a new table of operators. The text above it is kept."""
    marker = f"<!-- From here on: {NOTICE} -->"
    introduction = (ROOT / "docs/operators.md").read_text().partition(marker)[0]
    rows = (
        f"| `{operator.schema}` | {' '.join(_description(operator).split())} |\n"
        for operator in OPERATORS.values()
    )
    return f"{introduction}{marker}\n\n| Schema | Result |\n|---|---|\n{''.join(rows)}"


def stub(package: str) -> str:
    """Return the type stub of a plugin's native module, from pybind11's signatures."""
    module = importlib.import_module(f"{package}._native")
    return "\n".join([f"# {NOTICE}", _STUB_IMPORTS, *_declarations(module, "")])


def _declarations(owner: object, indent: str) -> Iterator[str]:
    """Yield the stub's lines for the public classes and functions of a module or a class."""
    for name in sorted(name for name in vars(owner) if not name.startswith("_")):
        if inspect.isclass(member := getattr(owner, name)):
            yield f"class {name}:"
            yield from _declarations(member, "    ")
            continue
        signature = member.__doc__.splitlines()[0]
        for pattern, replacement in _SPELLINGS.items():
            signature = re.sub(pattern, replacement, signature)
        yield f"{indent}def {signature}: ..."


# For each target, the file that it writes and the function that returns the file's text.
TARGETS: dict[str, tuple[str, Callable[[], str]]] = {
    "wrappers": ("core/src/ringloom/operators/__init__.py", wrappers),
    "reference": ("docs/operators.md", reference),
    "cpu": ("plugin_cpu/src/ringloom_cpu/_native.pyi", lambda: stub("ringloom_cpu")),
    "cuda": ("plugin_cuda/src/ringloom_cuda/_native.pyi", lambda: stub("ringloom_cuda")),
}


def _tidied(text: str, path: str) -> str:
    """Return `text` as the lint session wants it: formatted, with only used imports, sorted.

    Markdown is returned unchanged.
    """
    if path.endswith(".md"):
        return text
    for step in (["check", "--fix-only", "--select", "I,F401,RUF022"], ["format"]):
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
