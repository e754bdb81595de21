"""Models whose lowering, keys or weights can cost far more than their size calls for."""

import itertools
import tracemalloc

import pytest
import torch
from torch import nn

import ringloom as fh
from ringloom import compile as fc
from ringloom.compile.analysis.sampled import Sampled
from support.compiling import lowered, uniform
from support.deep import perceptron

MIB = 1 << 20


def chosen(function, *inputs, **options):
    """Return the forecast under secure parameters that `lower` chooses."""
    return lowered(function, *inputs, config=None, **options).reports[-1].stats


def peak_bytes(function, *inputs):
    """Return the most that NumPy and Python hold while the function is lowered."""
    chosen(torch.square, (4,))  # which imports what capture needs
    tracemalloc.start()
    try:
        chosen(function, *inputs)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("seed", range(3))
def test_three_relu_layers_do_not_take_a_ring_that_barely_fits(seed):
    torch.manual_seed(seed)
    model = nn.Sequential(*perceptron(16, 16, 16, 16, activation=nn.ReLU), nn.ReLU())
    stats = chosen(model, fc.encrypted(16, samples=uniform(200, 16)))
    assert stats["key_bytes"] <= 2.6 * 2**30


def test_a_product_of_two_encrypted_matrices_stores_only_masks():
    stats = chosen(lambda q, k: q @ k.T, (64, 64), (64, 64))
    assert stats["weight_bytes"] <= 50e6
    assert stats["keys"] <= 40


def test_a_feed_forward_block_on_many_tokens_has_short_diagonals():
    model = perceptron(128, 512, 128, activation=nn.GELU)
    described = fc.encrypted((32, 128), samples=uniform(8, 32, 128))
    config = fh.CkksConfig.for_depth(10, slots=1 << 15)
    stats = lowered(model, described, config=config, precision_bits=6).reports[-1].stats
    assert stats["weight_bytes"] <= 300 * MIB  # Full diagonals would take ten times that.


def test_fewer_bits_take_less_work_and_fewer_key_bytes():
    model = perceptron(30, 32, 16, 1, activation=nn.ReLU)
    described = fc.encrypted(30, samples=torch.randn(400, 30))
    forecasts = [chosen(model, described, precision_bits=bits) for bits in (6, 4, 2)]
    for finer, coarser in itertools.pairwise(forecasts):
        assert coarser["work"] < finer["work"]
        assert coarser["key_bytes"] <= finer["key_bytes"]


def test_squared_deviations_take_memory_in_proportion_to_their_count():
    def variance(x):
        return ((x - x.mean()) ** 2).mean()

    assert peak_bytes(variance, (4096,)) < 4096 * 4096  # an eighth of the dense matrix
    assert chosen(variance, (4096,))["weight_bytes"] < MIB


def test_the_mean_of_long_vectors_is_forecast_a_few_times_on_its_own_samples(monkeypatch):
    rows = []

    def counted(samples):
        rows.append(len(samples["x"]))
        return Sampled(samples)

    monkeypatch.setattr("ringloom.compile.analysis.forecast.Sampled", counted)
    chosen(lambda x: x.mean(0), fc.encrypted((8, 20_000), samples=uniform(8, 8, 20_000)))
    assert 0 < sum(rows) <= 2 * 3 * 8  # three forecasts on each of the two rings that compete


def test_a_dense_layer_is_lowered_in_a_few_times_the_memory_of_its_weights():
    assert peak_bytes(nn.Linear(2048, 2048), (2048,)) < 8 * 2048 * 2048 * 8


def test_logistic_regression_on_many_rows_has_few_weights():
    stats = chosen(nn.Sequential(nn.Linear(30, 1), nn.Sigmoid()), (5000, 30))
    assert stats["weight_bytes"] + stats["material_bytes"] < 2 * MIB
