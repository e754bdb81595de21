"""The commands `serve` and `query`, which are the server and the client for a model over HTTP.

The HTTP libraries are optional, so they are imported only when one of these commands runs.
"""

import contextlib
import contextvars
import functools
import logging
import math
import signal
import sys
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import click
import numpy as np

from ringloom.backend import OperationBackend
from ringloom.cli import files, options
from ringloom.cli.csv_options import CsvOptions, csv_options
from ringloom.cli.files import Output
from ringloom.errors import FormatError, ParameterError, printable
from ringloom.ir import Interface
from ringloom.ir.port import Port
from ringloom.ir.structure import leaves, match_leaves
from ringloom.serialization import load_compilation, load_value
from ringloom.serialization.sources import opened
from ringloom.server import Server
from ringloom.serving.connection import WAIT_SECONDS, Connection, connect, decrypt_replies
from ringloom.serving.limits import Limits
from ringloom.serving.protocol import is_loopback, require_packages
from ringloom.values.slots import Ciphertext

_POSITIVE_INT = click.IntRange(min=1)

_Command = Callable[..., None]


def _token_options(command: _Command) -> _Command:
    """Add `--token` and `--token-file` to a command, which receives the access token as `token`.

    If both are given, `--token-file` is used.
    """

    @click.option(
        "--token-file", type=options.FILE, help="A file that holds the server's access token."
    )
    @click.option(
        "--token",
        envvar="RINGLOOM_TOKEN",
        show_envvar=True,
        help="The server's access token. Prefer --token-file, since other users of this machine "
        "can see a command's arguments.",
    )
    @functools.wraps(command)
    def with_token(token: str | None, token_file: str | None, **flags: Any) -> None:
        if token_file is not None:
            token = Path(token_file).read_text("utf-8-sig", errors="replace").strip()
        command(token=token, **flags)

    return with_token


def _limit_option(
    flag: str, kind: click.ParamType[Any, Any], meaning: str
) -> Callable[[_Command], _Command]:
    """Return the option `flag`, which sets the field of `Limits` that has the same name."""
    default = getattr(Limits, flag.removeprefix("--").replace("-", "_"))
    return click.option(flag, type=kind, default=default, show_default=True, help=meaning)


@click.command()
@click.argument("model", type=options.FILE)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8000,
    show_default=True,
    help="The port to listen on. With 0, any free port is used.",
)
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    help="The address to listen on. Any but a loopback address requires a token.",
)
@_token_options
@click.option(
    "--tls-certificate", type=options.FILE, help="A PEM certificate file, which turns on https."
)
@click.option(
    "--tls-key",
    type=options.FILE,
    help="The certificate's private key, if it is in a separate PEM file.",
)
@click.option(
    "--store",
    type=click.Path(file_okay=False),
    help="The folder for the clients' keys and stored inputs. The default is MODEL.store.",
)
@options.device
@options.backends
@_limit_option("--workers", _POSITIVE_INT, "How many runs of the model execute at the same time.")
@_limit_option("--max-queued-runs", click.IntRange(min=0), "How many runs may wait for a worker.")
@_limit_option("--max-sessions", _POSITIVE_INT, "How many sessions the store may hold.")
@_limit_option(
    "--max-stored-bytes",
    _POSITIVE_INT,
    "How many bytes of keys, stored inputs and unfinished uploads the store may hold.",
)
@_limit_option(
    "--max-uploads", _POSITIVE_INT, "How many uploads may be in progress at the same time."
)
@_limit_option(
    "--max-rows",
    _POSITIVE_INT,
    "How many rows of a table one request may have. By default, as many as fit in 64 MiB.",
)
@_limit_option(
    "--key-sets-in-memory",
    _POSITIVE_INT,
    "How many sessions' keys stay in memory. By default, as many as fit in 4 GiB, and at least "
    "one.",
)
@_limit_option(
    "--session-seconds", click.IntRange(1, 10**10), "How long an unused session is kept."
)
@_limit_option(
    "--stall-seconds",
    click.IntRange(1, 10**6),
    "How long a transfer may stall before it is dropped.",
)
def serve(
    model: str,
    port: int,
    host: str,
    token: str | None,
    tls_certificate: str | None,
    tls_key: str | None,
    store: str | None,
    device: str,
    backends: Sequence[str],
    **limits: Any,
) -> None:
    """Serve a model over HTTP.

    MODEL is the saved model. Each client uploads its evaluation keys once, which starts a session,
    and can then send any number of queries. The server prints its URL when it is ready, and runs
    until SIGTERM or Ctrl-C.
    """
    require_packages("starlette", "uvicorn")
    from ringloom.serving.listening import Address, create_loop, stop_on_signals
    from ringloom.serving.service import Service

    address = Address(host, port, token, tls_certificate, tls_key)
    if not (is_loopback(host) or tls_certificate):
        warnings.warn(
            "without --tls-certificate, tokens and sessions travel in clear", stacklevel=1
        )
    with address.listen(limits["stall_seconds"]) as listener:
        server = _link_on_temporary_thread(functools.partial(_link_model, model, device, backends))
        service = Service(server, store or f"{model}.store", Limits(**limits))
        loop = create_loop(service, address)
        stop_on_signals(loop)
        logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
        logging.getLogger("ringloom.serving").setLevel(logging.INFO)
        click.echo(
            f"Serving interface {service.messages.interface.fingerprint} at {address.url(listener)}"
        )
        loop.run([listener])


