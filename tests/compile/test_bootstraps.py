"""A Program that is deeper than its chain gets bootstraps, and stays within its forecast."""

import dataclasses
import gc
import weakref
from unittest import mock

import pytest
import torch
from torch import nn

from ringloom import compile as fc
from ringloom.backend import OperationBackend
from ringloom.errors import ParameterError, TransformError
from ringloom.execution import Residency
from ringloom.ir import Program
from ringloom.ops.diagonals import stacked_diagonals
from ringloom.serialization import load_compilation, save_model, to_bytes
from support.compiling import agree, deployed, distance, inventory, report, toy, uniform
from support.deep import RandomNetwork, bootstrap_count, bootstrapping, perceptron, sampled

BITS = 8


def check_samples(function, shape, backend, config, **options):
    """Run one of the samples all three ways, and return the Compilation."""
    samples = uniform(64, *shape)
    inputs = [fc.encrypted(shape, samples=samples)]
    options = {"config": config, "precision_bits": BITS} | options
    return agree(function, [samples[1]], backend, inputs, **options)


@dataclasses.dataclass
class Deep:
    model: nn.Module
    captured: fc.Compilation
    x: torch.Tensor

    def lower(self, **options):
        return fc.lower(
            self.captured, **{"config": bootstrapping(), "precision_bits": BITS} | options
        )

    def is_run_by(self, compilation, backend):
        found = deployed(compilation, backend)(self.x)
        return distance(found, self.model(self.x)) <= compilation.interface.error_bound


@pytest.fixture(scope="module")
def deep():
    torch.manual_seed(0)
    model = perceptron(20, 32, 32, 32, 32, 4)
    captured, samples = sampled(model, 20)
    return Deep(model, captured, samples[0])


@pytest.fixture(scope="module")
def compilation(deep):
    return deep.lower()


@pytest.mark.parametrize("seed", range(12))
def test_random_branching_networks_stay_within_the_forecast(seed, backend):
    width = (3, 8, 20, 32)[seed % 4]
    network = RandomNetwork(seed, width, steps=5)
    assert bootstrap_count(check_samples(network, (width,), backend, bootstrapping(6 + seed % 3)))


@pytest.mark.parametrize("shape", [(40,), (70,), (5, 20)], ids=str)
def test_values_that_span_several_ciphertexts(shape, backend):
    network = RandomNetwork(sum(shape), shape[-1], steps=3)
    result = check_samples(network, shape, backend, bootstrapping())
    assert report(result, "forecast_resources").stats["bootstraps"] > bootstrap_count(result) > 0


def test_a_relu_network_stays_within_the_forecast(backend):
    network = perceptron(6, 8, 8, 8, 2, activation=nn.ReLU)
    assert bootstrap_count(
        check_samples(network, (6,), backend, bootstrapping(10), precision_bits=4)
    )


@pytest.mark.parametrize("steps", [5, 12])
def test_an_unrolled_recurrence(steps, backend):
    cell = nn.Linear(6, 6).double()

    def recurrence(sequence):
        state = torch.tanh(sequence[0])
        for step in range(1, steps):
            state = torch.tanh(cell(state) + sequence[step])
        return state

    assert bootstrap_count(check_samples(recurrence, (steps, 6), backend, bootstrapping(7))) > 1


def test_unrolled_gradient_descent_on_encrypted_data(backend):
    def train(features, labels):
        weights = features.T @ (labels - 0.5) / 8
        for _ in range(4):
            weights = weights - features.T @ (torch.sigmoid(features @ weights) - labels) / 8
        return weights

    features, labels = uniform(32, 8, 4), (uniform(32, 8) > 0).double()
    inputs = [fc.encrypted((8, 4), samples=features), fc.encrypted(8, samples=labels)]
    options = {"config": bootstrapping(7), "precision_bits": BITS}
    assert bootstrap_count(agree(train, [features[0], labels[0]], backend, inputs, **options))


