"""The list of `torch.ops.ringloom` operators, and the schema of each.

An operator exposes one operation from `ringloom.ops` on bare tensors. A tensor does not say which
primes its limbs belong to, so the operator takes further arguments for that. An argument that holds
primes or residues, as a small integer tensor on the CPU, is called a table. The schema is derived
from the signature of the operation's type rule, so exposing another operation takes one line in
`_OUT_OF_PLACE_OPERATORS`.
"""

import functools
from dataclasses import dataclass, replace
from enum import StrEnum

from ringloom.ir.operation import Operation
from ringloom.ops import basis, ckks, key_switching, rns
from ringloom.values.types import Domain, PolyType, RotationKeyType, SwitchingKeyType

# The names of the arguments that are tables. `scalars` holds residues, and the others hold primes.
TABLES = ("basis", "special", "primes", "keep", "scalars")


class Kind(StrEnum):
    """The type of an argument or a result, spelled as in a torch schema."""

    TENSOR = "Tensor"
    TENSORS = "Tensor[]"
    INTEGER = "int"
    INTEGERS = "int[]"


@dataclass(frozen=True)
class Operator:
    """One `torch.ops.ringloom` operator, which runs `operation` on bare tensors.

    - `domain` is the domain that its polynomial operands are taken to be in.
    - `raised` means that those operands are on the primes of the table `special` followed by those
      of the table `basis`. Otherwise they are on the primes of `basis` alone.
    - `rescales` means that the operator takes the table `keep`, the primes left after its rescale.
    - `mutates` marks the in-place form, which overwrites its first operand and returns nothing.
    """

    operation: Operation
    domain: Domain = Domain.NTT
    raised: bool = False
    rescales: bool = False
    mutates: bool = False

    @property
    def name(self) -> str:
        """The name in `torch.ops.ringloom`, such as `rns_add` or, in place, `rns_add_`."""
        name = self.operation.name.replace(".", "_")
        return f"{name}_" if self.mutates else name

    @functools.cached_property
    def arguments(self) -> dict[str, Kind]:
        """The kind of each argument by its name, in the order of the schema.

        The operands come first, then the tables and numbers that describe their types, and then the
        operation's attributes. An operator that rescales takes the table `keep` last.
        """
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
        """The kind of the result, or None for an in-place operator."""
        if self.mutates:
            return None
        return Kind.TENSORS if self.operation.returns_many else Kind.TENSOR

    @property
    def schema(self) -> str:
        """The declaration that `torch.library` takes.

        An example is `rns_ntt(Tensor x, Tensor basis) -> Tensor`.
        """
        first, *rest = (f"{kind} {name}" for name, kind in self.arguments.items())
        first = first.replace(" ", "(a!) ") if self.mutates else first
        return f"{self.name}({', '.join([first, *rest])}) -> {self.returns or '()'}"


_OUT_OF_PLACE_OPERATORS = (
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

# Every operator by its name. An operation that can work in place has both forms.
OPERATORS = {
    operator.name: operator
    for functional in _OUT_OF_PLACE_OPERATORS
    for operator in (functional, replace(functional, mutates=functional.operation.in_place))
}
