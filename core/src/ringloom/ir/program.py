"""A portable calculation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ringloom.config import CkksConfig
from ringloom.config.unchosen import UNCHOSEN
from ringloom.errors import MaterialError, ParameterError, RingloomError, StateError, printable
from ringloom.ir.drawing import draw_program
from ringloom.ir.graph import Node
from ringloom.ir.operation import Expansion, Operation, find_operation
from ringloom.ir.parser import parse_program
from ringloom.ir.printer import print_program
from ringloom.ir.ref import Ref
from ringloom.ir.structure import leaves, map_leaves
from ringloom.values.types import SwitchingKeyType, ValueType


@dataclass(frozen=True, repr=False)
class Program:
    """Operations in order, over named inputs and materials. It holds no data and no key.

    `inputs` maps each argument's name to a Ref or to nested lists, tuples and dicts of Refs, and
    `outputs` is such a structure too. Build one with `ir.Builder` or by capture. `config` is false
    until parameters have been chosen.
    """

    config: CkksConfig
    inputs: Mapping[str, Any]
    materials: Mapping[str, Ref]
    operations: tuple[Node, ...]
    outputs: Any

    @property
    def input_refs(self) -> list[Ref]:
        """The leaves of `inputs`, in order."""
        return [ref for tree in self.inputs.values() for ref in leaves(tree)]

    @property
    def material_descriptions(self) -> dict[str, str]:
        """What each material symbol must be bound to."""
        return {
            symbol: f"{ref.type.describe()}: {ref.type.dtype(self.config)} of shape "
            f"{list(ref.type.shape(self.config))}"
            for symbol, ref in self.materials.items()
        }

    @property
    def required_keys(self) -> tuple[SwitchingKeyType, ...]:
        """The evaluation keys among the materials, for `create_evaluation_keys(circuits=...)`."""
        types = (ref.type for ref in self.materials.values())
        return tuple(key for key in types if isinstance(key, SwitchingKeyType))

    def to_text(self) -> str:
        return print_program(self)

    def to_dot(self) -> str:
        """Return a Graphviz drawing, with a colour for each level of operation."""
        return draw_program(self)

    @staticmethod
    def parse(text: str, *, security_bits: int | None = 128) -> "Program":
        """Read `to_text()` back. Every type, and the parameters' security, is checked again."""
        return parse_program(text, security_bits, Builder)

    def __repr__(self) -> str:
        names = ", ".join(map(printable, self.inputs))
        return (
            f"<Program({names}): {len(self.operations)} operations, "
            f"{len(self.materials)} materials, {self.config}>"
        )


class Builder:
    """Applies each operation's type rule and appends a node. `source` labels the next nodes.

    A Program of tensor operations needs no `config`.
    """

    prefers_batches = False  # whether expansions should stack independent values of one type

    def __init__(self, config: CkksConfig | None = None) -> None:
        self.config = UNCHOSEN if config is None or config is UNCHOSEN else CkksConfig.parse(config)
        self.source: str | None = None
        self._refs: list[Ref] = []
        self._inputs: dict[str, Any] = {}
        self._materials: dict[str, Ref] = {}
        self._nodes: list[Node] = []

    def input(self, name: str, types: Any) -> Any:
        """Declare an argument by its type, or by nested lists, tuples and dicts of types."""
        if not isinstance(name, str) or name in self._inputs:
            raise ParameterError(f"each input needs a string of its own as a name, found {name!r}")
        self._inputs[name] = map_leaves(self._new_ref, _with_plain_keys(types))
        return map_leaves(lambda ref: ref, self._inputs[name])

    def material(self, symbol: str, value_type: ValueType) -> Ref:
        """Declare a tensor that is bound before linking."""
        if not isinstance(symbol, str) or symbol in self._materials:
            raise MaterialError(f"each material needs a string of its own as symbol: {symbol!r}")
        ref = self._new_ref(value_type)
        if value_type.is_secret:
            raise MaterialError(f"material {symbol!r} is {value_type.noun}; no Program holds one")
        self._materials[symbol] = ref
        return ref

    def emit(
        self,
        operation: Operation | str,
        operands: Sequence[Ref],
        attributes: Mapping[str, Any] | None = None,
        *,
        implementation: str | None = None,
    ) -> tuple[Ref, ...]:
        """Append an operation and return its results. `implementation` assigns a backend."""
        if isinstance(operation, str):
            operation = find_operation(operation)
        self._check_own(operands)
        if operation.coerce:
            operands = [operation.coerce(self, ref) for ref in operands]
        try:
            attributes = operation.normalize(self.config, attributes or {})
            types = operation.infer(self.config, [ref.type for ref in operands], attributes)
        except RingloomError as error:
            if not self.source:
                raise
            raise type(error)(f"{error} (at {printable(self.source)})") from None
        results = tuple(map(self._new_ref, types))
        origin = self.source, implementation
        return self._place(
            Node(self.config, operation, tuple(operands), attributes, results, *origin)
        )

    def copy(self, node: Node, operands: Sequence[Ref]) -> tuple[Ref, ...]:
        """Append another Program's `node`, on these operands, and return its results."""
        self.source = node.source
        if node.config is not self.config or node.operand_types != tuple(x.type for x in operands):
            return self.emit(
                node.operation, operands, node.attributes, implementation=node.implementation
            )
        self._check_own(operands)
        results = tuple(self._new_ref(ref.type) for ref in node.results)
        return self._place(replace(node, operands=tuple(operands), results=results))

    def expand(self, node: Node) -> tuple[Ref, ...]:
        """Emit the expansion of `node`, and return values of its result types."""
        expansion = self.expansion_of(node)
        assert expansion is not None
        made = expansion(self, *node.operands, **node.attributes)
        pairs = zip([made] if isinstance(made, Ref) else made, node.results, strict=True)
        return tuple(
            ref if ref.type == want.type else self.emit("layout.cast", [ref], {"to": want.type})[0]
            for ref, want in pairs
        )

    def finish(self, outputs: Any) -> Program:
        """Return the Program whose result is `outputs`: a Ref, or containers of Refs."""
        self._check_own(leaves(outputs))
        return Program(
            self.config,
            dict(self._inputs),
            dict(self._materials),
            tuple(self._nodes),
            _with_plain_keys(outputs),
        )

    def expansion_of(self, node: Node) -> Expansion | None:
        """Return the expansion that `expand` emits. A subclass may choose another."""
        return node.operation.expansion

    def _place(self, node: Node) -> tuple[Ref, ...]:
        self._nodes.append(node)
        return node.results

    def _new_ref(self, value_type: ValueType) -> Ref:
        if not isinstance(value_type, ValueType):
            raise StateError(f"expected a type, such as ciphertext.type; found {value_type!r}")
        self._refs.append(Ref(len(self._refs), value_type))
        return self._refs[-1]

    def _check_own(self, refs: Sequence[Any]) -> None:
        for ref in refs:
            known = isinstance(ref, Ref) and ref.index < len(self._refs)
            if not known or self._refs[ref.index] is not ref:
                raise StateError(f"expected a value from this Builder, found {ref!r}")


def _with_plain_keys(tree: Any) -> Any:
    """Copy `tree`, checking that the text form can hold the keys of its dicts."""
    tree = map_leaves(lambda leaf: leaf, tree)
    pending = [tree]
    for item in pending:
        if isinstance(item, dict):
            if any(type(key) not in (str, int) for key in item):
                raise ParameterError(f"dict keys must be strings or integers, found {list(item)}")
            pending += item.values()
        elif isinstance(item, list | tuple):
            pending += item
    return tree
