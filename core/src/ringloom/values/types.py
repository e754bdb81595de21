"""What is known about a value before its data exists: layout, depth and scale."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import ClassVar, Self, TypeVar

import torch

from ringloom.config import CkksConfig
from ringloom.config.arguments import as_integer
from ringloom.config.bootstrap_plan import base_depth, sparse_key_primes
from ringloom.config.chain import split_digits
from ringloom.errors import ParameterError, StateError

Primes = tuple[int, ...]
Axes = tuple[int, ...]

WORD_BITS = 62  # the radix of IntegerType


class Domain(StrEnum):
    COEFFICIENT = "coefficient"
    NTT = "ntt"


@dataclass(frozen=True)
class ValueType(ABC):
    """The type of one tensor. `axes` are its leading axes."""

    noun: ClassVar[str] = "a value"  # How an error message refers to such a value.
    symbol_stem: ClassVar[str] = "value"  # How the default symbol of such a material starts.
    is_secret: ClassVar[bool] = False
    on_host: ClassVar[bool] = False  # whatever the Program's device

    axes: Axes

    @abstractmethod
    def shape(self, config: CkksConfig) -> Axes: ...

    @abstractmethod
    def dtype(self, config: CkksConfig) -> torch.dtype: ...

    def nbytes(self, config: CkksConfig) -> int:
        return math.prod(self.shape(config)) * self.dtype(config).itemsize

    def blank(self, config: CkksConfig) -> torch.Tensor:
        """Return a tensor of this shape and dtype, with no data."""
        return torch.empty(self.shape(config), dtype=self.dtype(config), device="meta")

    def describe(self) -> str:
        return self.noun


@dataclass(frozen=True)
class TensorType(ValueType):
    """Real numbers in their logical shape. A public one is on the host."""

    noun = "a tensor"
    symbol_stem = "tensor"
    on_host = True

    encrypted: bool

    @property
    def size(self) -> int:
        return math.prod(self.axes)

    def shape(self, config: CkksConfig) -> Axes:
        return self.axes

    def dtype(self, config: CkksConfig) -> torch.dtype:
        return torch.float64

    def describe(self) -> str:
        return f"{'an encrypted' if self.encrypted else 'a public'} tensor {list(self.axes)}"


@dataclass(frozen=True)
class MessageType(ValueType):
    """A clear message, on the host. The last of its axes, if it has any, counts slots."""

    noun = "a message"
    symbol_stem = "message"
    on_host = True

    is_complex: bool

    def shape(self, config: CkksConfig) -> Axes:
        return self.axes

    def dtype(self, config: CkksConfig) -> torch.dtype:
        return torch.complex128 if self.is_complex else torch.float64


@dataclass(frozen=True)
class IntegerType(ValueType):
    """Polynomials over the integers, `[*axes, word, N]`: signed word k has weight 2^(62 k)."""

    noun = "an integer polynomial"
    symbol_stem = "polynomial"

    words: int = 1

    def shape(self, config: CkksConfig) -> Axes:
        return (*self.axes, self.words, config.N)

    def dtype(self, config: CkksConfig) -> torch.dtype:
        return torch.int64


@dataclass(frozen=True)
class NoiseType(IntegerType):
    """Integer polynomials that must stay private: secrets, errors and masks."""

    noun = "a secret integer polynomial"
    is_secret = True


@dataclass(frozen=True)
class PolyType(ValueType):
    """Polynomials in residues, `[*axes, limb, N]`, with row i in [0, primes[i])."""

    noun = "a polynomial"
    symbol_stem = "polynomial"

    primes: Primes
    domain: Domain

    def shape(self, config: CkksConfig) -> Axes:
        return (*self.axes, len(self.primes), config.N)

    def dtype(self, config: CkksConfig) -> torch.dtype:
        return config.dtype

    @property
    def poly(self) -> "PolyType":
        """The same tensor, without its CKKS meaning."""
        return PolyType(self.axes, self.primes, self.domain)


@dataclass(frozen=True)
class SlotsType(PolyType):
    """Polynomials whose slots hold a message times `scale`."""

    noun = "a ciphertext or plaintext"
    batch_start: ClassVar[int] = 0

    depth: int
    scale: float

    @classmethod
    def at(
        cls, config: CkksConfig, axes: Axes, depth: int, scale: float, domain: Domain = Domain.NTT
    ) -> Self:
        primes = config.primes_at(depth)
        if not 1 <= scale < min(math.prod(primes) // 2, 1 << 1000):
            raise StateError(
                f"the scale would be {show_scale(scale)}, but depth {depth} of {config.max_depth} "
                f"has a modulus of {math.prod(primes).bit_length()} bits and holds scales from 1 "
                "to half of that (2^1000 at most). Rescale earlier, or use a deeper chain"
            )
        return cls(axes, primes, domain, depth, scale)

    @property
    def batch(self) -> Axes:
        return self.axes[self.batch_start :]

    def describe(self) -> str:
        return (
            f"{self.noun} with axes {list(self.axes)} at depth {self.depth} and scale "
            f"{show_scale(self.scale)}, in the {self.domain} domain"
        )


@dataclass(frozen=True)
class PlaintextType(SlotsType):
    """`[*batch, limb, N]`."""

    noun = "a plaintext"
    symbol_stem = "plaintext"


@dataclass(frozen=True)
class CiphertextType(SlotsType):
    """`[component, *batch, limb, N]`, which decrypts to the sum of component i times s^i."""

    noun = "a ciphertext"
    symbol_stem = "ciphertext"
    batch_start = 1

    @property
    def components(self) -> int:
        return self.axes[0]


@dataclass(frozen=True)
class SecretKeyType(PolyType):
    """`[limb, N]` over P and Q."""

    noun = "a secret key"
    is_secret = True

    @classmethod
    def of(cls, config: CkksConfig) -> Self:
        return cls((), config.moduli, Domain.NTT)


@dataclass(frozen=True)
class PublicKeyType(PolyType):
    """`[2, limb, N]` over the last special prime and Q: (e - a s, a)."""

    noun = "a public key"
    symbol_stem = "key"

    @classmethod
    def of(cls, config: CkksConfig) -> Self:
        return cls((2,), config.p_moduli[-1:] + config.primes_at(0), Domain.NTT)


@dataclass(frozen=True)
class SwitchingKeyType(PolyType):
    """`[2, digit, limb, N]` over its special primes and then Q at `depth`.

    Digit j is (e - a t + P f on that digit's rows, a), which switches from secret f to secret t.
    `digits` holds the number of primes in each. The key serves `depth` and every later depth.
    """

    noun = "an evaluation key"
    symbol_stem = "evaluation"

    depth: int
    digits: tuple[int, ...]

    @staticmethod
    def _fields(config: CkksConfig, depth: int) -> tuple[Axes, Primes, Domain, int, Axes]:
        primes = config.primes_at(depth)
        digits = tuple(map(len, split_digits(primes, config.digits)))
        return (2, len(digits)), config.p_moduli + primes, Domain.NTT, int(depth), digits

    @classmethod
    def of(cls, config: CkksConfig, depth: int = 0) -> Self:
        return cls(*cls._fields(config, depth))

    @property
    def special_primes(self) -> Primes:
        return self.primes[: len(self.primes) - sum(self.digits)]

    def special_primes_for(self, config: CkksConfig, primes: Primes) -> Primes:
        """Return those of the key's special primes that a value on these primes of Q uses."""
        return self.special_primes[-len(config.special_primes_for(primes)) :]

    def skipped_primes(self, config: CkksConfig, primes: Primes) -> Primes:
        """Return the special primes before those. A key switch leaves out their rows of the key.

        The key holds its source secret times all its special primes, and the mod-down divides by
        only the ones in use. The switched polynomial is therefore first divided by the skipped
        primes, modulo Q.
        """
        return self.special_primes[: -len(config.special_primes_for(primes))]

    def runs(self, primes: Primes) -> tuple[Primes, ...]:
        """Return the primes of each digit of a value that has these primes of Q."""
        return split_digits(primes, self.digits)

    @property
    def name(self) -> str:
        """The default symbol of such a key in a Program."""
        return self.symbol_stem

    def galois_element(self, config: CkksConfig) -> int:
        """Return g of the automorphism X -> X^g that follows a switch with this key."""
        return 1

    def serves(self, wanted: ValueType) -> bool:
        """Tell whether the leading digits and rows of this key are a key of type `wanted`."""
        return (
            isinstance(wanted, SwitchingKeyType)
            and self.name == wanted.name
            and self.primes[: len(wanted.primes)] == wanted.primes
        )

    def describe(self) -> str:
        return f"{self.noun} from depth {self.depth} on"


@dataclass(frozen=True)
class RelinearizationKeyType(SwitchingKeyType):
    """Switches from s^2 to s."""

    noun = "a relinearization key"
    symbol_stem = "relinearization"


@dataclass(frozen=True)
class ConjugationKeyType(SwitchingKeyType):
    """Switches from s(X) to s(1/X)."""

    noun = "a conjugation key"
    symbol_stem = "conjugation"

    def galois_element(self, config: CkksConfig) -> int:
        return 2 * config.N - 1


@dataclass(frozen=True)
class RotationKeyType(SwitchingKeyType):
    """Switches from s(X) to s(X^(5^step)). The automorphism comes last, so digits are shared."""

    noun = "a rotation key"

    step: int

    @classmethod
    def of(cls, config: CkksConfig, depth: int = 0, step: int = 0) -> Self:
        return cls(*cls._fields(config, depth), reduced_step(config, step))

    @property
    def name(self) -> str:
        return f"rotation_{self.step}"

    def galois_element(self, config: CkksConfig) -> int:
        return pow(5, -self.step, 2 * config.N)

    def describe(self) -> str:
        return f"{self.noun} for step {self.step} from depth {self.depth} on"


@dataclass(frozen=True)
class EncapsulationKeyType(SwitchingKeyType):
    """Switches from s into a bootstrap's sparse secret, which is secure only at a small modulus."""

    noun = "an encapsulation key"
    symbol_stem = "encapsulation"

    @classmethod
    def of(cls, config: CkksConfig, depth: int = 0) -> Self:
        digits = (len(config.q_groups[0]),)
        return cls((2, 1), sparse_key_primes(config), Domain.NTT, base_depth(config), digits)


@dataclass(frozen=True)
class DecapsulationKeyType(SwitchingKeyType):
    """Switches from the sparse secret back to s."""

    noun = "a decapsulation key"
    symbol_stem = "decapsulation"

    @classmethod
    def of(cls, config: CkksConfig, depth: int = 0) -> Self:
        return cls(*cls._fields(config, config.min_depth))


@dataclass(frozen=True)
class DiagonalsType(ValueType):
    """Plaintexts over QP in the NTT domain, `[diagonal, limb, length]`.

    A message of period n has only 2n distinct entries in a row, each N / 2n times in a run, so only
    one of each is held. A run has 1 entry or at least 8, which suits vector kernels.
    """

    noun = "encoded diagonals"
    symbol_stem = "diagonals"

    primes: Primes
    length: int

    @classmethod
    def of(cls, config: CkksConfig, count: int, depth: int, period: int) -> Self:
        length = 2 * period if 16 * period <= config.N else config.N
        primes = config.primes_at(depth)
        return cls((count,), config.special_primes_for(primes) + primes, length)

    def shape(self, config: CkksConfig) -> Axes:
        return (*self.axes, len(self.primes), self.length)

    def dtype(self, config: CkksConfig) -> torch.dtype:
        return config.dtype


S = TypeVar("S", bound=SlotsType)


def earliest_keys(keys: Iterable[SwitchingKeyType]) -> tuple[SwitchingKeyType, ...]:
    """Of the keys for one purpose, keep the one that serves the most depths."""
    return tuple({key.name: key for key in sorted(keys, key=lambda key: -key.depth)}.values())


def check_key_is_safe(config: CkksConfig, key: SwitchingKeyType) -> None:
    """Refuse a key that would put the secret under a sparse secret at an unchecked modulus.

    Only parameters with a bootstrap have had that modulus checked against the sparse secret.
    """
    is_sparse = isinstance(key, EncapsulationKeyType | DecapsulationKeyType)
    if is_sparse and (config.bootstrap is None or key != type(key).of(config)):
        raise ParameterError(
            "the keys to and from a sparse secret belong to a bootstrap, and these parameters "
            "have no bootstrap that uses them. Publishing them could reveal the secret key"
        )


def reduced_step(config: CkksConfig, step: int) -> int:
    """Return the equal rotation in (-slots/2, slots/2]."""
    half = config.num_slots // 2
    return half - (half - as_integer(step, "step")) % config.num_slots


def show_scale(scale: float) -> str:
    return f"2^{math.log2(scale):.6g} ({scale!r})" if scale > 0 else repr(scale)


def same_scale(first: float, second: float) -> bool:
    """Allow for the roundings of the same factors taken in another order, and for no more."""
    return math.isclose(first, second, rel_tol=2.0**-48)


def stacked(items: Sequence[S]) -> S:
    """Return the type of `items` along a new first batch axis. Mixed domains give NTT."""
    first = items[0]
    domain = first.domain if len({item.domain for item in items}) == 1 else Domain.NTT
    for item in items:
        alike = replace(item, scale=first.scale, domain=first.domain) == first
        if not alike or not same_scale(item.scale, first.scale):
            raise StateError(
                f"a batch needs values in one state, found {first.describe()} and {item.describe()}"
            )
    axes = (*first.axes[: first.batch_start], len(items), *first.batch)
    return replace(first, axes=axes, domain=domain)
