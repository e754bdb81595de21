"""Secrets, errors and uniform polynomials, all from AES-256-CTR."""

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
_COINS = 21  # a centred binomial of 2 x 21 coins has sigma sqrt(10.5) = 3.24
_CHUNK_WORDS = 1 << 14
_ZEROS = memoryview(bytes(8 * _CHUNK_WORDS))


class _Stream:
    """The little-endian 64-bit words of one key stream. The counter starts at nonce * 2^64."""

    def __init__(self, key: bytes, nonce: int = 0) -> None:
        counter = modes.CTR((nonce << 64).to_bytes(16, "big"))
        self._cipher = Cipher(algorithms.AES(key), counter).encryptor()

    def words(self, count: int) -> NDArray[np.uint64]:
        words = np.empty(count + 2, "<u8")  # update_into wants a spare block
        target = memoryview(words.view(np.uint8))  # type: ignore[arg-type]
        for start in range(0, 8 * count, len(_ZEROS)):
            self._cipher.update_into(_ZEROS[: 8 * count - start], target[start:])
        return words[:count]


class Sampler:
    """Draws each polynomial under a new key from the operating system, so forks differ."""

    def __init__(self, config: CkksConfig, insecure_seed: int | None = None) -> None:
        self._config = config
        self._insecure_seed = insecure_seed
        self._draws = itertools.count()

    def fresh_bytes(self) -> bytes:
        if watcher := active_watcher.get():
            watcher.on_randomness()
        if self._insecure_seed is None:
            return os.urandom(SEED_BYTES)
        return hashlib.sha256(f"{self._insecure_seed} {next(self._draws)}".encode()).digest()

    def ternary(self, axes: Axes) -> torch.Tensor:
        """Return `[*axes, 1, N]`, uniform on {-1, 0, 1} to within 2^-64."""
        words, third = self._words(axes), np.uint64(2**64 // 3)
        return torch.from_numpy((words > ~third).astype(np.int64) - (words < third))

    def sparse_ternary(self, weight: int) -> torch.Tensor:
        """Return `[1, N]` with `weight` entries of +-1, where a draw's words are least."""
        words = self._words(())
        chosen = words >> np.uint64(1) <= np.sort(words >> np.uint64(1))[0, weight - 1]
        return torch.from_numpy(chosen * (2 * (words & np.uint64(1)).astype(np.int64) - 1))

    def error(self, axes: Axes) -> torch.Tensor:
        """Return `[*axes, 1, N]`, a difference of bit counts: no branch and no table."""
        words, mask = self._words(axes), np.uint64((1 << _COINS) - 1)
        heads, tails = np.bitwise_count(words & mask), np.bitwise_count(words & mask << 32)
        return torch.from_numpy(np.subtract(heads, tails, dtype=np.int64))

    def normal(self, count: int) -> NDArray[np.float64]:
        """Return independent standard normal numbers, by the method of Box and Muller."""
        radii, angles = (_Stream(self.fresh_bytes()).words(2 * count).reshape(2, -1) + 0.5) / 2**64
        return np.asarray(np.sqrt(-2 * np.log(radii)) * np.cos(2 * np.pi * angles))

    def uniform(self, axes: Axes, primes: Primes) -> tuple[torch.Tensor, tuple[bytes, ...]]:
        """Return `[*axes, limb, N]` and the public seed of each polynomial."""
        seeds = tuple(self.fresh_bytes() for _ in range(math.prod(axes)))
        rows = expand_seeds(self._config, seeds, primes)
        return rows.view(*axes, *rows.shape[1:]), seeds

    def _words(self, axes: Axes) -> NDArray[np.uint64]:
        shape = (*axes, 1, self._config.N)
        return _Stream(self.fresh_bytes()).words(math.prod(shape)).reshape(shape)


def expand_seeds(config: CkksConfig, seeds: Sequence[bytes], primes: Primes) -> torch.Tensor:
    """Return one exactly uniform polynomial for each seed, as `[seed, limb, N]`.

    A row has its own stream, with its prime q as the nonce. Word w gives w // (2^64 // q). Entries
    that reach q are drawn again, in order, from the words that follow.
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
