"""A party answers each polynomial once, and within its releases, whatever happens to it."""

import copy
import functools
import itertools
import os
import pickle
import shutil
import signal
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from ringloom.errors import FormatError, MaterialError, ParameterError, StateError
from ringloom.multiparty import Party, joint_keys
from ringloom.multiparty.randomness import PartySecrets
from ringloom.values.sampling import Sampler
from support.compiling import distance, uniform
from support.files import TOY
from support.joint import Consortium, compiled, joined, model, new_session
from support.shares import polynomials_in

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")

DISK_CALLS = ("mkdir", "open", "fsync", "link", "unlink", "rmdir")


@pytest.fixture
def fresh_noise(monkeypatch):
    """Draws new noise each time, so that only the records on disk can make two shares equal."""
    derived = PartySecrets._sampler

    def sampler(self, label):
        is_noise = label.startswith(("error", "flooding"))
        return Sampler(self.ring.config) if is_noise else derived(self, label)

    monkeypatch.setattr(PartySecrets, "_sampler", sampler)


def forked(action, output, kill_at=None):
    """Start a child that writes what `action` returns. It dies before disk call `kill_at`."""
    if child := os.fork():
        return child
    calls = itertools.count()

    def counted(function, *arguments, **options):
        if next(calls) == kill_at:
            os.kill(os.getpid(), signal.SIGKILL)
        return function(*arguments, **options)

    try:
        for name in DISK_CALLS:
            setattr(os, name, functools.partial(counted, getattr(os, name)))
        output.write_bytes(action())
        counted(lambda: None)  # one more point for a kill, after the message is out
        os._exit(0)
    except StateError:
        os._exit(3)
    finally:
        os._exit(1)


def exit_code(child):
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


@pytest.mark.usefixtures("fresh_noise")
@pytest.mark.parametrize("step", ["commit", "reveal", "relinearize", "decryption_share"])
def test_a_kill_at_each_point_of_a_round_leads_to_the_same_bytes(step, backend, tmp_path):
    session, folder, sent = new_session(compiled(2, 1).interface), tmp_path / "A", tmp_path / "sent"
    before, arguments = tmp_path / "before", []
    if step != "commit":
        parties, rounds = joined(session, tmp_path, backend=backend), []
        for done in ("commit", "reveal", "relinearize"):
            if done == step:
                break
            rounds.append([getattr(party, done)(*rounds[-1:]) for party in parties])
        arguments = rounds[-1:]
        if step == "decryption_share":
            keys = joint_keys(session, itertools.chain(*rounds), backend=backend)
            group = Consortium(
                compiled(2, 1), session, parties, rounds, *keys, {"backend": backend}
            )
            arguments = [group.run()]
        shutil.copytree(folder, before)

    def answer():
        return getattr(Party.join(session, "A", folder, backend=backend), step)(*arguments)

    kills_after_sending = 0
    for kill_at in itertools.count():
        shutil.rmtree(folder, ignore_errors=True)
        sent.unlink(missing_ok=True)
        if before.exists():
            shutil.copytree(before, folder)
        code = exit_code(forked(answer, sent, kill_at))
        recorded = {path: path.read_bytes() for path in folder.glob("[!.]*")}
        again = answer()
        assert answer() == again
        assert recorded == {path: path.read_bytes() for path in recorded}
        assert Party(folder, backend=backend, **TOY).released == (step == "decryption_share")
        if sent.exists():
            assert sent.read_bytes() == again
            kills_after_sending += code != 0
        if code == 0:
            break
        assert code == -signal.SIGKILL
    assert kill_at > 10
    assert kills_after_sending > 0


@pytest.mark.usefixtures("fresh_noise")
def test_forks_and_threads_that_race_send_the_same_share(trio, tmp_path):
    party, first, second = trio.parties[0], trio.run(), trio.run()
    outputs = [tmp_path / f"sent {number}" for number in range(6)]
    children = [forked(lambda: party.decryption_share(first), output) for output in outputs]
    assert list(map(exit_code, children)) == [0] * 6
    assert {output.read_bytes() for output in outputs} == {party.decryption_share(first)}
    with ThreadPoolExecutor(6) as threads:
        assert len(set(threads.map(party.decryption_share, [second] * 6))) == 1
    assert party.released == 2


def test_forks_that_race_never_exceed_the_releases(trio, tmp_path):
    party, results = trio.parties[0], [trio.run() for _ in range(6)]
    children = [
        forked(functools.partial(party.decryption_share, result), tmp_path / f"sent {number}")
        for number, result in enumerate(results)
    ]
    assert sorted(map(exit_code, children)) == [0, 0, 3, 3, 3, 3]
    assert len(list(tmp_path.glob("sent *"))) == party.released == 2
    assert len(list((tmp_path / "A").glob("share-*"))) == 2 * len(results[0])


