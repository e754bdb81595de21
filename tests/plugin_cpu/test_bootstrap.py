"""Bootstraps on small rings. They are many operations, so they run on the native engine."""

import functools
import itertools
import math
import sys

import numpy as np
import pytest
import torch

import ringloom as fh
from ringloom import compile as fc
from ringloom.circuits import Bootstrap
from ringloom.errors import MaterialError, ParameterError, StateError
from ringloom.serialization import from_bytes, load_compilation, save_compilation, to_bytes
from ringloom.values.sampling import Sampler
from ringloom.values.types import EncapsulationKeyType
from support.processes import run_code
from support.rings import error, same, uniform


@functools.lru_cache(maxsize=2)
def engine_for(ring=64, **options):
    config = fh.CkksConfig.for_bootstrap(2, slots=ring, security_bits=None, **options)
    return fh.CkksEngine(config, insecure_seed=6)


def prepared(engine, **options):
    bootstrap = Bootstrap(engine.config, **options)
    keys = engine.create_evaluation_keys(engine.secret_key, circuits=[bootstrap])
    return functools.partial(bootstrap, fh.Evaluator(engine, keys))


def refresh_error(engine, x, slots=None, periodic=False):
    if slots:
        x = x[:slots].repeat(len(x) // slots) if periodic else x * (torch.arange(len(x)) < slots)
    result = prepared(engine, slots=slots, periodic=periodic)(engine.encrypt_message(x, depth=2))
    assert (result.depth, result.scale) == (0, engine.config.default_scale)
    return error(engine, result, x)


def in_disc(engine, *batch):
    return uniform(engine, *batch) / math.sqrt(2)


@pytest.mark.parametrize("budget", [*itertools.product((1, 2, 4), (1, 3)), (6, 5), (7, 8)], ids=str)
def test_each_slot_count_works_with_each_level_budget(budget):
    engine = engine_for(32, level_budget=budget)
    for slots, periodic in itertools.product((1, 2, 4, 8, 16, 32), (False, True)):
        assert refresh_error(engine, in_disc(engine), slots, periodic) < 2**-13


@pytest.mark.parametrize("budget", [(1, 1), (2, 2), (3, 3), (4, 4)], ids=str)
def test_64_slots_in_a_ring_of_4096(budget):
    engine = engine_for(2048, level_budget=budget)
    assert refresh_error(engine, in_disc(engine), 64, periodic=budget[0] % 2) < 2**-17


def test_a_budget_too_small_for_the_slots_is_refused_with_the_numbers():
    engine = engine_for(512, level_budget=(1, 3))
    with pytest.raises(ParameterError, match=r"512 slots need .* \(2, 2\).* serves 256 slots"):
        Bootstrap(engine.config)
    assert refresh_error(engine, in_disc(engine), 256) < 2**-17


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"scale_bits": 50},
        {"word": "int32", "scale_bits": 50},
        {"word": "int32", "scale_bits": 30},
    ],
    ids=str,
)
def test_precision_on_uniform_values_and_on_the_hardest_ones(options):
    engine = engine_for(512, **options)
    refresh, x = prepared(engine), uniform(engine, dtype=torch.float64)
    errors = engine.decrypt_message(refresh(engine.encrypt_message(x, depth=2))) - x
    assert errors.abs().mean() < (2**-20 if engine.config.scale_bits > 30 else 2**-19)
    monomial = torch.from_numpy(
        np.exp(1j * np.pi * np.array([pow(5, j, 2048) for j in range(512)]) / 1024)
    )
    hardest = torch.stack([torch.full_like(monomial, value) for value in (1, -1, 1j)] + [monomial])
    assert error(engine, refresh(engine.encrypt_message(hardest, depth=2)), hardest) < 2**-13


def test_a_first_modulus_of_60_bits_with_scale_50():
    engine = engine_for(scale_bits=50)
    assert round(math.log2(math.prod(engine.config.q_groups[0]))) == 60
    assert refresh_error(engine, in_disc(engine)) < 2**-17


@pytest.mark.parametrize("bound", [2000, 1e-2])
def test_values_up_to_a_declared_bound(bound):
    engine = engine_for(bound=bound)
    assert (
        refresh_error(engine, torch.linspace(0.5, 1, 64, dtype=torch.float64) * bound)
        < bound * 2**-13
    )


@pytest.mark.parametrize("slots", [None, 8])
def test_a_second_iteration_raises_the_precision(slots):
    x = torch.ones(64, dtype=torch.float64)
    once, twice = (refresh_error(engine_for(iterations=n), x, slots, True) for n in (1, 2))
    assert twice < 2**-22 < 2**-14 < once


def test_any_state_of_the_input_works():
    engine = engine_for()
    refresh, x = prepared(engine), in_disc(engine)
    a = engine.encrypt_message(x)
    for given, expected in [
        (a, x),
        (engine.multiply(a, a), x * x),
        (engine.ntt_domain_to_coefficient_domain(a), x),
        (engine.encrypt_message(x, depth=2, scale=3e10), x),
        (engine.encrypt_message(x, depth=1, scale=2**47), x),
    ]:
        assert error(engine, refresh(given), expected) < 2**-17
    with pytest.raises(StateError, match="too close to the base modulus"):
        refresh(engine.encrypt_message(x, depth=2, scale=2**47))


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak RSS from /proc")
def test_ten_rounds_stay_accurate_in_flat_memory():
    *peaks, worst = run_code("""
        import pathlib, torch
        import ringloom as fh

        config = fh.CkksConfig.for_bootstrap(1, slots=2048, security_bits=None)
        engine, bootstrap = fh.CkksEngine(config), fh.circuits.Bootstrap(config)
        keys = engine.create_evaluation_keys(engine.secret_key, circuits=[bootstrap])
        evaluator = fh.Evaluator(engine, keys)
        turn = torch.exp(7j * torch.rand(2048, dtype=torch.float64))
        a = b = engine.encrypt_message(turn)
        for _ in range(10):
            a = bootstrap(evaluator, evaluator.multiply(a, b))
            print(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
        print(float((engine.decrypt_message(a) - turn**11).abs().max()))
    """).split()
    assert int(peaks[-1]) - int(peaks[1]) < 4 * 1024  # KiB
    assert float(worst) < 2**-18


