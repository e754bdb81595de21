"""The commands that put a model on HTTP and ask it. They load the HTTP libraries when they run."""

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
from ringloom.serving.connection import (
    WAIT_SECONDS,
    Connection,
    connect,
    decrypt_replies,
    positional_names,
    replies_to,
)
from ringloom.serving.limits import Limits
from ringloom.serving.protocol import is_loopback, require_packages
from ringloom.values.slots import Ciphertext

_POSITIVE = click.IntRange(min=1)

_Command = Callable[..., None]


def _token_options(command: _Command) -> _Command:
    """Add the ways to give a token. The command receives it as `token`."""

    @click.option("--token-file", type=options.FILE, help="A file that holds the token.")
    @click.option(
        "--token",
        envvar="RINGLOOM_TOKEN",
        show_envvar=True,
        help="The token itself. Other users of this machine can see a command's arguments.",
    )
    @functools.wraps(command)
    def with_token(token: str | None, token_file: str | None, **flags: Any) -> None:
        if token_file is not None:
            token = Path(token_file).read_text("utf-8-sig", errors="replace").strip()
        command(token=token, **flags)

    return with_token


def _limit(
    flag: str, kind: click.ParamType[Any, Any], meaning: str
) -> Callable[[_Command], _Command]:
    default = getattr(Limits, flag.removeprefix("--").replace("-", "_"))
    return click.option(flag, type=kind, default=default, show_default=True, help=meaning)


@click.command()
@click.argument("model", type=options.FILE)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8000,
    show_default=True,
    help="0: any free one.",
)
@click.option(
    "--host", default="127.0.0.1", show_default=True, help="Any but loopback needs a token."
)
@_token_options
@click.option("--tls-certificate", type=options.FILE, help="A PEM file, to serve https.")
@click.option(
    "--tls-key", type=options.FILE, help="The certificate's key, if it has a file of its own."
)
@click.option(
    "--store",
    type=click.Path(file_okay=False),
    help="The folder for the clients' keys. By default MODEL.store.",
)
@options.device
@options.backends
@_limit("--workers", _POSITIVE, "Runs at a time.")
@_limit("--max-queued-runs", click.IntRange(min=0), "Runs that may wait for a worker.")
@_limit("--max-sessions", _POSITIVE, "Sessions in the store.")
@_limit("--max-stored-bytes", _POSITIVE, "Keys, stored inputs and uploads in the store.")
@_limit("--max-uploads", _POSITIVE, "Uploads to the store at a time.")
@_limit("--max-rows", _POSITIVE, "A table's rows in one request. By default, what fits 64 MiB.")
@_limit("--key-sets-in-memory", _POSITIVE, "By default, as many as fit 4 GiB, and at least one.")
@_limit("--session-seconds", click.IntRange(1, 10**10), "After this long unused, a session ends.")
@_limit("--stall-seconds", click.IntRange(1, 10**6), "After this long, a stalled transfer ends.")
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
    """Answer queries to MODEL over HTTP, until SIGTERM or Ctrl-C. Prints its URL when ready."""
    require_packages("starlette", "uvicorn")
    from ringloom.serving.listening import Address, create_loop, stop_on_signals
    from ringloom.serving.service import Service

    address = Address(host, port, token, tls_certificate, tls_key)
    if not (is_loopback(host) or tls_certificate):
        warnings.warn(
            "without --tls-certificate, tokens and sessions travel in clear", stacklevel=1
        )
    with address.listen(limits["stall_seconds"]) as listener:
        server = _on_a_thread_that_ends(functools.partial(_linked, model, device, backends))
        service = Service(server, store or f"{model}.store", Limits(**limits))
        loop = create_loop(service, address)
        stop_on_signals(loop)
        logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
        logging.getLogger("ringloom.serving").setLevel(logging.INFO)
        click.echo(
            f"Serving interface {service.messages.interface.fingerprint} at {address.url(listener)}"
        )
        loop.run([listener])


def _on_a_thread_that_ends(link: Callable[[], Server]) -> Server:
    """Keep the main thread from starting a team of OpenMP threads.

    A team lasts as long as the thread that started it. While a process has more OpenMP threads than
    cores, they sleep between loops, and each of the worker's loops would have to wake them.
    """
    # Python would hold back Ctrl-C until the thread has ended.
    handler = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(contextvars.copy_context().run, link).result()
    finally:
        signal.signal(signal.SIGINT, handler)


