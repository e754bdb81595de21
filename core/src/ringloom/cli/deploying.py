"""The commands of a client, which holds the secret, and of a server, which does not."""

import errno
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from ringloom.backend import OperationBackend
from ringloom.cli import files
from ringloom.cli.files import Output, origin_of
from ringloom.cli.release_ledger import ReleaseLedger
from ringloom.client import Client
from ringloom.compile import prepare_material_bindings
from ringloom.errors import FormatError, MaterialError, ParameterError, RingloomError, printable
from ringloom.ir import Program
from ringloom.ir.interface_checks import MAX_CLIENT_BYTES
from ringloom.ir.structure import leaves, map_leaves
from ringloom.serialization import load_compilation, load_value
from ringloom.serialization.compilations import load_interface
from ringloom.serialization.paths import as_path
from ringloom.serialization.sources import name_of
from ringloom.serialization.values import contents_of
from ringloom.values.keys import EvaluationKeys, SecretKey
from ringloom.values.slots import Ciphertext

_OLD = click.Path(exists=True, dir_okay=False, allow_dash=True)
_NEW = click.Path(dir_okay=False, readable=False, allow_dash=True)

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
_overwrite = click.option(
    "--overwrite", is_flag=True, help="Replace output files that exist, unless they hold keys."
)
_strict = click.option(
    "--strict", is_flag=True, help="Refuse a file that was made as another input or result."
)
_max_client_bytes = click.option(
    "--max-client-bytes",
    type=click.IntRange(min=0),
    default=MAX_CLIENT_BYTES,
    help="The most memory that the interface may ask for. By default 64 GiB.",
)


@click.command()
@_interface
@click.option("--secret", type=_NEW, required=True, help="For the secret key. Keep it private.")
@click.option("--keys", type=_NEW, required=True, help="For the keys that the server needs.")
@_max_client_bytes
def keygen(interface: str, secret: str, keys: str, max_client_bytes: int) -> None:
    """Make a secret key and evaluation keys for INTERFACE, a saved interface or model."""
    for name in (secret, keys):
        if files.is_existing_file(name):
            raise OSError(errno.EEXIST, "File exists; remove it, or choose another name", name)
    files.check_names([interface], [secret, keys], overwrite=False)
    client = Client(load_interface(origin_of(interface), max_client_bytes))
    outputs = [
        Output(keys, contents_of(client.evaluation_keys())),
        Output(secret, contents_of(client.secret_key, allow_secret=True), secret=True),
    ]
    files.write_outputs(outputs, overwrite=False)


@click.command()
@_interface
@click.argument("inputs", type=_OLD, nargs=-1, required=True)
@_secret
@_outputs
@_overwrite
@_max_client_bytes
def encrypt(
    interface: str,
    inputs: Sequence[str],
    secret: str,
    outputs: Sequence[str],
    overwrite: bool,
    max_client_bytes: int,
) -> None:
    """Encrypt the .npy files INPUTS, in the order of the model's encrypted inputs."""
    files.check_count(outputs, len(inputs))
    files.check_names([interface, secret, *inputs], outputs, overwrite)
    described = load_interface(origin_of(interface), max_client_bytes)
    client = Client(described, secret_key=_load(secret, SecretKey))
    _write_ciphertexts(client.encrypt(*map(files.read_array, inputs)), outputs, overwrite)


@click.command()
@click.argument("model", type=_OLD)
@click.argument("inputs", type=_OLD, nargs=-1, required=True)
@click.option("--keys", type=_OLD, required=True, help="The evaluation keys from keygen.")
@_outputs
@_overwrite
@_strict
@click.option("--device", default="cpu", show_default=True)
@click.option("--backend", "backends", multiple=True, help="By default, the best one installed.")
def run(
    model: str,
    inputs: Sequence[str],
    keys: str,
    outputs: Sequence[str],
    overwrite: bool,
    strict: bool,
    device: str,
    backends: Sequence[str],
) -> None:
    """Run MODEL on INPUTS: a file from encrypt, or a .npy file for each public one."""
    files.check_names([model, keys, *inputs], outputs, overwrite)
    # A server makes no keys, so the size that the interface asks for does not concern it.
    compilation = load_compilation(origin_of(model), device=device, max_client_bytes=None)
    program = compilation.program
    files.check_count(outputs, len(leaves(program.outputs)))
    values = iter(_read_inputs(program, inputs, device))
    if missing := prepare_material_bindings(compilation, keys=_load(keys, EvaluationKeys, device)):
        raise MaterialError(
            f"{missing} are neither in {printable(model)} nor in {printable(keys)}. The model "
            "must be saved with its weights, and the keys made by keygen for that very model"
        )
    arguments = [map_leaves(lambda _: next(values), tree) for tree in program.inputs.values()]
    executable = OperationBackend(backends).link(compilation, strict=strict)
    _write_ciphertexts(executable.run(*arguments), outputs, overwrite)