@pytest.mark.parametrize(
    "options", [{}, {"iterations": 2, "word": "int32", "scale_bits": 50}], ids=str
)
def test_a_saved_bootstrap_gives_the_eager_bits_on_both_backends(tmp_path, options):
    engine = engine_for(32, **options)
    refresh, a = prepared(engine), engine.encrypt_message(in_disc(engine), depth=2)
    captured = fc.capture_eager(refresh, arguments={"x": a}).without_keys()
    save_compilation(captured, tmp_path / "program", include_materials=True)
    loaded = load_compilation(tmp_path / "program", security_bits=None)
    keys = from_bytes(to_bytes(refresh.args[0].keys), security_bits=None)
    assert fc.prepare_material_bindings(loaded, keys=keys) == []
    for name in ("cpu", "reference"):
        assert same(fh.backend.OperationBackend(name).link(loaded).run(a), refresh(a))


def test_the_secure_parameters_and_their_keys():
    config = fh.CkksConfig.for_bootstrap(10)
    assert (config.N, config.max_depth, config.security_bits) == (1 << 16, 10, 128)
    assert math.prod(config.moduli).bit_length() <= 1747
    assert max(config.moduli) < 2**50
    assert fh.CkksConfig.parse(config.dumps()) == config
    bootstrap = Bootstrap(config)
    assert 2**-139 < bootstrap.failure_probability < 2**-137
    (into_sparse,) = (
        key for key in bootstrap.required_keys if isinstance(key, EncapsulationKeyType)
    )
    assert math.prod(into_sparse.primes).bit_length() <= 349
    assert {key.depth for key in bootstrap.required_keys} <= {
        -15,
        -14,
        -13,
        -12,
        -11,
        -3,
        -2,
        -1,
        10,
    }
    assert bootstrap.key_bytes < 6 * 2**30
    assert fh.CkksConfig.for_bootstrap(4, scale_bits=50, word="int32").security_bits == 128


def test_keys_have_their_declared_size_and_rows_and_show_progress(capsys):
    engine = engine_for()
    bootstrap = Bootstrap(engine.config)
    keys = engine.create_evaluation_keys(engine.secret_key, circuits=[bootstrap], progress=True)
    assert "100%" in capsys.readouterr().err
    assert sum(data.nbytes for data in keys.data.values()) == bootstrap.key_bytes
    assert keys.data["encapsulation"].shape == (2, 1, 3, engine.config.N)
    draws = [Sampler(engine.config).sparse_ternary(32) for _ in range(200)]
    assert all(draw.abs().sum() == 32 and draw.abs().max() == 1 for draw in draws)
    assert (sum(draw.abs() for draw in draws) - 50).abs().max() < 40
    assert abs(sum(draws).sum()) < 500


def test_users_never_start_on_a_bootstraps_primes():
    engine = engine_for()
    assert engine.encrypt_message(1.0).data.shape[1] == 3
    with pytest.raises(ParameterError, match="depth must be 0 to 2"):
        engine.encrypt_message(1.0, depth=-1)


def test_each_option_is_honoured_or_refused():
    engine, short = engine_for(), fh.CkksConfig.for_depth(9, slots=64, security_bits=None)
    plan, make = engine.config.dumps()["bootstrap"], fh.CkksConfig.for_bootstrap
    long = fh.CkksConfig.for_depth(20, slots=64, security_bits=None)
    for call, cause in [
        (lambda: Bootstrap(short), "needs 15 depths"),
        (lambda: fh.CkksConfig(**short.dumps(), bootstrap=plan, security_bits=None), "depth 16"),
        (
            lambda: fh.CkksConfig(**long.dumps(), bootstrap=plan, security_bits=None),
            "bits at depth",
        ),
        (lambda: Bootstrap(engine.config, slots=24), "power of two"),
        (lambda: Bootstrap(engine.config, slots=128), "1 to 64"),
        (lambda: make(2, slots=16, security_bits=None), "at least 32 slots"),
        (lambda: make(2, slots=8192), "430 bits"),
        (lambda: make(2, security_bits=192), "128-bit security and no more"),
        (lambda: fh.CkksConfig.parse(make(10).dumps(), security_bits=192), "192-bit"),
        (lambda: make(2, iterations=3), "iterations must be 1 to 2"),
        (lambda: make(2, level_budget=(0, 3)), "level_budget"),
        (lambda: make(2, bound=0), "bound"),
        (lambda: make(2, bound=2**-20, slots=32768), "scale_bits of at least 49"),
        (
            lambda: make(1, scale_bits=120, bound=2**40, level_budget=(2, 2), slots=16384),
            "868 bits",
        ),
    ]:
        with pytest.raises(ParameterError, match=cause):
            call()
    evaluator = fh.Evaluator(engine, engine.create_evaluation_keys(engine.secret_key))
    with pytest.raises(MaterialError, match="a bootstrap's keys"):
        Bootstrap(engine.config)(evaluator, engine.encrypt_message(1.0))
