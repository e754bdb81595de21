"""CKKS encoding and decoding: between a message's slots and a polynomial's coefficients.

This is the canonical embedding, computed on the CPU in float64. Slot j of the polynomial m is
m(zeta^(5^j)), where zeta = exp(i pi / N).

Let n = N/2. At each of those points X^n equals i, so m folds into the n complex coefficients m[k] +
i m[k + n]. Multiplying coefficient k by zeta^k (the twist) and taking one FFT of length n then
gives all the slots, in a permuted order.
"""

import functools
import math
import warnings
from fractions import Fraction

import numpy as np
import torch
from numpy.typing import NDArray

from ringloom.config import CkksConfig
from ringloom.config.rounding import check_rounding
from ringloom.errors import ParameterError, PrecisionWarning, StateError
from ringloom.values.messages import MAX_MAGNITUDE, Message
from ringloom.values.sparse import Floats
from ringloom.values.types import WORD_BITS, Primes, show_scale

# Encoding warns if the largest slot exceeds the smallest (or 1, if that is more) by this factor.
# The FFT's error is 2^-52 of the largest slot. At this factor, that error is 2^-20 of the smallest.
_MAX_SPREAD = 2.0**32
# As a fraction of the modulus, uniformly random coefficients have a root mean square (RMS) of 0.29,
# and those of a message that fits have less than 0.12. This threshold lies between the two.
_NOISE_RMS = 0.125


def in_slots(config: CkksConfig, message: Message) -> Message:
    """Return `message` as `[*batch, num_slots]`, padded with zeros. A scalar fills every slot."""
    slots = np.zeros((*message.shape[:-1], config.num_slots), message.dtype)
    slots[..., : message.shape[-1] if message.ndim else None] = message
    return slots


def encode(config: CkksConfig, message: Message, depth: int, scale: float) -> torch.Tensor:
    """Return the polynomial whose slots are `scale * message`, with its coefficients rounded.

    The result is `[*batch, word, N]`: each coefficient is split into int64 words, as `IntegerType`
    describes. `depth` serves only to check that the values fit the modulus at that depth.
    """
    slots = in_slots(config, message)
    _check_magnitudes(config, np.abs(slots), depth, scale)
    return _as_words(_rounded_coefficients(slots, scale))


def encode_periodic(config: CkksConfig, periods: Message, scale: float) -> torch.Tensor:
    """Encode vectors that repeat over the slots, given one period of each as `[*batch, p]`.

    The period p must divide the number of slots. The result has the form that `encode` gives. It is
    a polynomial in X^(N / (2p)), so an FFT of length p is enough to compute it.
    """
    if np.abs(periods).max() > MAX_MAGNITUDE:
        raise ParameterError(
            f"encode: weights must be at most 2^53 in magnitude, found {np.abs(periods).max():.3g}"
        )
    coefficients = np.zeros((*periods.shape[:-1], config.N))
    stride = config.num_slots // periods.shape[-1]
    coefficients[..., ::stride] = _rounded_coefficients(periods, scale)
    return _as_words(coefficients)


def coefficients_of(slots: Message) -> Floats:
    """Return the 2n real coefficients, unscaled and unrounded, of the polynomial with n `slots`."""
    order, twist = _embedding(2 * slots.shape[-1])
    folded = np.fft.fft(slots.take(order.inverse, axis=-1), norm="forward")
    folded *= twist.conj()
    return np.concatenate([folded.real, folded.imag], axis=-1)


def slots_of(coefficients: Floats, is_real: bool = False) -> Message:
    """Return the n slots of a polynomial with 2n coefficients, or their real parts if `is_real`."""
    order, _ = _embedding(coefficients.shape[-1])
    values = _unordered_slots(coefficients)
    return (values.real if is_real else values).take(order.forward, axis=-1)


def _rounded_coefficients(slots: Message, scale: float) -> Floats:
    check_rounding("encode")
    coefficients = coefficients_of(slots)
    coefficients *= scale
    return np.rint(coefficients, out=coefficients)


def decode(config: CkksConfig, coefficients: Floats, is_real: bool) -> torch.Tensor:
    """Return the slots of `[*batch, N]` coefficients that are already divided by the scale."""
    return torch.from_numpy(slots_of(coefficients, is_real))


