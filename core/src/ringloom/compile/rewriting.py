"""`Rewriter`, with which a pass builds a new Program from an old one, node by node."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import torch

from ringloom.compile.queries import Constants
from ringloom.compile.symbols import Symbols
from ringloom.config import CkksConfig
from ringloom.ir import Builder, Compilation, Node, Program, Ref, Report
from ringloom.ir.graph import is_encrypted_tensor
from ringloom.ir.structure import leaves, map_leaves
from ringloom.ops import tensor
from ringloom.ops.linear_maps.base import LinearMap, Sparse, compacted
from ringloom.ops.linear_maps.structure import stored
from ringloom.values.messages import as_real_array
from ringloom.values.sparse import Floats, SparseMatrix
from ringloom.values.types import Axes, TensorType, ValueType

# What a rule returns for a node. `Rewriter.rewrite` explains each form.
Replacement = Ref | Sequence[Ref] | Callable[[], Ref] | None
Rule = Callable[[Node], Replacement]
P = TypeVar("P")


class Rewriter:
    """Copies a Compilation's Program node by node, so that a pass can replace some of the nodes.

    Call `rewrite` with a rule. In the rule, `rewriter[ref]` is the new Program's value for the old
    Program's `ref`, and `builder` appends operations to the new Program. Assigning to
    `rewriter[ref]` redirects all later uses of `ref`. A material (a weight or a key) is copied with
    its binding when it is first used, so unused ones are dropped.

    The argument `builder` is the Builder to write to. By default it is a new one with the old
    Program's CKKS parameters. The other attributes are:

    - `old`, the Compilation being copied, and `program`, the old Program.
    - `constants`, which reads the old Program's constant public tensors.
    - `bindings`, the tensors of the new Program's materials, by name (symbol).
    """

    def __init__(self, compilation: Compilation, builder: Builder | None = None) -> None:
        self.old, self.program = compilation, compilation.program
        self.builder = builder or Builder(self.program.config)
        self.constants = Constants(compilation)
        self.bindings: dict[str, torch.Tensor] = {}
        self._refs: dict[int, Ref] = {}
        self._deferred: dict[int, tuple[str | None, Callable[[], Ref]]] = {}
        self._symbols = Symbols([*self.program.materials, *compilation.material_bindings])
        self._numbers: dict[float, Ref] = {}

    def __getitem__(self, old: Ref) -> Ref:
        """Return the new Program's value for `old`.

        If a rule replaced `old` by a function, the first use calls that function.
        """
        if old.index in self._deferred:
            # The deferred nodes get the source location of the node that they replace.
            current_source = self.builder.source
            self.builder.source, emit = self._deferred.pop(old.index)
            self._refs[old.index] = emit()
            self.builder.source = current_source
        elif old.index not in self._refs:
            symbol = self.constants.symbols[old.index]
            self._refs[old.index] = self.builder.material(symbol, old.type)
            if symbol in self.old.material_bindings:
                self.bindings[symbol] = self.old.material_bindings[symbol]
        return self._refs[old.index]

    def __setitem__(self, old: Ref, new: Ref) -> None:
        """Make `new` stand for the old Program's value `old` from here on."""
        self._refs[old.index] = new

    def rewrite(self, rule: Rule, output: Callable[[Ref], Ref] | None = None) -> Compilation:
        """Call `rule` on each node in order, and return a Compilation with the new Program.

        What `rule` returns decides what becomes of the node:

        - None copies the node.
        - A Ref, or a sequence of Refs, of the new Program replaces the node's results.
        - An empty sequence drops the node.
        - A function with no arguments replaces the node's first result. It is called only when that
          result is first used, and returns the new Ref.

        `output` is called on each result `ref` of the old Program, and returns the new Program's
        result. The default returns `self[ref]`.
        """
        for name in self.program.inputs:
            self.copy_input(name)
        for node in self.program.operations:
            self.builder.source = node.source
            replacement = rule(node)
            if callable(replacement):
                self._deferred[node.results[0].index] = node.source, replacement
                continue
            if replacement is None:
                replacement = self.copied(node)
            elif isinstance(replacement, Ref):
                replacement = [replacement]
            self._refs.update(zip((ref.index for ref in node.results), replacement, strict=False))
        self.builder.source = None
        program = self.builder.finish(map_leaves(output or self.__getitem__, self.program.outputs))
        return replace(self.old, program=program, material_bindings=self.bindings)

    def copy_input(self, name: str) -> None:
        """Declare the input `name` in the new Program. A subclass overrides this to change it."""
        tree = self.program.inputs[name]
        refs = self.builder.input(name, map_leaves(lambda ref: ref.type, tree))
        self._refs.update(zip((ref.index for ref in leaves(tree)), leaves(refs), strict=True))

    def copied(self, node: Node) -> tuple[Ref, ...]:
        """Append a copy of `node` that takes the new operands, and return its results."""
        return self.builder.copy(node, [self[ref] for ref in node.operands])

    def material(self, stem: str, value_type: ValueType, data: torch.Tensor | None) -> Ref:
        """Declare a material under an unused symbol based on `stem`, bound to `data` if given."""
        symbol = self._symbols.new(stem)
        if data is not None:
            self.bindings[symbol] = data
        return self.builder.material(symbol, value_type)

    def constant(self, values: Any, stem: str = "constant") -> Ref:
        """Add `values` as a constant public tensor. Equal scalars share one material."""
        array = as_real_array(values, "a folded constant")
        if not array.ndim and float(array) in self._numbers:
            return self._numbers[float(array)]
        ref = self.material(stem, TensorType(array.shape, False), torch.tensor(array))
        return ref if array.ndim else self._numbers.setdefault(float(array), ref)

    def elementwise(self, values: Floats, shape: Axes) -> Ref:
        """Add `values`, one for each element of `shape`, as a constant that broadcasts to `shape`.

        Only the axes along which the values vary are stored.
        """
        compact = compacted(values if values.shape == shape else np.reshape(values, shape))
        return self.constant(compact.reshape(()) if compact.size == 1 else compact)

    def reshape(self, x: Ref, shape: Axes) -> Ref:
        """Reshape `x`, a value of the new Program. If it already has `shape`, add no operation."""
        return x if x.type.axes == shape else tensor.reshape(self.builder, x, shape=shape)

    def linear(self, x: Ref, matrix: LinearMap | SparseMatrix, shape: Axes) -> Ref:
        """Append an operation that applies `matrix` to the flattened `x`, with a result of `shape`.

        The map's weights become constants of the new Program.
        """
        linear_map = Sparse.of(matrix) if isinstance(matrix, SparseMatrix) else matrix
        if isinstance(linear_map, Sparse):
            table = self.constant(linear_map.table, "matrix")
            return tensor.linear(self.builder, x, table, shape=shape)
        structure, arrays = stored(linear_map)
        refs = [self.constant(array, "weights") for array in arrays]
        return tensor.linear_map(self.builder, x, *refs, structure=structure, shape=shape)


def has_encrypted_tensors(program: Program) -> bool:
    """Tell whether a Program still takes encrypted tensors, as it does until `AssignScales`."""
    return any(map(is_encrypted_tensor, program.input_refs))


def needs_unpacked_tensors(
    run: Callable[[P, Compilation], tuple[Compilation, Report]],
) -> Callable[[P, Compilation], tuple[Compilation, Report]]:
    """Make a pass's `__call__` skip any Program that is packed or has no encrypted tensors."""

    @functools.wraps(run)
    def guarded(self: P, compilation: Compilation) -> tuple[Compilation, Report]:
        if compilation.interface or not has_encrypted_tensors(compilation.program):
            reason = "the Program is already packed, or has no encrypted tensors"
            return compilation, Report(diagnostics=(reason,))
        return run(self, compilation)

    return guarded


def with_parameters(compilation: Compilation, config: CkksConfig) -> Compilation:
    """Return the Compilation with its Program rebuilt for the CKKS parameters `config`."""
    if compilation.program.config is config:
        return compilation
    return Rewriter(compilation, Builder(config)).rewrite(lambda node: None)
