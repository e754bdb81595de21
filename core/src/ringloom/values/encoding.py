"""The canonical embedding, on the host: slot j of m is m(zeta^(5^j)), zeta = exp(i pi / N).

With n = N/2, X^n is i at each of those points, so m folds into n complex coefficients
m[k] + i m[k + n], and the embedding is one FFT of length n after a twist by zeta^k.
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

_MAX_SPREAD = 2.0**32  # the FFT errs by 2^-52 of the largest value: 2^-20 of the smallest
# Uniform residues have an RMS of 0.29 of the modulus; a message that fits has under 0.12.
_NOISE_RMS = 0.125


def in_slots(config: CkksConfig, message: Message) -> Message:
    """Return `[*batch, slots]`. A vector is padded with zeros, and a scalar fills every slot."""
    slots = np.zeros((*message.shape[:-1], config.num_slots), message.dtype)
    slots[..., : message.shape[-1] if message.ndim else None] = message
    return slots


def encode(config: CkksConfig, message: Message, depth: int, scale: float) -> torch.Tensor:
    """Return the rounded coefficients of `scale * message`, as `[*batch, word, N]`."""
    slots = in_slots(config, message)
    _check_magnitudes(config, np.abs(slots), depth, scale)
    return _as_words(_rounded_coefficients(slots, scale))


def encode_periodic(config: CkksConfig, periods: Message, scale: float) -> torch.Tensor:
    """As `encode` for vectors that repeat: polynomials in X^(N / 2n), for a period of n."""
    if np.abs(periods).max() > MAX_MAGNITUDE:
        raise ParameterError("encode: weights must be at most 2^53 in magnitude")
    coefficients = np.zeros((*periods.shape[:-1], config.N))
    stride = config.num_slots // periods.shape[-1]
    coefficients[..., ::stride] = _rounded_coefficients(periods, scale)
    return _as_words(coefficients)


def coefficients_of(slots: Message) -> Floats:
    """Return the 2n real coefficients of the polynomial that has these n slots."""
    order, twist = _embedding(2 * slots.shape[-1])
    folded = np.fft.fft(slots.take(order.inverse, axis=-1), norm="forward")
    folded *= twist.conj()
    return np.concatenate([folded.real, folded.imag], axis=-1)


def slots_of(coefficients: Floats, is_real: bool = False) -> Message:
    """The inverse of `coefficients_of`."""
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
    degree = coefficients.shape[-1]
    _, twist = _embedding(degree)
    folded = np.empty((*coefficients.shape[:-1], degree // 2), np.complex128)
    folded.real, folded.imag = np.split(coefficients, 2, axis=-1)
    folded *= twist
    return np.fft.ifft(folded, norm="forward", out=folded)


def looks_like_noise(shares: Floats) -> bool:
    """Return whether `[*batch, N]` coefficients, as shares of the modulus, look uniformly random.

    A message with a period of n slots uses only every (N / 2n)-th coefficient, and an overflow
    leaves the others small. The coefficients of each period are therefore judged by themselves.
    A few of them can be large in a message that fits, so they count as noise only if they also
    decode to a slot beyond half the modulus.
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
    return np.asarray(np.square(shares).mean(axis=-1) > _NOISE_RMS**2)


def check_capacity(config: CkksConfig, peak: float, depth: int, scale: float) -> None:
    """Refuse a value that would wrap around the modulus, or that a double holds only roughly."""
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
    """Integers given by their balanced digits: the sum of digit i times the primes before i."""

    def __init__(self, rows: torch.Tensor, primes: Primes) -> None:
        check_rounding("decode")
        residues = rows.cpu().numpy()
        self._digits = np.empty(residues.shape)
        for row, prime in enumerate(primes):  # a row at a time stays in cache
            digits = residues[..., row, :]
            self._digits[..., row, :] = digits - prime * (digits > prime // 2)
        self._primes = primes

    def share_of_modulus(self) -> Floats:
        """Return each integer over the product of the primes, in [-1/2, 1/2]."""
        share: Floats = np.zeros_like(self._digits[..., 0, :])
        for row, prime in enumerate(self._primes):
            share += self._digits[..., row, :]
            share /= prime
        return share

    def divided_by(self, scale: float) -> Floats:
        value: Floats = np.zeros_like(self._digits[..., 0, :])
        with np.errstate(over="ignore"):
            for row, prime in reversed(list(enumerate(self._primes))):
                value *= prime
                value += self._digits[..., row, :] / scale
        if np.abs(value).max() > 2.0**1000:
            raise StateError("decode: the values are beyond the range of a float64")
        return value


def _check_magnitudes(config: CkksConfig, sizes: Floats, depth: int, scale: float) -> None:
    peaks = sizes.max(axis=-1)
    try:
        check_capacity(config, float(peaks.max()), depth, scale)
    except ParameterError as error:
        raise ParameterError(f"encode: {error}") from None
    if (peaks > _MAX_SPREAD * np.maximum(sizes.min(axis=-1), 1)).any():
        warnings.warn(
            f"encode: beside a value of {peaks.max():.3g}, a double holds the small slots only to "
            f"about {peaks.max() * 2.0**-52:.1g}. Keep large and small values in separate messages",
            PrecisionWarning,
            stacklevel=2,
        )


def _as_words(integers: Floats) -> torch.Tensor:
    """Split whole doubles into signed words, exactly."""
    words = []
    while np.abs(integers).max() >= 2.0**WORD_BITS:
        high = np.trunc(integers * 2.0**-WORD_BITS)
        words.append(integers - high * 2.0**WORD_BITS)
        integers = high
    return torch.from_numpy(np.stack([*words, integers], axis=-2, dtype=np.int64, casting="unsafe"))


class _SlotOrder:
    """Slot j is output (5^j - 1) / 4 of the FFT."""

    def __init__(self, degree: int) -> None:
        powers = np.ones(1, np.int64)
        while len(powers) < degree // 2:
            powers = np.append(powers, powers * pow(5, len(powers), 2 * degree) % (2 * degree))
        self.forward = powers // 4
        self.inverse = np.argsort(self.forward)


@functools.cache
def _embedding(degree: int) -> tuple[_SlotOrder, NDArray[np.complex128]]:
    return _SlotOrder(degree), np.exp(1j * np.pi * np.arange(degree // 2) / degree)
