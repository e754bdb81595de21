"""The types of values: all that is known about a tensor without its data.

A type gives a shape, and where they apply the primes, domain, depth and scale. Each operation
computes its result's type from its operands' types, so a Program can be checked, compiled and
linked with no data. Types are immutable and hashable, and their classes are:

```text
ValueType
  TensorType                    a model's tensor, before it is lowered to CKKS
  MessageType                   cleartext for the slots
  IntegerType, NoiseType        polynomials with integer coefficients
  DiagonalsType                 the encoded diagonals of a matrix
  PolyType                      polynomials in RNS form
    SlotsType                   PlaintextType and CiphertextType
    SecretKeyType, PublicKeyType
    SwitchingKeyType            evaluation keys, with a subclass for each kind
```

A limb, or row, is a polynomial's N residues modulo one prime. In the equations of keys, s is the
secret key, a is a uniform polynomial and e is a small error. The classmethod `of` returns the type
that a key or a set of diagonals has under given parameters.
"""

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

WORD_BITS = 62
"""The bits in one word of an `IntegerType`: word k of a coefficient has the weight 2^(62 k)."""


class Domain(StrEnum):
    """Whether a polynomial is stored as its coefficients, or as its values after the NTT."""

    COEFFICIENT = "coefficient"
    NTT = "ntt"


@dataclass(frozen=True)
class ValueType(ABC):
    """The base class of all types.

    `axes` are the leading axes of the tensor. For polynomials, `shape` appends two more, such as
    `[limb, N]`.
    """

    noun: ClassVar[str] = "a value"
    """How an error message refers to such a value."""

    symbol_stem: ClassVar[str] = "value"
    """The start of the name that a Program gives such a key or constant by default."""

    is_secret: ClassVar[bool] = False
    """Whether such data must stay private. A Program cannot have it as a material."""

    on_host: ClassVar[bool] = False
    """Whether such data stays on the CPU, even if the Program runs on a GPU."""

    axes: Axes

    @abstractmethod
    def shape(self, config: CkksConfig) -> Axes:
        """Return the full shape of a tensor of this type."""

    @abstractmethod
    def dtype(self, config: CkksConfig) -> torch.dtype:
        """Return the dtype of a tensor of this type."""

    def nbytes(self, config: CkksConfig) -> int:
        """Return the size in bytes of a tensor of this type."""
        return math.prod(self.shape(config)) * self.dtype(config).itemsize

    def blank(self, config: CkksConfig) -> torch.Tensor:
        """Return a tensor of this shape and dtype on torch's "meta" device, so with no data."""
        return torch.empty(self.shape(config), dtype=self.dtype(config), device="meta")

    def describe(self) -> str:
        """Return a phrase for error messages, such as "a conjugation key from depth 0 on"."""
        return self.noun


@dataclass(frozen=True)
class TensorType(ValueType):
    """The type of a model's real tensor, before lowering packs it into the slots of ciphertexts.

    `axes` is its shape. `encrypted` is true if it depends on an encrypted input. Otherwise it is
    public, and is held as a float64 tensor on the CPU.
    """

    noun = "a tensor"
    symbol_stem = "tensor"
    on_host = True

    encrypted: bool

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.axes)

    def shape(self, config: CkksConfig) -> Axes:
        return self.axes

    def dtype(self, config: CkksConfig) -> torch.dtype:
        return torch.float64

    def describe(self) -> str:
        return f"{'an encrypted' if self.encrypted else 'a public'} tensor {list(self.axes)}"


@dataclass(frozen=True)
class MessageType(ValueType):
    """The type of a cleartext message, which stays on the CPU until it is encoded.

    `axes` is `[*batch, count]` for the first `count` slots, or empty for one number in every slot.
    """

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
    """The type of polynomials with signed integer coefficients, not yet reduced modulo primes.

    The tensor is int64, `[*axes, word, N]`. Each coefficient has `words` signed words, and word k
    has the weight 2^(62 k).
    """

    noun = "an integer polynomial"
    symbol_stem = "polynomial"

    words: int = 1

    def shape(self, config: CkksConfig) -> Axes:
        return (*self.axes, self.words, config.N)

    def dtype(self, config: CkksConfig) -> torch.dtype:
        return torch.int64


@dataclass(frozen=True)
class NoiseType(IntegerType):
    """The type of integer polynomials that must stay private: secrets, errors and masks."""

    noun = "a secret integer polynomial"
    is_secret = True


