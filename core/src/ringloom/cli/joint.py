"""The commands with which several parties make a joint key and decrypt, by exchanging files."""

import errno
from collections.abc import Callable, Sequence
from pathlib import Path

import click

from ringloom import multiparty
from ringloom.backend import OperationBackend
from ringloom.cli import files, options
from ringloom.cli.csv_options import CsvOptions, csv_output_options
from ringloom.cli.files import Output, origin_of
from ringloom.errors import ParameterError, printable
from ringloom.ir.structure import leaves
from ringloom.multiparty import Party, Session
from ringloom.serialization.compilations import load_interface
from ringloom.serialization.paths import as_path
from ringloom.serialization.values import contents_of

_STATE_HELP = "The party's folder. Keep it as you would a secret key."

_session = click.argument("session", type=options.FILE)
_messages = click.argument("messages", type=options.FILE, nargs=-1, required=True)
_state = click.option(
    "--state", type=click.Path(exists=True, file_okay=False), required=True, help=_STATE_HELP
)
_output = click.option(
    "--output", "-o", type=options.OUTPUT, required=True, help="For the file to send to the others."
)


class _InOrderOfUse(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(cls=_InOrderOfUse)
def joint() -> None:
    """Make a key that several parties hold together, and decrypt with it."""


@joint.command()
@click.argument("interface", type=options.INPUT)
@click.option("--party", "parties", multiple=True, required=True, help="Once for each name.")
@_output
def start(interface: str, parties: Sequence[str], output: str) -> None:
    """Start a session for INTERFACE, a saved interface or model that was lowered with parties."""
    _check_new([interface], [output])
    session = Session.start(load_interface(origin_of(interface), None), parties)
    files.write_outputs([Output(output, session.to_bytes())], overwrite=False)


@joint.command()
@_session
@click.option("--name", required=True, help="Which of the session's parties you are.")
@click.option("--state", type=click.Path(file_okay=False), required=True, help=_STATE_HELP)
@_output
@options.device
@options.backends
@options.max_client_bytes
def commit(
    session: str,
    name: str,
    state: str,
    output: str,
    device: str,
    backends: Sequence[str],
    max_client_bytes: int,
) -> None:
    """Round 1: join SESSION with a new secret, and commit to a share of each key."""

    def message() -> bytes:
        joined = Session(session, max_client_bytes=max_client_bytes)
        backend = OperationBackend(backends)
        return Party.join(joined, name, state, backend=backend, device=device).commit()

    _send(message, [session], state, output)


@joint.command()
@_messages
@_state
@_output
def reveal(messages: Sequence[str], state: str, output: str) -> None:
    """Round 2: take MESSAGES, every party's file of round 1, and reveal the key share."""
    _send(lambda: Party(state).reveal(messages), messages, state, output)


@joint.command()
@_messages
@_state
@_output
@options.device
@options.backends
def relinearize(
    messages: Sequence[str], state: str, output: str, device: str, backends: Sequence[str]
) -> None:
    """Round 3: take MESSAGES, every party's file of round 2, and finish the key shares."""
    party = Party(state, backend=OperationBackend(backends), device=device)
    _send(lambda: party.relinearize(messages), messages, state, output)


@joint.command()
@_session
@_messages
@click.option("--public-key", type=options.OUTPUT, help="For the key that encrypts inputs.")
@click.option("--keys", type=options.OUTPUT, help="For the keys that the server needs.")
@options.device
@options.backends
@options.max_client_bytes
def keys(
    session: str,
    messages: Sequence[str],
    public_key: str | None,
    keys: str | None,
    device: str,
    backends: Sequence[str],
    max_client_bytes: int,
) -> None:
    """Make the joint keys from MESSAGES, every party's files of all three rounds."""
    names = [name for name in (public_key, keys) if name is not None]
    if not names:
        raise click.UsageError("Give --public-key, --keys or both.")
    _check_new([session, *messages], names)
    loaded = Session(session, max_client_bytes=max_client_bytes)
    made = multiparty.joint_keys(
        loaded, messages, backend=OperationBackend(backends), device=device
    )
    named = zip((public_key, keys), made, strict=True)
    outputs = [Output(name, contents_of(key)) for name, key in named if name is not None]
    files.write_outputs(outputs, overwrite=False)


@joint.command()
@click.argument("results", type=options.INPUT, nargs=-1, required=True)
@_state
@click.option("--to", help="The one party that may read the results. By default, all may.")
@_output
@options.device
@options.backends
def share(
    results: Sequence[str],
    state: str,
    to: str | None,
    output: str,
    device: str,
    backends: Sequence[str],
) -> None:
    """Make a decryption share of RESULTS, the files from run. New results spend a release."""
    party = Party(state, backend=OperationBackend(backends), device=device)

    def message() -> bytes:
        return party.decryption_share(files.read_results(results, party.session.interface), to=to)

    _send(message, results, state, output)


@joint.command()
@_session
@click.argument("shares", type=options.FILE, nargs=-1, required=True)
@click.option(
    "--result",
    "results",
    type=options.INPUT,
    multiple=True,
    required=True,
    help="Each file from run, in order.",
)
@click.option(
    "--state",
    type=click.Path(exists=True, file_okay=False),
    help="Your folder, if the shares name you as their receiver.",
)
@options.outputs
@options.overwrite
@options.device
@options.backends
@csv_output_options
@options.max_client_bytes
def decrypt(
    session: str,
    shares: Sequence[str],
    results: Sequence[str],
    state: str | None,
    outputs: Sequence[str],
    overwrite: bool,
    device: str,
    backends: Sequence[str],
    csv: CsvOptions,
    max_client_bytes: int,
) -> None:
    """Decrypt the results into .npy or CSV files, with SHARES from the parties."""
    files.check_array_names(outputs, csv)
    files.check_names([session, *shares, *results], outputs, overwrite)
    loaded = Session(session, max_client_bytes=max_client_bytes)
    backend, ports = OperationBackend(backends), leaves(loaded.interface.outputs)
    files.check_count(outputs, len(ports))
    result = files.read_results(results, loaded.interface)
    if state is None:
        tensors = multiparty.decrypt(loaded, result, shares, backend=backend, device=device)
    else:
        _check_outside(state, outputs)
        party = Party(state, backend=backend, device=device)
        if party.session.identifier != loaded.identifier:
            raise ParameterError(f"{printable(state)} holds {party}, and SESSION is {loaded}")
        tensors = party.decrypt(result, shares)
    new = [
        Output(name, files.result_bytes(name, tensor, port, csv), secret=state is not None)
        for name, tensor, port in zip(outputs, leaves(tensors), ports, strict=True)
    ]
    files.write_outputs(new, overwrite)


def _send(message: Callable[[], bytes], inputs: Sequence[str], state: str, output: str) -> None:
    """Write a party's message. A file that already has these very bytes counts as written."""
    _check_outside(state, [output])
    if not files.is_existing_file(output):
        files.check_names(inputs, [output], overwrite=False)
        files.write_outputs([Output(output, message())], overwrite=False)
    elif Path(output).read_bytes() != message():
        raise OSError(errno.EEXIST, "File exists with other contents; choose another name", output)


def _check_new(inputs: Sequence[str], outputs: Sequence[str]) -> None:
    files.refuse_existing(outputs)
    files.check_names(inputs, outputs, overwrite=False)


def _check_outside(state: str, outputs: Sequence[str]) -> None:
    for name in outputs:
        if name != files.STANDARD and as_path(name).is_relative_to(as_path(state)):
            raise ParameterError(
                f"{printable(name)} is in the party's folder, which must hold only its own "
                "records. Choose another place"
            )


COMMANDS = (joint,)
