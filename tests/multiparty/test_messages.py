"""A bad message is refused by its sender's name, and the round can then go on."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

import ringloom as fh
from ringloom.errors import FormatError, ParameterError, StateError
from ringloom.multiparty import Party, Session, decrypt, joint_keys
from ringloom.serialization import from_bytes, to_bytes
from support.compiling import lowered, uniform
from support.files import TOY, opened, sealed
from support.joint import Consortium, compiled, names

STEPS = ["reveal", "relinearize", "joint_keys", "decrypt", "decrypt as receiver"]


@dataclass
class Step:
    """A call, and messages that it accepts. The second message is from B."""

    call: object
    messages: list
    holds: str


def step_of(group, name):
    commitments, key_shares, second_shares = group.rounds
    last, result = group.parties[-1], group.run()
    match name:
        case "reveal":
            return Step(last.reveal, commitments, "commitment")
        case "relinearize":
            return Step(last.relinearize, key_shares, "key share")
        case "joint_keys":
            return Step(
                lambda messages: joint_keys(group.session, messages, **group.options),
                second_shares + commitments + key_shares,
                "relinearization share",
            )
        case "decrypt":
            return Step(
                lambda shares: decrypt(group.session, result, shares, **group.options),
                group.shares(result),
                "decryption share",
            )
    shares = group.shares(result, to="C")
    return Step(lambda shares: last.decrypt(result, shares), shares, "decryption share")


@pytest.fixture(params=STEPS)
def step(request, trio):
    return step_of(trio, request.param)


def with_second(messages, *replacements):
    return [messages[0], *replacements, *messages[2:]]


def edited(message, **fields):
    record, blobs = opened(message)
    return sealed(record | fields, blobs)


def flipped(message, at):
    return message[:at] + bytes([message[at] ^ 4]) + message[at + 1 :]


def test_a_missing_or_repeated_message_is_refused(step):
    second = step.messages[1]
    with pytest.raises(StateError, match=f"the {step.holds} from 'B' is missing"):
        step.call(with_second(step.messages))
    with pytest.raises(StateError, match=rf"the {step.holds} from 'B' \(item 2\) repeats"):
        step.call(with_second(step.messages, second, second))
    step.call(step.messages)


def test_a_damaged_message_is_refused(step):
    second = step.messages[1]
    places = [*np.linspace(0, len(second) - 1, 12, dtype=int), second.index(b"sender") + 7]
    ruins = [b"", second[:-1], second + b"\n", second.replace(b"\n", b"\r\n") + b"\0"]
    for ruin in ruins + [flipped(second, at) for at in places]:
        with pytest.raises(FormatError, match=f"the {step.holds} from 'B' is damaged: item 1"):
            step.call(with_second(step.messages, ruin))
    with pytest.raises(FormatError, match="a further message is damaged"):
        step.call([*step.messages, b"notes"])
    step.call(step.messages)


@pytest.mark.parametrize("name", STEPS)
def test_a_message_from_another_session_is_refused(name, trio, backend, tmp_path):
    other = Consortium.formed(trio.compilation, tmp_path / "other", backend=backend)
    step, foreign = step_of(trio, name), step_of(other, name).messages[1]
    with pytest.raises(StateError, match=r"from 'B' .* belongs to another session"):
        step.call(with_second(step.messages, foreign))


def test_a_message_of_another_round_or_a_stranger_is_refused(step, trio):
    holds = "commitment" if step.holds == "decryption share" else "decryption share"
    with pytest.raises(StateError, match=f"the {holds} from 'B' .* belongs to another round"):
        step.call(with_second(step.messages, edited(step.messages[1], holds=holds)))
    with pytest.raises(StateError, match=r"from '\\x1bD' .* is from none of the parties"):
        step.call([*step.messages, edited(step.messages[1], sender="\x1bD")])
    with pytest.raises(FormatError, match=r"from 'B' .* found a 'session'"):
        step.call(with_second(step.messages, trio.session.to_bytes()))


def test_a_key_share_unlike_its_commitment_is_refused(trio, backend, tmp_path):
    commitments, key_shares, second_shares = trio.rounds
    twin = Party.join(trio.session, "B", tmp_path / "twin", backend=backend)
    other_commitments = with_second(commitments, twin.commit())
    other_shares = with_second(key_shares, twin.reveal(other_commitments))
    with pytest.raises(StateError, match=r"key share from 'B' .* is unlike its commitment"):
        trio.parties[0].relinearize(other_shares)
    with pytest.raises(StateError, match=r"key share from 'B' .* is unlike its commitment"):
        joint_keys(trio.session, commitments + other_shares + second_shares, backend=backend)
    with pytest.raises(StateError, match=r"from 'A' .* another commitment from 'B'"):
        joint_keys(trio.session, other_commitments + other_shares + second_shares, backend=backend)
    with pytest.raises(StateError, match=r"already revealed .* another commitment from 'B'"):
        trio.parties[0].reveal(other_commitments)
    with pytest.raises(StateError, match=r"from 'B' .* is not the one that this party made"):
        trio.parties[1].reveal(other_commitments)


@pytest.mark.parametrize("digests", [[], [b"short"], [7], [bytes(32)] * 2])
def test_a_commitment_must_hold_one_hash(digests, newcomers):
    commitments = [party.commit() for party in newcomers]
    with pytest.raises(FormatError, match=r"from 'B' .* must hold one SHA-256"):
        newcomers[0].reveal(with_second(commitments, edited(commitments[1], digests=digests)))
    assert newcomers[0].reveal(commitments)


@pytest.mark.parametrize("name", STEPS[2:])
def test_a_well_sealed_message_with_bad_polynomials_is_refused(name, trio):
    step = step_of(trio, name)
    record, blobs = opened(step.messages[1])
    for bad, cause in [
        (sealed(record | {"polynomials": []}, blobs), "lacks the polynomial"),
        (sealed(record, {key: blob[:-8] for key, blob in blobs.items()}), "bytes in"),
        (sealed(record, {key: blob | 255 for key, blob in blobs.items()}), "out of range"),
    ]:
        with pytest.raises(FormatError, match=f"from 'B' .* is damaged: .*{cause}"):
            step.call(with_second(step.messages, bad))


def test_a_share_of_another_result_or_with_another_secret_is_refused(trio):
    first, second = trio.run(), trio.run()
    shares = trio.shares(first)
    with pytest.raises(StateError, match=r"from 'B' .* was made for another result"):
        decrypt(trio.session, first, with_second(shares, trio.shares(second)[1]), **trio.options)
    copied = with_second(shares, edited(shares[0], sender="B"))
    with pytest.raises(StateError, match="decrypts to noise"):
        decrypt(trio.session, first, copied, **trio.options)


def test_messages_may_be_paths_buffers_or_a_dict_in_any_order(trio, tmp_path):
    first, second, third = trio.rounds[0]
    (path := tmp_path / "from B").write_bytes(second)
    party, expected = trio.parties[0], trio.rounds[1][0]
    assert party.reveal(iter([memoryview(third), path, bytearray(first)])) == expected
    assert party.reveal({"A": first, "B": str(path), "C": third}) == expected
    with pytest.raises(ParameterError, match="found a single one"):
        party.reveal(first)
    with pytest.raises(ParameterError, match="expected a path, found NoneType"):
        party.reveal([first, None, third])


def test_only_a_result_of_this_model_and_key_gets_a_share(trio, backend, tmp_path):
    party, result = trio.parties[0], trio.run()
    other = Consortium.formed(trio.compilation, tmp_path / "other", backend=backend)
    by_hand = fh.eager.Engine(trio.keys.config, backend=backend).negate(result["sum"])
    by_hand.packing = result["sum"].packing
    for wrong, cause in [
        (other.run(), "encrypted under secret key"),
        (result | {"sum": trio.encrypt()[0]}, "input 'x'"),
        (result | {"sum": by_hand}, "did not come from a run"),
        (result | {"sum": uniform(6)}, "expected a Ciphertext"),
        (result["sum"], "the result"),
    ]:
        with pytest.raises(StateError, match=cause):
            party.decryption_share(wrong)
    with pytest.raises(ParameterError, match="'D' is none of the parties"):
        party.decryption_share(result, to="D")
    with pytest.raises(ParameterError, match="'A' is the receiver"):
        party.decryption_share(result, to="A")
    assert party.released == 0


@pytest.mark.parametrize(
    ("parties", "cause"),
    [
        (names(2), "lowered for 3 parties, found 2"),
        (["A", "B", "A"], "found 'A' twice"),
        (["A", "B", ""], "1 to 64 printable"),
        (["A", "B", "C\n"], "1 to 64 printable"),
        ([1, 2, 3], "1 to 64 printable"),
        ("ABC", "found a single string"),
    ],
)
def test_a_session_needs_a_name_for_each_party(parties, cause):
    with pytest.raises(ParameterError, match=cause):
        Session.start(compiled().interface, parties, **TOY)


def test_a_session_is_checked_like_an_interface(trio):
    interface, data = trio.session.interface, trio.session.to_bytes()
    assert Session(bytearray(data), **TOY).identifier == trio.session.identifier
    with pytest.raises(FormatError, match="security"):
        Session(data)
    with pytest.raises(ParameterError, match="security"):
        Session.start(interface, names(3))
    with pytest.raises(FormatError, match="limit is 100"):
        Session(data, max_client_bytes=100, **TOY)
    with pytest.raises(FormatError, match=r"expected a session, found .* 'interface'"):
        Session(to_bytes(interface), **TOY)
    with pytest.raises(FormatError, match=r"ringloom.multiparty reads it"):
        from_bytes(data, **TOY)
    with pytest.raises(ParameterError, match="for a single key"):
        Session.start(lowered(lambda x: x, (2,)).interface, names(1), **TOY)


@pytest.mark.parametrize(
    "change",
    [{"releases": 0}, {"noise_bound": 0.0}, {"covers_public_key": False}, {"parties": 17}],
    ids=str,
)
def test_an_interface_that_would_not_flood_is_refused(change):
    with pytest.raises(FormatError, match="an interface for joint keys needs"):
        from_bytes(to_bytes(replace(compiled().interface, **change)), **TOY)
