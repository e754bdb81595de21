"""What the shim lets us see and break: launches, streams, barriers and failures."""

import pytest
import torch

import ringloom as fh
import ringloom_cpu
from ringloom.errors import ExecutionError
from ringloom.plugin import Unavailable
from ringloom.values.types import CiphertextType, Domain, PolyType, RotationKeyType
from ringloom_conformance import cases, rings, samples
from ringloom_conformance.rings import with_prime_sizes
from ringloom_cuda import steps
from support.emulator import shim
from support.rings import error
from support.targets import needs_emulator

pytestmark = needs_emulator


def test_the_engine_takes_all_that_the_cpu_engine_takes(target):
    assert set(target.make_backend().kernels) >= set(ringloom_cpu.backend().kernels)


def traffic_of(backend, config, case, device):
    from support.emulator import traffic

    with traffic.without_kernels():
        executable = samples.link(backend, config, case, torch.device(device))
        operands = [
            torch.zeros(t.shape(config), dtype=config.dtype).to(device) for t in case.operands
        ]
        with traffic.counted(config.N) as found:
            executable.call(operands)
    return found


@pytest.mark.parametrize("batch", [(), (3,)], ids=str)
@pytest.mark.parametrize("depth", [0, 3, 6])
def test_a_key_switch_is_five_launches_and_a_product_one_more(target, depth, batch):
    config = with_prime_sizes(12, [50] + [40] * 7, [49, 49], (2, 2, 2, 2))
    expected = {
        "ckks.rotate": 5,
        "ckks.rotate_many": 3 + 2 * 3,
        "ckks.rotation_digits": 3,
        "ckks.rotate_with_digits": 3,
        "ckks.relinearize": 5,
        "ckks.multiply_relinearize_rescale": 6,
        "rns.multiply_add": 6,
        "rns.raised_rotate": 3,
        "ckks.rescale": 3,
        "rns.combine": 1,
    }
    every = [*cases.ckks_cases(config, depth, batch), *cases.circuit_cases(config, depth, batch)]
    counted = {
        case.operation: traffic_of(target.backend(), config, case, target.device).launches.total()
        for case in every
        if case.operation in expected
    }
    assert counted == expected


def test_the_two_reductions_of_a_bootstrap_share_their_launches(target):
    def products(messages):
        config = fh.CkksConfig.for_bootstrap(1, slots=32, security_bits=None, messages=messages)
        found = traffic_of(target.backend(), config, cases.bootstrap_case(config), target.device)
        return found.launches["tensor_product"]

    assert products("complex") == products("real") > 0


def transform(log_n, name):
    config = with_prime_sizes(log_n, [40], [50])
    domain = Domain.COEFFICIENT if name == "rns.ntt" else Domain.NTT
    case = samples.Case(name, (PolyType((), config.q_moduli, domain),))
    return samples.sample(config, case)


def rotation(log_n, digits=(2, 1)):
    config = with_prime_sizes(log_n, [40] * sum(digits), [49] * max(digits), digits)
    operands = CiphertextType.at(config, (2,), 0, 2.0**20), RotationKeyType.of(config, 0, 1)
    return samples.sample(config, samples.Case("ckks.rotate", operands))


def is_right(target, given, arithmetic=None):
    device = torch.device(target.device)
    executable = samples.link(target.backend(arithmetic), given.config, given.case, device)
    (result,) = executable.call([x.to(device) for x in given.operands])
    return torch.equal(result.cpu(), given.expected[0])


@pytest.mark.parametrize("order", shim.ORDERS)
@pytest.mark.parametrize("name", ["rns.ntt", "rns.inverse_ntt"])
@pytest.mark.parametrize("log_n", range(4, 18))
def test_the_order_of_threads_changes_no_bit(target, controls, log_n, name, order):
    controls.order = shim.ORDERS[order]
    assert is_right(target, transform(log_n, name))


@pytest.mark.parametrize("log_n", range(4, 18))
def test_the_fused_kernels_are_right_at_each_size(target, controls, log_n):
    given = rotation(log_n)
    for arithmetic, order in (("doubles", "ascending"), ("integers", "descending")):
        controls.order = shim.ORDERS[order]
        assert is_right(target, given, arithmetic)


def test_a_digit_too_long_for_shared_memory_takes_smaller_tiles_or_the_expansion(
    target, monkeypatch
):
    from ringloom_cuda import _native

    given = rotation(12, digits=(21,))
    assert is_right(target, given)
    monkeypatch.setattr(_native, "longest_run", lambda log_n, word_bytes: 1)
    given = rotation(12)
    assert is_right(target, given)
    executable = samples.link(
        target.backend(), given.config, given.case, torch.device(target.device)
    )
    assert "do not fit in shared memory" in executable.manifest.choices[0].refusals[0]


