import copy
import errno
import gc
import os
import pickle
import signal
import stat
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import ringloom as fh
import ringloom_cpu
from ringloom import compile as fc
from ringloom.errors import ExecutionError, ParameterError, StateError
from ringloom.execution import Residency
from ringloom.memory_budgets import entries, tiers
from ringloom.plugin import Backend
from ringloom.serialization import from_bytes, to_bytes
from support.placing import placed
from support.rings import TOYS, error, same

CONFIG = TOYS["int64"]
CIPHERTEXT = 2 * len(CONFIG.q_moduli) * CONFIG.N * 8


@pytest.fixture
def residency(tmp_path):
    return Residency(directory=tmp_path)


@pytest.fixture
def engine(residency):
    return fh.CkksEngine(CONFIG, backend=placed(residency=residency), insecure_seed=1)


def spill_files(folder):
    links = (path for path in Path("/proc/self/fd").iterdir() if path.exists())
    return [path for path in links if os.readlink(path).startswith(str(folder))]


def test_the_least_recently_used_goes_first_and_comes_back_by_itself(engine, residency):
    a, b, c = (engine.encrypt_message(n) for n in (1, 2, 3))
    bits, account = b.data.clone(), residency.ciphertexts
    engine.decrypt_message(a), engine.decrypt_message(c)
    account.budget = 2 * CIPHERTEXT
    assert [residency.is_resident(x) for x in (a, b, c)] == [True, False, True]
    account.reset()
    assert torch.equal(b.data, bits)
    assert (account.hits, account.misses, residency.is_resident(a)) == (0, 1, False)
    assert account.resident_bytes == account.peak_bytes == 2 * CIPHERTEXT


def test_an_eager_call_exceeds_a_budget_only_by_its_own_operands(engine, residency):
    values = [engine.encrypt_message(n) for n in range(5)]
    residency.ciphertexts.budget = 1
    residency.ciphertexts.reset()
    total = engine.add(values[1], values[3])
    assert (residency.ciphertexts.peak_bytes, residency.ciphertexts.resident_bytes) == (
        3 * CIPHERTEXT,
        0,
    )
    assert error(engine, total, 4) < 1e-7


def test_budgets_are_independent_and_belong_to_their_residency(engine, residency):
    other = Residency(keys=0)
    twin = fh.CkksEngine(CONFIG, backend=placed(residency=other), insecure_seed=1)
    keys, x = [engine.rotation_key(1), twin.rotation_key(1)], twin.encrypt_message(1)
    assert [residency.is_resident(key) for key in keys] == [True, False]
    assert (residency.keys.resident_bytes, other.ciphertexts.resident_bytes) == (
        keys[0].nbytes,
        x.nbytes,
    )
    assert same(engine.rotate_with_key(x, keys[1]), twin.rotate_with_key(x, keys[0]))


def test_values_from_before_or_elsewhere_join_when_they_are_used(engine, residency):
    key = from_bytes(to_bytes(engine.create_rotation_key(1, engine.secret_key)), security_bits=None)
    residency.keys.budget = 0
    assert (residency.is_resident(key), residency.keys.resident_bytes) == (True, 0)
    assert (
        error(engine, engine.rotate_with_key(engine.encrypt_message([1]), key), torch.eye(64)[1])
        < 1e-7
    )
    assert not residency.is_resident(key)


def test_pinning_offloading_and_reloading(engine, residency):
    keys = engine.create_evaluation_keys(engine.secret_key, rotations=[1, 2])
    residency.pin(keys.rotation(1))
    residency.offload({"all": keys})
    assert [residency.is_resident(key) for key in keys] == [False, True, False]
    residency.reload(keys)
    assert residency.is_resident(keys)
    residency.keys.budget = 0
    assert residency.keys.resident_bytes == keys.rotation(1).nbytes
    residency.unpin(keys)
    assert (residency.keys.resident_bytes, residency.keys.writes) == (0, 3)  # each only once


