"""The commands that run a model through files: `keygen`, `encrypt`, `run` and `decrypt`.

The client, which holds the secret key, runs `keygen`, `encrypt` and `decrypt`. The server runs
`run`, with only the evaluation keys. Other data owners can run `encrypt` with a public key.
"""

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
_secret = click.option(
    "--secret", type=options.INPUT, required=True, help="The secret key's file, from keygen."
)
_strict = click.option(
    "--strict",
    is_flag=True,
    help="Fail, rather than warn, if a ciphertext was made for another input, result or model.",
)


@click.command()
@_interface
@click.option(
    "--secret",
    type=options.OUTPUT,
    required=True,
    help="Where to write the secret key. Keep this file private.",
)
@click.option(
    "--keys",
    type=options.OUTPUT,
    required=True,
    help="Where to write the evaluation keys, which the server needs.",
)
@click.option(
    "--public-key",
    type=options.OUTPUT,
    help="Where to write a public key, with which others can encrypt inputs.",
)
@options.max_client_bytes
def keygen(
    interface: str, secret: str, keys: str, public_key: str | None, max_client_bytes: int
) -> None:
    """Generate the keys for a model.

    INTERFACE is the saved model, or its saved interface. Existing files are never replaced.
    """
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
        # This raises if the model's error bound holds only for secret-key encryption.
        Encryptor(client.interface, key)
        outputs.append(Output(public_key, contents_of(key)))
    files.write_outputs(outputs, overwrite=False)