def test_a_bound_alone_is_enough_for_bootstraps(backend):
    def iterated(x):
        for _ in range(9):
            x = 0.4 * x * x - 0.3
        return x

    for x in (uniform(5), torch.ones(5, dtype=torch.float64)):
        assert bootstrap_count(agree(iterated, [x], backend, config=bootstrapping(4)))


def test_a_public_input_joins_after_a_bootstrap(backend):
    def gated(x, gate):
        for _ in range(6):
            x = 0.5 * x * x * gate + 0.25 * gate
        return x

    inputs = [fc.encrypted(5), fc.message(5)]
    result = agree(gated, [uniform(5), uniform(5)], backend, inputs, config=bootstrapping(4))
    assert bootstrap_count(result)


def test_a_model_that_fits_gets_no_bootstrap_and_no_keys_for_one(backend):
    model = perceptron(4, 4, 2)
    result = check_samples(model, (4,), backend, bootstrapping(8))
    plain = check_samples(model, (4,), backend, toy(8, slots=32))
    assert bootstrap_count(result) == 0
    assert len(result.interface.required_keys) == len(plain.interface.required_keys)


def test_a_shallow_model_gets_parameters_without_a_bootstrap():
    result = fc.lower(sampled(perceptron(4, 4, 2), 4)[0])
    assert bootstrap_count(result) == 0
    assert result.interface.config.bootstrap is None


def test_never_refuses_a_model_that_does_not_fit(deep):
    with pytest.raises(TransformError, match=r"needs depth \d+, and .* has 6"):
        deep.lower(bootstraps="never")


def test_never_takes_a_long_chain_where_auto_bootstraps():
    captured, _ = sampled(perceptron(*[4] * 16), 4)
    automatic, never = (fc.lower(captured, bootstraps=word) for word in ("auto", "never"))
    assert bootstrap_count(automatic) > 0
    assert bootstrap_count(never) == 0
    assert never.interface.config.max_depth > automatic.interface.config.max_depth


def test_a_chain_shorter_than_one_activation_is_refused(deep):
    with pytest.raises(TransformError, match=r"needs depth \d+, and .* has 2"):
        deep.lower(config=bootstrapping(2))


def test_values_beyond_the_ring_s_bound_are_refused():
    def large(x):
        for _ in range(6):
            x = 1e-9 * x * x + 1e8
        return x

    captured = fc.capture(large, inputs=[fc.encrypted(4, bound=1e8)])
    with pytest.raises(TransformError, match="leave config out"):
        fc.lower(captured, config=bootstrapping(4, bound=1.0), relative_bits=4)


@pytest.mark.parametrize("options", [{"bootstraps": "always"}, {"bootstraps": False}, {"keys": 1}])
def test_an_unknown_option_is_refused_with_the_known_ones(deep, options):
    with pytest.raises(ParameterError, match=r"must be '\w+' or '\w+'"):
        deep.lower(**options)


def test_small_keys_take_fewer_bytes(deep, compilation, backend):
    small = deep.lower(keys="small")
    sizes = [
        len(to_bytes(deployed(item, backend).client.evaluation_keys()))
        for item in (small, compilation)
    ]
    assert sizes[0] < sizes[1]
    assert deep.is_run_by(small, backend)


def test_reports_say_where_each_bootstrap_went_and_why(compilation):
    lines = report(compilation, "select_parameters").decisions[1:]
    assert (
        len(lines) == inventory(compilation)["ckks.bootstrap"] == bootstrap_count(compilation) > 0
    )
    for line in lines:
        assert line.startswith("bootstrap before ")
        assert "of 6 depths" in line
        assert "need" in line
    assert len(set(lines)) == len(lines)
    assert report(compilation, "forecast_resources").stats["bootstraps"] == len(lines)


@pytest.mark.parametrize("messages", [None, "complex"])
def test_a_ring_for_complex_messages_bootstraps_too(messages, backend):
    config = bootstrapping(bound=2.0, messages=messages)
    assert bootstrap_count(check_samples(perceptron(*[6] * 5), (6,), backend, config))


