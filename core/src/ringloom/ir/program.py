"""`Program`, a calculation without data, and `Builder`, which creates a Program step by step.

The two classes share a module because each needs the other: `Builder.finish` returns a Program, and
`Program.parse` reads text through a Builder.
"""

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
    """An immutable calculation: a sequence of typed operations, with no data and no keys.

    The operations read inputs, which are passed to each run, and materials, which are the weights
    and keys that a `Compilation` binds before linking. Get a Program by capturing a function, from
    a `Builder`, or from `Program.parse`.
    """

    config: CkksConfig
    """The CKKS parameters. Until lowering has chosen them, this is a falsy placeholder."""

    inputs: Mapping[str, Any]
    """Each argument by name, as a Ref or as nested lists, tuples and dicts of Refs."""

    materials: Mapping[str, Ref]
    """The Ref of each weight or key, by its name, which is called its symbol."""

    operations: tuple[Node, ...]
    """The steps of the calculation, in the order in which they run."""

    outputs: Any
    """What the Program returns: a Ref, or nested lists, tuples and dicts of Refs."""

    @property
    def input_refs(self) -> list[Ref]:
        """All the Refs in `inputs`, in order, as one flat list."""
        return [ref for tree in self.inputs.values() for ref in leaves(tree)]

    @property
    def material_descriptions(self) -> dict[str, str]:
        """For each material's symbol, a description of the tensor that it must be bound to."""
        return {
            symbol: f"{ref.type.describe()}: {ref.type.dtype(self.config)} of shape "
            f"{list(ref.type.shape(self.config))}"
            for symbol, ref in self.materials.items()
        }

    @property
    def required_keys(self) -> tuple[SwitchingKeyType, ...]:
        """The types of the evaluation keys that this Program needs.

        To create those keys, pass the Program in `create_evaluation_keys(circuits=[...])`.
        """
        types = (ref.type for ref in self.materials.values())
        return tuple(key for key in types if isinstance(key, SwitchingKeyType))

    def to_text(self) -> str:
        """Return this Program as text with one statement on each line, which `parse` reads."""
        return print_program(self)

    def to_dot(self) -> str:
        """Return a drawing of this Program in Graphviz's DOT language.

        An operation is coloured by the prefix of its name, such as `tensor`, `ckks` or `rns`.
        """
        return draw_program(self)

    @staticmethod
    def parse(text: str, *, security_bits: int | None = 128) -> "Program":
        """Return the Program that `text` describes, in the form that `to_text` writes.

        Every operation's types are checked again, and the parameters must meet `security_bits`.
        None allows insecure parameters. Text that fails a check raises a `FormatError`.
        """
        return parse_program(text, security_bits, Builder)

    def __repr__(self) -> str:
        names = ", ".join(map(printable, self.inputs))
        return (
            f"<Program({names}): {len(self.operations)} operations, "
            f"{len(self.materials)} materials, {self.config}>"
        )


