"""What passes share: a copy of a Compilation in the making, and facts about the old one."""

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

Replacement = Ref | Sequence[Ref] | Callable[[], Ref] | None
Rule = Callable[[Node], Replacement]
P = TypeVar("P")


class Rewriter:
    """Maps each value of the old Program to one of the new. A material moves when first used."""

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
        if old.index in self._deferred:
            (self.builder.source, make), source = self._deferred.pop(old.index), self.builder.source
            self._refs[old.index], self.builder.source = make(), source
        elif old.index not in self._refs:
            symbol = self.constants.symbols[old.index]
            self._refs[old.index] = self.builder.material(symbol, old.type)
            if symbol in self.old.material_bindings:
                self.bindings[symbol] = self.old.material_bindings[symbol]
        return self._refs[old.index]

    def __setitem__(self, old: Ref, new: Ref) -> None:
        self._refs[old.index] = new

    def rewrite(self, rule: Rule, output: Callable[[Ref], Ref] | None = None) -> Compilation:
        """Replace each node by the values that `rule` returns for it, or copy it for None.

        An empty sequence drops the node. A function makes its result later, if that is ever used.
        """
        for name in self.program.inputs:
            self.copy_input(name)
        for node in self.program.operations:
            self.builder.source = node.source
            if callable(made := rule(node)):
                self._deferred[node.results[0].index] = node.source, made
                continue
            made = self.copied(node) if made is None else [made] if isinstance(made, Ref) else made
            self._refs.update(zip((ref.index for ref in node.results), made, strict=False))
        self.builder.source = None
        program = self.builder.finish(map_leaves(output or self.__getitem__, self.program.outputs))
        return replace(self.old, program=program, material_bindings=self.bindings)

    def copy_input(self, name: str) -> None:
        tree = self.program.inputs[name]
        refs = self.builder.input(name, map_leaves(lambda ref: ref.type, tree))
        self._refs.update(zip((ref.index for ref in leaves(tree)), leaves(refs), strict=True))

    def copied(self, node: Node) -> tuple[Ref, ...]:
        return self.builder.copy(node, [self[ref] for ref in node.operands])

    def material(self, stem: str, value_type: ValueType, data: torch.Tensor | None) -> Ref:
        symbol = self._symbols.new(stem)
        if data is not None:
            self.bindings[symbol] = data
        return self.builder.material(symbol, value_type)

    def constant(self, values: Any, stem: str = "constant") -> Ref:
        """Return a public tensor. Equal numbers share one."""
        array = as_real_array(values, "a folded constant")
        if not array.ndim and float(array) in self._numbers:
            return self._numbers[float(array)]
        ref = self.material(stem, TensorType(array.shape, False), torch.tensor(array))
        return ref if array.ndim else self._numbers.setdefault(float(array), ref)

    def elementwise(self, values: Floats, shape: Axes) -> Ref:
        """Return a constant that broadcasts to `shape`, with only the axes on which it changes."""
        compact = compacted(values if values.shape == shape else np.reshape(values, shape))
        return self.constant(compact.reshape(()) if compact.size == 1 else compact)

    def reshape(self, x: Ref, shape: Axes) -> Ref:
        return x if x.type.axes == shape else tensor.reshape(self.builder, x, shape=shape)

    def linear(self, x: Ref, matrix: LinearMap | SparseMatrix, shape: Axes) -> Ref:
        linear_map = Sparse.of(matrix) if isinstance(matrix, SparseMatrix) else matrix
        if isinstance(linear_map, Sparse):
            table = self.constant(linear_map.table, "matrix")
            return tensor.linear(self.builder, x, table, shape=shape)
        structure, arrays = stored(linear_map)
        refs = [self.constant(array, "weights") for array in arrays]
        return tensor.linear_map(self.builder, x, *refs, structure=structure, shape=shape)


def has_encrypted_tensors(program: Program) -> bool:
    return any(map(is_encrypted_tensor, program.input_refs))


def needs_unpacked_tensors(
    run: Callable[[P, Compilation], tuple[Compilation, Report]],
) -> Callable[[P, Compilation], tuple[Compilation, Report]]:
    """Make a pass leave a Program alone unless it has encrypted tensors that are not yet packed."""

    @functools.wraps(run)
    def guarded(self: P, compilation: Compilation) -> tuple[Compilation, Report]:
        if compilation.interface or not has_encrypted_tensors(compilation.program):
            return compilation, Report(diagnostics=("the Program has no logical tensors",))
        return run(self, compilation)

    return guarded


def with_parameters(compilation: Compilation, config: CkksConfig) -> Compilation:
    if compilation.program.config is config:
        return compilation
    return Rewriter(compilation, Builder(config)).rewrite(lambda node: None)