def test_a_tensor_that_the_caller_holds_stays_and_its_changes_are_kept(engine, residency):
    x, y = engine.encrypt_message(1), engine.encrypt_message(2)
    residency.offload(x)
    rows = x.data[:, :].numpy()
    residency.ciphertexts.budget = 0
    assert residency.is_resident(x)
    rows[:] = y.data.numpy()
    del rows
    residency.offload(x)
    assert not residency.is_resident(x)
    assert error(engine, engine.add_(engine.add_(x, y), x), 8) < 1e-6
    assert error(engine, pickle.loads(pickle.dumps(copy.copy(x))), 8) < 1e-6


@pytest.mark.parametrize(("rate", "writes"), [(1e-9, 0), (1e30, 1)])
def test_a_plaintext_is_encoded_again_if_that_is_cheaper(
    engine, residency, monkeypatch, rate, writes
):
    monkeypatch.setattr(tiers.SpillFiles, "write_rate", rate)
    plaintext = engine.encode(torch.rand(64))
    bits = plaintext.data.clone()
    for _ in range(3):
        residency.offload(plaintext)
        assert torch.equal(plaintext.data, bits)
    assert (residency.plaintexts.writes, residency.plaintexts.misses) == (writes, 3)


def test_nothing_that_depends_on_a_secret_key_is_written_out(engine, residency, monkeypatch):
    written, write = [], tiers.SpillFiles.write
    monkeypatch.setattr(
        tiers.SpillFiles, "write", lambda self, x: written.append(x.clone()) or write(self, x)
    )
    residency.keys.budget = residency.ciphertexts.budget = residency.plaintexts.budget = 0
    key, x = engine.rotation_key(1), engine.encrypt_message(1)
    engine.decrypt_message(x)
    assert len(written) == 2
    assert all(map(torch.equal, written, (key.data, x.data)))
    with pytest.raises(StateError, match="never written out"):
        residency.offload(engine.secret_key)
    disguised = x.with_data(engine.secret_key.data[: x.data.shape[1]].expand(2, -1, -1))
    residency.offload(disguised)
    assert residency.is_resident(disguised)


def test_a_full_disk_is_an_error_and_the_value_is_still_there(
    engine, residency, monkeypatch, tmp_path
):
    def full(*arguments):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    x, plaintext = engine.encrypt_message(1), engine.encode(2)
    with monkeypatch.context() as patch:
        patch.setattr(os, "pwritev", full)
        patch.setattr(tiers.SpillFiles, "write_rate", 1e30)
        with pytest.raises(ExecutionError, match=f"to {tmp_path}: No space left.* still in memory"):
            residency.ciphertexts.budget = 0
        with pytest.raises(ExecutionError, match="No space left"):
            engine.negate(x)
        residency.offload(plaintext)  # which can be encoded again
    assert error(engine, engine.add_plaintext(x, plaintext), 3) < 1e-7


def test_a_failed_read_is_an_error_and_can_be_tried_again(engine, residency, monkeypatch):
    monkeypatch.setattr(entries, "_MIN_THREADED_BYTES", 0)
    x, keys = engine.encrypt_message(1), [engine.rotation_key(step) for step in (1, 2)]
    function = lambda x: engine.rotate_with_key(engine.rotate_with_key(x, keys[0]), keys[1])  # noqa: E731
    executable, readers, read = (
        engine.backend.link(fc.capture_eager(function, arguments={"x": x})),
        [],
        os.preadv,
    )
    residency.offload(keys[1])
    with monkeypatch.context() as patch:
        patch.setattr(os, "preadv", lambda *arguments: 0)
        with pytest.raises(ExecutionError, match="ended early"):
            executable.run(x)
    assert residency.keys.resident_bytes == keys[0].nbytes
    monkeypatch.setattr(
        os, "preadv", lambda *a: readers.append(threading.current_thread()) or read(*a)
    )
    assert error(engine, executable.run(x), 1) < 1e-7
    assert readers
    assert threading.current_thread() not in readers  # so the key was prefetched


def test_a_spill_file_is_private_has_no_name_and_shrinks(engine, residency, tmp_path):
    values = [engine.encrypt_message(n) for n in range(4)]
    residency.offload(values)
    (file,) = spill_files(tmp_path)
    assert (stat.S_IMODE(file.stat().st_mode), file.stat().st_nlink) == (0o600, 0)
    assert (file.stat().st_size, list(tmp_path.iterdir())) == (4 * CIPHERTEXT, [])
    del values[1:]
    residency.trim()
    assert (file.stat().st_size, ringloom_cpu.idle_pool_bytes()) == (CIPHERTEXT, 0)