def _link_on_temporary_thread(link: Callable[[], Server]) -> Server:
    """Call `link` on a thread that then exits, and return its result.

    Linking starts a team of OpenMP threads, which lives as long as the thread that started it. If
    the main thread linked, its team would remain alongside the team of each thread that runs the
    model. When a process has more OpenMP threads than cores, they sleep between parallel loops,
    and waking them slows every run.
    """
    # Python's own handler would delay Ctrl-C until the thread has finished linking.
    handler = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(contextvars.copy_context().run, link).result()
    finally:
        signal.signal(signal.SIGINT, handler)


def _link_model(model: str, device: str, backends: Sequence[str]) -> Server:
    """Load the saved model in the file `model`, and link it as a Server."""
    # `max_client_bytes` protects a client that generates keys. A server generates none.
    compilation = load_compilation(model, device=device, max_client_bytes=None)
    if compilation.interface is None:
        raise FormatError(
            f"{printable(model)} has no interface for clients. Give a model that fc.lower compiled "
            "and save_model saved"
        )
    return Server(compilation, backend=OperationBackend(backends), device=device)


@click.command()
@click.argument("url")
@click.argument("inputs", type=options.INPUT, nargs=-1)
@click.option(
    "--output",
    "-o",
    "outputs",
    type=options.OUTPUT,
    multiple=True,
    help="The .npy or CSV file to write. Repeat it for each result. Without it, the results are "
    "printed.",
)
@options.overwrite
@click.option(
    "--secret",
    type=click.Path(dir_okay=False),
    help="The secret key's file, which is created if it is missing. Later queries with this file "
    "reuse the session. Without it, a new key is used for this query alone.",
)
@click.option(
    "--store-input",
    "to_store",
    type=(str, options.INPUT),
    multiple=True,
    metavar="NAME FILE",
    help="Encrypt FILE and keep it on the server as the input NAME, so that queries can leave "
    "that input out.",
)
@click.option(
    "--delete-session",
    is_flag=True,
    help="Afterwards, remove the keys and stored inputs from the server.",
)
@click.option(
    "--interface",
    help="Refuse a server whose interface differs from this one. Give a saved interface, a saved "
    "model, or the fingerprint that serve prints.",
)
@_token_options
@click.option(
    "--ca-file",
    type=options.FILE,
    help="A PEM file of the certificate authorities to trust for https.",
)
@click.option("--allow-http", is_flag=True, help="Permit unencrypted http to another machine.")
@click.option(
    "--wait",
    type=click.FloatRange(min=0),
    default=WAIT_SECONDS,
    show_default=True,
    help="Seconds to wait for a server that is starting or busy.",
)
@options.max_client_bytes
@csv_options
def query(
    url: str,
    inputs: Sequence[str],
    outputs: Sequence[str],
    overwrite: bool,
    secret: str | None,
    to_store: Sequence[tuple[str, str]],
    delete_session: bool,
    csv: CsvOptions,
    **settings: Any,
) -> None:
    """Run a server's model on your data, which stays encrypted.

    This encrypts INPUTS, sends them to the 'ringloom serve' server at URL, and decrypts the
    results. INPUTS are .npy or CSV files, or files from encrypt, in the order of the model's
    inputs. The model's public inputs are sent unencrypted.
    """
    only_changes_session = (to_store or delete_session) and not (inputs or outputs)
    if only_changes_session and secret is None:
        raise click.UsageError("Without --secret, there is no session that outlasts the command.")
    sources = [*inputs, *(file for _, file in to_store), *([secret] if secret else [])]
    files.check_array_names(outputs, csv)
    files.check_names(sources, outputs, overwrite)
    with connect(url, secret_key=secret, **settings) as connection:
        if outputs:
            files.check_output_count(outputs, len(leaves(connection.interface.outputs)))
        for name, file in to_store:
            _store_input(connection, name, file, csv)
        replies = [] if only_changes_session else _send_inputs(connection, inputs, csv)
        if delete_session:
            connection.delete_session()
    # The connection is closed first, so that the server cannot tell whether decryption failed.
    if replies:
        result = decrypt_replies(connection.client, replies)
        if outputs:
            _write_results(connection.interface, result, outputs, overwrite, csv)
        else:
            _print_results(connection.interface, result)


