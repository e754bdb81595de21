"""`agreement` and `relative_bits` hold, and a looser goal never costs more."""

import itertools
import math
import re

import pytest
import torch
from torch import nn

from ringloom import compile as fc
from ringloom.errors import ParameterError, TransformError
from support.compiling import deployed, depth, distance, lowered, report, toy, uniform
from support.deep import bootstrap_count, bootstrapping, perceptron, sampled


def degrees(compilation):
    lines = report(compilation, "approximate_activations").decisions
    return [int(re.search(r"degree (\d+)", line)[1]) for line in lines]


def polynomial_depths(compilation):
    lines = report(compilation, "approximate_activations").decisions
    return [int(re.search(r"depth (\d+)", line)[1]) for line in lines]


def classifier(classes, activation=nn.SiLU):
    """Return a network whose labels are about evenly spread over uniform inputs."""
    model = perceptron(6, 8, classes, activation=activation).requires_grad_(False)
    model[0].weight *= 4
    model[-1].bias -= model(uniform(500, 6)).mean(dim=0)
    return model


def kept_share(run, model, samples, label):
    return sum(bool(label(run(x)) == label(model(x))) for x in samples) / len(samples)


@pytest.mark.parametrize("agreement", [0.9, 1])
@pytest.mark.parametrize("activation", [nn.SiLU, nn.ReLU])
def test_agreement_holds_for_several_classes(activation, agreement, backend):
    model = classifier(4, activation)
    captured, samples = sampled(model, 6, count=50)
    assert len(model(samples).argmax(dim=1).unique()) == 4
    run = deployed(fc.lower(captured, config=toy(14, slots=8), agreement=agreement), backend)
    assert kept_share(run, model, samples, torch.argmax) >= agreement


@pytest.mark.parametrize(("last", "threshold"), [(nn.Identity, 0), (nn.Sigmoid, 0.5)])
def test_agreement_holds_for_a_single_logit_or_probability(last, threshold, backend):
    model = classifier(1).append(last())
    captured, samples = sampled(model, 6, count=50)
    assert 0.2 < (model(samples) > threshold).double().mean() < 0.8
    run = deployed(fc.lower(captured, config=toy(14, slots=8), agreement=0.98), backend)
    assert kept_share(run, model, samples, lambda y: y > threshold) >= 0.98


def test_agreement_holds_for_each_row_of_a_batch(backend):
    model = classifier(3)
    captured, samples = sampled(model, 4, 6, count=20)
    run = deployed(fc.lower(captured, config=toy(10, slots=32), agreement=1), backend)
    for x in samples:
        assert torch.equal(run(x).argmax(dim=1), model(x).argmax(dim=1))


def test_agreement_holds_across_bootstraps(backend):
    model = nn.Sequential(*classifier(6), nn.SiLU(), *classifier(3))
    captured, samples = sampled(model, 6, count=12)
    result = fc.lower(captured, config=bootstrapping(), agreement=1)
    assert bootstrap_count(result) > 0
    assert kept_share(deployed(result, backend), model, samples, torch.argmax) == 1


def test_agreement_needs_less_depth_than_the_default_goal():
    captured, _ = sampled(classifier(4), 6)
    assert depth(fc.lower(captured, agreement=0.9)) < depth(fc.lower(captured))


def test_agreement_and_bits_both_hold():
    captured, _ = sampled(classifier(4), 6)
    result = fc.lower(captured, config=toy(10), agreement=0.5, precision_bits=12)
    assert result.interface.error_bound <= 2**-12


@pytest.mark.parametrize("function", [torch.tanh, torch.square])
def test_agreement_is_refused_without_samples(function):
    with pytest.raises(TransformError, match=r"agreement .* `samples=`"):
        lowered(function, (4,), agreement=0.9)


def test_agreement_is_refused_if_one_input_lacks_samples():
    with pytest.raises(TransformError, match="each input with `samples=`"):
        lowered(torch.mul, fc.encrypted(4, samples=uniform(8, 4)), (4,), agreement=0.9)


@pytest.mark.parametrize("has_samples", [False, True])
def test_relative_bits_hold_for_the_variance_of_large_values(has_samples, backend):
    def variance(x):
        return ((x - x.mean()) ** 2).mean()

    samples = 1e5 * (uniform(40, 16) + 1)
    described = fc.encrypted(16, bound=(0, 2e5), samples=samples if has_samples else None)
    result = lowered(variance, described, config=None, relative_bits=16)
    low, high = result.interface.outputs.range
    assert 2**-12 < result.interface.error_bound <= (high - low) * 2**-16
    found = deployed(result, backend)(samples[0])
    assert distance(found, variance(samples[0])) <= result.interface.error_bound


