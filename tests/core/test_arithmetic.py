"""Each Engine method against the same arithmetic in the clear."""

import pytest
import torch

import ringloom as fh
from ringloom.eager import Engine
from support.rings import error, same, uniform

TOLERANCE = 1e-8


@pytest.fixture
def e(each_engine):
    return each_engine


@pytest.mark.parametrize("key", ["public_key", "secret_key"])
@pytest.mark.parametrize("batch", [(), (1,), (2, 3)])
@pytest.mark.parametrize("depth", [0, 3])
def test_encryption_round_trips(e, key, batch, depth):
    x = uniform(e, *batch)
    a = e.encrypt_message(x, getattr(e, key), depth=depth)
    assert a.data.shape == (2, *batch, len(e.config.primes_at(depth)), e.config.N)
    assert a.data.dtype == e.config.dtype
    assert (a.depth, a.level, a.batch_shape) == (depth, depth, batch)
    assert error(e, a, x) < TOLERANCE


def test_decoding_gives_complex_or_real_slots(e):
    x = uniform(e, 2)
    plaintext = e.encode(x)
    assert e.decode(plaintext).dtype == torch.complex128
    assert (e.decode(plaintext) - x).abs().max() < TOLERANCE
    assert e.decode(plaintext, is_real=True).dtype == torch.float64
    assert (e.decode(plaintext, is_real=True) - x.real).abs().max() < TOLERANCE


@pytest.mark.parametrize(("left", "right"), [((), ()), ((2,), ()), ((), (2,)), ((3, 1), (2,))])
def test_binary_operations_broadcast_over_batches(e, left, right):
    x, y = uniform(e, *left), uniform(e, *right)
    a, b, plaintext = e.encrypt_message(x), e.encrypt_message(y), e.encode(y)
    for result, expected in [
        (e.add(a, b), x + y),
        (e.subtract(a, b), x - y),
        (e.add_plaintext(a, plaintext), x + y),
        (e.multiply_plaintext(a, plaintext), x * y),
        (e.multiply(a, b), x * y),
        (e.multiply_relinearize_rescale(a, b), x * y),
        (e.sum_plaintext_products([a, b], [plaintext, plaintext]), x * y + y * y),
    ]:
        assert result.batch_shape == expected.shape[:-1]
        assert error(e, result, expected) < TOLERANCE


@pytest.mark.parametrize("value", [0, 3, -0.25, 1j, 0.5 - 2j, torch.tensor(0.5)])
def test_scalars_may_be_complex(e, value):
    x = uniform(e)
    a = e.encrypt_message(x)
    assert error(e, e.add_scalar(a, value), x + value) < TOLERANCE
    assert error(e, e.rescale_to_next_depth(e.multiply_scalar(a, value)), x * value) < TOLERANCE


def test_an_integer_at_scale_one_uses_no_depth(e):
    x = uniform(e)
    a = e.encrypt_message(x)
    assert error(e, e.add(a, e.multiply_scalar(a, -3, scale=1)), -2 * x) < TOLERANCE
    assert error(e, e.negate(a), -x) < TOLERANCE


def test_the_fused_product_has_the_bits_of_its_three_steps(e):
    a, b = e.encrypt_message(uniform(e)), e.encrypt_message(uniform(e))
    steps = e.rescale_to_next_depth(e.relinearize(e.multiply(a, b)))
    assert same(e.multiply_relinearize_rescale(a, b), steps)


def test_products_add_and_rescale_before_they_are_relinearized(e):
    x = uniform(e)
    a = e.encrypt_message(x)
    square, half = e.multiply(a, a), e.multiply_scalar(a, 0.5)
    assert error(e, e.relinearize(e.subtract(half, square)), x / 2 - x * x) < TOLERANCE
    late = e.relinearize(e.rescale_to_next_depth(e.add(square, half)))
    assert error(e, late, x * x + x / 2) < 10 * TOLERANCE


