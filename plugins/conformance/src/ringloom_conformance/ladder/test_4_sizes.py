"""Checks extreme sizes and values.

The NTT runs at every ring size, and other operations on large rings. The tests also use a
key-switching digit of very many primes, and operands that reach the bounds of lazy reduction.
"""

import pytest

from ringloom.values.types import Domain, PolyType
from ringloom_conformance import cases
from ringloom_conformance.extremes import WORST_CASES
from ringloom_conformance.harness import Harness
from ringloom_conformance.rings import with_prime_sizes
from ringloom_conformance.samples import Case, sample

# Each entry has the bits of Q's primes, the bits of P's one prime, and the residues' dtype. The
# widths are mixed because a backend may choose its arithmetic for each prime, or by the widest
# prime. 46 and 50 bits are two of the limits at which the CPU engine changes its arithmetic, and no
# prime has more than 61.
PRIMES = {"narrow": ([46], 50, "int64"), "wide": ([47], 61, "int64"), "int32": ([30], 31, "int32")}


@pytest.mark.parametrize("primes", PRIMES)
@pytest.mark.parametrize("log_n", range(4, 18))
def test_every_ntt_size(harness: Harness, log_n: int, primes: str) -> None:
    q_bits, p_bits, word = PRIMES[primes]
    config = with_prime_sizes(log_n, q_bits, [p_bits], word=word, scale_bits=20)
    harness.kernels_only.compare(
        sample(config, Case(name, (PolyType((), config.moduli, domain),)), pattern)
        for name, domain in (("rns.ntt", Domain.COEFFICIENT), ("rns.inverse_ntt", Domain.NTT))
        for pattern in ("largest", "edges", "random")
    )


@pytest.mark.parametrize(("word", "bits"), [("int64", 50), ("int32", 31)])
def test_every_operation_on_a_ring_of_4096(harness: Harness, word: str, bits: int) -> None:
    config = with_prime_sizes(12, [bits, 30, bits], [bits, bits], (2, 1), word, 20)
    every = harness.cases(config, (2,), depths=[0])
    harness.kernels_only.compare(sample(config, case) for case in every)


def test_a_key_switch_on_a_ring_of_65536(harness: Harness) -> None:
    config = with_prime_sizes(16, [50, 40], [50], (1, 1), scale_bits=20)
    chosen = (
        "rns.automorphism",
        "ckks.rescale",
        "ckks.rotate",
        "ckks.multiply_relinearize_rescale",
    )
    every = harness.cases(config, depths=[0])
    harness.kernels_only.compare(sample(config, case) for case in every if case.operation in chosen)


def test_a_digit_of_sixty_primes(harness: Harness) -> None:
    config = with_prime_sizes(7, [50] * 60, [50] * 61, (60,))
    rotations = (
        case for case in cases.ckks_cases(config, 0, ()) if case.operation == "ckks.rotate"
    )
    harness.kernels_only.compare(sample(config, case) for case in rotations)


@pytest.mark.parametrize("name", WORST_CASES)
def test_the_worst_case_of_a_lazy_bound(harness: Harness, name: str) -> None:
    harness.kernels_only.compare([WORST_CASES[name]()])
