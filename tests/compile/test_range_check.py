"""With `check_ranges`, an input unlike the samples is right within the forecast, or refused."""

import contextlib
import functools

import pytest
import torch

import ringloom as fh
from ringloom import compile as fc
from ringloom.errors import StateError, TransformError
from ringloom.serialization import from_bytes, load_compilation, save_model, to_bytes
from support.compiling import deployed, depth, distance, lowered, toy, uniform
from support.deep import RandomNetwork, bootstrap_count, bootstrapping, perceptron

pytestmark = pytest.mark.filterwarnings("ignore::ringloom.errors.PrecisionWarning")

WIDTH = 6
SPREAD = 0.25  # of the samples, where `encrypt` accepts values up to 8
REFUSAL = "outside the interval that it was compiled for"


def silu_network(*hidden):
    model = perceptron(WIDTH, *hidden, 3).requires_grad_(False)
    for layer in model[::2]:
        layer.weight *= 4
    return model


def checked(function, **options):
    samples = SPREAD * uniform(200, WIDTH)
    described = fc.encrypted(WIDTH, bound=8, samples=samples)
    options = {"config": toy(14, slots=8), "precision_bits": 8, "check_ranges": True} | options
    return lowered(function, described, **options), samples


def unlike_the_samples(count):
    """Yield inputs from just beyond the samples up to the bound."""
    for size in [*torch.linspace(SPREAD, 4 * SPREAD, count).tolist(), 2, 4, 8]:
        yield size * uniform(WIDTH).sign()


def check_right_or_refused(function, deployment, inputs):
    right, count = 0, 0
    for x in inputs:
        count += 1
        reply = deployment.run(x)
        with contextlib.suppress(StateError):
            found = deployment.client.decrypt(reply)
            assert distance(found, function(x)) <= deployment.compilation.interface.error_bound
            right += 1
    assert 0 < right < count


@pytest.mark.parametrize("seed", range(4))
def test_an_unusual_input_is_right_or_refused(seed, backend):
    torch.manual_seed(seed)
    model = silu_network(8, 8)
    deployment = deployed(checked(model)[0], backend)
    check_right_or_refused(model, deployment, unlike_the_samples(40))


def test_each_step_across_the_end_of_an_interval_is_right_or_refused(backend):
    model = silu_network(8, 8)
    deployment = deployed(checked(model)[0], backend)
    direction = model[0].weight[0].sign()
    inputs = (size * direction for size in torch.linspace(0.1, 0.7, 60, dtype=torch.float64))
    check_right_or_refused(model, deployment, inputs)


def test_without_the_check_some_unusual_input_is_silently_wrong(backend):
    model = silu_network(8, 8)
    deployment = deployed(checked(model, check_ranges=False)[0], backend)
    errors = []
    for x in unlike_the_samples(40):
        with contextlib.suppress(StateError):
            errors.append(distance(deployment(x), model(x)))
    assert max(errors) > deployment.compilation.interface.error_bound


def test_ordinary_inputs_are_not_refused(backend):
    model = silu_network(8, 8)
    result, samples = checked(model)
    deployment = deployed(result, backend)
    for x in [*samples[:10], *(SPREAD * uniform(20, WIDTH))]:
        assert distance(deployment(x), model(x)) <= result.interface.error_bound


@pytest.mark.parametrize("size", [1, 8])
def test_a_refusal_names_its_cause_however_far_the_input_strays(size, backend):
    deployment = deployed(checked(silu_network(8))[0], backend)
    with pytest.raises(StateError, match=REFUSAL):
        deployment(size * torch.ones(WIDTH))


@pytest.mark.parametrize(
    "make",
    [functools.partial(silu_network, 8, 8, 8), functools.partial(RandomNetwork, 1, WIDTH, 3)],
    ids=["in a row", "branching"],
)
def test_the_check_holds_across_bootstraps(make, backend):
    model = make()
    result, samples = checked(model, config=bootstrapping())
    deployment = deployed(result, backend)
    assert bootstrap_count(result) > 0
    assert distance(deployment(samples[0]), model(samples[0])) <= result.interface.error_bound
    check_right_or_refused(model, deployment, unlike_the_samples(12))


