"""Reconstructs parameters and operand types from the arguments of an operator's call.

An operation's type rule needs a CkksConfig and typed operands, but an operator gets only bare
tensors and tables, which are small tensors of primes or residues. A `Call` makes up a config from
the tables' primes, and treats every ciphertext and key as being at depth 0 of that config.
"""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch

from ringloom.config import CkksConfig
from ringloom.config.chain import PRIME_BITS, split_digits
from ringloom.config.primes import PrimeSupply
from ringloom.errors import ParameterError, StateError
from ringloom.operators.schemas import Operator
from ringloom.values.types import (
    Axes,
    CiphertextType,
    IntegerType,
    PolyType,
    Primes,
    RotationKeyType,
    SwitchingKeyType,
    ValueType,
)

_WORDS = {torch.int64: "int64", torch.int32: "int32"}


@dataclass(frozen=True)
class Call:
    """A hashable description of an operator's call, with all that its kernel depends on.

    `shapes` has the shape of each operand, and `dtype` is that of the residues. `settings` has the
    other arguments as pairs (name, value), with each table as a tuple. While `torch.compile` traces
    the call, a table's contents are unknown, and `settings` has only its length.
    """

    operator: Operator
    shapes: tuple[Axes, ...]
    dtype: torch.dtype
    settings: tuple[tuple[str, Any], ...]

    def typed(self) -> tuple[CkksConfig, list[ValueType], dict[str, Any]]:
        """Return a config with the call's primes, the operands' types, and the attributes."""
        operation, settings = self.operator.operation, dict(self.settings)
        config, kinds = self._config(settings), operation.kinds_of(len(self.shapes))
        steps = list(settings.get("steps", [settings["step"]] if "step" in settings else []))
        if len(steps) != kinds.count(RotationKeyType):
            raise StateError(
                f"expected a step for each key, found {len(steps)} steps for "
                f"{kinds.count(RotationKeyType)} keys"
            )
        types = [
            self._operand_type(config, kind, shape[:-2], shape[-2], settings, steps)
            for kind, shape in zip(kinds, self.shapes, strict=True)
        ]
        if self.operator.rescales:
            # The type rule refuses a scale below 2N after the rescale, so give it one that passes.
            scale = 2.0 * config.N * math.prod(config.group_at(0))
            types[0] = replace(types[0], scale=scale)
        return config, types, {name: settings[name] for name in operation.attribute_kinds}

    def with_placeholder_tables(self) -> "Call":
        """Return the call with made-up tables, for a call that has only their lengths.

        The made-up primes pass every check that real ones would pass, so tracing can apply the type
        rule without reading a table.
        """
        lengths, supply = dict(self.settings), PrimeSupply(self._degree)
        limit = 1 << PRIME_BITS[self._word]
        tables: dict[str, Any] = {
            name: _take_primes(supply.above(8 * self._degree, limit), lengths[name])
            for name in ("basis", "primes", "keep")
            if name in lengths
        }
        if "special" in lengths:
            tables["special"] = _take_primes(supply.below(limit), lengths["special"])
        if "scalars" in lengths:
            tables["scalars"] = ((0, 0),) * lengths["scalars"]
        return replace(self, settings=tuple((lengths | tables).items()))

    @property
    def _degree(self) -> int:
        """The ring's degree N, which is the length of the first operand's last axis."""
        if (degree := self.shapes[0][-1]).bit_count() != 1:
            raise StateError(f"the last axis is the ring's degree, a power of two; found {degree}")
        return degree

    @property
    def _word(self) -> str:
        if self.dtype not in _WORDS:
            raise StateError(f"expected residues in int64 or int32, found {self.dtype}")
        return _WORDS[self.dtype]

    def _config(self, settings: Mapping[str, Any]) -> CkksConfig:
        """Return a config whose chain is the call's primes. Its security is not checked."""
        basis = settings.get("basis", ())
        primes = (*basis, *(q for q in settings.get("primes", ()) if q not in basis))
        groups: list[Primes] = [(q,) for q in primes]
        if self.operator.rescales:
            keep = settings["keep"]
            if keep != basis[: len(keep)] or keep == basis:
                raise ParameterError(
                    "keep must be the first primes of basis, and not all of them; found keep "
                    f"{list(keep)} and basis {list(basis)}"
                )
            groups[len(keep) :] = [basis[len(keep) :]]
        digits = settings.get("digits", (1,) * len(primes))
        if sum(digits) < len(primes) or min(digits) < 1:
            raise ParameterError(
                f"digits {list(digits)} do not cover {len(primes)} rows with nonempty groups: "
                f"expected sizes of 1 or more, whose sum is at least {len(primes)}"
            )
        return CkksConfig(
            log_n=self._degree.bit_length() - 1,
            q_groups=groups,
            p_moduli=settings.get("special") or self._spare_special_prime(primes),
            scale_bits=20,
            digits=list(map(len, split_digits(primes, digits))),
            word=self._word,
            security_bits=None,
        )

    def _spare_special_prime(self, primes: Primes) -> Primes:
        """Return a special prime for a call that gives none, since every config must have one.

        Backends are fastest when all primes are below 2^50, so this one is too, unless one of
        `primes` is already larger.
        """
        width = min(max(50, max(primes).bit_length()), PRIME_BITS[self._word])
        return _take_primes(PrimeSupply(self._degree, primes).below(1 << width), 1)

    def _operand_type(
        self,
        config: CkksConfig,
        kind: type[ValueType],
        axes: Axes,
        rows: int,
        settings: Mapping[str, Any],
        steps: list[int],
    ) -> Any:
        """Return the type of one operand, which has the shape `[*axes, rows, N]`.

        `kind` is the subclass of ValueType that the operation's type rule asks for. For a rotation
        key, this removes the key's step from the front of `steps`.
        """
        if kind is IntegerType:
            return IntegerType(axes, rows)
        if kind is RotationKeyType:
            return RotationKeyType.of(config, 0, steps.pop(0))
        if issubclass(kind, SwitchingKeyType):
            return kind.of(config)
        if kind is CiphertextType:
            if axes[:1] not in ((2,), (3,)):
                raise StateError(
                    f"a ciphertext starts with 2 or 3 components, found leading axes {list(axes)}"
                )
            return CiphertextType.at(config, axes, 0, 1.0)
        primes = config.moduli if self.operator.raised else settings["basis"]
        return PolyType(axes, primes, self.operator.domain)


def _take_primes(primes: Iterator[int], count: int) -> Primes:
    return tuple(itertools.islice(primes, count))
