"""Reads the files given to `ringloom run`, and matches them with the model's inputs."""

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
class _LoadedCiphertext:
    """A ciphertext from `file`. `name` is its input's name, if the file records that."""

    value: Ciphertext
    file: str
    name: str | None


def read_arguments(
    compilation: Compilation, names: Sequence[str], device: str, csv: CsvOptions
) -> list[Any]:
    """Read the files called `names`, and return the positional arguments for `Executable.run`.

    A file with several ciphertexts fills that many inputs. Ciphertexts that were saved under their
    inputs' names go to those inputs, and the others fill the remaining encrypted inputs in order.
    """
    interface = compilation.interface
    inputs = interface.inputs if interface else compilation.program.inputs
    encrypted_names = [name for name, port in inputs.items() if interface and port.is_encrypted]
    # `ports` has an item for each input: its Port if it is public, and None if it is encrypted.
    ports = [_public_port(item) for item in leaves(dict(inputs))]
    unread_files, arrays = list(names), []
    loaded: list[_LoadedCiphertext] = []
    for position, port in enumerate(ports):
        if unread_files and port:
            arrays.append(files.read_input(unread_files.pop(0), port, csv))
        elif unread_files and len(loaded) <= ports[:position].count(None):
            # The ciphertexts loaded so far all go to earlier inputs, so the next file is read.
            loaded += _load_ciphertexts(unread_files.pop(0), encrypted_names, device)
    if unread_files or len(loaded) != ports.count(None) or len(arrays) + len(loaded) != len(ports):
        raise ParameterError(
            f"expected files for {list(inputs)}, found {len(names)}. A file with several "
            "ciphertexts fills that many inputs"
        )
    public, ciphertexts = iter(arrays), iter(_in_input_order(loaded, encrypted_names))
    values = iter([next(public if port else ciphertexts) for port in ports])
    return [map_leaves(lambda _: next(values), tree) for tree in inputs.values()]


def _public_port(item: Any) -> Port | None:
    """Return a Port with the shape of a public input, or None for an encrypted input.

    `item` is the input's Port. If the Program has no interface, `item` is instead the typed
    reference (`Ref`) that stands for the input in the Program.
    """
    if isinstance(item, Port):
        return None if item.is_encrypted else item
    return Port(item.type.axes, None) if item.type.on_host else None


def _load_ciphertexts(
    file: str, encrypted_names: list[str], device: str
) -> list[_LoadedCiphertext]:
    """Return the ciphertexts in a file. `encrypted_names` are the model's encrypted inputs."""
    found = load_value(origin_of(file), device=device)
    if isinstance(found, dict) and found.keys() <= set(encrypted_names):
        named = list(found.items())
    else:
        named = [(None, value) for value in leaves(found)]
    return [
        _LoadedCiphertext(files.require_type(value, Ciphertext, file), file, name)
        for name, value in named
    ]


def _in_input_order(
    loaded: list[_LoadedCiphertext], encrypted_names: list[str]
) -> list[Ciphertext]:
    """Return a ciphertext for each of `encrypted_names`: the one of that name, or the next unnamed.

    If no ciphertext has a name, all are returned in the order in which they were loaded.
    """
    named: dict[str, _LoadedCiphertext] = {}
    for item in loaded:
        if item.name is not None and named.setdefault(item.name, item) is not item:
            first, second = (name_of(origin_of(x.file)) for x in (named[item.name], item))
            raise ParameterError(
                f"{first} and {second} both hold input {item.name!r}. Give each of "
                f"{encrypted_names} once"
            )
    if not named:
        return [item.value for item in loaded]
    unnamed = (item for item in loaded if item.name is None)
    return [(named.get(name) or next(unnamed)).value for name in encrypted_names]
