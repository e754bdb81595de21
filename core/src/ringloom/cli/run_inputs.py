"""Gives each input of a model its value, from the files that `ringloom run` names."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ringloom.cli import files
from ringloom.cli.csv_options import CsvOptions
from ringloom.cli.files import origin_of
from ringloom.errors import ParameterError
from ringloom.ir import Compilation
from ringloom.ir.port import Port
from ringloom.ir.structure import leaves, map_leaves
from ringloom.serialization import load_value
from ringloom.serialization.sources import name_of
from ringloom.values.slots import Ciphertext


@dataclass(frozen=True)
class _Request:
    """A ciphertext from `file`, with the name of its input if the file gives that."""

    value: Ciphertext
    file: str
    name: str | None


def read_arguments(
    compilation: Compilation, names: Sequence[str], device: str, csv: CsvOptions
) -> list[Any]:
    """Return the arguments of `run`.

    A file with several ciphertexts stands for as many files. Ciphertexts that were saved under
    their inputs' names go to those inputs, and the others fill the remaining ones in order.
    """
    interface = compilation.interface
    inputs = interface.inputs if interface else compilation.program.inputs
    encrypted = [name for name, port in inputs.items() if interface and port.is_encrypted]
    ports = [_public_port(item) for item in leaves(dict(inputs))]
    unread, arrays = list(names), []
    requests: list[_Request] = []
    for place, port in enumerate(ports):
        if unread and port:
            arrays.append(files.read_input(unread.pop(0), port, csv))
        elif unread and len(requests) <= ports[:place].count(None):
            requests += _requests(unread.pop(0), encrypted, device)
    if unread or len(requests) != ports.count(None) or len(arrays) + len(requests) != len(ports):
        raise ParameterError(f"expected files for {list(inputs)}, found {len(names)}")
    public, ciphertexts = iter(arrays), iter(_in_order(requests, encrypted))
    values = iter([next(public if port else ciphertexts) for port in ports])
    return [map_leaves(lambda _: next(values), tree) for tree in inputs.values()]


def _public_port(item: Any) -> Port | None:
    """Describe a public input, given its Port or, where there is no interface, its reference."""
    if isinstance(item, Port):
        return None if item.is_encrypted else item
    return Port(item.type.axes, None) if item.type.on_host else None


def _requests(file: str, encrypted: list[str], device: str) -> list[_Request]:
    found = load_value(origin_of(file), device=device)
    if isinstance(found, dict) and found.keys() <= set(encrypted):
        named = list(found.items())
    else:
        named = [(None, value) for value in leaves(found)]
    return [_Request(files.expected(value, Ciphertext, file), file, name) for name, value in named]


def _in_order(requests: list[_Request], encrypted: list[str]) -> list[Ciphertext]:
    named: dict[str, _Request] = {}
    for request in requests:
        if request.name is not None and named.setdefault(request.name, request) is not request:
            first, second = (name_of(origin_of(x.file)) for x in (named[request.name], request))
            raise ParameterError(
                f"{first} and {second} both hold input {request.name!r}. Give each of "
                f"{encrypted} once"
            )
    if not named:
        return [request.value for request in requests]
    unnamed = (request for request in requests if request.name is None)
    return [(named.get(name) or next(unnamed)).value for name in encrypted]