@pytest.mark.parametrize(
    ("log_n", "name", "barriers"),
    [
        *((4, name, 2) for name in ("rns.ntt", "rns.inverse_ntt")),
        *((n, name, 4) for n in (11, 16) for name in ("rns.ntt", "rns.inverse_ntt")),
    ],
)
def test_removing_any_barrier_changes_the_result(target, controls, log_n, name, barriers):
    given = transform(log_n, name)
    controls.order = shim.ORDERS["ascending"]
    for controls.skipped_barrier in range(barriers):
        assert not is_right(target, given)
    controls.skipped_barrier = barriers  # one past the last
    assert is_right(target, given)


@pytest.mark.parametrize("barrier", [0, 1])
def test_a_conversion_needs_both_of_its_barriers(target, controls, barrier):
    config = with_prime_sizes(8, [40] * 3, [50])
    x = PolyType((), config.q_moduli, Domain.COEFFICIENT)
    given = samples.sample(config, samples.Case("rns.convert", (x,), {"primes": config.p_moduli}))
    controls.order, controls.skipped_barrier = shim.ORDERS["ascending"], barrier
    assert not is_right(target, given)


@pytest.mark.parametrize(
    ("status", "raised", "message"),
    [(1, MemoryError, None), (4, ExecutionError, "on backend cuda.*NTT: launch failure")],
)
def test_a_failed_launch_is_an_exception_and_work_goes_on(
    target, controls, status, raised, message
):
    engine = target.engine()
    a, key = engine.encrypt_message(1.0), engine.rotation_key(1)
    controls.next_error = status
    with pytest.raises(raised, match=message):
        engine.rotate_with_key(a, key)
    assert error(engine, engine.rotate_with_key(a, key), 1) < 1e-8


def test_torchs_out_of_memory_error_reaches_the_caller(target, monkeypatch):
    def exhausted(*arguments):
        raise torch.OutOfMemoryError

    engine = target.engine()
    a, key = engine.encrypt_message(1.0), engine.rotation_key(1)
    # The first of these fails while linking, and the second while running.
    for owner, name in ((steps.LinkContext, "roots"), (steps, "scratch")):
        with monkeypatch.context() as patch:
            patch.setattr(owner, name, exhausted)
            with pytest.raises(torch.OutOfMemoryError):
                engine.rotate_with_key(a, key)
    assert error(engine, engine.rotate_with_key(a, key), 1) < 1e-8


def test_the_arithmetic_follows_the_primes_and_the_device(controls):
    from ringloom_cuda.runtime import Runtime

    def chosen(name):
        runtime = Runtime(shim.load().native)
        return runtime.arithmetic(rings.CONFIGS[name], torch.device("cuda:0")).name

    assert [*map(chosen, ("fifty", "mixed", "int32"))] == [
        "DOUBLES",
        "MONTGOMERY_64",
        "MONTGOMERY_32",
    ]
    controls.double_ratio = 64
    assert chosen("fifty") == "MONTGOMERY_64"


def test_the_driver_is_asked_once_for_a_device(target):
    from support.emulator.engine import driver_queries

    driver_queries.clear()
    engine = target.engine()
    engine.rotate_with_key(engine.encrypt_message(1.0), engine.rotation_key(1))
    assert set(driver_queries.values()) == {1}
    assert {name for name, _ in driver_queries} == {"device_problem", "has_fast_doubles"}


def test_a_device_too_old_for_the_build_is_named(target, controls):
    controls.major = 7
    with pytest.raises(Unavailable, match=r"sm_70 .* CUDAARCHS=70"):
        target.engine()


@pytest.mark.parametrize(
    "make",
    [
        lambda zeros: zeros(1, 16),
        lambda zeros: zeros(2, 32),
        lambda zeros: zeros(2, 16).int(),
        lambda zeros: zeros(2, 16).double(),
        lambda zeros: zeros(2, 32)[:, ::2],
        lambda zeros: zeros(2, 17)[:, :16],
        lambda zeros: zeros(2, 18)[:, 1:17],
        lambda zeros: zeros(3, 2, 16),
        lambda zeros: zeros(1)[0],
        lambda zeros: zeros(2, 2, 16).cpu(),
        lambda zeros: None,
    ],
)
def test_a_tensor_of_the_wrong_layout_is_refused_before_any_launch(controls, make):
    def zeros(*shape):
        return torch.zeros(shape, dtype=torch.int64, device="cuda:0")

    rows, good, operand, before = zeros(2, 8) + 1, zeros(2, 2, 16), make(zeros), controls.launches
    for x, out in ((operand, good), (good, operand)):
        with pytest.raises((ValueError, TypeError, RuntimeError)):
            shim.load().native.add((1, 0, 0), rows, x, good, False, out)
    with pytest.raises(ValueError, match="device of the launch"):
        shim.load().native.add((1, 1, 0), rows, good, good, False, good)
    assert controls.launches == before