def test_relative_bits_hold_for_each_result_by_its_own_range(backend):
    def both(x):
        return 1e3 * torch.tanh(x), 1e-3 * torch.sigmoid(4 * x)

    result, x = lowered(both, (32,), relative_bits=10), uniform(32)
    found = deployed(result, backend)(x)
    for value, expected, port in zip(found, both(x), result.interface.outputs, strict=True):
        assert distance(value, expected) <= (port.range[1] - port.range[0]) * 2**-10


@pytest.mark.parametrize(
    "options",
    [
        *({"agreement": share} for share in (0, -0.5, 1.01, 98, math.nan, "most", [0.9])),
        *({"relative_bits": bits} for bits in (math.inf, math.nan, 1000, "8", 2j)),
    ],
    ids=str,
)
def test_a_bad_goal_is_refused_by_name(options):
    with pytest.raises(ParameterError, match=next(iter(options))):
        lowered(torch.square, fc.encrypted(4, samples=uniform(8, 4)), **options)


def test_an_activation_that_matters_less_gets_a_lower_degree():
    def weighted(x, y):
        return torch.tanh(3 * x) + 1e-3 * torch.tanh(3 * y)

    important, slight = degrees(lowered(weighted, (4,), (4,), config=toy(10)))
    assert slight < important


def test_an_activation_on_a_narrower_interval_gets_a_lower_degree():
    def widths(x, y):
        return torch.tanh(6 * x) + torch.tanh(0.5 * y)

    wide, narrow = degrees(lowered(widths, (4,), (4,), config=toy(10)))
    assert narrow < wide


@pytest.mark.parametrize(
    ("goal", "values"),
    [("precision_bits", (6, 4, 2)), ("relative_bits", (7, 5, 3)), ("agreement", (1, 0.95, 0.7))],
)
def test_a_looser_goal_never_takes_more_depth(goal, values):
    model = perceptron(30, 32, 16, 1, activation=nn.ReLU).requires_grad_(False)
    model[-1].weight *= 8
    model[-1].bias -= model(uniform(500, 30)).mean()
    captured, _ = sampled(model, 30, count=100)
    results = [fc.lower(captured, bootstraps="never", **{goal: value}) for value in values]
    for tight, loose in itertools.pairwise(results):
        assert depth(loose) <= depth(tight)
        pairs = zip(polynomial_depths(loose), polynomial_depths(tight), strict=True)
        assert all(a <= b for a, b in pairs)
    assert depth(results[-1]) < depth(results[0])


@pytest.mark.parametrize(
    ("goal", "pattern"),
    [("precision_bits", r"allows ([\d.]+) bits"), ("relative_bits", r"([\d.]+) relative bits")],
)
def test_a_goal_beyond_the_polynomials_names_one_that_can_be_met(goal, pattern):
    with pytest.raises(TransformError, match=f"{goal}=40 needs") as caught:
        lowered(torch.relu, (4,), config=None, **{goal: 40})
    best = float(re.search(pattern, str(caught.value))[1])
    assert lowered(torch.relu, (4,), config=None, **{goal: best - 0.1}).interface.error_bound
    with pytest.raises(TransformError, match="best ones"):
        lowered(torch.relu, (4,), config=None, **{goal: best + 0.1})


def test_a_goal_beyond_any_scale_names_one_that_can_be_met():
    with pytest.raises(TransformError, match="the least that any scale gives") as caught:
        lowered(torch.square, (4,), config=None, precision_bits=150)
    best = int(re.search(r"or (\d+) bits", str(caught.value))[1])
    result = lowered(torch.square, (4,), config=None, precision_bits=best - 1)
    assert result.interface.error_bound <= 2.0 ** (1 - best)


@pytest.mark.parametrize("has_samples", [True, False])
def test_padding_adds_nothing_to_the_forecast_of_a_sum(has_samples, backend):
    def total(x):
        return torch.sigmoid(3 * x + 1).sum()

    samples = uniform(64, 9)
    described = fc.encrypted(9, samples=samples) if has_samples else fc.encrypted(9)
    result = lowered(total, described, precision_bits=3)
    # The polynomial has half of the allowed error, and at this scale noise has next to none.
    assert result.interface.error_bound < 2**-4 + 1e-6
    found = deployed(result, backend)(samples[0])
    assert distance(found, total(samples[0])) <= result.interface.error_bound


def test_the_scale_that_a_refusal_asks_for_is_larger_and_enough():
    def lowered_at(scale_bits, precision_bits):
        config = toy(2, scale_bits=scale_bits)
        return lowered(torch.square, (4,), config=config, precision_bits=precision_bits)

    reachable = -math.log2(lowered_at(30, 1).interface.error_bound)
    with pytest.raises(TransformError, match=r"needs a scale of 2\^31 or more, .* has 2\^30"):
        lowered_at(30, reachable + 0.25)
    assert lowered_at(31, reachable + 0.25).interface.error_bound < 2 ** -(reachable + 0.25)