@click.command()
@_interface
@click.argument("results", type=_OLD, nargs=-1, required=True)
@_secret
@_outputs
@_overwrite
@_strict
@click.option("--release", is_flag=True, help="Add the noise that makes it safe to show others.")
@click.option(
    "--min-noise-bound",
    type=click.FloatRange(min=0),
    default=0.0,
    help="Refuse an interface that states a smaller noise bound.",
)
@_max_client_bytes
def decrypt(
    interface: str,
    results: Sequence[str],
    secret: str,
    outputs: Sequence[str],
    overwrite: bool,
    strict: bool,
    release: bool,
    min_noise_bound: float,
    max_client_bytes: int,
) -> None:
    """Decrypt RESULTS, the files from run, into .npy files.

    Releases are counted in a folder beside the secret key, which must stay with it. If the outputs
    of a release cannot be written, run the command again: that is the same release.
    """
    files.check_array_names(outputs)
    files.check_names([interface, secret, *results], outputs, overwrite)
    if release and (secret == files.STANDARD or not Path(secret).is_file()):
        raise ParameterError(
            "--release counts in a folder beside the secret key, so --secret must be a file"
        )
    described = load_interface(origin_of(interface), max_client_bytes)
    key = _load(secret, SecretKey)
    replies = [value for name in results for value in _ciphertexts(name, "cpu")]
    if len(replies) != (count := len(leaves(described.outputs))):
        raise ParameterError(f"the model has {count} results, found {len(replies)} in the files")
    files.check_count(outputs, count)
    client = Client(described, secret_key=key, min_noise_bound=min_noise_bound, strict=strict)
    remaining = iter(replies)
    result = map_leaves(lambda _: next(remaining), described.outputs)

    def write(arrays: list[bytes]) -> None:
        named = zip(outputs, arrays, strict=True)
        files.write_outputs([Output(*pair, secret=not release) for pair in named], overwrite)

    if release:
        folder = as_path(secret).with_name(f"releases-{key.key_id}")
        ledger = ReleaseLedger(folder, described, replies)
        write(ledger.unfinished() or _counted_release(client, result, ledger))
        ledger.finish()
    else:
        write([files.array_bytes(tensor) for tensor in leaves(client.decrypt(result))])


def _counted_release(client: Client, result: Any, ledger: ReleaseLedger) -> list[bytes]:
    try:
        arrays = [files.array_bytes(tensor) for tensor in leaves(client.release(result))]
    except RingloomError:
        if client.released:  # the refusal came after decryption, so it depends on the key
            ledger.count(None)
        raise
    ledger.count(arrays)
    return arrays


def _read_inputs(program: Program, names: Sequence[str], device: str) -> list[Any]:
    """A file that holds a tuple of ciphertexts fills several inputs."""
    refs = program.input_refs
    waiting: list[Ciphertext] = []
    values, unread = [], list(names)
    for ref in refs:
        if ref.type.on_host and unread:
            values.append(files.read_array(unread.pop(0)))
        elif not ref.type.on_host:
            if unread and not waiting:
                waiting = _ciphertexts(unread.pop(0), device)
            if waiting:
                values.append(waiting.pop(0))
    if len(values) < len(refs) or unread or waiting:
        raise ParameterError(f"expected files for {list(program.inputs)}, found {len(names)}")
    return values


def _write_ciphertexts(values: Any, names: Sequence[str], overwrite: bool) -> None:
    named = zip(names, leaves(values), strict=True)
    files.write_outputs([Output(name, contents_of(value)) for name, value in named], overwrite)


def _ciphertexts(name: str, device: str) -> list[Ciphertext]:
    found = leaves(load_value(origin_of(name), device=device))
    return [_expected(value, Ciphertext, name) for value in found]


def _load(name: str, kind: type, device: str = "cpu") -> Any:
    return _expected(load_value(origin_of(name), device=device), kind, name)


def _expected(value: Any, kind: type, name: str) -> Any:
    if not isinstance(value, kind):
        found = type(value).__name__
        raise FormatError(f"{name_of(origin_of(name))}: expected {kind.__name__}, found {found}")
    return value


COMMANDS = (keygen, encrypt, run, decrypt)