@dataclass(frozen=True)
class PolyType(ValueType):
    """The type of polynomials in RNS form, whose tensor is `[*axes, limb, N]`.

    Limb i holds residues from 0 to `primes[i] - 1`. `domain` says whether they are coefficients or
    NTT values.
    """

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
        """This type as a plain `PolyType`, without a subclass's depth, scale or other fields."""
        return PolyType(self.axes, self.primes, self.domain)


@dataclass(frozen=True)
class SlotsType(PolyType):
    """The base of `PlaintextType` and `CiphertextType`, whose slots hold a message times `scale`.

    `depth` counts the rescales so far, and `primes` are the primes of Q that are left at that
    depth.
    """

    noun = "a ciphertext or plaintext"
    batch_start: ClassVar[int] = 0
    """The index of the first batch axis in `axes`."""

    depth: int
    scale: float

    @classmethod
    def at(
        cls, config: CkksConfig, axes: Axes, depth: int, scale: float, domain: Domain = Domain.NTT
    ) -> Self:
        """Return the type at `depth` and `scale`.

        Raise a `StateError` unless the scale is at least 1, and below both 2^1000 and half of the
        modulus at that depth.
        """
        primes = config.primes_at(depth)
        if not 1 <= scale < min(math.prod(primes) // 2, 1 << 1000):
            raise StateError(
                f"the scale would be {show_scale(scale)}, but depth {depth} of {config.max_depth} "
                f"has a modulus of {math.prod(primes).bit_length()} bits and holds scales from 1 "
                "to half of that modulus (2^1000 at most). Rescale earlier or use a deeper chain "
                "if the scale is too large, and rescale less if it is too small"
            )
        return cls(axes, primes, domain, depth, scale)

    @property
    def batch(self) -> Axes:
        """The batch axes: `axes` without a ciphertext's axis of components."""
        return self.axes[self.batch_start :]

    def describe(self) -> str:
        return (
            f"{self.noun} with axes {list(self.axes)} at depth {self.depth} and scale "
            f"{show_scale(self.scale)}, in the {self.domain} domain"
        )


@dataclass(frozen=True)
class PlaintextType(SlotsType):
    """The type of an encoded message, whose tensor is `[*batch, limb, N]`."""

    noun = "a plaintext"
    symbol_stem = "plaintext"


@dataclass(frozen=True)
class CiphertextType(SlotsType):
    """The type of an encrypted message, whose tensor is `[component, *batch, limb, N]`.

    The components c0, c1 and possibly c2 decrypt to c0 + c1 s + c2 s^2, for the secret key s.
    """

    noun = "a ciphertext"
    symbol_stem = "ciphertext"
    batch_start = 1

    @property
    def components(self) -> int:
        """The number of polynomials: 2, or 3 for a product that is not yet relinearized."""
        return self.axes[0]


@dataclass(frozen=True)
class SecretKeyType(PolyType):
    """The type of a secret key: one polynomial, `[limb, N]`, modulo all the primes of P and Q."""

    noun = "a secret key"
    is_secret = True

    @classmethod
    def of(cls, config: CkksConfig) -> Self:
        return cls((), config.moduli, Domain.NTT)


@dataclass(frozen=True)
class PublicKeyType(PolyType):
    """The type of a public key: the pair (e - a s, a), as `[2, limb, N]`.

    Its primes are the last special prime, and then those of Q at depth 0. Encryption divides by
    that special prime, which removes nearly all of the encryption noise.
    """

    noun = "a public key"
    symbol_stem = "key"

    @classmethod
    def of(cls, config: CkksConfig) -> Self:
        return cls((2,), config.p_moduli[-1:] + config.primes_at(0), Domain.NTT)


@dataclass(frozen=True)
class SwitchingKeyType(PolyType):
    """The base of the types of evaluation keys, whose tensor is `[2, digit, limb, N]`.

    The limbs are those of the key's special primes, with product P, and then those of Q at `depth`.
    The key serves `depth` and every later depth. `digits` has the number of primes of Q in each
    digit.

    A key that switches from the secret f to the secret t has the pair (e - a t + P f, a) for each
    digit, with a uniform a and a small error e. The term P f is added only on that digit's limbs.
    """

    noun = "an evaluation key"
    symbol_stem = "evaluation"

    depth: int
    digits: tuple[int, ...]

    @staticmethod
    def _fields(config: CkksConfig, depth: int) -> tuple[Axes, Primes, Domain, int, Axes]:
        """Return `axes`, `primes`, `domain`, `depth` and `digits` of a key for `depth`."""
        primes = config.primes_at(depth)
        digits = tuple(map(len, split_digits(primes, config.digits)))
        return (2, len(digits)), config.p_moduli + primes, Domain.NTT, int(depth), digits

    @classmethod
    def of(cls, config: CkksConfig, depth: int = 0) -> Self:
        """Return the type of such a key under `config`, for use from `depth` on."""
        return cls(*cls._fields(config, depth))

    @property
    def special_primes(self) -> Primes:
        """The primes of P that this key has limbs for. They come first in `primes`."""
        return self.primes[: len(self.primes) - sum(self.digits)]

    def special_primes_for(self, config: CkksConfig, primes: Primes) -> Primes:
        """Return the special primes that a switch with this key uses for a given value.

        `primes` are the value's primes of Q. The result is all of `special_primes` or, if
        `config.has_short_key_switch`, as many of the last ones as the value needs.
        """
        return self.special_primes[-len(config.special_primes_for(primes)) :]

    def skipped_primes(self, config: CkksConfig, primes: Primes) -> Primes:
        """Return the key's special primes, if any, that `special_primes_for` leaves out.

        A key switch does not read the key's limbs for these primes. The key's term P f has all its
        special primes as factors, but the mod-down divides by only the ones in use. To make up for
        that, the polynomial to be switched is first divided by the skipped primes, modulo Q.
        """
        return self.special_primes[: -len(config.special_primes_for(primes))]

    def runs(self, primes: Primes) -> tuple[Primes, ...]:
        """Split a value's `primes` of Q into this key's digits, and return the primes of each."""
        return split_digits(primes, self.digits)

    @property
    def name(self) -> str:
        """The default symbol of such a key in a Program, such as "conjugation" or "rotation_1".

        Keys of the same kind and rotation step have the same name, whatever their depth.
        """
        return self.symbol_stem

    def galois_element(self, config: CkksConfig) -> int:
        """Return g of the automorphism X -> X^g that follows a switch with this key (1 if none)."""
        return 1

    def serves(self, wanted: ValueType) -> bool:
        """Return whether this key can be used where a key of type `wanted` is needed.

        That is so if it has the same `name`, and the same or an earlier depth. Its first digits and
        limbs are then a key of type `wanted`.
        """
        return (
            isinstance(wanted, SwitchingKeyType)
            and self.name == wanted.name
            and self.primes[: len(wanted.primes)] == wanted.primes
        )

    def describe(self) -> str:
        return f"{self.noun} from depth {self.depth} on"


@dataclass(frozen=True)
class RelinearizationKeyType(SwitchingKeyType):
    """The type of a relinearization key, which switches from s^2 to the secret key s."""

    noun = "a relinearization key"
    symbol_stem = "relinearization"


@dataclass(frozen=True)
class ConjugationKeyType(SwitchingKeyType):
    """The type of a conjugation key, which switches from the secret key s(X) to s(1/X).

    The automorphism X -> 1/X follows the switch, and brings the ciphertext back under s(X).
    """

    noun = "a conjugation key"
    symbol_stem = "conjugation"

    def galois_element(self, config: CkksConfig) -> int:
        return 2 * config.N - 1


@dataclass(frozen=True)
class RotationKeyType(SwitchingKeyType):
    """The type of a key that rotates the slots by `step`. It switches from s(X) to s(X^(5^step)).

    The automorphism follows the switch, and brings the ciphertext back under the secret key s(X).
    In this order, all rotations of one ciphertext can share its decomposition into digits.
    """

    noun = "a rotation key"

    step: int

    @classmethod
    def of(cls, config: CkksConfig, depth: int = 0, step: int = 0) -> Self:
        """Return the type of the key for `step` under `config`, for use from `depth` on."""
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
    """The type of a bootstrap's key from the secret key s to its temporary sparse secret.

    The sparse secret is secure only at a small modulus, so this key has one digit, which is the
    base of Q, and few special primes. `of` ignores its `depth`.
    """

    noun = "an encapsulation key"
    symbol_stem = "encapsulation"

    @classmethod
    def of(cls, config: CkksConfig, depth: int = 0) -> Self:
        digits = (len(config.q_groups[0]),)
        return cls((2, 1), sparse_key_primes(config), Domain.NTT, base_depth(config), digits)


@dataclass(frozen=True)
class DecapsulationKeyType(SwitchingKeyType):
    """The type of a bootstrap's key from its temporary sparse secret back to the secret key s.

    It is used just after the modulus is raised, so it has all the primes. `of` ignores its `depth`.
    """

    noun = "a decapsulation key"
    symbol_stem = "decapsulation"

    @classmethod
    def of(cls, config: CkksConfig, depth: int = 0) -> Self:
        return cls(*cls._fields(config, config.min_depth))


@dataclass(frozen=True)
class DiagonalsType(ValueType):
    """The type of a matrix's diagonals, encoded as plaintexts modulo QP in the NTT domain.

    The tensor is `[diagonal, limb, length]`. If a diagonal repeats every n slots, each of its limbs
    consists of 2n runs of N / 2n equal entries. Only one entry of each run is then stored, and
    `length` is 2n. SIMD kernels need runs of at least 8, so diagonals with shorter runs are
    stored in full, with `length` N.
    """

    noun = "encoded diagonals"
    symbol_stem = "diagonals"

    primes: Primes
    length: int

    @classmethod
    def of(cls, config: CkksConfig, count: int, depth: int, period: int) -> Self:
        """Return the type of `count` diagonals for `depth`, which repeat every `period` slots."""
        length = 2 * period if 16 * period <= config.N else config.N
        primes = config.primes_at(depth)
        return cls((count,), config.special_primes_for(primes) + primes, length)

    def shape(self, config: CkksConfig) -> Axes:
        return (*self.axes, len(self.primes), self.length)

    def dtype(self, config: CkksConfig) -> torch.dtype:
        return config.dtype


S = TypeVar("S", bound=SlotsType)


def earliest_keys(keys: Iterable[SwitchingKeyType]) -> tuple[SwitchingKeyType, ...]:
    """Return one type for each distinct `name` among `keys`: the one with the earliest depth."""
    return tuple({key.name: key for key in sorted(keys, key=lambda key: -key.depth)}.values())


def check_key_is_safe(config: CkksConfig, key: SwitchingKeyType) -> None:
    """Raise a `ParameterError` for a key to or from a sparse secret that may be insecure.

    Such a key is safe only if `config` has a bootstrap that uses a key of exactly this type. Only
    then has the key's modulus been checked against the security limit for a sparse secret.
    """
    is_sparse = isinstance(key, EncapsulationKeyType | DecapsulationKeyType)
    if is_sparse and (config.bootstrap is None or key != type(key).of(config)):
        raise ParameterError(
            "the keys to and from a sparse secret belong to a bootstrap, and these parameters "
            f"have no bootstrap that uses {key.describe()} with {len(key.primes)} primes. "
            "Publishing such a key could reveal the secret key"
        )


def reduced_step(config: CkksConfig, step: int) -> int:
    """Return the step in (-slots/2, slots/2] that rotates the slots just as `step` does."""
    half = config.num_slots // 2
    return half - (half - as_integer(step, "step")) % config.num_slots


def show_scale(scale: float) -> str:
    """Format a scale for an error message, both as a power of two and in full."""
    return f"2^{math.log2(scale):.6g} ({scale!r})" if scale > 0 else repr(scale)


def same_scale(first: float, second: float) -> bool:
    """Return whether two scales are equal but for floating-point rounding.

    The tolerance covers multiplying the same factors in another order, and no more.
    """
    return math.isclose(first, second, rel_tol=2.0**-48)


def stacked(items: Sequence[S]) -> S:
    """Return the type that values of the types `items` have when stacked on a new first batch axis.

    They must agree in all but their domain. If the domains differ, the result has the NTT domain.
    """
    first = items[0]
    domain = first.domain if len({item.domain for item in items}) == 1 else Domain.NTT
    for item in items:
        alike = replace(item, scale=first.scale, domain=first.domain) == first
        if not alike or not same_scale(item.scale, first.scale):
            raise StateError(
                "the values of a batch must have the same shape, depth and scale, found "
                f"{first.describe()} and {item.describe()}"
            )
    axes = (*first.axes[: first.batch_start], len(items), *first.batch)
    return replace(first, axes=axes, domain=domain)
