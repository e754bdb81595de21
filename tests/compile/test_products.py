"""Products of two inputs, and the sums and broadcasts that they rest on, on rings of any size."""

import random

import pytest
import torch

from ringloom import compile as fc
from ringloom.compile.packing import products
from ringloom.compile.tensor import linearize
from support.compiling import agree, depth, toy, uniform

FORMS = {
    "plain": lambda x, y: x @ y,
    "computed": lambda x, y: (x * x) @ (y + 1) / 3,
    "turned": lambda x, y: (y.mT @ x.mT).flip(-1),
    "reused": lambda x, y: (x @ y) @ y.mT + x,
}


@pytest.mark.parametrize("seed", range(40))
def test_a_random_product_agrees_with_torch(seed, backend):
    rng = random.Random(seed)
    rows, inner, columns = (rng.choice([1, 2, 3, 4, 5, 8]) for _ in range(3))
    left_batch, right_batch = rng.choice([((), ()), ((2,), (2,)), ((3,), ()), ((2, 1), (3,))])
    tensors = [uniform(*left_batch, rows, inner), uniform(*right_batch, inner, columns)]
    inputs = [fc.encrypted(x.shape) for x in tensors]
    if (public := rng.randrange(5)) < 2:
        inputs[public] = fc.message(tensors[public].shape)
    form, slots = rng.choice(list(FORMS.values())), rng.choice([8, 32, 256])
    agree(form, tensors, backend, inputs, config=toy(12, slots))


def every_scheme(shape, slots):
    left, right = (
        products._listed(products.aligned(own), products._without(shape, axis))
        for own, axis in zip(products.operand_shapes(shape), (3, 1), strict=False)
    )
    return [
        *products._candidates(shape, left, right, slots),
        products._by_two_skews(shape),
        products._by_outer_products(shape, left, right),
        products._in_order(shape),
    ]


@pytest.mark.parametrize("shape", [(1, 3, 4, 1), (2, 3, 4, 3), (1, 4, 4, 4), (1, 20, 3, 1)])
def test_each_scheme_gives_the_product(shape, monkeypatch, backend):
    tensors = [uniform(*own) for own in products.operand_shapes(shape)[:2]]
    schemes = list(filter(None, every_scheme(shape, 16)))
    assert len(schemes) >= 4
    for scheme in schemes:
        monkeypatch.setattr(products, "cheapest_scheme", lambda *_, chosen=scheme: chosen)
        agree(torch.bmm, tensors, backend, config=toy(6, 16))


def test_a_product_with_too_many_terms_for_one_cube_goes_shift_by_shift(monkeypatch, backend):
    monkeypatch.setattr(linearize, "_MOST_TERMS_AT_ONCE", 0)
    agree(torch.matmul, [uniform(3, 4), uniform(4, 5)], backend)


@pytest.mark.parametrize("is_secret", [False, True])
def test_a_tall_matrix_times_a_vector_takes_one_depth_and_few_keys(is_secret, backend):
    matrix, vector, config = uniform(1100, 60), uniform(60), toy(2, 256)
    if is_secret:
        result = agree(torch.mv, [matrix, vector], backend, config=config)
    else:
        result = agree(lambda x: matrix @ x, [vector], backend, config=config)
    assert depth(result) == 1
    assert result.reports[-1].stats["keys"] <= 24


def test_a_gram_matrix_agrees_with_torch(backend):
    agree(lambda x: x.T @ x, [uniform(45, 5)], backend, config=toy(6, 64))


@pytest.mark.parametrize("slots", [16, 128, 2048])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("shape", [(4, 128), (5, 100), (64, 6)], ids=str)
def test_sums_and_broadcasts_along_an_axis_agree_with_torch(shape, axis, slots, backend):
    def weighted(x):
        return x * x.sum(axis, keepdim=True).square()

    agree(weighted, [uniform(*shape)], backend, config=toy(6, slots), precision_bits=8)


def test_a_sum_and_a_broadcast_over_128_elements_take_a_key_for_each_doubling(backend):
    def weighted(x):
        return x * x.mean(1, keepdim=True).square()

    result = agree(weighted, [uniform(4, 128)], backend, config=toy(6, 512))
    assert result.reports[-1].stats["keys"] <= 2 * 7 + 1
