"""The `ringloom joint` commands, which run the protocols of `ringloom.multiparty` through files.

Several parties each hold one part of a secret key. They generate the public and evaluation keys in
three rounds, in each of which every party writes one file and sends it to the others. To decrypt a
result, they exchange decryption shares in the same way. In this module, a message is one of those
files, and a session is the agreement on the model and the parties that `start` writes.
"""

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

_STATE_HELP = "The folder with your part of the secret key. Keep it private."

_session = click.argument("session", type=options.FILE)
_messages = click.argument("messages", type=options.FILE, nargs=-1, required=True)
_state = click.option(
    "--state", type=click.Path(exists=True, file_okay=False), required=True, help=_STATE_HELP
)
_output = click.option(
    "--output",
    "-o",
    type=options.OUTPUT,
    required=True,
    help="Where to write the file that you send to the other parties.",
)


class _DefinitionOrderGroup(click.Group):
    """A command group whose help lists the commands in the order of their definition."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(cls=_DefinitionOrderGroup)
def joint() -> None:
    """Generate a key that several parties share, and decrypt with it.

    One party runs start. Every party then runs commit, reveal and relinearize, and sends each
    output to the others. Anyone can then run keys. To read a result, the parties run share, and the
    receiver runs decrypt.
    """


@joint.command()
@click.argument("interface", type=options.INPUT)
@click.option(
    "--party",
    "parties",
    multiple=True,
    required=True,
    metavar="NAME",
    help="The name of a party. Repeat it for each one.",
)
@_output
def start(interface: str, parties: Sequence[str], output: str) -> None:
    """Start a session, and write the file that all parties need.

    INTERFACE is the saved model, or its saved interface. The model must have been lowered with the
    argument 'parties' set to the number of parties.
    """
    _check_new_outputs([interface], [output])
    session = Session.start(load_interface(origin_of(interface), None), parties)
    files.write_outputs([Output(output, session.to_bytes())], overwrite=False)


@joint.command()
@_session
@click.option("--name", required=True, help="Your name, as it was given to start with --party.")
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
    """Round 1: create your secret and commit to your key shares.

    SESSION is the file from start. Your part of the secret key is created in the folder --state,
    which the later commands need.
    """

    def make_message() -> bytes:
        joined = Session(session, max_client_bytes=max_client_bytes)
        backend = OperationBackend(backends)
        return Party.join(joined, name, state, backend=backend, device=device).commit()

    _write_message(make_message, [session], state, output)


@joint.command()
@_messages
@_state
@_output
def reveal(messages: Sequence[str], state: str, output: str) -> None:
    """Round 2: reveal your key shares.

    MESSAGES are the files that commit wrote for all the parties, including your own.
    """
    _write_message(lambda: Party(state).reveal(messages), messages, state, output)


@joint.command()
@_messages
@_state
@_output
@options.device
@options.backends
def relinearize(
    messages: Sequence[str], state: str, output: str, device: str, backends: Sequence[str]
) -> None:
    """Round 3: finish your share of the relinearization key.

    MESSAGES are the files that reveal wrote for all the parties, including your own.
    """
    party = Party(state, backend=OperationBackend(backends), device=device)
    _write_message(lambda: party.relinearize(messages), messages, state, output)


@joint.command()
@_session
@_messages
@click.option(
    "--public-key",
    type=options.OUTPUT,
    help="Where to write the public key, which encrypts inputs.",
)
@click.option(
    "--keys",
    type=options.OUTPUT,
    help="Where to write the evaluation keys, which the server needs.",
)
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
    """Combine the parties' files into public and evaluation keys.

    SESSION is the file from start. MESSAGES are all the parties' files from all three rounds. This
    needs no secret, so anyone can run it.
    """
    names = [name for name in (public_key, keys) if name is not None]
    if not names:
        raise click.UsageError("Give --public-key, --keys or both.")
    _check_new_outputs([session, *messages], names)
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
@click.option(
    "--to", metavar="NAME", help="The only party that may read the results. By default, all may."
)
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
    """Make your decryption share of a model's results.

    RESULTS are the files from 'ringloom run'. The model allows only a limited number of joint
    decryptions, called releases. Sharing results that you have not shared before uses up one.
    """
    party = Party(state, backend=OperationBackend(backends), device=device)

    def make_message() -> bytes:
        return party.decryption_share(files.read_results(results, party.session.interface), to=to)

    _write_message(make_message, results, state, output)


@joint.command()
@_session
@click.argument("shares", type=options.FILE, nargs=-1, required=True)
@click.option(
    "--result",
    "results",
    type=options.INPUT,
    multiple=True,
    required=True,
    help="A file from 'ringloom run'. Repeat it for each file, in order.",
)
@click.option(
    "--state",
    type=click.Path(exists=True, file_okay=False),
    help="Your folder from commit. Give it if the shares were made with --to and your name.",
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
    """Combine decryption shares into .npy or CSV files.

    SESSION is the file from start. SHARES are the files that the parties made with share.
    """
    files.check_array_names(outputs, csv)
    files.check_names([session, *shares, *results], outputs, overwrite)
    loaded = Session(session, max_client_bytes=max_client_bytes)
    backend, ports = OperationBackend(backends), leaves(loaded.interface.outputs)
    files.check_output_count(outputs, len(ports))
    result = files.read_results(results, loaded.interface)
    if state is None:
        tensors = multiparty.decrypt(loaded, result, shares, backend=backend, device=device)
    else:
        _check_outside_state(state, outputs)
        party = Party(state, backend=backend, device=device)
        if party.session.identifier != loaded.identifier:
            raise ParameterError(
                f"{printable(state)} holds {party}, and SESSION is {loaded}. Give a --state folder "
                "from the same session"
            )
        tensors = party.decrypt(result, shares)
    new = [
        Output(name, files.result_bytes(name, tensor, port, csv), secret=state is not None)
        for name, tensor, port in zip(outputs, leaves(tensors), ports, strict=True)
    ]
    files.write_outputs(new, overwrite)


def _write_message(
    make_message: Callable[[], bytes], inputs: Sequence[str], state: str, output: str
) -> None:
    """Write the bytes that `make_message` returns to `output`, which must be outside `state`.

    An existing file with exactly those bytes is accepted, so that a command can safely be run
    again.
    """
    _check_outside_state(state, [output])
    if not files.is_existing_file(output):
        files.check_names(inputs, [output], overwrite=False)
        files.write_outputs([Output(output, make_message())], overwrite=False)
    elif Path(output).read_bytes() != make_message():
        raise OSError(errno.EEXIST, "File exists with other contents; choose another name", output)


def _check_new_outputs(inputs: Sequence[str], outputs: Sequence[str]) -> None:
    """Check the file names of a command that never replaces a file."""
    files.refuse_existing(outputs)
    files.check_names(inputs, outputs, overwrite=False)


def _check_outside_state(state: str, outputs: Sequence[str]) -> None:
    """Refuse an output that lies inside the party's folder, `state`."""
    for name in outputs:
        if name != files.STANDARD_STREAM and as_path(name).is_relative_to(as_path(state)):
            raise ParameterError(
                f"{printable(name)} is in the party's folder, which must hold only its own "
                "records. Write it outside that folder"
            )


COMMANDS = (joint,)
