"""Draws the random polynomials of keys and encryptions, with AES-256-CTR as the generator."""

import hashlib
import itertools
import math
import os
from collections.abc import Sequence

import numpy as np
import torch
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

from ringloom.config import CkksConfig
from ringloom.values.types import Axes, Primes
from ringloom.values.watching import active_watcher

SEED_BYTES = 32
# Each error coefficient is the difference of two sums of this many random bits, so its standard
# deviation is sqrt(21 / 2) = 3.24.
_BINOMIAL_BITS = 21
# The key stream is obtained by encrypting zeros, one chunk at a time.
_CHUNK_WORDS = 1 << 14
_ZEROS = memoryview(bytes(8 * _CHUNK_WORDS))


class _Stream:
    """The AES-CTR key stream of `key`, read as little-endian 64-bit words.

    The block counter starts at `nonce` times 2^64, so different nonces give disjoint streams.
    """

    def __init__(self, key: bytes, nonce: int = 0) -> None:
        counter = modes.CTR((nonce << 64).to_bytes(16, "big"))
        self._cipher = Cipher(algorithms.AES(key), counter).encryptor()

    def words(self, count: int) -> NDArray[np.uint64]:
        """Return the next `count` words of the stream."""
        words = np.empty(count + 2, "<u8")  # `update_into` needs room for one extra AES block.
        target = memoryview(words.view(np.uint8))  # type: ignore[arg-type]
        for start in range(0, 8 * count, len(_ZEROS)):
            self._cipher.update_into(_ZEROS[: 8 * count - start], target[start:])
        return words[:count]


class Sampler:
    """Draws secrets, errors and uniform polynomials for one parameter set.

    Each draw takes a new AES key from the operating system, so a forked process never repeats its
    parent's numbers. With `insecure_seed`, the AES keys are derived from that seed instead, which
    makes tests repeatable.

    `axes` is the shape of a batch of polynomials. `ternary` and `error` return signed int64
    coefficients as `[*axes, 1, N]`. That is the layout of an `IntegerType` whose coefficients each
    fit one machine word.
    """

    def __init__(self, config: CkksConfig, insecure_seed: int | None = None) -> None:
        self._config = config
        self._insecure_seed = insecure_seed
        self._draws = itertools.count()

    def fresh_bytes(self) -> bytes:
        """Return `SEED_BYTES` new random bytes. Every other method gets its randomness here."""
        if watcher := active_watcher.get():
            watcher.on_randomness()
        if self._insecure_seed is None:
            return os.urandom(SEED_BYTES)
        return hashlib.sha256(f"{self._insecure_seed} {next(self._draws)}".encode()).digest()

    def ternary(self, axes: Axes) -> torch.Tensor:
        """Return polynomials whose coefficients are uniform on -1, 0 and 1, to within 2^-64."""
        words, third = self._words(axes), np.uint64(2**64 // 3)
        return torch.from_numpy((words > ~third).astype(np.int64) - (words < third))

    def sparse_ternary(self, weight: int) -> torch.Tensor:
        """Return one polynomial with `weight` coefficients of 1 or -1 in random places, else 0."""
        words = self._words(())
        # Each coefficient gets a random word. The `weight` coefficients whose words have the
        # smallest upper 63 bits are nonzero, and a word's lowest bit gives the sign.
        chosen = words >> np.uint64(1) <= np.sort(words >> np.uint64(1))[0, weight - 1]
        return torch.from_numpy(chosen * (2 * (words & np.uint64(1)).astype(np.int64) - 1))

    def error(self, axes: Axes) -> torch.Tensor:
        """Return error polynomials, whose coefficients are centred binomial with sigma 3.24.

        A coefficient is the difference of two bit counts, so no branch or table look-up depends on
        the secret random bits.
        """
        words, mask = self._words(axes), np.uint64((1 << _BINOMIAL_BITS) - 1)
        heads, tails = np.bitwise_count(words & mask), np.bitwise_count(words & mask << 32)
        return torch.from_numpy(np.subtract(heads, tails, dtype=np.int64))

    def normal(self, count: int) -> NDArray[np.float64]:
        """Return independent standard normal numbers, by the method of Box and Muller."""
        radii, angles = (_Stream(self.fresh_bytes()).words(2 * count).reshape(2, -1) + 0.5) / 2**64
        return np.asarray(np.sqrt(-2 * np.log(radii)) * np.cos(2 * np.pi * angles))

    def uniform(self, axes: Axes, primes: Primes) -> tuple[torch.Tensor, tuple[bytes, ...]]:
        """Return uniform polynomials as `[*axes, limb, N]` modulo `primes`, and their seeds.

        Each polynomial has one seed, which is public. A file can store the seed in place of the
        polynomial.
        """
        seeds = tuple(self.fresh_bytes() for _ in range(math.prod(axes)))
        rows = expand_seeds(self._config, seeds, primes)
        return rows.view(*axes, *rows.shape[1:]), seeds

    def _words(self, axes: Axes) -> NDArray[np.uint64]:
        shape = (*axes, 1, self._config.N)
        return _Stream(self.fresh_bytes()).words(math.prod(shape)).reshape(shape)


def expand_seeds(config: CkksConfig, seeds: Sequence[bytes], primes: Primes) -> torch.Tensor:
    """Return the uniform polynomial that each seed stands for, as `[seed, limb, N]`.

    The limb of the prime q has its own AES stream, with the seed as the key and q as the nonce. A
    64-bit word w gives the residue w // (2^64 // q). Quotients of q or more are rejected and drawn
    again, in order, from the words that follow, so the residues are exactly uniform. Saved files
    rely on this procedure.
    """
    result = np.empty((len(seeds), len(primes), config.N), config.word)
    for seed, rows in zip(seeds, result, strict=True):
        for prime, row in zip(primes, rows, strict=True):
            stream, width = _Stream(seed, prime), np.uint64(2**64 // prime)
            residues = stream.words(config.N)
            residues //= width
            while residues.max() >= prime:
                rejected = np.flatnonzero(residues >= prime)
                residues[rejected] = stream.words(len(rejected)) // width
            row[:] = residues.view(np.int64)
    return torch.from_numpy(result)