class Builder:
    """Creates a Program one operation at a time, and checks the types of each.

    Declare values with `input` and `material`, combine them with `emit`, and call `finish`:

    ```python
    builder = Builder(config)
    x = builder.input("x", ciphertext.type)
    (y,) = builder.emit("ckks.add_scalar", [x], {"value": 0.5})
    program = builder.finish(y)
    ```

    `config` may be left out for a Program that has only tensor operations.
    """

    prefers_batches = False
    """Whether expansions should stack independent values of one type into a batch, as on a GPU."""

    def __init__(self, config: CkksConfig | None = None) -> None:
        self.config = UNCHOSEN if config is None or config is UNCHOSEN else CkksConfig.parse(config)
        """The Program's parameters, or a falsy placeholder if none were given."""

        self.source: str | None = None
        """The place in the user's code, such as "model.py:3", that the next nodes will record."""

        self._refs: list[Ref] = []
        self._inputs: dict[str, Any] = {}
        self._materials: dict[str, Ref] = {}
        self._nodes: list[Node] = []

    def input(self, name: str, types: Any) -> Any:
        """Declare the argument `name`, and return its Ref.

        `types` is a type, such as `ciphertext.type`. It may also be nested lists, tuples and dicts
        of types, and the result then has a Ref in the place of each.
        """
        if not isinstance(name, str):
            raise ParameterError(f"an input's name must be a string, found {name!r}")
        if name in self._inputs:
            raise ParameterError(f"an input named {name!r} is already declared. Use another name")
        self._inputs[name] = map_leaves(self._new_ref, _with_plain_keys(types))
        # The caller gets its own containers, so that changing them cannot change the Program.
        return map_leaves(lambda ref: ref, self._inputs[name])

    def material(self, symbol: str, value_type: ValueType) -> Ref:
        """Declare a weight or key of `value_type`, and return its Ref.

        Its tensor is bound before linking, under the name `symbol`. A secret cannot be a material.
        """
        if not isinstance(symbol, str):
            raise MaterialError(f"a material's symbol must be a string, found {symbol!r}")
        if symbol in self._materials:
            raise MaterialError(f"material {symbol!r} is already declared. Use another symbol")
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
        """Append an operation on `operands`, and return the Refs of its results.

        `operation` is an operation or its name, and `attributes` has its constant arguments.
        `implementation` names the backend that must run it. Operands or attributes that do not suit
        the operation raise the error that the corresponding Engine call would.
        """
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
        node = Node(
            self.config,
            operation,
            tuple(operands),
            attributes,
            results,
            self.source,
            implementation,
        )
        return self._place(node)

    def copy(self, node: Node, operands: Sequence[Ref]) -> tuple[Ref, ...]:
        """Append a copy of another Program's `node`, and return the Refs of its results.

        The copy reads `operands`, which must be Refs from this Builder. The type rule runs again if
        the operands' types or the CKKS parameters differ from those of `node`. This also sets
        `self.source` to `node.source`.
        """
        self.source = node.source
        if node.config is not self.config or node.operand_types != tuple(x.type for x in operands):
            return self.emit(
                node.operation, operands, node.attributes, implementation=node.implementation
            )
        self._check_own(operands)
        results = tuple(self._new_ref(ref.type) for ref in node.results)
        return self._place(replace(node, operands=tuple(operands), results=results))

    def expand(self, node: Node) -> tuple[Ref, ...]:
        """Append the simpler operations that `node` stands for, and return the Refs of the results.

        `node` must have an expansion, and its operands must be Refs from this Builder. The
        results have the same types as `node.results`.
        """
        expansion = self.expansion_of(node)
        assert expansion is not None
        made = expansion(self, *node.operands, **node.attributes)
        # An expansion may return a PolyType, with no depth or scale. A cast restores the CKKS type.
        pairs = zip([made] if isinstance(made, Ref) else made, node.results, strict=True)
        return tuple(
            ref if ref.type == want.type else self.emit("layout.cast", [ref], {"to": want.type})[0]
            for ref, want in pairs
        )

    def finish(self, outputs: Any) -> Program:
        """Return the Program that returns `outputs`: a Ref, or lists, tuples and dicts of Refs."""
        self._check_own(leaves(outputs))
        return Program(
            self.config,
            dict(self._inputs),
            dict(self._materials),
            tuple(self._nodes),
            _with_plain_keys(outputs),
        )

    def expansion_of(self, node: Node) -> Expansion | None:
        """Return the expansion that `expand` uses for `node`. A subclass may override this."""
        return node.operation.expansion

    def _place(self, node: Node) -> tuple[Ref, ...]:
        """Add a checked node and return its results. A subclass may emit other nodes instead."""
        self._nodes.append(node)
        return node.results

    def _new_ref(self, value_type: ValueType) -> Ref:
        if not isinstance(value_type, ValueType):
            raise StateError(f"expected a type, such as ciphertext.type; found {value_type!r}")
        self._refs.append(Ref(len(self._refs), value_type))
        return self._refs[-1]

    def _check_own(self, refs: Sequence[Any]) -> None:
        """Raise a `StateError` unless this Builder created each of `refs`."""
        for ref in refs:
            known = isinstance(ref, Ref) and ref.index < len(self._refs)
            if not known or self._refs[ref.index] is not ref:
                raise StateError(f"expected a value from this Builder, found {ref!r}")


def _with_plain_keys(tree: Any) -> Any:
    """Return a copy of nested containers, after checking that all dict keys are str or int.

    A Program's text can hold no other keys.
    """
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
