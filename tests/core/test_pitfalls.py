"""Explicit arithmetic that other libraries get wrong: the right result, or a refusal."""

import copy
import math

import pytest
import torch

import ringloom as fh
from ringloom.errors import ParameterError, StateError
from support.rings import TOYS, error, same, uniform


def refused(call, *operands, match):
    before = [copy.copy(operand) for operand in operands]
    with pytest.raises(StateError, match=match):
        call(*operands)
    assert all(map(same, operands, before))


def test_a_constant_factor_may_pass_64_bits(s14):
    a = s14.encrypt_message(0.001)
    relative = error(s14, a, 0.001) / 0.001
    result = s14.rescale_to_next_depth(s14.multiply_scalar(a, 1000000000.5))
    assert error(s14, result, 1000000.0005) / 1000000.0005 < 1.001 * relative < 1e-4


def test_a_rescale_keeps_the_exact_scale(s14):
    product = s14.multiply_relinearize_rescale(s14.encrypt_message(0.7), s14.encrypt_message(0.9))
    assert product.scale == 2.0**80 / s14.config.q_moduli[-1]
    assert error(s14, s14.add_scalar(product, 0.25), 0.88) < 1e-7
    assert error(s14, s14.add_plaintext(product, s14.encode(0.25, depth=1)), 0.88) < 1e-7


def test_one_squared_seven_times_is_one_and_then_the_chain_ends(s14):
    a = s14.encrypt_message(1.0)
    for _ in range(7):
        a = s14.multiply_relinearize_rescale(a, a)
    assert error(s14, a, 1.0) < 2**7 * 1e-7
    refused(s14.rescale_to_next_depth, a, match="depth 7, and max_depth is 7")
    refused(s14.multiply_relinearize_rescale, a, a, match="depth 7, and max_depth is 7")
    refused(s14.multiply, a, a, match=r"2\^80.*depth 7 of 7")


def test_exact_zeros_are_ordinary_results(engine):
    a = engine.encrypt_message(uniform(engine))
    assert error(engine, engine.subtract(a, a), 0) == 0
    assert error(engine, engine.multiply_plaintext(a, engine.encode(0)), 0) == 0


def test_two_scales_or_depths_are_refused_with_both_shown(engine):
    a, small = engine.encrypt_message(1.0), engine.encrypt_message(1.0, scale=2**30)
    for add in (engine.add, engine.add_, engine.subtract):
        refused(add, a, small, match=r"2\^40 .* 2\^30")
        refused(add, a, engine.drop_to_depth(a, 2), match="depth 0 and depth 2")
    refused(engine.add_plaintext, a, engine.encode(1.0, scale=2**40 + 1), match="one scale")
    refused(engine.multiply_plaintext, a, engine.encode(1.0, depth=1), match="depth 0 and depth 1")
    refused(lambda *items: fh.Ciphertext.stack_batch(items), a, small, match=r"2\^40 .* 2\^30")


def test_the_two_domains_mix(engine):
    x, y = uniform(engine, 2)
    a, b, plaintext = engine.encrypt_message(x), engine.encrypt_message(y), engine.encode(y)
    c, p = (engine.ntt_domain_to_coefficient_domain(value) for value in (b, plaintext))
    assert same(engine.ntt_domain_to_coefficient_domain(c), c)
    assert same(engine.coefficient_domain_to_ntt_domain(c), b)
    assert same(engine.prepare_plaintext_for_multiplication(p), plaintext)
    for result, expected in [
        (c, y),
        (engine.add(a, c), x + y),
        (engine.multiply(c, a), x * y),
        (engine.multiply_plaintext(a, p), x * y),
        (engine.add_plaintext(c, plaintext), 2 * y),
        (engine.add_scalar(c, 1j), y + 1j),
        (engine.rotate_with_key(c, engine.rotation_key(1)), y.roll(1)),
    ]:
        assert error(engine, result, expected) < 1e-8