def test_a_restarted_party_repeats_its_answers_and_makes_no_more(trio, backend, tmp_path):
    results = [trio.run() for _ in range(3)]
    shares = [trio.parties[0].decryption_share(result) for result in results[:2]]
    for party in (trio.parties[0], Party(tmp_path / "A", backend=backend, **TOY)):
        with pytest.raises(StateError, match="releases=2, and 'A' has made them all"):
            party.decryption_share(results[2])
        assert [party.decryption_share(result) for result in results[:2]] == shares
        assert party.commit() == trio.rounds[0][0]
        assert party.reveal(trio.rounds[0]) == trio.rounds[1][0]
        assert party.relinearize(trio.rounds[1]) == trio.rounds[2][0]


def test_a_folder_from_an_old_backup_still_makes_the_same_shares(newcomers, backend, tmp_path):
    backup = shutil.copytree(tmp_path / "new/A", tmp_path / "backup")
    commitments = [party.commit() for party in newcomers]
    key_shares = [party.reveal(commitments) for party in newcomers]
    restored = Party(backup, backend=backend, **TOY)
    assert restored.commit() == commitments[0]
    assert restored.reveal(commitments) == key_shares[0]
    assert restored.relinearize(key_shares) == newcomers[0].relinearize(key_shares)


def test_a_lost_record_of_a_decryption_share_is_made_again_as_it_was(trio, tmp_path):
    party, result = trio.parties[0], trio.run()
    share = party.decryption_share(result)
    for record in (tmp_path / "A").glob("share-*"):
        record.unlink()
    assert party.decryption_share(result) == share


def separate(x, y):
    return {"first": x * x, "second": y * y}


@pytest.mark.usefixtures("fresh_noise")
def test_a_polynomial_that_recurs_in_another_result_keeps_its_share(backend, tmp_path):
    group = Consortium.formed(compiled(2, 3, separate), tmp_path, backend=backend)
    (x, y), (_, other_y), party = group.encrypt(), group.encrypt(), group.parties[0]
    results = group.executable.run(x, y), group.executable.run(x, other_y)
    party.decryption_share(results[0], to="B")
    with pytest.raises(StateError, match="already answered this result for 'B'"):
        party.decryption_share(results[1])
    assert party.released == 1
    old, new = (polynomials_in(party.decryption_share(r, to="B"), r) for r in results)
    assert torch.equal(old["first"], new["first"])
    assert not torch.equal(old["second"], new["second"])
    assert party.released == 2


def test_a_result_has_one_receiver(trio):
    (a, b, c), result = trio.parties, trio.run()
    c.decrypt(result, trio.shares(result, to="C"))
    for party, to in [(a, "B"), (a, None), (c, "A"), (c, None)]:
        with pytest.raises(StateError, match="already answered this result for 'C'"):
            party.decryption_share(result, to=to)
    assert b.released == 1


def test_the_state_is_stored_like_a_secret_key(trio, tmp_path):
    x, y = uniform(6), uniform(6)
    assert distance(trio.open(trio.run(x, y)), model(x, y)) < 2**-12
    folder = tmp_path / "A"
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert {stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()} == {0o600}
    for duplicate in (pickle.dumps, copy.deepcopy):
        with pytest.raises(MaterialError, match="cannot be pickled"):
            duplicate(trio.parties[0])


@pytest.mark.parametrize("record", ["secret", "commitments", "release-0", "share-*"])
def test_a_damaged_record_is_refused_and_kept(record, trio, backend, tmp_path):
    result = trio.run()
    trio.parties[0].decryption_share(result)
    path = next((tmp_path / "A").glob(record))
    path.write_bytes(damaged := path.read_bytes()[:-1])
    with pytest.raises(FormatError, match=path.name):
        Party.join(trio.session, "A", tmp_path / "A", backend=backend).decryption_share(result)
    assert path.read_bytes() == damaged


def test_a_folder_serves_one_party_of_one_session(trio, newcomers, tmp_path):
    with pytest.raises(StateError, match="already holds <Party 'A'"):
        Party.join(trio.session, "B", tmp_path / "A", **trio.options)
    with pytest.raises(StateError, match="already holds <Party 'A'"):
        Party.join(newcomers[0].session, "A", tmp_path / "A", **trio.options)
    with pytest.raises(ParameterError, match="'D' is none of the parties"):
        Party.join(trio.session, "D", tmp_path / "D")
    with pytest.raises(ParameterError, match="holds no party's state"):
        Party(tmp_path / "D")
    with pytest.raises(FormatError, match="security"):
        Party(tmp_path / "A")
    (tmp_path / "B/secret").unlink()
    with pytest.raises(StateError, match="has lost its secret"):
        Party.join(trio.session, "B", tmp_path / "B")


def test_the_rounds_come_in_order(trio, newcomers):
    party = newcomers[0]
    with pytest.raises(StateError, match="has not done the step `commit`"):
        party.reveal([])
    party.commit()
    with pytest.raises(StateError, match="has not done the step `reveal`"):
        party.relinearize([])
    with pytest.raises(StateError, match="has not done the step `relinearize`"):
        party.decryption_share(trio.run())
