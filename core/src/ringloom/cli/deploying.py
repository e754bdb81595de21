"""The commands of a client, which holds the secret, and of servers and data owners, who do not."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np
import torch

from ringloom.backend import OperationBackend
from ringloom.cli import files, options
from ringloom.cli.csv_options import CsvOptions, csv_options, csv_output_options
from ringloom.cli.files import Output, origin_of
from ringloom.cli.release_ledger import ReleaseLedger
from ringloom.cli.run_inputs import read_arguments
from ringloom.client import Client
from ringloom.compile import prepare_material_bindings
from ringloom.encryptor import Encryptor, InputEncryption
from ringloom.errors import MaterialError, ParameterError, RingloomError, printable
from ringloom.ir import Interface
from ringloom.ir.structure import leaves
from ringloom.serialization import load_compilation, load_value
from ringloom.serialization.compilations import load_interface
from ringloom.serialization.paths import as_path
from ringloom.serialization.values import contents_of
from ringloom.values.keys import EvaluationKeys, PublicKey, SecretKey

_interface = click.argument("interface", type=options.INPUT)
_secret = click.option("--secret", type=options.INPUT, required=True, help="The file from keygen.")
_strict = click.option(
    "--strict", is_flag=True, help="Refuse a file that was made as another input or result."
)


@click.command()
@_interface
@click.option(
    "--secret", type=options.OUTPUT, required=True, help="For the secret key. Keep it private."
)
@click.option(
    "--keys", type=options.OUTPUT, required=True, help="For the keys that the server needs."
)
@click.option(
    "--public-key", type=options.OUTPUT, help="For a key with which others can encrypt inputs."
)
@options.max_client_bytes
def keygen(
    interface: str, secret: str, keys: str, public_key: str | None, max_client_bytes: int
) -> None:
    """Make a secret key and evaluation keys for INTERFACE, a saved interface or model."""
    names = [name for name in (secret, keys, public_key) if name is not None]
    files.refuse_existing(names)
    files.check_names([interface], names, overwrite=False)
    client = Client(load_interface(origin_of(interface), max_client_bytes))
    outputs = [
        Output(keys, contents_of(client.evaluation_keys())),
        Output(secret, contents_of(client.secret_key, allow_secret=True), secret=True),
    ]
    if public_key is not None:
        key = client.public_key()
        Encryptor(client.interface, key)  # refuses a model whose error bound needs the secret key
        outputs.append(Output(public_key, contents_of(key)))
    files.write_outputs(outputs, overwrite=False)


@click.command()
@_interface
@click.argument("inputs", type=options.INPUT, nargs=-1, required=True)
@click.option("--secret", type=options.INPUT, help="The file from keygen.")
@click.option(
    "--public-key", type=options.INPUT, help="The file from keygen, in place of --secret."
)
@click.option(
    "--input",
    "input_names",
    multiple=True,
    metavar="NAME",
    help="Which input a file is. One for each file; the model's other inputs can come from others.",
)
@options.outputs
@options.overwrite
@csv_options
@options.max_client_bytes
def encrypt(
    interface: str,
    inputs: Sequence[str],
    secret: str | None,
    public_key: str | None,
    input_names: Sequence[str],
    outputs: Sequence[str],
    overwrite: bool,
    csv: CsvOptions,
    max_client_bytes: int,
) -> None:
    """Encrypt INPUTS, which are .npy or CSV files, in the order of the model's encrypted inputs."""
    keys = [name for name in (secret, public_key) if name is not None]
    if len(keys) != 1:
        raise click.UsageError("Give either --secret or --public-key.")
    files.check_count(outputs, len(inputs))
    files.check_names([interface, *keys, *inputs], outputs, overwrite)
    described = load_interface(origin_of(interface), max_client_bytes)
    owner: InputEncryption
    if secret is not None:
        owner = Client(described, secret_key=_load(secret, SecretKey))
    else:
        owner = Encryptor(described, _load(keys[0], PublicKey))
    given = zip(_chosen_inputs(described, input_names, len(inputs)), inputs, strict=True)
    tensors = {name: files.read_input(file, described.inputs[name], csv) for name, file in given}
    requests = owner.encrypt(**tensors).items()
    # A file that keeps its input's name can be given to run in any order.
    values = [{name: value} if input_names else value for name, value in requests]
    _write_values(values, outputs, overwrite)