def test_a_forked_child_that_is_killed_disturbs_nothing(engine, residency, tmp_path):
    residency.ciphertexts.budget = 0
    values = [engine.encrypt_message(n) for n in range(3)]
    if not (child := os.fork()):
        try:
            values.clear()
            values += [engine.encrypt_message(9) for _ in range(4)]
        finally:
            os.kill(os.getpid(), signal.SIGKILL)
    os.waitpid(child, 0)
    assert all(error(engine, x, n) < 1e-7 for n, x in enumerate(values))
    assert not list(tmp_path.iterdir())


def test_the_accounts_match_the_allocator_and_nothing_leaks_over_1000_misses(tmp_path):
    live, native = {}, ringloom_cpu.backend()

    def allocate(shape, dtype, device, secret):
        tensor = native.allocate(shape, dtype, device, secret)
        live[key := object()] = tensor.nbytes
        weakref.finalize(tensor.untyped_storage(), live.pop, key)
        return tensor

    residency = Residency(directory=tmp_path)
    engine = fh.CkksEngine(
        CONFIG,
        backend=placed(
            Backend("counted", "cpu", native.kernels, allocate=allocate), residency=residency
        ),
    )
    keys, x = [engine.rotation_key(step) for step in (1, 2, -3)], engine.encrypt_message([1])
    accounts, unmanaged = (
        (residency.keys, residency.plaintexts, residency.ciphertexts),
        engine.secret_key.nbytes + engine.public_key.nbytes,
    )
    residency.keys.budget, residency.ciphertexts.budget, sizes = keys[0].nbytes, 0, []
    while residency.keys.misses < 1000:
        for key in keys:
            x = engine.rotate_with_key(x, key)
            assert sum(live.values()) == unmanaged + sum(a.resident_bytes for a in accounts)
        sizes.append(spill_files(tmp_path)[0].stat().st_size)
    assert sizes[-1] == sizes[1]
    assert error(engine, x, torch.eye(64)[0]) < 1e-5

    gc.disable()  # as the memory must go at once
    try:
        del engine, residency, accounts, keys, key, x
        assert (live, spill_files(tmp_path)) == ({}, [])
    finally:
        gc.enable()


def test_threads_share_a_residency(engine, residency):
    key, values = engine.rotation_key(1), [engine.encrypt_message(n) for n in range(4)]
    residency.keys.budget = residency.ciphertexts.budget = CIPHERTEXT

    def turn(x):
        for _ in range(50):
            x = engine.rotate_with_key(x, key)
        return x

    with ThreadPoolExecutor(4) as pool:
        assert all(error(engine, x, n) < 1e-6 for n, x in enumerate(pool.map(turn, values)))


def test_a_pickled_engine_gets_budgets_of_its_own(residency):
    residency.keys.budget = 5
    engine = pickle.loads(
        pickle.dumps(
            fh.eager.Engine(
                CONFIG, backend=fh.backend.OperationBackend(workspace={"residency": residency})
            )
        )
    )
    assert engine.backend.workspace["residency"].keys.budget == 5


def test_wrong_arguments_are_refused(residency, tmp_path):
    assert Residency(keys=1.5 * 2**30, directory=os.fsencode(tmp_path)).keys.budget == 3 << 29
    for options in ({"keys": -1}, {"plaintexts": "1GB"}, {"ciphertexts": float("nan")}):
        with pytest.raises(ParameterError, match="the budget for"):
            Residency(**options)
    with pytest.raises(ParameterError, match="cannot make spill files"):
        Residency(directory=tmp_path / "missing")
    with pytest.raises(ParameterError, match="a value or a key set"):
        residency.pin(torch.ones(1))
    with pytest.raises(ParameterError, match="must be a residency"):
        placed(residency=1 << 30)
    with pytest.raises(ParameterError, match="belongs under 'residency'"):
        placed(memory=residency)
