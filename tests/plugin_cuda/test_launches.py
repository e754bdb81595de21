"""What the shim lets us see and break: launches, streams, barriers and failures."""

import os

import pytest
import torch

import ringloom_cpu
from ringloom.errors import ExecutionError, LinkError
from ringloom.values.types import Domain, PolyType
from ringloom_conformance import cases, rings, samples
from ringloom_conformance.rings import with_prime_sizes
from ringloom_cuda import steps
from support import emulated_cuda, shim
from support.processes import python
from support.rings import error


def test_the_engine_takes_all_that_the_cpu_engine_takes(emulated):
    assert set(emulated.make_backend(None).kernels) == set(ringloom_cpu.backend().kernels)


@pytest.mark.parametrize("batch", [(), (3,)], ids=str)
@pytest.mark.parametrize("depth", [0, 3, 6])
def test_a_key_switch_is_at_most_12_launches(emulated, controls, depth, batch):
    config = with_prime_sizes(12, [50] + [40] * 7, [49, 49], (2, 2, 2, 2))
    expected = {"ckks.rotate": 11, "ckks.relinearize": 11, "ckks.multiply_relinearize_rescale": 12}
    counted = {}
    for case in cases.ckks_cases(config, depth, batch):
        if case.operation in expected:
            before, executable = controls.launches, samples.link(emulated.backend(), config, case)
            operands = [torch.zeros(t.shape(config), dtype=config.dtype) for t in case.operands]
            with emulated_cuda.graph(
                recorder := emulated_cuda.CUDAGraph(), stream=emulated_cuda.Stream()
            ):
                executable.call(operands)
            assert len(recorder.steps) == controls.launches - before  # and torch copies nothing
            counted[case.operation] = len(recorder.steps)
    assert counted == expected


def transform(log_n, name):
    config = with_prime_sizes(log_n, [40], [50])
    domain = Domain.COEFFICIENT if name == "rns.ntt" else Domain.NTT
    case = samples.Case(name, (PolyType((), config.q_moduli, domain),))
    return samples.sample(config, case)


def is_right(emulated, given):
    (result,) = samples.link(emulated.backend(), given.config, given.case).call(given.operands)
    return torch.equal(result, given.expected[0])


@pytest.mark.parametrize("order", shim.ORDERS)
@pytest.mark.parametrize("name", ["rns.ntt", "rns.inverse_ntt"])
@pytest.mark.parametrize("log_n", range(4, 18))
def test_the_order_of_threads_changes_no_bit(emulated, controls, log_n, name, order):
    controls.order = shim.ORDERS[order]
    assert is_right(emulated, transform(log_n, name))


@pytest.mark.parametrize("name", ["rns.ntt", "rns.inverse_ntt"])
@pytest.mark.parametrize(("log_n", "barriers"), [(4, 2), (11, 4), (16, 3)])
def test_removing_any_barrier_changes_the_result(emulated, controls, log_n, barriers, name):
    given = transform(log_n, name)
    controls.order = shim.ORDERS["ascending"]
    for controls.skipped_barrier in range(barriers):
        assert not is_right(emulated, given)
    controls.skipped_barrier = barriers  # one past the last
    assert is_right(emulated, given)


@pytest.mark.parametrize(
    ("blocks", "threads", "shared", "waiting", "accepted"),
    [
        (2, 1024, 48 << 10, 1024, True),
        (1, 1025, 0, 0, False),
        (1, 0, 0, 0, False),
        (0, 32, 0, 0, False),
        (1 << 31, 32, 0, 0, False),
        (1, 32, (48 << 10) + 1, 0, False),
        (1, 32, 0, 31, False),
    ],
)
def test_the_shim_enforces_the_devices_limits(blocks, threads, shared, waiting, accepted):
    assert (shim.load().try_launch(blocks, threads, shared, waiting) == 0) == accepted


