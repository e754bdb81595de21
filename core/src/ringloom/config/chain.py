"""The search for a modulus chain: the primes of Q and P, and the digits of key switching.

Q consists of groups of primes. The first group is the base, which remains at the last depth, and
each rescale divides by one of the others. P is the product of the special primes. A key switch
splits the primes of Q into runs, the digits, and P must be wider than each. Fewer digits need a
larger P, and security limits the bits of QP, so the search tries each number of digits.

A name such as `slots8192_scale40_depth7_int64` stands for whatever this search returns, so the
search's results must never change.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ringloom.config.bootstrap_plan import PRECISION_BITS, BootstrapPlan, Widths, base_bits_for
from ringloom.config.primes import PrimeSupply, bits, root
from ringloom.config.security import max_modulus_bits
from ringloom.errors import ParameterError

Group = tuple[int, ...]  # A group is some primes that are used together, as in one rescale.

MAX_PRIMES = 512  # Q and P together may have at most this many primes.
PRIME_BITS = {"int64": 61, "int32": 31}  # No prime may be wider than this.
# The search takes only "fast" primes of up to these bits, which the CPU engine has vector code for.
_FAST_PRIME_BITS = {"int64": 50, "int32": 31}
# The scale may stray from 2^scale_bits by less than this factor, which is just under 0.1 bit.
_MAX_DRIFT = 1.07

# With d digits whose modulus is D, a key switch adds 3.9 sqrt(d) D/P times the error of a rounding.
# P therefore exceeds the widest digit by a margin of 4 to 8 bits.
_LEAST_MARGIN_BITS = 4
_AMPLE_MARGIN_BITS = 8
SHORT_MARGIN_BITS = 5  # This is the margin of a key switch that uses only some special primes.


@dataclass(frozen=True)
class Chain:
    """A result of the search. The fields mean the same as those of `CkksConfig`."""

    q_groups: tuple[Group, ...]
    p_moduli: Group
    digits: tuple[int, ...]


@dataclass(frozen=True)
class ChainRequest:
    """What a chain must provide, on a ring that is still to be chosen.

    The fields up to `security_bits` are the arguments of `CkksConfig.for_depth`. `bootstrap` adds
    the primes of a bootstrap. If the bootstrap runs SlotToCoeff first, `search` ignores
    `base_bits`, and sizes the base and the bootstrap's primes to keep `bootstrap_precision` bits.
    """

    depth: int
    scale_bits: int
    base_bits: int
    digits: int | None
    word: str
    security_bits: int | None
    bootstrap: BootstrapPlan | None = None
    bootstrap_precision: int = PRECISION_BITS

    def search(self, log_n: int) -> Chain:
        """Return the chain with the fastest key switch on the ring of degree 2^log_n.

        If that ring has no such chain, raise a `ParameterError` that says why.
        """
        if self.bootstrap and self.bootstrap.messages:
            base_bits = base_bits_for(log_n, self.word, self.bootstrap_precision)
            if base_bits != self.base_bits:
                return replace(self, base_bits=base_bits).search(log_n)
        least = self.base_bits + self.depth * self.scale_bits
        if plan := self.bootstrap:
            widths = self._widths(plan, log_n)
            least += plan.reduction_depth * widths.reduction
            least += sum(widths.into_slots) + sum(widths.to_coefficients)
        if least < (limit := self.limit(log_n)):
            supply = PrimeSupply(1 << log_n)
            groups = self._scaling_groups(log_n, supply, self.depth, self.scale_bits)
            # List the groups in the order of their use. The bootstrap's groups come before the
            # user's, except those of a SlotToCoeff that runs first.
            reserved = self.bootstrap_groups(log_n, supply)
            before = plan.depth if plan else 0
            groups = [*reserved[:before], *groups, *reserved[before:]]
            # Try a base with one more prime too: smaller primes allow narrower digits, and so a
            # smaller P.
            fewest = math.ceil(self.base_bits / _FAST_PRIME_BITS[self.word])
            bases = [base for n in (fewest, fewest + 1) if (base := self._base(log_n, groups, n))]
            if not bases:
                raise self._too_few_primes(log_n, f"a base of {self.base_bits} bits")
            for base in bases:
                if best := self.fastest(log_n, (base, *reversed(groups))):
                    return best
        split = f" in {self.digits} digits" if self.digits else ""
        if self.bootstrap:
            split += " with a bootstrap"
        if self.security_bits is None:
            raise self._too_few_primes(log_n, f"a modulus of {least} bits{split}")
        has_larger = max_modulus_bits(log_n + 1, self.security_bits)
        remedy = "Use more slots, less depth" if has_larger else "No ring is larger. Use less depth"
        raise ParameterError(
            f"depth {self.depth} at scale 2^{self.scale_bits}{split} needs {least} bits of Q, and "
            f"special primes wider than a digit; N=2^{log_n} allows {limit} bits in all at "
            f"{self.security_bits}-bit security. {remedy} or a smaller scale"
        )

    def limit(self, log_n: int) -> int:
        """Return the most bits that QP may have on this ring, at the requested security level."""
        if self.security_bits is None:
            return 1 << 16
        return max_modulus_bits(log_n, self.security_bits)

    def fastest(self, log_n: int, q_groups: tuple[Group, ...]) -> Chain | None:
        """Complete `q_groups` with the special primes and digits of the fastest key switch.

        Return None if no choice of special primes fits within the security limit.
        """
        return min(self._chains(log_n, q_groups), key=_key_switch_cost, default=None)

    def _scaling_groups(
        self, log_n: int, supply: PrimeSupply, depth: int, scale_bits: int
    ) -> list[Group]:
        """Return a group of primes for each of `depth` rescales, in the order of their use.

        Each group is chosen so that squaring a value and rescaling by the group brings the scale
        back near 2^scale_bits. The primes are marked as used in `supply`.
        """
        nominal = 2.0**scale_bits
        fast, widest = _FAST_PRIME_BITS[self.word], PRIME_BITS[self.word]
        count = math.ceil(scale_bits / min(fast, widest - 1))
        groups: list[Group] = []
        scale = nominal
        for _ in range(depth):
            # At scale 2^50 every fast prime is smaller than the scale, so the scale drifts upwards.
            # When it would drift too far, a group with one more prime is used. Its product is
            # aimed 1/64 too high, which leaves the scale low enough for single primes again.
            target = int(scale * scale / nominal)
            for product, size in ((target, count), (target + target // 64, count + 1)):
                group = supply.nearest(product, size, 1 << fast)
                if not group:
                    continue
                drift = scale * scale / math.prod(group) / nominal
                if 1 / _MAX_DRIFT < drift < _MAX_DRIFT:
                    break
            else:
                raise self._too_few_primes(
                    log_n, f"depth {depth} at scale 2^{scale_bits} ({len(groups)} fit)"
                )
            supply.used.update(group)
            groups.append(group)
            scale = scale * scale / math.prod(group)
        return groups

    def bootstrap_groups(self, log_n: int, supply: PrimeSupply, spare_bits: int = 0) -> list[Group]:
        """Return the groups for CoeffToSlot, the modular reduction and SlotToCoeff, in that order.

        Each group of the two transforms gets `spare_bits` more than it needs. The list is empty if
        no bootstrap was requested.
        """
        if (plan := self.bootstrap) is None:
            return []
        widths = self._widths(plan, log_n)
        reduction = self._scaling_groups(log_n, supply, plan.reduction_depth, widths.reduction)
        into = self._transform_groups(log_n, supply, widths.into_slots, spare_bits)
        back = self._transform_groups(log_n, supply, widths.to_coefficients, spare_bits)
        return [*into, *reduction, *back]

    def _widths(self, plan: BootstrapPlan, log_n: int) -> Widths:
        precision = self.bootstrap_precision
        return plan.widths(log_n, self.scale_bits, self.base_bits, self.word, precision)

    def _transform_groups(
        self, log_n: int, supply: PrimeSupply, widths: tuple[int, ...], spare_bits: int
    ) -> list[Group]:
        """Return a group of about `width + spare_bits` bits for each stage's width in `widths`.

        A stage can encode its weights at any scale, so its group need only be large enough.
        """
        fast = _FAST_PRIME_BITS[self.word]
        groups: list[Group] = []
        for width, run in itertools.groupby(width + spare_bits for width in widths):
            stages, count = len(list(run)), math.ceil(width / fast)
            start = min(root(1 << width, count), (1 << fast) * 15 // 16)
            primes = list(itertools.islice(supply.above(start, 1 << fast), stages * count))
            if len(primes) < stages * count:
                raise self._too_few_primes(log_n, "a bootstrap's transforms")
            supply.used.update(primes)
            groups += [tuple(primes[i::stages]) for i in range(stages)]
        return groups

    def _base(self, log_n: int, groups: list[Group], count: int) -> Group | None:
        """Return a base of `count` primes that are not in `groups`.

        Return None if no such primes have a product of about `base_bits` bits.
        """
        supply = PrimeSupply(1 << log_n, _flat(groups))
        target = 1 << self.base_bits
        base = supply.nearest(target, count, 1 << _FAST_PRIME_BITS[self.word])
        return base if base and 0.75 < math.prod(base) / target < 8 else None

    def _chains(self, log_n: int, q_groups: tuple[Group, ...]) -> Iterator[Chain]:
        """Yield a chain for each number of digits whose special primes fit the security limit.

        If the request fixes `digits`, only that number is tried.
        """
        q_moduli = _flat(q_groups)
        room = (1 << self.limit(log_n)) // math.prod(q_moduli)
        fast = _FAST_PRIME_BITS[self.word]
        counts = range(1, len(q_moduli) + 1)
        if self.digits and self.digits not in counts:
            raise ParameterError(
                f"digits must be 1 to {len(q_moduli)}, the number of primes in Q; "
                f"found {self.digits}"
            )
        for count in [self.digits] if self.digits else counts:
            digits = even_digits(q_moduli, count)
            widest = math.ceil(widest_digit_bits(q_moduli, digits) - 0.125)
            prime_count = math.ceil((widest + _LEAST_MARGIN_BITS) / fast)
            # P must be at most `ceiling`, and exceed `least`, which is 7/8 of the P that would have
            # exactly the least margin.
            ceiling = min(1 << min(widest + _AMPLE_MARGIN_BITS, prime_count * fast), room)
            least = 7 << (widest + _LEAST_MARGIN_BITS - 3)
            if ceiling > least and len(q_moduli) + prime_count <= MAX_PRIMES:
                supply = PrimeSupply(1 << log_n, q_moduli)
                candidates = supply.below(root(ceiling, prime_count))
                special = tuple(itertools.islice(candidates, prime_count))
                if math.prod(special) > least:
                    yield Chain(q_groups, special, digits)

    def _too_few_primes(self, log_n: int, purpose: str) -> ParameterError:
        return ParameterError(
            f"N=2^{log_n} has too few {self.word} primes that are 1 modulo 2N for {purpose}. "
            "Use a larger scale or base, or less depth; int32 suits scales 2^30 and 2^50"
        )


def covering_primes(special: Group, digits: tuple[Group, ...]) -> Group:
    """Return the fewest last primes of `special` with which a key switch adds little noise.

    `digits` has the primes of each digit. The product of the result exceeds the Euclidean norm of
    the digits' moduli by at least `SHORT_MARGIN_BITS`. If no fewer primes are enough, all of
    `special` is returned.
    """
    least_square = sum(math.prod(digit) ** 2 for digit in digits) << 2 * SHORT_MARGIN_BITS
    tails = (special[-count:] for count in range(1, len(special)))
    return next((tail for tail in tails if math.prod(tail) ** 2 >= least_square), special)


def widest_digit_bits(q_moduli: Group, digits: tuple[int, ...]) -> float:
    """Return log2 of the largest digit's modulus. `digits` has each digit's number of primes."""
    return max(bits(digit) for digit in split_digits(q_moduli, digits))


def split_digits(primes: Group, digits: tuple[int, ...]) -> tuple[Group, ...]:
    """Return the primes of each digit, where `digits` has each digit's number of primes.

    `primes` may be only the start of Q. The last digit is then cut short, and empty ones are left
    out: five primes with `digits=(3, 3, 3)` give runs of 3 and 2.
    """
    starts = itertools.accumulate(digits, initial=0)
    return tuple(run for at, n in zip(starts, digits, strict=False) if (run := primes[at : at + n]))


def digits_within(q_moduli: Group, cap: float) -> tuple[int, ...]:
    """Split Q into the fewest digits of at most `cap` bits, and return their numbers of primes.

    A prime that is wider than `cap` gets a digit of its own.
    """
    sizes: list[int] = []
    filled = math.inf
    for prime in q_moduli:
        # Round to a sixteenth of a bit, so that the split is the same on platforms whose
        # logarithms differ in the last place.
        width = round(16 * math.log2(prime)) / 16
        if filled + width > cap:
            sizes.append(0)
            filled = 0
        sizes[-1] += 1
        filled += width
    return tuple(sizes)


def even_digits(q_moduli: Group, count: int) -> tuple[int, ...]:
    """Split Q into `count` digits of nearly equal bits, and return their numbers of primes.

    A binary search finds the least number of bits that the widest digit can have.
    """
    low, high = 0, 64 * len(q_moduli)
    while low < high:
        cap = (low + high) // 2
        if len(digits_within(q_moduli, cap)) <= count:
            high = cap
        else:
            low = cap + 1
    sizes = list(digits_within(q_moduli, low))
    # If that gives too few digits, halve those with the most primes.
    while len(sizes) < count:
        at = sizes.index(max(sizes))
        sizes[at : at + 1] = [sizes[at] - sizes[at] // 2, sizes[at] // 2]
    return tuple(sizes)


def _key_switch_cost(chain: Chain) -> int:
    """Estimate the time of a key switch on all of Q, to compare chains.

    The unit is one multiplication of a limb in a base conversion. An NTT of a limb counts as 20 of
    those, and a product with a limb of the key as 6.
    """
    q, p, digits = sum(chain.digits), len(chain.p_moduli), len(chain.digits)
    transforms = (digits + 2) * (q + p)
    conversions = sum(n * (q + p - n) + n * n // 2 for n in chain.digits) + 2 * p * q + p * p
    key_rows = 2 * digits * (q + p)
    return 20 * transforms + conversions + 6 * key_rows


def _flat(groups: list[Group] | tuple[Group, ...]) -> Group:
    return tuple(itertools.chain.from_iterable(groups))
