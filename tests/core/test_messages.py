"""Messages that other libraries get wrong, and the embedding itself."""

from fractions import Fraction

import numpy as np
import pytest
import torch

from ringloom.errors import ParameterError, PrecisionWarning, RingloomError
from ringloom_conformance import integers
from support.rings import error, same, uniform


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ([1.0, float("nan")], r"finite, found nan at index \[1\]"),
        ([float("inf")], "finite"),
        (complex(0, float("-inf")), "finite"),
        ([1e40], r"at most 2\^53"),
        (torch.ones(8193), "8193 values do not fit 8192 slots"),
        (torch.ones(1).expand(1 << 50), "values do not fit 8192 slots"),
        (np.broadcast_to(np.int8(1), 1 << 50), "values do not fit 8192 slots"),
        ([[1, 2], [3]], "not an array of numbers"),
        (["1.5"], "numbers"),
        (None, "numbers"),
        ([10**400], "not an array of numbers"),
        (np.ma.masked_equal([1, 2], 2), "masked"),
        (torch.ones(0, 4), "none of them empty"),
    ],
)
def test_a_message_that_cannot_be_held_is_refused(s14, message, cause):
    for call in (s14.encode, s14.encrypt_message):
        with pytest.raises(ParameterError, match=cause):
            call(message)


def test_a_value_beyond_its_depths_modulus_is_refused(s14):
    with pytest.raises(ParameterError, match=r"depth 7 .* up to 480, found 1e\+03"):
        s14.encrypt_message([1000], depth=7)
    with pytest.raises(ParameterError, match="up to 480"):
        s14.add_scalar(s14.encrypt_message(0, depth=7), 1000)


@pytest.mark.parametrize("constant", [1e7, -1e7, 2.0**53])
def test_a_constant_beyond_64_bits_is_exact(s14, constant):
    assert error(s14, s14.encrypt_message(constant), constant) < max(1e-7, abs(constant) * 2**-50)
    assert (s14.decode(s14.encode(constant)) - constant).abs().max() <= abs(constant) * 2**-50


def test_a_result_beyond_the_first_rows_decrypts(s14):
    a = s14.encrypt_message(1e15, s14.secret_key)
    assert error(s14, s14.multiply_relinearize_rescale(a, a), 1e30) < 1e16


@pytest.mark.parametrize("bits", [8, 9, 10, 11, 30, 48, 49, 50, 51, 52])
def test_a_constant_decrypts_on_each_side_of_a_reading_s_limit(s14, bits):
    value = -(2.0**bits)
    assert error(s14, s14.encrypt_message(value, s14.secret_key), value) < 1e-7 + 2.0 ** (bits - 48)


def test_one_huge_slot_among_small_ones_is_warned_of(s14):
    with pytest.warns(PrecisionWarning, match=r"1e\+15"):
        s14.encode([1e15] + [1.0] * 8191)


M = np.arange(24.0).reshape(8, 3) - 7


@pytest.mark.parametrize(
    ("message", "clean"),
    [
        (M[:, 0], M[:, 0].copy()),
        (M.ravel()[::2], M.ravel()[::2].copy()),
        (M.ravel()[::-1], M.ravel()[::-1].copy()),
        (torch.tensor(M)[:, 1], M[:, 1].copy()),
        (torch.tensor(M).T, M.T.copy()),
        (torch.tensor(M, requires_grad=True), M),
        (torch.tensor(M, dtype=torch.bfloat16), M),
        (torch.tensor(M).to_sparse(), M),
        (torch.tensor(M * 1j, dtype=torch.complex64).conj(), M * -1j),
        (list(torch.tensor(M, requires_grad=True)), M),
        (M.astype(np.float32), M),
        (M.astype(np.int8), M),
        (M.astype(">f8"), M),
        (M > 0, 1.0 * (M > 0)),
        (M.tolist(), M),
        (range(3), np.arange(3.0)),
        ([Fraction(1, 2), 2], np.array([0.5, 2])),
    ],
)
def test_any_dtype_or_strides_encode_as_the_clean_copy(engine, message, clean):
    assert same(engine.encode(message), engine.encode(clean))
    decoded = engine.decode(engine.encode(message))[..., : clean.shape[-1]]
    assert np.abs(decoded.numpy() - clean).max() < 1e-9


def test_a_short_message_is_padded_and_a_number_fills_all_slots(engine):
    assert error(engine, engine.encrypt_message([2.0]), 2 * torch.eye(64)[0]) < 1e-8
    assert error(engine, engine.encrypt_message([]), 0) < 1e-8
    assert error(engine, engine.encrypt_message(torch.tensor(2.0)), 2) < 1e-8


def test_slot_j_is_the_polynomial_at_the_documented_point(engine):
    x, n = uniform(engine), engine.config.N
    plaintext = engine.ntt_domain_to_coefficient_domain(engine.encode(x, scale=2.0**90))
    coefficients = integers.from_residues(plaintext.data.tolist(), engine.config.q_moduli)
    points = np.exp(1j * np.pi * np.array([pow(5, j, 2 * n) for j in range(n // 2)]) / n)
    slots = np.polynomial.polynomial.polyval(points, [c / 2**90 for c in coefficients])
    assert np.abs(slots - x.numpy()).max() < 1e-12


@pytest.mark.parametrize(
    "options",
    [
        {"depth": 4},
        {"depth": -1},
        {"depth": 1.0},
        {"depth": 1, "level": 1},
        {"scale": 0},
        {"scale": 40},
        {"scale": float("nan")},
        {"scale": 2.0**200},
        {"device": "nowhere"},
    ],
)
def test_a_bad_depth_scale_or_device_is_refused(engine, options):
    with pytest.raises(RingloomError, match=next(iter(options))):
        engine.encrypt_message(1.0, **options)