def test_a_product_must_be_relinearized_first(engine):
    a = engine.encrypt_message(1.0)
    product = engine.multiply(a, a)
    refused(engine.rotate_with_key, product, engine.rotation_key(1), match="Relinearize it first")
    refused(engine.conjugate, product, match="Relinearize it first")
    refused(engine.multiply, product, a, match="Relinearize it first")
    refused(engine.relinearize, a, match="needs no relinearizing")


@pytest.mark.parametrize("step", [-3, 0, 64, 65, 32, -32, 1000])
def test_any_step_rotates_as_torch_roll(engine, step):
    x, key = uniform(engine), engine.create_rotation_key(step, engine.secret_key)
    assert (
        error(engine, engine.rotate_with_key(engine.encrypt_message(x), key), x.roll(step)) < 1e-8
    )


def test_other_parameters_or_another_secret_are_refused(engine, backend):
    a = engine.encrypt_message(1.0)
    for config, cause in ((engine.config, "secret key"), (TOYS["tiny"], "parameters")):
        other = fh.CkksEngine(config, backend=backend)
        b = other.encrypt_message(1.0)
        refused(engine.add, a, b, match=cause)
        refused(engine.add_, a, b, match=cause)
        refused(engine.rotate_with_key, a, other.rotation_key(1), match=cause)
        refused(engine.multiply_relinearize_rescale, a, a, other.relinearization_key, match=cause)
        refused(engine.decrypt_message, a, other.secret_key, match=cause)
        refused(lambda *items: fh.Ciphertext.stack_batch(items), a, b, match=cause)


def test_an_operand_of_the_wrong_kind_is_named(engine):
    a = engine.encrypt_message(1.0)
    refused(engine.add, a, engine.encode(1.0), match="ciphertext as operand 2, found a plaintext")
    refused(engine.rotate_with_key, a, engine.relinearization_key, match="expected a rotation key")
    refused(engine.decrypt_message, a, engine.public_key, match="SecretKey, found PublicKey")
    refused(lambda x: engine.add(x, 1.0), a, match="found float")
    refused(engine.sum_ciphertext_batch, a, match="no axis 0")
    refused(lambda x: engine.drop_to_depth(x, 0), engine.drop_to_depth(a, 1), match="not to 0")


def test_a_rescale_that_would_erase_the_message_is_refused(engine):
    refused(engine.rescale_to_next_depth, engine.encrypt_message(1.0), match="lost in rounding")


def test_a_constant_that_its_scale_cannot_hold_is_refused(engine):
    a = engine.encrypt_message(1.0)
    with pytest.raises(ParameterError, match="would round to"):
        engine.multiply_scalar(a, 0.4, scale=1)
    for value in (math.nan, "1", [1, 2], 1e40):
        with pytest.raises(ParameterError):
            engine.multiply_scalar(a, value)


def test_an_overflow_that_looks_like_noise_is_an_error(engine):
    a = engine.encrypt_message(1e4 * uniform(engine), depth=2)
    with pytest.raises(StateError, match=r"random noise. Likely causes: a value passed 2\^9\.0"):
        engine.decrypt_message(engine.multiply_relinearize_rescale(a, a))


@pytest.mark.parametrize("depth", [0, 3])
def test_one_corrupted_item_of_a_batch_is_an_error(each_engine, depth):
    a = each_engine.encrypt_message(uniform(each_engine, 20), depth=depth)
    a.data[1, 7] = a.data[1, 8]
    with pytest.raises(StateError, match="random noise"):
        each_engine.decrypt_message(a)


def test_a_tensor_that_was_reshaped_behind_a_value_is_refused(engine):
    a = engine.encrypt_message(1.0)
    with pytest.raises(StateError, match="int64 tensor"):
        a.with_data(a.data.to(torch.int32))
    a.data.unsqueeze_(0)
    with pytest.raises(StateError, match=r"shape \[2, 4, 128\]"):
        engine.negate(a)