def test_the_check_covers_an_activation_that_only_a_later_result_needs(backend):
    model = silu_network(8)

    def several(x):
        return {"copy": 0.5 * x, "scores": model(x), "sum": x.sum()}

    deployment = deployed(checked(several)[0], backend)
    check_right_or_refused(several, deployment, unlike_the_samples(20))
    with pytest.raises(StateError, match=REFUSAL):
        deployment(torch.ones(WIDTH))


@pytest.mark.parametrize("place", [0, 9, 19])
def test_the_check_covers_each_ciphertext_of_a_long_value(place, backend):
    described = fc.encrypted(20, bound=8, samples=uniform(50, 20))
    result = lowered(torch.tanh, described, config=toy(slots=8), check_ranges=True)
    deployment, x = deployed(result, backend), uniform(20)
    assert distance(deployment(x), x.tanh()) <= result.interface.error_bound
    x[place] = 2
    with pytest.raises(StateError, match=REFUSAL):
        deployment(x)


def test_a_bootstrap_beyond_its_bound_is_refused_though_no_activation_sees_the_value(backend):
    def gated(x):
        for _ in range(4):
            x = x + 0.2 * x * torch.tanh(4 * (x[0] - x[1]))
        return x[2] - x[3]

    deployment = deployed(checked(gated, config=bootstrapping(7), precision_bits=7)[0], backend)
    inputs = [torch.tensor([0.1, 0, size, size - 0.1, size, size]) for size in (0.2, 1, 4, 8)]
    check_right_or_refused(gated, deployment, (x.double() for x in inputs))


def many_terms(x):
    return sum(torch.tanh((1 + n / 12) * x) for n in range(12)) / 12


def large_shallow_result(x):
    return 1e4 * x, torch.tanh(8 * x)


@pytest.mark.parametrize("function", [many_terms, large_shallow_result])
def test_chosen_parameters_have_room_for_the_check(function, backend):
    result, samples = checked(function, config=None)
    found = deployed(result, backend)(samples[0])
    assert distance(found, function(samples[0])) <= result.interface.error_bound


def test_a_given_chain_without_room_for_the_check_is_refused():
    options = {"slots": 8, "scale_bits": 45, "base_bits": 48, "security_bits": None}
    unchecked, _ = checked(many_terms, check_ranges=False)
    config = fh.CkksConfig.for_depth(depth(unchecked), **options)
    checked(many_terms, config=config, check_ranges=False)
    with pytest.raises(TransformError, match="Use more base_bits"):
        checked(many_terms, config=config)


def test_a_program_without_activations_needs_no_check(backend):
    result, samples = checked(torch.square)
    assert not result.interface.outputs.checks
    assert distance(deployed(result, backend)(samples[0]), samples[0] ** 2) <= 2**-8


def test_a_saved_interface_keeps_the_check(backend, tmp_path):
    model = silu_network(8)
    result, samples = checked(model)
    save_model(result, tmp_path / "model")
    deployment = deployed(load_compilation(tmp_path / "model", security_bits=None), backend)
    interface = from_bytes(to_bytes(result.interface), security_bits=None)
    assert interface.fingerprint == result.interface.fingerprint
    secret = deployment.client.secret_key
    client = fh.Client(interface, secret_key=secret, backend=backend, security_bits=None)

    def reply(x):
        return from_bytes(to_bytes(deployment.run(x)), security_bits=None)

    assert distance(client.decrypt(reply(samples[0])), model(samples[0])) <= interface.error_bound
    with pytest.raises(StateError, match=REFUSAL):
        client.decrypt(reply(torch.ones(WIDTH)))


def test_release_checks_too_and_counts_a_refusal(backend):
    model = silu_network(8)
    result, samples = checked(model, config=toy(slots=8, scale_bits=58), releases=2)
    deployment = deployed(result, backend)
    assert (
        distance(deployment.client.release(deployment.run(samples[0])), model(samples[0])) <= 2**-8
    )
    with pytest.raises(StateError, match=REFUSAL):
        deployment.client.release(deployment.run(torch.ones(WIDTH)))
    assert deployment.client.released == 2


def test_evaluate_gives_the_results_without_the_check():
    model = silu_network(8)
    result, samples = checked(model)
    found = fc.evaluate(result, samples[0])
    assert distance(found, model(samples[0])) <= result.interface.error_bound


def test_a_lowered_program_cannot_gain_the_check():
    result, _ = checked(silu_network(8), check_ranges=False)
    with pytest.raises(TransformError, match="check_ranges"):
        fc.lower(result, precision_bits=8, check_ranges=True)