def test_default_scales_agree_at_every_depth(e):
    x = uniform(e) / 2
    a = e.encrypt_message(x)
    for depth in (1, 2, 3):
        scaled = e.rescale_to_next_depth(e.multiply_scalar(a, 0.25))
        a = e.add(e.multiply_relinearize_rescale(a, a), scaled)
        a = e.add_plaintext(
            e.add(a, e.encrypt_message(0.1, depth=depth)), e.encode(0.1, level=depth)
        )
        x = x * x + x / 4 + 0.2
        assert error(e, a, x) < TOLERANCE


@pytest.mark.parametrize("depth", [0, 1, 3])
def test_hoisted_rotations_have_the_bits_of_single_ones(e, depth):
    x, steps = uniform(e, 2), [1, -2, 5]
    a, keys = e.encrypt_message(x, depth=depth), [e.rotation_key(step) for step in steps]
    for step, key, result in zip(steps, keys, e.rotate_many_with_keys(a, keys), strict=True):
        assert same(result, e.rotate_with_key(a, key))
        assert error(e, result, x.roll(step, -1)) < TOLERANCE
    assert e.rotate_many_with_keys(a, []) == []
    assert error(e, e.conjugate(a), x.conj()) < TOLERANCE


def test_a_key_for_a_later_depth_is_smaller_and_serves_from_there(e):
    x, key = uniform(e), e.create_rotation_key(1, e.secret_key, depth=2)
    assert key.nbytes < e.rotation_key(1).nbytes
    for depth in (2, 3):
        assert (
            error(e, e.rotate_with_key(e.encrypt_message(x, depth=depth), key), x.roll(1))
            < TOLERANCE
        )
    with pytest.raises(fh.errors.StateError, match=r"at depth 1.*from depth 2"):
        e.rotate_with_key(e.encrypt_message(x, depth=1), key)


def test_dropping_keeps_the_scale(e):
    x = uniform(e)
    a, plaintext = e.drop_to_depth(e.encrypt_message(x), 2), e.drop_to_depth(e.encode(x), level=2)
    assert (a.depth, a.scale) == (2, e.config.default_scale)
    assert error(e, e.add_plaintext(a, plaintext), 2 * x) < TOLERANCE


def test_batches_stack_and_sum(e):
    x = uniform(e, 3, 2)
    stack = fh.Ciphertext.stack_batch(e.encrypt_message(item) for item in x)
    assert error(e, stack, x) < TOLERANCE
    assert error(e, e.sum_ciphertext_batch(stack), x.sum(0)) < TOLERANCE
    assert error(e, e.sum_ciphertext_batch(stack, axis=-1), x.sum(1)) < TOLERANCE


def test_a_matrix_product_from_batched_diagonals(e):
    matrix, x = torch.rand(4, 4, dtype=torch.float64), torch.rand(4, dtype=torch.float64)
    a, row = e.encrypt_message(x.repeat(e.num_slots // 4)), torch.arange(e.num_slots) % 4
    turns = [a, *(e.rotate_with_key(a, e.rotation_key(k)) for k in range(1, 4))]
    weights = [
        e.prepare_plaintext_for_multiplication(e.encode(matrix[row, row - k])) for k in range(4)
    ]
    terms = e.multiply_plaintext(
        fh.Ciphertext.stack_batch(turns), fh.Plaintext.stack_batch(weights)
    )
    total = e.ntt_domain_to_coefficient_domain(e.sum_ciphertext_batch(terms))
    assert error(e, e.rescale_to_next_level(total), (matrix @ x)[row]) < TOLERANCE


def test_a_key_set_has_what_was_asked_for(e, backend):
    keys = e.create_evaluation_keys(e.secret_key, rotations=torch.tensor([1, -1, 1 + e.num_slots]))
    assert sorted(keys.data) == ["relinearization", "rotation_-1", "rotation_1"]
    assert keys.nbytes == sum(tensor.nbytes for tensor in keys.data.values())
    server, x = Engine(e.config, backend=backend), uniform(e)
    a = server.rotate_with_key(e.encrypt_message(x), keys.to("cpu").rotation(-1))
    result = server.multiply_relinearize_rescale(a, a, keys.relinearization)
    assert error(e, result, x.roll(-1) ** 2) < TOLERANCE
    with pytest.raises(fh.errors.MaterialError, match="step 2"):
        keys.rotation(2)