@click.command()
@click.argument("model", type=options.INPUT)
@click.argument("inputs", type=options.INPUT, nargs=-1, required=True)
@click.option("--keys", type=options.INPUT, required=True, help="The evaluation keys from keygen.")
@options.outputs
@options.overwrite
@_strict
@options.device
@options.backends
@csv_options
def run(
    model: str,
    inputs: Sequence[str],
    keys: str,
    outputs: Sequence[str],
    overwrite: bool,
    strict: bool,
    device: str,
    backends: Sequence[str],
    csv: CsvOptions,
) -> None:
    """Run MODEL on INPUTS: files from encrypt, and a .npy or CSV file for each public input."""
    files.check_names([model, keys, *inputs], outputs, overwrite)
    # A server makes no keys, so the size that the interface asks for does not concern it.
    compilation = load_compilation(origin_of(model), device=device, max_client_bytes=None)
    signature = compilation.interface or compilation.program
    files.check_count(outputs, len(leaves(signature.outputs)))
    arguments = read_arguments(compilation, inputs, device, csv)
    if missing := prepare_material_bindings(compilation, keys=_load(keys, EvaluationKeys, device)):
        raise MaterialError(
            f"{missing} are neither in {printable(model)} nor in {printable(keys)}. The model "
            "must be saved with its weights, and the keys made by keygen for that very model"
        )
    executable = OperationBackend(backends).link(compilation, strict=strict)
    _write_values(leaves(executable.run(*arguments)), outputs, overwrite)


@click.command()
@_interface
@click.argument("results", type=options.INPUT, nargs=-1, required=True)
@_secret
@options.outputs
@options.overwrite
@_strict
@click.option("--release", is_flag=True, help="Add the noise that makes it safe to show others.")
@click.option(
    "--min-noise-bound",
    type=click.FloatRange(min=0),
    default=0.0,
    help="Refuse an interface that states a smaller noise bound.",
)
@csv_output_options
@options.max_client_bytes
def decrypt(
    interface: str,
    results: Sequence[str],
    secret: str,
    outputs: Sequence[str],
    overwrite: bool,
    strict: bool,
    release: bool,
    min_noise_bound: float,
    csv: CsvOptions,
    max_client_bytes: int,
) -> None:
    """Decrypt RESULTS, the files from run, into .npy or CSV files.

    Releases are counted in a folder beside the secret key, which must stay with it. If the outputs
    of a release cannot be written, run the command again: that is the same release.
    """
    files.check_array_names(outputs, csv)
    files.check_names([interface, secret, *results], outputs, overwrite)
    if release and (secret == files.STANDARD or not Path(secret).is_file()):
        raise ParameterError(
            "--release counts in a folder beside the secret key, so --secret must be a file"
        )
    described = load_interface(origin_of(interface), max_client_bytes)
    key = _load(secret, SecretKey)
    result = files.read_results(results, described)
    files.check_count(outputs, len(leaves(result)))
    client = Client(described, secret_key=key, min_noise_bound=min_noise_bound, strict=strict)

    def write(tensors: list[torch.Tensor]) -> None:
        new = [
            Output(name, files.result_bytes(name, tensor, port, csv), secret=not release)
            for name, tensor, port in zip(outputs, tensors, leaves(described.outputs), strict=True)
        ]
        files.write_outputs(new, overwrite)

    if release:
        folder = as_path(secret).with_name(f"releases-{key.key_id}")
        ledger = ReleaseLedger(folder, described, leaves(result))
        arrays = ledger.unfinished() or _counted_release(client, result, ledger)
        write([torch.from_numpy(np.load(io.BytesIO(array))) for array in arrays])
        ledger.finish()
    else:
        write(leaves(client.decrypt(result)))


def _counted_release(client: Client, result: Any, ledger: ReleaseLedger) -> list[bytes]:
    """Return the released results as .npy files, which is how the ledger keeps them."""
    try:
        arrays = [files.array_bytes(tensor) for tensor in leaves(client.release(result))]
    except RingloomError:
        if client.released:  # the refusal came after decryption, so it depends on the key
            ledger.count(None)
        raise
    ledger.count(arrays)
    return arrays


def _chosen_inputs(interface: Interface, chosen: Sequence[str], count: int) -> Sequence[str]:
    """Return the input that each of `count` files is."""
    names = [name for name, port in interface.inputs.items() if port.is_encrypted]
    if not chosen and count != len(names):
        raise ParameterError(
            f"expected files for the encrypted inputs {names}, found {count}. To encrypt only "
            "some, name each with --input. Public inputs go straight to run"
        )
    if unknown := [name for name in chosen if name not in names]:
        raise ParameterError(
            f"--input {printable(unknown[0])} is none of the encrypted inputs {names}. Public "
            "inputs go straight to run"
        )
    if chosen and not len(chosen) == len(set(chosen)) == count:
        raise ParameterError(
            f"expected --input {count} times, with another name for each file, found {list(chosen)}"
        )
    return chosen or names


def _write_values(values: Sequence[Any], names: Sequence[str], overwrite: bool) -> None:
    named = zip(names, values, strict=True)
    files.write_outputs([Output(name, contents_of(value)) for name, value in named], overwrite)


def _load(name: str, kind: type, device: str = "cpu") -> Any:
    return files.expected(load_value(origin_of(name), device=device), kind, name)


COMMANDS = (keygen, encrypt, run, decrypt)