def _unordered_slots(coefficients: Floats) -> NDArray[np.complex128]:
    """Return a polynomial's slots in the order of the FFT's outputs. See `_SlotOrder`."""
    degree = coefficients.shape[-1]
    _, twist = _embedding(degree)
    folded = np.empty((*coefficients.shape[:-1], degree // 2), np.complex128)
    folded.real, folded.imag = np.split(coefficients, 2, axis=-1)
    folded *= twist
    return np.fft.ifft(folded, norm="forward", out=folded)


def looks_like_noise(shares: Floats) -> bool:
    """Return whether any decrypted polynomial of a batch looks uniformly random.

    That is the sign of an overflow or a wrong key. `shares` is `[*batch, N]`, and holds each
    coefficient divided by the modulus, from -1/2 to 1/2.

    A message that repeats every p slots uses only every (N / (2p))-th coefficient, so its overflow
    leaves the other coefficients small. The test is therefore repeated on the coefficients that
    each period uses. A valid message can have a few large coefficients, so such a subset counts as
    noise only if it also decodes to a slot beyond half the modulus.
    """
    if _is_spread_out(shares).any():
        return True
    in_use = shares[..., ::2]
    while in_use.shape[-1] >= 2:
        suspects = in_use[_is_spread_out(in_use)]
        if suspects.size and np.abs(_unordered_slots(suspects)).max() > 0.5:
            return True
        in_use = in_use[..., ::2]
    return False


def _is_spread_out(shares: Floats) -> NDArray[np.bool_]:
    """Return for each polynomial whether its coefficients' RMS is too large for a valid message."""
    return np.asarray(np.square(shares).mean(axis=-1) > _NOISE_RMS**2)


def check_capacity(config: CkksConfig, peak: float, depth: int, scale: float) -> None:
    """Raise a `ParameterError` if a value of magnitude `peak` cannot be encoded.

    `peak` must be at most 2^53. Also, `peak * scale` must be at most 15/32 of the modulus at
    `depth`, or the encoded value could wrap around.
    """
    room = Fraction(15 * math.prod(config.primes_at(depth)), 32) / Fraction(scale)
    if peak > MAX_MAGNITUDE:
        raise ParameterError(
            f"values must be at most 2^53 in magnitude, found {peak:.3g}. Scale the data down"
        )
    if peak > room:
        raise ParameterError(
            f"depth {depth} at scale {show_scale(scale)} holds values up to {float(room):.3g}, "
            f"found {peak:.3g}. Scale the data down, or use an earlier depth or more base_bits"
        )


class MixedRadix:
    """The coefficients of decrypted polynomials in mixed-radix form, for conversion to floats.

    With primes q0, q1, ..., a coefficient is d0 + d1 q0 + d2 q0 q1 + ..., where digit di lies
    between -qi/2 and qi/2. Floats can sum that form accurately, so no big integers are needed.
    `rows` is `[*batch, limb, N]`, and limb i holds digit i modulo qi.
    """

    def __init__(self, rows: torch.Tensor, primes: Primes) -> None:
        check_rounding("decode")
        residues = rows.cpu().numpy()
        self._digits = np.empty(residues.shape)
        # Working on one limb at a time keeps the temporary arrays in cache.
        for row, prime in enumerate(primes):
            digits = residues[..., row, :]
            self._digits[..., row, :] = digits - prime * (digits > prime // 2)
        self._primes = primes

    def share_of_modulus(self) -> Floats:
        """Return each coefficient divided by the product of the primes, from -1/2 to 1/2."""
        share: Floats = np.zeros_like(self._digits[..., 0, :])
        for row, prime in enumerate(self._primes):
            share += self._digits[..., row, :]
            share /= prime
        return share

    def divided_by(self, scale: float) -> Floats:
        """Return each coefficient divided by `scale`, as `[*batch, N]`."""
        value: Floats = np.zeros_like(self._digits[..., 0, :])
        with np.errstate(over="ignore"):
            for row, prime in reversed(list(enumerate(self._primes))):
                value *= prime
                value += self._digits[..., row, :] / scale
        if np.abs(value).max() > 2.0**1000:
            raise StateError(
                "decode: a coefficient divided by the scale exceeds 2^1000, so the slots could be "
                "beyond the range of a float64"
            )
        return value


def _check_magnitudes(config: CkksConfig, sizes: Floats, depth: int, scale: float) -> None:
    """Refuse a message that is too large, and warn if its large slots would swamp its small ones.

    `sizes` has the magnitude of each slot.
    """
    peaks = sizes.max(axis=-1)
    try:
        check_capacity(config, float(peaks.max()), depth, scale)
    except ParameterError as error:
        raise ParameterError(f"encode: {error}") from None
    if (peaks > _MAX_SPREAD * np.maximum(sizes.min(axis=-1), 1)).any():
        warnings.warn(
            f"encode: the message has a value of {peaks.max():.3g}, so float64 rounding adds an "
            f"error of about {peaks.max() * 2.0**-52:.1g} to its small values too. Keep large and "
            "small values in separate messages",
            PrecisionWarning,
            stacklevel=2,
        )


def _as_words(integers: Floats) -> torch.Tensor:
    """Split integer-valued floats `[*batch, N]` exactly into base-2^62 words `[*batch, word, N]`.

    The least significant word comes first, and each word carries the integer's sign.
    """
    words = []
    while np.abs(integers).max() >= 2.0**WORD_BITS:
        high = np.trunc(integers * 2.0**-WORD_BITS)
        words.append(integers - high * 2.0**WORD_BITS)
        integers = high
    return torch.from_numpy(np.stack([*words, integers], axis=-2, dtype=np.int64, casting="unsafe"))


class _SlotOrder:
    """The permutation between the slots and the outputs of the FFT.

    Slot j is output `forward[j]`, which is ((5^j mod 2N) - 1) / 4. Output k is slot `inverse[k]`.
    """

    def __init__(self, degree: int) -> None:
        powers = np.ones(1, np.int64)
        while len(powers) < degree // 2:
            powers = np.append(powers, powers * pow(5, len(powers), 2 * degree) % (2 * degree))
        self.forward = powers // 4
        self.inverse = np.argsort(self.forward)


@functools.cache
def _embedding(degree: int) -> tuple[_SlotOrder, NDArray[np.complex128]]:
    """Return the order of the slots, and the twist factors zeta^k, for N = `degree`."""
    return _SlotOrder(degree), np.exp(1j * np.pi * np.arange(degree // 2) / degree)