def _linked(model: str, device: str, backends: Sequence[str]) -> Server:
    # A server makes no keys, so the size that the interface asks for does not concern it.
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
    help="One for each result. By default, the results are printed.",
)
@options.overwrite
@click.option(
    "--secret",
    type=click.Path(dir_okay=False),
    help="Keeps the secret key, and beside it the session. It is made if it is missing.",
)
@click.option(
    "--store-input",
    "to_store",
    type=(str, options.INPUT),
    multiple=True,
    metavar="NAME FILE",
    help="Keep an encrypted input on the server, for the queries that leave it out.",
)
@click.option("--delete-session", is_flag=True, help="At the end, remove the keys from the server.")
@click.option("--interface", help="The expected interface: its file, or its fingerprint.")
@_token_options
@click.option(
    "--ca-file", type=options.FILE, help="A PEM file of the authorities to trust for https."
)
@click.option("--allow-http", is_flag=True, help="Permit plain http to another machine.")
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
    """Encrypt INPUTS, have the server at URL run its model on them, and decrypt the results.

    INPUTS are .npy or CSV files, or files from encrypt, in the order of the model's inputs.
    """
    only_changes_session = (to_store or delete_session) and not (inputs or outputs)
    if only_changes_session and secret is None:
        raise click.UsageError("Without --secret, there is no session that outlasts the command.")
    sources = [*inputs, *(file for _, file in to_store), *([secret] if secret else [])]
    files.check_array_names(outputs, csv)
    files.check_names(sources, outputs, overwrite)
    with connect(url, secret_key=secret, **settings) as connection:
        if outputs:
            files.check_count(outputs, len(leaves(connection.interface.outputs)))
        for name, file in to_store:
            _store(connection, name, file, csv)
        replies = [] if only_changes_session else _ask(connection, inputs, csv)
        if delete_session:
            connection.delete_session()
    # The connection is closed by now, so the server cannot tell whether decryption succeeds.
    if replies:
        result = decrypt_replies(connection.client, replies)
        if outputs:
            _write(connection.interface, result, outputs, overwrite, csv)
        else:
            _print(connection.interface, result)


def _store(connection: Connection, name: str, file: str, csv: CsvOptions) -> None:
    ports = {key: port for key, port in connection.interface.inputs.items() if port.is_encrypted}
    if name not in ports:
        raise ParameterError(f"--store-input: expected one of {list(ports)}, found {name!r}")
    connection.store(**{name: _read(file, ports[name], csv)})


def _ask(connection: Connection, inputs: Sequence[str], csv: CsvOptions) -> list[Any]:
    names = positional_names(connection, {}, len(inputs))
    if len(names) != len(inputs):
        raise ParameterError(f"expected files for the inputs {names}, found {len(inputs)}")
    ports = connection.interface.inputs
    given = {name: _read(file, ports[name], csv) for name, file in zip(names, inputs, strict=True)}
    return replies_to(connection, (), given)


def _read(file: str, port: Port, csv: CsvOptions) -> Any:
    if not (port.is_encrypted and _is_ringloom_file(file)):
        return files.read_input(file, port, csv)
    found = leaves(load_value(file))
    return files.expected(found[0] if len(found) == 1 else found, Ciphertext, file)


def _is_ringloom_file(name: str) -> bool:
    """A pipe can be read only once, so it is taken for an array."""
    if name != files.STANDARD and Path(name).is_file():
        with contextlib.suppress(FormatError), opened(name):
            return True
    return False


def _write(
    interface: Interface, result: Any, outputs: Sequence[str], overwrite: bool, csv: CsvOptions
) -> None:
    named = zip(outputs, leaves(result), leaves(interface.outputs), strict=True)
    new = [Output(x, files.result_bytes(x, tensor, port, csv), True) for x, tensor, port in named]
    files.write_outputs(new, overwrite)


def _print(interface: Interface, result: Any) -> None:
    """Show each result with the decimals that its error bound supports."""
    decimals = max(math.ceil(-math.log10(interface.error_bound)), 0) if interface.error_bound else 6
    results = list(match_leaves(interface.outputs, result, "result"))
    for (path, tensor), port in zip(results, leaves(interface.outputs), strict=True):
        if len(results) > 1:
            click.echo(f"{printable(path)}:")
        if port.columns:
            click.echo(f"columns: {', '.join(map(printable, port.columns))}")
        rounded = np.round(tensor.numpy(), decimals) + 0.0  # which turns -0 into 0
        text = np.array2string(
            rounded,
            precision=decimals,
            floatmode="fixed",
            suppress_small=True,
            threshold=sys.maxsize,
        )
        click.echo(text)


COMMANDS = (serve, query)
