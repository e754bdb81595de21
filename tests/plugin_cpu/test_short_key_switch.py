"""Under parameters with a real or complex bootstrap, a shallow value uses only a part of P."""

import math
from dataclasses import replace

import pytest
import torch

import ringloom as fh
import ringloom_cpu
from ringloom import compile as fc
from ringloom.backend import OperationBackend
from ringloom.circuits import LinearTransform
from ringloom.config.chain import SHORT_MARGIN_BITS
from ringloom.distributed import ByBatch, ByLimb, ByRotation
from ringloom.ir import Program
from ringloom.ops import noise
from ringloom.values.types import RotationKeyType
from ringloom_conformance.cases import short_key_switch_cases
from ringloom_conformance.rings import SHORT_KEY_SWITCH as CONFIG
from ringloom_conformance.samples import link
from support.rings import error, same, uniform

DEPTHS = range(CONFIG.max_depth + 1)


@pytest.fixture
def engine(backend):
    return fh.CkksEngine(CONFIG, backend=backend, insecure_seed=3)


@pytest.fixture
def captured(engine):
    """A product, a rotation and a matrix on a batch of two, with the input and the eager result."""
    matrix = LinearTransform.from_matrix(torch.rand(16, 16) / 16, CONFIG, periodic=True)
    keys = engine.create_evaluation_keys(engine.secret_key, circuits=[matrix])
    evaluator = fh.Evaluator(engine, keys)

    def calculate(x):
        return matrix(evaluator, evaluator.rotate(evaluator.multiply(x, x), 1))

    x = engine.encrypt_message(uniform(engine, 2))
    return fc.capture_eager(calculate, arguments={"x": x}), x, calculate(x)


@pytest.mark.parametrize("depth", DEPTHS)
def test_a_switch_takes_the_fewest_special_primes_that_cover_its_digit(depth):
    primes, key = CONFIG.primes_at(depth), RotationKeyType.of(CONFIG)
    used, skipped = key.special_primes_for(CONFIG, primes), key.skipped_primes(CONFIG, primes)
    assert skipped
    assert skipped + used == CONFIG.p_moduli
    assert math.prod(used[1:]) < math.prod(primes) << SHORT_MARGIN_BITS <= math.prod(used)


def test_the_first_releases_parameters_use_all_of_p_at_every_depth():
    for config in (fh.CkksConfig.for_bootstrap(10), fh.CkksConfig.for_depth(14)):
        assert config.special_primes_for(config.q_moduli[:1]) == config.p_moduli


@pytest.mark.parametrize("depth", DEPTHS)
def test_the_noise_of_a_rotation_is_that_of_the_model(engine, depth):
    x = engine.encrypt_message(torch.zeros(64, CONFIG.num_slots), engine.secret_key, depth=depth)
    rotated = engine.rotate_with_key(x, engine.rotation_key(1))
    added = engine.decrypt_message(rotated) - engine.decrypt_message(x).roll(1, -1)
    modelled = noise.rounding_variance(CONFIG.N) * (1 + noise.key_noise_ratio(CONFIG)) / x.scale**2
    assert 0.6 < added.real.square().mean() / modelled < 1.4


@pytest.mark.parametrize("depth", DEPTHS[:-1])
def test_products_and_conjugates_are_right(engine, depth):
    keys = engine.relinearization_key, engine.create_conjugation_key(engine.secret_key)
    evaluator, message = fh.Evaluator(engine, fh.EvaluationKeys(keys)), uniform(engine)
    x = engine.encrypt_message(message, depth=depth)
    assert error(engine, evaluator.multiply(x, evaluator.conjugate(x)), message.abs() ** 2) < 1e-8


def test_a_backend_that_does_not_declare_it_gets_only_the_parts(captured):
    compilation, x, expected = captured
    undeclared = replace(ringloom_cpu.backend(), short_key_switch=False)
    executable = OperationBackend([undeclared]).link(compilation)
    taken = {choice.operation for choice in executable.manifest.choices if choice.backend}
    assert not taken & {"ckks.rotate", "ckks.multiply_relinearize_rescale", "rns.hoisted_sums"}
    assert same(executable.run(x), expected)


@pytest.mark.parametrize("kind", [ByBatch, ByLimb, ByRotation])
def test_shards_give_the_same_bits(captured, backend_name, kind):
    compilation, x, expected = captured
    sharding = kind(["cpu", "cpu"])
    executable = OperationBackend([backend_name], workspace={"sharding": sharding}).link(
        compilation
    )
    assert same(sharding.gather(executable.run(x)), expected)


def test_the_expanded_program_parses_back(captured):
    text = fc.Pipeline([fc.passes.LowerOperations()]).run(captured[0]).program.to_text()
    assert Program.parse(text, security_bits=None).to_text() == text


def test_the_cpu_engine_takes_each_short_switch_whole():
    for case in short_key_switch_cases(CONFIG):
        if case.operation in ringloom_cpu.backend().kernels:
            (choice,) = link(OperationBackend(["cpu"]), CONFIG, case).manifest.choices
            assert choice.backend == "cpu", case
