"""Finds NTT-friendly primes, which are 1 modulo 2N, and their roots of unity."""

import functools
import itertools
import math
from collections.abc import Iterator

# Miller-Rabin with these bases is exact below 2^64.
_WITNESSES = (2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37)


@functools.lru_cache(maxsize=1 << 16)
def is_prime(number: int) -> bool:
    """Return whether `number` is prime, by a Miller-Rabin test that is exact below 2^64."""
    if number < 2 or any(number % base == 0 for base in _WITNESSES):
        return number in _WITNESSES
    # number - 1 is an odd number times 2^twos.
    twos = ((number - 1) & (1 - number)).bit_length() - 1
    for base in _WITNESSES:
        power = pow(base, (number - 1) >> twos, number)
        if power != 1 and all(pow(power, 1 << i, number) != number - 1 for i in range(twos)):
            return False
    return True


@functools.lru_cache(maxsize=1 << 12)
def ntt_root(prime: int, degree: int) -> int:
    """Return psi, the primitive 2N-th root of unity that the NTT modulo `prime` uses.

    `degree` is N. The root is g^((prime - 1) / 2N), where g is the least quadratic non-residue.
    """
    generator = next(g for g in itertools.count(2) if pow(g, prime // 2, prime) != 1)
    return pow(generator, (prime - 1) // (2 * degree), prime)


def bits(primes: tuple[int, ...]) -> float:
    """Return log2 of the product of `primes`."""
    return math.log2(math.prod(primes))


class PrimeSupply:
    """Lists the primes that are 1 modulo 2N, for N = `degree`, except those in the set `used`.

    No method reserves a prime. The caller adds the ones that it takes to `used`.
    """

    def __init__(self, degree: int, used: tuple[int, ...] = ()) -> None:
        self._step = 2 * degree
        self.used = set(used)

    def below(self, limit: int) -> Iterator[int]:
        """Yield the primes up to `limit`, largest first."""
        return self._unused(range(limit - (limit - 1) % self._step, 1, -self._step))

    def above(self, start: int, limit: int) -> Iterator[int]:
        """Yield the primes after `start` and before `limit`, smallest first."""
        first = start - (start - 1) % self._step + self._step
        return self._unused(range(first, limit, self._step))

    def nearest(self, target: int, count: int, limit: int) -> tuple[int, ...] | None:
        """Return `count` distinct primes below `limit` whose product is close to `target`.

        Return None if there are too few primes.
        """
        if count == 1:
            sides = self.below(min(target, limit - 1)), self.above(target, limit)
            options: list[tuple[int, ...]] = [(p,) for s in sides for p in itertools.islice(s, 1)]
        else:
            # Small primes lie far apart, so for a pair, try 8 choices of the first prime.
            firsts = self.below(min(root(target, count), limit - 1))
            options = []
            for first in list(itertools.islice(firsts, 8 if count == 2 else 1)):
                self.used.add(first)
                rest = self.nearest(target // first, count - 1, limit)
                self.used.remove(first)
                options += [(first, *rest)] if rest else []
        return min(options, key=lambda group: abs(math.prod(group) - target), default=None)

    def _unused(self, candidates: range) -> Iterator[int]:
        return (number for number in candidates if number not in self.used and is_prime(number))


def root(number: int, order: int) -> int:
    """Return the `order`-th root of `number`, rounded down.

    It is computed in integers, because a floating-point root could round differently on another
    platform, and so select other primes.
    """
    found = 0
    for bit in reversed(range(number.bit_length() // order + 1)):
        if (found | 1 << bit) ** order <= number:
            found |= 1 << bit
    return found
