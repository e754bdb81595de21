"""The commands of a client, which holds the secret, and of a server, which does not."""

import errno
import io
import os
from collections.abc import Sequence
from pathlib import Path
from tokenize import TokenError
from typing import Any

import click
import numpy as np

from ringloom.backend import OperationBackend
from ringloom.client import Client
from ringloom.compile import prepare_material_bindings
from ringloom.errors import FormatError, MaterialError, ParameterError, StateError
from ringloom.ir import Interface
from ringloom.ir.structure import leaves, map_leaves
from ringloom.serialization import load_compilation, load_value, save_value
from ringloom.serialization.atomic import as_path, write_atomically
from ringloom.serialization.compilations import load_interface
from ringloom.values.keys import EvaluationKeys, SecretKey
from ringloom.values.slots import Ciphertext

_OLD = click.Path(exists=True, dir_okay=False, path_type=Path)
_NEW = click.Path(dir_okay=False, readable=False, path_type=Path)

_interface = click.argument("interface", type=_OLD)
_secret = click.option("--secret", type=_OLD, required=True, help="The file from keygen.")
_outputs = click.option(
    "--output",
    "-o",
    "outputs",
    type=_NEW,
    multiple=True,
    required=True,
    help="One for each tensor.",
)
_overwrite = click.option("--overwrite", is_flag=True, help="Replace output files that exist.")


@click.command()
@_interface
@click.option("--secret", type=_NEW, required=True, help="For the secret key. Keep it private.")
@click.option("--keys", type=_NEW, required=True, help="For the keys that the server needs.")
def keygen(interface: Path, secret: Path, keys: Path) -> None:
    """Make a secret key and evaluation keys for INTERFACE, a saved interface or model."""
    _check_outputs([secret, keys], 2, False, [interface], "remove it, or choose another name")
    client = Client(load_interface(interface))
    save_value(client.evaluation_keys(), keys)
    try:
        save_value(client.secret_key, secret, allow_secret=True)
    except OSError:
        keys.unlink()  # which is of no use without its secret
        raise


@click.command()
@_interface
@click.argument("inputs", type=_OLD, nargs=-1, required=True)
@_secret
@_outputs
@_overwrite
def encrypt(
    interface: Path, inputs: Sequence[Path], secret: Path, outputs: Sequence[Path], overwrite: bool
) -> None:
    """Encrypt the .npy files INPUTS, in the order of the model's encrypted inputs."""
    _check_outputs(outputs, len(inputs), overwrite, [interface, secret, *inputs])
    client = Client(load_interface(interface), secret_key=_load(secret, SecretKey))
    for value, path in zip(leaves(client.encrypt(*map(_array, inputs))), outputs, strict=True):
        save_value(value, path, overwrite=overwrite)


@click.command()
@click.argument("model", type=_OLD)
@click.argument("inputs", type=_OLD, nargs=-1, required=True)
@click.option("--keys", type=_OLD, required=True, help="The evaluation keys from keygen.")
@_outputs
@_overwrite
@click.option("--device", default="cpu", show_default=True)
@click.option("--backend", "backends", multiple=True, help="By default, the best one installed.")
def run(
    model: Path,
    inputs: Sequence[Path],
    keys: Path,
    outputs: Sequence[Path],
    overwrite: bool,
    device: str,
    backends: Sequence[str],
) -> None:
    """Run MODEL on INPUTS: a file from encrypt, or a .npy file for each public one."""
    compilation = load_compilation(model, device=device)
    program, refs = compilation.program, compilation.program.input_refs
    _check_outputs(outputs, len(leaves(program.outputs)), overwrite, [model, keys, *inputs])
    if len(inputs) != len(refs):
        raise ParameterError(f"expected files for {list(program.inputs)}, found {len(inputs)}")
    values = iter(
        [
            _array(path) if ref.type.on_host else _load(path, Ciphertext, device)
            for path, ref in zip(inputs, refs, strict=True)
        ]
    )
    if missing := prepare_material_bindings(compilation, keys=_load(keys, EvaluationKeys, device)):
        raise MaterialError(
            f"{missing} are neither in {model} nor in {keys}. Save the model with save_model, and "
            "make the keys with keygen for that very model"
        )
    arguments = [map_leaves(lambda _: next(values), tree) for tree in program.inputs.values()]
    results = OperationBackend(backends).link(compilation).run(*arguments)
    for value, path in zip(leaves(results), outputs, strict=True):
        save_value(value, path, overwrite=overwrite)


@click.command()
@_interface
@click.argument("results", type=_OLD, nargs=-1, required=True)
@_secret
@_outputs
@_overwrite
@click.option("--release", is_flag=True, help="Add the noise that makes it safe to show others.")
def decrypt(
    interface: Path,
    results: Sequence[Path],
    secret: Path,
    outputs: Sequence[Path],
    overwrite: bool,
    release: bool,
) -> None:
    """Decrypt RESULTS, the files from run, into .npy files.

    Releases are counted in a folder beside the secret key, which must stay with it.
    """
    _check_outputs(outputs, len(results), overwrite, [interface, secret, *results])
    described, key = load_interface(interface), _load(secret, SecretKey)
    if len(results) != (count := len(leaves(described.outputs))):
        raise ParameterError(f"the model has {count} results, found {len(results)} files")
    values = iter([_load(path, Ciphertext) for path in results])
    result, client = (
        map_leaves(lambda _: next(values), described.outputs),
        Client(described, secret_key=key),
    )
    tensors = client.release(result) if release else client.decrypt(result)
    if release:
        _count_release(described, as_path(secret).with_name(f"releases-{key.key_id}"))
    for tensor, path in zip(leaves(tensors), outputs, strict=True):
        np.save(buffer := io.BytesIO(), tensor.numpy())
        write_atomically(
            as_path(path), [buffer.getbuffer()], secret=not release, overwrite=overwrite
        )


def _count_release(interface: Interface, folder: Path) -> None:
    """Each release claims a file of its own, which two processes cannot both do."""
    folder.mkdir(mode=0o700, exist_ok=True)
    for number in range(len(os.listdir(folder)), interface.releases):
        try:
            return write_atomically(folder / str(number), [], secret=True, overwrite=False)
        except FileExistsError:
            continue
    raise StateError(
        f"the model allows {interface.releases} releases, and {folder} shows that this key has "
        "made them all. Make a new key"
    )


def _load(path: Path, kind: type, device: str = "cpu") -> Any:
    if not isinstance(value := load_value(path, device=device), kind):
        raise FormatError(f"{path}: expected {kind.__name__}, found {type(value).__name__}")
    return value


def _array(path: Path) -> Any:
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except (ValueError, OverflowError, SyntaxError, TokenError) as error:
        raise FormatError(f"{path} is no .npy file of numbers: {error}") from None


def _check_outputs(
    paths: Sequence[Path],
    count: int,
    overwrite: bool,
    inputs: Sequence[Path],
    remedy: str = "pass --overwrite to replace it",
) -> None:
    """Refuse before any work is done, and before any file is written."""
    if len(paths) != count:
        raise ParameterError(f"expected --output {count} times, found {len(paths)}")
    if len(set(map(as_path, paths)) - set(map(as_path, inputs))) < count:
        raise ParameterError("each output needs a file of its own, which is not one of the inputs")
    for path in paths:
        if path.exists() and not overwrite:
            raise OSError(errno.EEXIST, f"File exists; {remedy}", str(path))
        if not as_path(path).parent.is_dir():
            raise OSError(errno.ENOENT, "No such folder", str(path.parent))


COMMANDS = (keygen, encrypt, run, decrypt)