def test_a_saved_model_with_bootstraps_runs(deep, compilation, backend, tmp_path):
    save_model(compilation, tmp_path / "model")
    loaded = load_compilation(tmp_path / "model", security_bits=None)
    assert loaded.interface.fingerprint == compilation.interface.fingerprint
    assert loaded.program.to_text() == compilation.program.to_text()
    assert deep.is_run_by(loaded, backend)


def test_the_text_of_a_program_with_bootstraps_parses_and_runs(deep, compilation, backend):
    text = compilation.program.to_text()
    parsed = Program.parse(text, security_bits=None)
    assert "ckks.bootstrap" in text
    assert parsed.to_text() == text
    assert deep.is_run_by(dataclasses.replace(compilation, program=parsed), backend)


def test_evaluate_differs_from_the_encrypted_run_by_noise_alone(deep, compilation, backend):
    found = deployed(compilation, backend)(deep.x)
    assert distance(found, fc.evaluate(compilation, deep.x)) <= compilation.interface.noise_bound


def test_a_budget_below_the_weights_gives_the_same_bits(deep, compilation, backend_name, tmp_path):
    plain = deployed(compilation, OperationBackend([backend_name]))
    budget = report(compilation, "forecast_resources").stats["weight_bytes"] // 8
    residency = Residency(plaintexts=budget, directory=tmp_path)
    backend = OperationBackend([backend_name], workspace={"residency": residency})
    executable, request = backend.link(plain.compilation), plain.client.encrypt(deep.x)
    expected = plain.executable.run(request)
    for _ in range(2):
        assert torch.equal(executable.run(request).data, expected.data)
    assert residency.plaintexts.misses > 0


def test_a_budget_holds_a_layer_s_weights_and_not_its_diagonals(backend_name, tmp_path):
    captured, _ = sampled(nn.Conv2d(2, 2, 3).double(), 1, 2, 32, 32)
    lowered = fc.lower(captured, config=toy(2, slots=2048))
    plain = deployed(lowered, OperationBackend([backend_name]))
    residency = Residency(plaintexts=1 << 20, directory=tmp_path)
    backend = OperationBackend([backend_name], workspace={"residency": residency})
    made = []

    def watched(*arguments):
        diagonals = stacked_diagonals(*arguments)
        made.append(weakref.ref(diagonals))
        return diagonals

    with mock.patch("ringloom.ops.linear_maps.operations.stacked_diagonals", watched):
        executable = backend.link(plain.compilation)
    gc.collect()
    assert made
    assert not any(reference() is not None for reference in made)
    request = plain.client.encrypt(uniform(1, 2, 32, 32))
    expected = plain.executable.run(request)
    for tensor in plain.compilation.material_bindings.values():
        if tensor.is_floating_point():
            tensor.zero_()
    assert torch.equal(executable.run(request).data, expected.data)
    assert residency.plaintexts.misses > 0


@pytest.mark.parametrize(
    "left_out",
    ["fuse", "hoist_rotations", "delay_rescales", "narrow_keys", "fold_linear_maps"],
)
def test_a_pipeline_without_an_optimization_bootstraps_too(deep, left_out, backend):
    result = deep.lower(pipeline=fc.default_pipeline().without(left_out))
    assert bootstrap_count(result) > 0
    assert deep.is_run_by(result, backend)


@pytest.mark.parametrize("place", ["linearize", "pack", "select_parameters", "assign_scales"])
def test_a_user_s_pass_may_copy_the_program_at_any_stage(deep, compilation, place, backend):
    def copying(given):
        return fc.Rewriter(given).rewrite(lambda node: None), fc.Report(stats={"copied": True})

    result = deep.lower(pipeline=fc.default_pipeline().after(place, copying))
    assert report(result, "copying").stats["copied"]
    assert inventory(result) == inventory(compilation)
    assert deep.is_run_by(result, backend)
