"""Each dispatcher operator's arguments, read off the type rule of its operation."""

import functools
from dataclasses import dataclass, replace
from enum import StrEnum

from ringloom.ir.operation import Operation
from ringloom.ops import basis, ckks, key_switching, rns
from ringloom.values.types import Domain, PolyType, RotationKeyType, SwitchingKeyType

TABLES = ("basis", "special", "primes", "keep", "scalars")


class Kind(StrEnum):
    TENSOR = "Tensor"
    TENSORS = "Tensor[]"
    INTEGER = "int"
    INTEGERS = "int[]"


@dataclass(frozen=True)
class Operator:
    """An operation on bare tensors. Tables stand for the types that a tensor does not carry.

    Its polynomials are in `domain`, and on the primes of `basis`, or, if `raised`, on those of
    `special` and then `basis`. One that `rescales` is told which primes to `keep`.
    """

    operation: Operation
    domain: Domain = Domain.NTT
    raised: bool = False
    rescales: bool = False
    mutates: bool = False

    @property
    def name(self) -> str:
        return self.operation.name.replace(".", "_") + "_" * self.mutates

    @functools.cached_property
    def arguments(self) -> dict[str, Kind]:
        """The operands, then the tables and numbers that give their types, then the attributes."""
        operation, found = self.operation, {}
        for name in operation.operand_kinds:
            found[name] = Kind.TENSORS if name == operation.variadic else Kind.TENSOR
        for name, kind in operation.operand_kinds.items():
            if issubclass(kind, SwitchingKeyType):
                found |= {"special": Kind.TENSOR, "digits": Kind.INTEGERS}
            elif issubclass(kind, PolyType):
                found["basis"] = Kind.TENSOR
            if kind is RotationKeyType:
                many = name == operation.variadic
                found |= {"steps": Kind.INTEGERS} if many else {"step": Kind.INTEGER}
        for name, kind in operation.attribute_kinds.items():
            number = Kind.INTEGER if kind is int else Kind.INTEGERS
            found[name] = Kind.TENSOR if name in TABLES else number
        return found | ({"keep": Kind.TENSOR} if self.rescales else {})

    @property
    def returns(self) -> Kind | None:
        if self.mutates:
            return None
        return Kind.TENSORS if self.operation.returns_many else Kind.TENSOR

    @property
    def schema(self) -> str:
        first, *rest = (f"{kind} {name}" for name, kind in self.arguments.items())
        first = first.replace(" ", "(a!) ") if self.mutates else first
        return f"{self.name}({', '.join([first, *rest])}) -> {self.returns or '()'}"


_FUNCTIONAL = (
    *(
        Operator(
            primitive, Domain.COEFFICIENT if primitive in (rns.ntt, rns.convert) else Domain.NTT
        )
        for primitive in rns.PRIMITIVES
    ),
    Operator(basis.sum_products),
    Operator(basis.mod_up),
    Operator(basis.key_product, raised=True),
    Operator(basis.mod_down),
    Operator(ckks.multiply),
    Operator(ckks.rescale, rescales=True),
    Operator(key_switching.relinearize),
    Operator(key_switching.multiply_relinearize_rescale, rescales=True),
    Operator(key_switching.rotate),
    Operator(key_switching.rotate_many),
    Operator(key_switching.conjugate),
)

OPERATORS = {
    operator.name: operator
    for functional in _FUNCTIONAL
    for operator in (functional, replace(functional, mutates=functional.operation.in_place))
}
