"""Small, insecure parameter sets, chosen for the sizes of their primes."""

from collections.abc import Iterator, Sequence

from ringloom import CkksConfig
from ringloom.config.primes import PrimeSupply

Sizes = int | tuple[int, ...]


def with_prime_sizes(
    log_n: int,
    q_bits: Sequence[Sizes],
    p_bits: Sequence[int],
    digits: Sequence[int] | None = None,
    word: str = "int64",
    scale_bits: int = 40,
) -> CkksConfig:
    """Return insecure parameters whose primes are the largest unused ones of the given sizes.

    `q_bits` and `p_bits` are the bit lengths of the primes of Q and of P. A tuple in `q_bits` is a
    group of primes that one rescale drops together. The other arguments are those of `CkksConfig`.
    """
    supply = PrimeSupply(1 << log_n)

    def take(sizes: Sizes) -> Iterator[int]:
        for size in sizes if isinstance(sizes, tuple) else [sizes]:
            supply.used.add(prime := next(supply.below(1 << size)))
            yield prime

    return CkksConfig(
        log_n=log_n,
        q_groups=[tuple(take(sizes)) for sizes in q_bits],
        p_moduli=tuple(take(tuple(p_bits))),
        scale_bits=scale_bits,
        digits=digits,
        word=word,
        security_bits=None,
    )


# A backend may choose its modular arithmetic by the size of a prime. Together these sets cover
# each such arithmetic at its largest primes, mixes of arithmetics, digits of one prime, a single
# digit, and the smallest ring. "many_digits" has more digits, and "one_digit" more primes in its
# digit, than any kernel adds up without reducing.
CONFIGS = {
    "fifty": with_prime_sizes(7, [50, 50, 50, 50, 50], [50, 50], (2, 2, 1)),
    "narrow": with_prime_sizes(8, [46, 40, 40, 40], [46, 46, 47], (3, 1), scale_bits=30),
    "mixed": with_prime_sizes(7, [61, 40, (51, 20), 50], [61, 50, 45], (2, 3), scale_bits=30),
    "int32": with_prime_sizes(7, [(31, 31), (25, 25), 30], [31, 31, 31], (2, 3), "int32", 25),
    "many_digits": with_prime_sizes(7, [50] * 18, [50], (1,) * 18),
    "one_digit": with_prime_sizes(6, [50] * 18, [50] * 19, (18,)),
    "least": with_prime_sizes(4, [50, 40, 40], [61], (1, 1, 1)),
}
# Parameters with a bootstrap, for the cases that need one.
BOOTSTRAPPED = CkksConfig.for_bootstrap(3, scale_bits=50, slots=32, security_bits=None)
# Under these parameters, a key switch at any depth from 0 to the last skips some special primes.
SHORT_KEY_SWITCH = CkksConfig.for_bootstrap(3, slots=32, security_bits=None, messages="real")