def _store_input(connection: Connection, name: str, file: str, csv: CsvOptions) -> None:
    """Read `file`, and have the server keep it as the encrypted input called `name`."""
    ports = {key: port for key, port in connection.interface.inputs.items() if port.is_encrypted}
    if name not in ports:
        raise ParameterError(f"--store-input: expected one of {list(ports)}, found {name!r}")
    connection.store(**{name: _read_input(file, ports[name], csv)})


def _send_inputs(connection: Connection, inputs: Sequence[str], csv: CsvOptions) -> list[Any]:
    """Read the files `inputs`, run the model on them, and return the encrypted replies."""
    names = connection.sender.positional_names({}, len(inputs))
    if len(names) != len(inputs):
        raise ParameterError(f"expected files for the inputs {names}, found {len(inputs)}")
    ports = connection.interface.inputs
    given = {
        name: _read_input(file, ports[name], csv) for name, file in zip(names, inputs, strict=True)
    }
    return connection.sender.run_in_parts((), given)


def _read_input(file: str, port: Port, csv: CsvOptions) -> Any:
    """Read one input from a file, which holds an array or a ciphertext from `ringloom encrypt`."""
    if not (port.is_encrypted and _is_ringloom_file(file)):
        return files.read_input(file, port, csv)
    found = leaves(load_value(file))
    return files.require_type(found[0] if len(found) == 1 else found, Ciphertext, file)


def _is_ringloom_file(name: str) -> bool:
    """Return whether `name` is a regular file in Ringloom's format.

    A pipe cannot be examined and then read again, so it is assumed to hold an array.
    """
    if name != files.STANDARD_STREAM and Path(name).is_file():
        with contextlib.suppress(FormatError), opened(name):
            return True
    return False


def _write_results(
    interface: Interface, result: Any, outputs: Sequence[str], overwrite: bool, csv: CsvOptions
) -> None:
    named = zip(outputs, leaves(result), leaves(interface.outputs), strict=True)
    new = [
        Output(name, files.result_bytes(name, tensor, port, csv), secret=True)
        for name, tensor, port in named
    ]
    files.write_outputs(new, overwrite)


def _print_results(interface: Interface, result: Any) -> None:
    """Print each result, rounded to the decimals that the model's error bound makes meaningful.

    A model with no error bound gets 6 decimals.
    """
    decimals = max(math.ceil(-math.log10(interface.error_bound)), 0) if interface.error_bound else 6
    results = list(match_leaves(interface.outputs, result, "result"))
    for (path, tensor), port in zip(results, leaves(interface.outputs), strict=True):
        if len(results) > 1:
            click.echo(f"{printable(path)}:")
        if port.columns:
            click.echo(f"columns: {', '.join(map(printable, port.columns))}")
        # Adding 0.0 turns -0.0 into 0.0.
        rounded = np.round(tensor.numpy(), decimals) + 0.0
        text = np.array2string(
            rounded,
            precision=decimals,
            floatmode="fixed",
            suppress_small=True,
            threshold=sys.maxsize,
        )
        click.echo(text)


COMMANDS = (serve, query)