@click.command()
@_interface
@click.argument("inputs", type=options.INPUT, nargs=-1, required=True)
@click.option("--secret", type=options.INPUT, help="The secret key's file, from keygen.")
@click.option(
    "--public-key", type=options.INPUT, help="The public key's file, to use instead of --secret."
)
@click.option(
    "--input",
    "input_names",
    multiple=True,
    metavar="NAME",
    help="The name of the model's input that a file holds. Repeat it for each file. With this "
    "option, you can encrypt just some of the inputs.",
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
    """Encrypt a model's inputs.

    INTERFACE is the saved model, or its saved interface. INPUTS are .npy or CSV files, in the order
    of the model's encrypted inputs. Each is written to its own --output.
    """
    keys = [name for name in (secret, public_key) if name is not None]
    if len(keys) != 1:
        raise click.UsageError("Give either --secret or --public-key.")
    files.check_output_count(outputs, len(inputs))
    files.check_names([interface, *keys, *inputs], outputs, overwrite)
    model_interface = load_interface(origin_of(interface), max_client_bytes)
    encryptor: InputEncryption
    if secret is not None:
        encryptor = Client(model_interface, secret_key=_load(secret, SecretKey))
    else:
        encryptor = Encryptor(model_interface, _load(keys[0], PublicKey))
    given = zip(_input_names_for(model_interface, input_names, len(inputs)), inputs, strict=True)
    tensors = {
        name: files.read_input(file, model_interface.inputs[name], csv) for name, file in given
    }
    requests = encryptor.encrypt(**tensors).items()
    # With --input, each file records its input's name, so that `run` accepts the files in any
    # order.
    values = [{name: value} if input_names else value for name, value in requests]
    _write_values(values, outputs, overwrite)


@click.command()
@click.argument("model", type=options.INPUT)
@click.argument("inputs", type=options.INPUT, nargs=-1, required=True)
@click.option(
    "--keys", type=options.INPUT, required=True, help="The evaluation keys' file, from keygen."
)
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
    """Run a model on encrypted inputs, without the secret key.

    MODEL is the saved model. INPUTS are, in the model's order, a file from encrypt for each
    encrypted input and a .npy or CSV file for each public input. Each encrypted result is written
    to its own --output.
    """
    files.check_names([model, keys, *inputs], outputs, overwrite)
    # `max_client_bytes` protects a client that generates keys. A server generates none.
    compilation = load_compilation(origin_of(model), device=device, max_client_bytes=None)
    signature = compilation.interface or compilation.program
    files.check_output_count(outputs, len(leaves(signature.outputs)))
    arguments = read_arguments(compilation, inputs, device, csv)
    if missing := prepare_material_bindings(compilation, keys=_load(keys, EvaluationKeys, device)):
        raise MaterialError(
            f"the keys or weights {missing} are neither in {printable(model)} nor in "
            f"{printable(keys)}. The model must be saved with its weights, and the keys made by "
            "keygen for that same model"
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
@click.option(
    "--release",
    is_flag=True,
    help="Add flooding noise, which makes the results safe to show to others.",
)
@click.option(
    "--min-noise-bound",
    type=click.FloatRange(min=0),
    default=0.0,
    help="Refuse a model whose stated noise bound, which sizes the flooding noise, is below this.",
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
    """Decrypt a model's results into .npy or CSV files.

    INTERFACE is the saved model, or its saved interface. RESULTS are the files from run. Keep the
    outputs private unless you pass --release, since exact decryptions can reveal the secret key.

    A model allows each key a limited number of releases. They are counted in a folder beside the
    secret key's file, and the folder must stay with that file. If the outputs of a release cannot
    be written, run the command again: that does not count as another release.
    """
    files.check_array_names(outputs, csv)
    files.check_names([interface, secret, *results], outputs, overwrite)
    if release and (secret == files.STANDARD_STREAM or not Path(secret).is_file()):
        raise ParameterError(
            "--release keeps its count of releases in a folder beside the secret key, so --secret "
            "must be a file"
        )
    model_interface = load_interface(origin_of(interface), max_client_bytes)
    key = _load(secret, SecretKey)
    result = files.read_results(results, model_interface)
    files.check_output_count(outputs, len(leaves(result)))
    client = Client(model_interface, secret_key=key, min_noise_bound=min_noise_bound, strict=strict)

    def write(tensors: list[torch.Tensor]) -> None:
        new = [
            Output(name, files.result_bytes(name, tensor, port, csv), secret=not release)
            for name, tensor, port in zip(
                outputs, tensors, leaves(model_interface.outputs), strict=True
            )
        ]
        files.write_outputs(new, overwrite)

    if release:
        folder = as_path(secret).with_name(f"releases-{key.key_id}")
        ledger = ReleaseLedger(folder, model_interface, leaves(result))
        arrays = ledger.unfinished_outputs() or _release_and_record(client, result, ledger)
        write([torch.from_numpy(np.load(io.BytesIO(array))) for array in arrays])
        ledger.finish()
    else:
        write(leaves(client.decrypt(result)))


def _release_and_record(client: Client, result: Any, ledger: ReleaseLedger) -> list[bytes]:
    """Decrypt with flooding noise, record the release, and return the results as .npy bytes."""
    try:
        arrays = [files.array_bytes(tensor) for tensor in leaves(client.release(result))]
    except RingloomError:
        # An error that comes after decryption depends on the secret key, so it counts as a release.
        if client.released:
            ledger.record(None)
        raise
    ledger.record(arrays)
    return arrays


def _input_names_for(interface: Interface, chosen: Sequence[str], count: int) -> Sequence[str]:
    """Return the name of the model's input for each of the `count` files given to `encrypt`.

    `chosen` holds the values of `--input`. If it is empty, there must be one file for each
    encrypted input, in the model's order.
    """
    names = [name for name, port in interface.inputs.items() if port.is_encrypted]
    if not chosen and count != len(names):
        raise ParameterError(
            f"expected files for the encrypted inputs {names}, found {count}. To encrypt only "
            "some, name each with --input. Public inputs go straight to run"
        )
    if unknown := [name for name in chosen if name not in names]:
        raise ParameterError(
            f"--input {printable(unknown[0])} is not one of the encrypted inputs {names}. Public "
            "inputs go straight to run"
        )
    if chosen and not len(chosen) == len(set(chosen)) == count:
        raise ParameterError(
            f"expected --input {count} times, with a different name for each file, found "
            f"{list(chosen)}"
        )
    return chosen or names


def _write_values(values: Sequence[Any], names: Sequence[str], overwrite: bool) -> None:
    named = zip(names, values, strict=True)
    files.write_outputs([Output(name, contents_of(value)) for name, value in named], overwrite)


def _load(name: str, kind: type, device: str = "cpu") -> Any:
    """Load the value in the file `name`, which must be an instance of `kind`."""
    return files.require_type(load_value(origin_of(name), device=device), kind, name)


COMMANDS = (keygen, encrypt, run, decrypt)
