"""Who may hold a tensor of a Residency, and what a run does about each holder."""

import gc
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

import ringloom as fh
import ringloom_cpu
from ringloom import compile as fc
from ringloom.errors import ExecutionError
from ringloom.execution import Residency
from ringloom.memory_budgets import running
from ringloom.plugin import Backend
from support.placing import placed
from support.processes import run_code
from support.rings import TOYS, error


@pytest.fixture
def tight():
    """Two rotations with room for one key. `before_rotation` is called inside the kernel."""
    native, state = ringloom_cpu.backend(), SimpleNamespace(before_rotation=lambda: None)

    def rotate(request):
        kernel = native.kernels["ckks.rotate"](request)
        return lambda *tensors: state.before_rotation() or kernel(*tensors)

    backend = Backend("watched", "cpu", {**native.kernels, "ckks.rotate": rotate})
    state.residency = Residency()
    engine = fh.CkksEngine(TOYS["int64"], backend=placed(backend, residency=state.residency))
    x, keys = engine.encrypt_message(1), [engine.rotation_key(step) for step in (1, 2)]

    def calculation(x):
        return engine.rotate_with_key(engine.rotate_with_key(x, keys[0]), keys[1])

    executable = engine.backend.link(fc.capture_eager(calculation, arguments={"x": x}))
    state.residency.keys.budget = keys[0].nbytes
    vars(state).update(engine=engine, x=x, keys=keys, run=lambda: executable.run(x))
    return state


def test_a_view_that_the_caller_holds_is_a_clear_error(tight):
    row = tight.keys[0].data[0].numpy()
    with pytest.raises(ExecutionError, match="Unpin or let go") as kept:
        tight.run()
    del row
    assert error(tight.engine, tight.run(), 1) < 1e-7
    assert kept.tb


def test_a_tensor_that_another_thread_keeps_is_the_same_error(tight, monkeypatch):
    monkeypatch.setattr(running, "_PATIENCE_SECONDS", 0.05, raising=False)
    with ThreadPoolExecutor(1) as pool:
        held = pool.submit(lambda: tight.keys[0].data).result()
    with pytest.raises(ExecutionError, match="Unpin or let go"):
        tight.run()
    assert held.any()


def test_a_run_waits_for_a_tensor_that_another_thread_holds_briefly(tight, monkeypatch):
    with ThreadPoolExecutor(1) as pool:
        held = pool.submit(lambda: [tight.keys[0].data]).result()
    monkeypatch.setattr(time, "sleep", lambda seconds: held.clear())
    assert error(tight.engine, tight.run(), 1) < 1e-7
    assert not held


def test_a_tensor_in_a_garbage_cycle_is_not_held(tight):
    gc.disable()
    try:
        cycle = [tight.keys[0].data]
        cycle.append(cycle)
        del cycle
        assert error(tight.engine, tight.run(), 1) < 1e-7
    finally:
        gc.enable()


@pytest.mark.parametrize("failure", [KeyboardInterrupt, ValueError])
def test_a_kept_traceback_holds_no_operand(tight, failure):
    def fail():
        raise failure

    tight.before_rotation = fail
    with pytest.raises((KeyboardInterrupt, ExecutionError)) as kept:
        tight.run()
    tight.residency.keys.offload()
    assert tight.residency.keys.resident_bytes == 0
    assert tight.residency.ciphertexts.resident_bytes == tight.x.nbytes
    assert kept.tb


def test_a_kept_traceback_from_outside_the_residency_causes_no_error(tight):
    kept = []

    def interrupt():
        raise KeyboardInterrupt

    plain = fh.eager.Engine(TOYS["int64"], backend=placed(*tight.engine.backend.registry.backends))
    tight.before_rotation = interrupt
    try:
        plain.rotate_with_key(tight.x, tight.keys[0])
    except KeyboardInterrupt as interrupted:
        kept.append(interrupted)
    tight.before_rotation = lambda: None
    assert kept
    assert error(tight.engine, tight.run(), 1) < 1e-7


def test_the_frames_of_an_exception_that_the_caller_handles_are_left_alone(tight):
    def own_failure(evidence):
        raise ValueError

    tight.residency.pin(tight.keys[0])
    try:
        own_failure(7)
    except ValueError as handled:
        with pytest.raises(ExecutionError, match="Unpin or let go"):
            tight.run()
        frame = handled.__traceback__.tb_next.tb_frame
    assert frame.f_locals == {"evidence": 7}


def test_a_write_through_a_tensor_from_before_the_residency_is_kept(tight):
    other = tight.engine.encrypt_message(2)
    tensor = tight.x.data.clone()
    value = tight.x.with_data(tensor)
    tight.residency.offload(value)
    tensor.copy_(other.data)
    del tensor
    tight.residency.offload(value)
    assert not tight.residency.is_resident(value)
    assert error(tight.engine, value, 2) < 1e-7


def test_a_spilled_value_that_a_finalizer_rescues_keeps_its_place_in_the_file(tight):
    rescued = []

    class Owner:
        def __del__(self):
            rescued.append(self.value)

    owner = Owner()
    owner.value, owner.cycle = tight.engine.encrypt_message(2), owner
    tight.residency.offload(owner.value)
    del owner
    gc.collect()
    tight.residency.offload(other := tight.engine.encrypt_message(3))
    assert error(tight.engine, rescued[0], 2) < 1e-7
    assert error(tight.engine, other, 3) < 1e-7


def test_the_kernels_of_eager_calls_run_side_by_side(tight):
    meeting = threading.Barrier(2, timeout=30)
    tight.before_rotation = lambda: meeting.wait() < 0
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(tight.engine.rotate_with_key, [tight.x] * 2, tight.keys))
    assert all(error(tight.engine, y, 1) < 1e-7 for y in results)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_does_not_wait_for_its_parents_threads(tight):
    inside, forked = threading.Event(), threading.Event()
    tight.before_rotation = lambda: inside.set() or not forked.wait(30)
    tight.residency.keys.budget = None
    with ThreadPoolExecutor(1) as pool:
        running_meanwhile = pool.submit(tight.run)
        assert inside.wait(30)
        if not (child := os.fork()):
            try:
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(20)
                tight.before_rotation = lambda: None
                os._exit(0 if error(tight.engine, tight.run(), 1) < 1e-7 else 1)
            finally:
                os._exit(2)
        forked.set()
        running_meanwhile.result()
    assert os.waitpid(child, 0)[1] == 0


def test_a_residency_works_where_there_is_no_fork():
    assert "True" in run_code("""
        import os, torch
        del os.register_at_fork
        from ringloom.execution import Residency
        print(Residency(keys=1).keys.budget == 1)
    """)


def test_a_key_whose_read_is_interrupted_is_not_resident(tight, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    tight.residency.keys.offload()
    tight.residency.keys.budget = None  # so that the second key is read ahead
    tight.residency.reload(tight.keys[0])
    with monkeypatch.context() as patch:
        patch.setattr(os, "preadv", interrupt)
        with pytest.raises(KeyboardInterrupt):
            tight.run()
    assert not tight.residency.is_resident(tight.keys[1])
    assert error(tight.engine, tight.run(), 1) < 1e-7
