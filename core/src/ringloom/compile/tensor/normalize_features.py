"""The pass that lets each feature of a table be encrypted as a number in [-1, 1]."""

from dataclasses import dataclass, replace

import numpy as np

from ringloom.compile.declared import DECLARED_KEY, SAMPLES_KEY, Declared
from ringloom.compile.pipeline import Outcome
from ringloom.compile.rewriting import Replacement, Rewriter, needs_unpacked_tensors
from ringloom.ir import Compilation, Node, Report
from ringloom.ir.features import ElementRanges
from ringloom.ops import tensor


@dataclass(frozen=True)
class NormalizeFeatures:
    """Makes the Program expect each feature of a table mapped from its own range to [-1, 1].

    A table is an input with any number of rows, and a feature is one of its columns. The Client
    maps each feature to [-1, 1] before it encrypts, so features of very different sizes, such as an
    income and a ratio, get the same relative precision. This pass inserts the inverse map. If the
    model starts with a linear layer, `FoldLinearMaps` later merges that map into it.

    It runs first, on a captured Program, and does nothing without a table. The report counts the
    `tables` that it normalized.
    """

    @needs_unpacked_tensors
    def __call__(self, compilation: Compilation) -> Outcome:
        declared = Declared.of(compilation)
        if declared.is_normalized or not declared.tables:
            return compilation, Report()
        ranges = {name: port.ranges for name, port in declared.tables.items() if port.ranges}
        workspace = dict(compilation.workspace)
        workspace[DECLARED_KEY] = replace(declared, is_normalized=True)
        if samples := dict(workspace.get(SAMPLES_KEY, {})):
            for name in ranges.keys() & samples.keys():
                rows = samples[name].reshape(-1, *ranges[name].low.shape)
                samples[name] = ranges[name].normalized(rows).reshape(len(rows), -1)
            workspace[SAMPLES_KEY] = samples
        normalizer = _Normalizer(replace(compilation, workspace=workspace), ranges)
        return normalizer.rewrite(normalizer.rule), Report(stats={"tables": len(ranges)})


class _Normalizer(Rewriter):
    """Inserts, after each table input, the map from [-1, 1] back to its features' `ranges`."""

    def __init__(self, compilation: Compilation, ranges: dict[str, ElementRanges]) -> None:
        super().__init__(compilation)
        self._ranges = ranges
        self._tables = {self.program.inputs[name].index for name in ranges}

    def copy_input(self, name: str) -> None:
        super().copy_input(name)
        if (ranges := self._ranges.get(name)) is None:
            return
        old, b = self.program.inputs[name], self.builder
        radius, centre = (
            np.broadcast_to(values, old.type.axes) for values in (ranges.radius, ranges.centre)
        )
        x = tensor.within(b, self[old], low=-1.0, high=1.0)
        if (radius != 1).any():
            x = tensor.multiply(b, x, self.elementwise(radius, old.type.axes))
        if centre.any():
            x = tensor.add(b, x, self.elementwise(centre, old.type.axes))
        self[old] = x

    def rule(self, node: Node) -> Replacement:
        """Drop the old mark on a table input, which gave one range for all its features.

        It would now follow the inverse map, and keep that map from folding into the next layer.
        """
        is_bound = node.operation is tensor.within and node.operands[0].index in self._tables
        return self[node.operands[0]] if is_bound else None
