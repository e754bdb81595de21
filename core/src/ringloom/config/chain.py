"""The search for a modulus chain: scaling primes, base, special primes and digits.

Names of parameter sets stand for what this search returns, so its results must never change.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ringloom.config.bootstrap_plan import PRECISION_BITS, BootstrapPlan, Widths, base_bits_for
from ringloom.config.primes import PrimeSupply, bits, root
from ringloom.config.security import max_modulus_bits
from ringloom.errors import ParameterError

Group = tuple[int, ...]

MAX_PRIMES = 512
PRIME_BITS = {"int64": 61, "int32": 31}
_FAST_PRIME_BITS = {"int64": 50, "int32": 31}
_MAX_DRIFT = 1.07  # just under 0.1 bit

# Key switching adds 3.9 sqrt(digits) D/P times the error of a rounding, for digits of size D.
_LEAST_MARGIN_BITS = 4
_AMPLE_MARGIN_BITS = 8
SHORT_MARGIN_BITS = 5  # for a key switch that leaves special primes out


@dataclass(frozen=True)
class Chain:
    q_groups: tuple[Group, ...]
    p_moduli: Group
    digits: tuple[int, ...]


@dataclass(frozen=True)
class ChainRequest:
    """A bootstrap with `messages` sizes its own base, in place of `base_bits`, and its other
    primes for `bootstrap_precision` bits.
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
        """Return the chain with the fastest key switch, or say why this ring has none."""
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
            steps = self._scaling_groups(log_n, supply, self.depth, self.scale_bits)
            own = self.bootstrap_groups(log_n, supply)
            above = plan.depth if plan else 0
            steps = [*own[:above], *steps, *own[above:]]
            # A base in smaller primes allows narrower digits, and so a smaller P.
            fewest = math.ceil(self.base_bits / _FAST_PRIME_BITS[self.word])
            bases = [base for n in (fewest, fewest + 1) if (base := self._base(log_n, steps, n))]
            if not bases:
                raise self._too_few_primes(log_n, f"a base of {self.base_bits} bits")
            for base in bases:
                if best := self.fastest(log_n, (base, *reversed(steps))):
                    return best
        split = f" in {self.digits} digits" if self.digits else ""
        split += " with a bootstrap" * bool(self.bootstrap)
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
        """Return the most bits that QP may have."""
        if self.security_bits is None:
            return 1 << 16
        return max_modulus_bits(log_n, self.security_bits)

    def fastest(self, log_n: int, q_groups: tuple[Group, ...]) -> Chain | None:
        return min(self._chains(log_n, q_groups), key=_key_switch_cost, default=None)

    def _scaling_groups(
        self, log_n: int, supply: PrimeSupply, depth: int, scale_bits: int
    ) -> list[Group]:
        """Pick each depth's primes so that a square, once rescaled, is back near 2^scale_bits."""
        name = 2.0**scale_bits
        fast, widest = _FAST_PRIME_BITS[self.word], PRIME_BITS[self.word]
        count = math.ceil(scale_bits / min(fast, widest - 1))
        groups: list[Group] = []
        scale = name
        for _ in range(depth):
            # At scale 2^50 every fast prime is too small, and the scale drifts up. A group with one
            # more prime then takes it a little too far down, from where one prime can correct it.
            target = int(scale * scale / name)
            for product, size in ((target, count), (target + target // 64, count + 1)):
                group = supply.nearest(product, size, 1 << fast)
                if group and 1 / _MAX_DRIFT < scale * scale / math.prod(group) / name < _MAX_DRIFT:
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
        """Return the groups of the transform into slots, the reduction and the other transform."""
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
        """A transform's groups need only be large enough."""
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

    def _base(self, log_n: int, steps: list[Group], count: int) -> Group | None:
        supply = PrimeSupply(1 << log_n, _flat(steps))
        target = 1 << self.base_bits
        base = supply.nearest(target, count, 1 << _FAST_PRIME_BITS[self.word])
        return base if base and 0.75 < math.prod(base) / target < 8 else None

    def _chains(self, log_n: int, q_groups: tuple[Group, ...]) -> Iterator[Chain]:
        """Yield a chain for each number of digits that fits."""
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
            primes = math.ceil((widest + _LEAST_MARGIN_BITS) / fast)
            ceiling = min(1 << min(widest + _AMPLE_MARGIN_BITS, primes * fast), room)
            least = 7 << (widest + _LEAST_MARGIN_BITS - 3)
            if ceiling > least and len(q_moduli) + primes <= MAX_PRIMES:
                supply = PrimeSupply(1 << log_n, q_moduli)
                special = tuple(itertools.islice(supply.below(root(ceiling, primes)), primes))
                if math.prod(special) > least:
                    yield Chain(q_groups, special, digits)

    def _too_few_primes(self, log_n: int, purpose: str) -> ParameterError:
        return ParameterError(
            f"N=2^{log_n} has too few {self.word} primes that are 1 modulo 2N for {purpose}. "
            "Use a larger scale or base, or less depth; int32 suits scales 2^30 and 2^50"
        )


def covering_primes(special: Group, digits: tuple[Group, ...]) -> Group:
    """Return the fewest last primes of `special` that keep a key switch of these digits quiet.

    That is all of them, if even those exceed the digits by less than `SHORT_MARGIN_BITS`.
    """
    least_square = sum(math.prod(digit) ** 2 for digit in digits) << 2 * SHORT_MARGIN_BITS
    tails = (special[-count:] for count in range(1, len(special)))
    return next((tail for tail in tails if math.prod(tail) ** 2 >= least_square), special)


def widest_digit_bits(q_moduli: Group, digits: tuple[int, ...]) -> float:
    return max(bits(digit) for digit in split_digits(q_moduli, digits))


def split_digits(primes: Group, digits: tuple[int, ...]) -> tuple[Group, ...]:
    """Cut `primes`, which may be only the start of Q, into runs of the given sizes."""
    starts = itertools.accumulate(digits, initial=0)
    return tuple(run for at, n in zip(starts, digits, strict=False) if (run := primes[at : at + n]))


def digits_within(q_moduli: Group, cap: float) -> tuple[int, ...]:
    """Return the sizes of the fewest runs of at most `cap` bits, or of one prime."""
    sizes: list[int] = []
    filled = math.inf
    for prime in q_moduli:
        # Sixteenths of a bit, so that no choice rests on the last place of a logarithm.
        width = round(16 * math.log2(prime)) / 16
        if filled + width > cap:
            sizes.append(0)
            filled = 0
        sizes[-1] += 1
        filled += width
    return tuple(sizes)


def even_digits(q_moduli: Group, count: int) -> tuple[int, ...]:
    """Return `count` run sizes whose widest run is as narrow as it can be."""
    low, high = 0, 64 * len(q_moduli)
    while low < high:
        cap = (low + high) // 2
        low, high = (low, cap) if len(digits_within(q_moduli, cap)) <= count else (cap + 1, high)
    sizes = list(digits_within(q_moduli, low))
    while len(sizes) < count:
        at = sizes.index(max(sizes))
        sizes[at : at + 1] = [sizes[at] - sizes[at] // 2, sizes[at] // 2]
    return tuple(sizes)


def _key_switch_cost(chain: Chain) -> int:
    """Estimate a key switch, in units of one row product of a base conversion."""
    q, p, digits = sum(chain.digits), len(chain.p_moduli), len(chain.digits)
    transforms = (digits + 2) * (q + p)
    conversions = sum(n * (q + p - n) + n * n // 2 for n in chain.digits) + 2 * p * q + p * p
    key_rows = 2 * digits * (q + p)
    return 20 * transforms + conversions + 6 * key_rows


def _flat(groups: list[Group] | tuple[Group, ...]) -> Group:
    return tuple(itertools.chain.from_iterable(groups))