@pytest.mark.skipif(not shim.SANITIZE, reason="needs the sanitized build")
def test_the_sanitizer_sees_a_kernel_leave_its_tensor():
    code = """if True:
        import torch
        from support import shim
        rows, x = torch.tensor([[97, 0, 0, 0, 0, 1, 0, 0]]), torch.zeros(1, 16, dtype=torch.int64)
        shim.load().native.inverse_ntt((1, 0, 0), rows, x.repeat(1, 2, 1), x, x.clone())
    """
    path = os.pathsep.join([str(shim.ROOT / "tests"), os.environ.get("PYTHONPATH", "")])
    assert "AddressSanitizer" in python("-c", code, env={"PYTHONPATH": path}, check=False).stderr


def test_launches_go_to_the_current_stream_which_then_holds_the_tables(
    emulated, controls, monkeypatch
):
    engine, stream, recorded = emulated.engine(), emulated_cuda.Stream(), []
    a, key = engine.encrypt_message(1.0), engine.rotation_key(1)
    engine.rotate_with_key(a, key)
    assert controls.last_stream == 0
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda table, on: recorded.append(on))
    with torch.cuda.stream(stream):
        engine.rotate_with_key(a, key)
    assert controls.last_stream == stream.cuda_stream
    assert set(recorded) == {stream}


@pytest.mark.parametrize(
    ("status", "raised", "message"),
    [(1, MemoryError, None), (4, ExecutionError, "on backend cuda.*NTT: launch failure")],
)
def test_a_failed_launch_is_an_exception_and_work_goes_on(
    emulated, controls, status, raised, message
):
    engine = emulated.engine()
    a, key = engine.encrypt_message(1.0), engine.rotation_key(1)
    controls.next_error = status
    with pytest.raises(raised, match=message):
        engine.rotate_with_key(a, key)
    assert error(engine, engine.rotate_with_key(a, key), 1) < 1e-8


def test_torchs_out_of_memory_error_reaches_the_caller(emulated, monkeypatch):
    def exhausted(*arguments):
        raise torch.OutOfMemoryError

    engine = emulated.engine()
    a, key = engine.encrypt_message(1.0), engine.rotation_key(1)
    for owner, name in ((steps.Job, "roots"), (steps, "scratch")):  # in linking, then in running
        with monkeypatch.context() as patch:
            patch.setattr(owner, name, exhausted)
            with pytest.raises(torch.OutOfMemoryError):
                engine.rotate_with_key(a, key)
    assert error(engine, engine.rotate_with_key(a, key), 1) < 1e-8


def test_the_arithmetic_follows_the_primes_and_the_device(emulated, controls):
    from ringloom_cuda.runtime import Runtime

    def chosen(name):
        return Runtime(shim.load().native).arithmetic(rings.CONFIGS[name], torch.device("cpu")).name

    assert [*map(chosen, ("fifty", "mixed", "int32"))] == [
        "DOUBLES",
        "MONTGOMERY_64",
        "MONTGOMERY_32",
    ]
    controls.double_ratio = 64
    assert chosen("fifty") == "MONTGOMERY_64"


def test_a_device_too_old_for_the_build_is_named(emulated, controls):
    controls.major = 7
    with pytest.raises(LinkError, match=r"sm_70 .* CUDAARCHS=70"):
        emulated.engine()


@pytest.mark.parametrize(
    "operand",
    [
        torch.zeros(1, 16, dtype=torch.int64),
        torch.zeros(2, 32, dtype=torch.int64),
        torch.zeros(2, 16, dtype=torch.int32),
        torch.zeros(2, 16, dtype=torch.float64),
        torch.zeros(2, 32, dtype=torch.int64)[:, ::2],
        torch.zeros(3, 2, 16, dtype=torch.int64),
        torch.zeros((), dtype=torch.int64),
        None,
    ],
)
def test_a_tensor_of_the_wrong_layout_is_refused_before_any_launch(controls, operand):
    rows, good = torch.ones(2, 8, dtype=torch.int64), torch.zeros(2, 2, 16, dtype=torch.int64)
    before = controls.launches
    for x, out in ((operand, good), (good, operand)):
        with pytest.raises((ValueError, TypeError, RuntimeError)):
            shim.load().native.add((1, 0, 0), rows, x, good, False, out)
    with pytest.raises(ValueError, match="device of the launch"):
        shim.load().native.add((1, 1, 0), rows, good, good, False, good)
    assert controls.launches == before
