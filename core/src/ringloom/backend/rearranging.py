"""Torch implementations of the `layout` operations, which only select, copy or zero residues.

They work on any device, so backends need no kernels for them. `ops/row_views.py` defines each
operation. Each private function here takes a node, and returns the view function or kernel for it.
"""

import operator
from collections.abc import Callable

import torch

from ringloom.backend.contract import Kernel
from ringloom.ir import Node
from ringloom.ir.operation import Operation
from ringloom.ops import row_views

# A function that returns a view of a tensor, with no copy.
View = Callable[[torch.Tensor], torch.Tensor]


def _select(node: Node) -> View:
    axis, index = node.attributes.values()
    return operator.methodcaller("select", axis, index) if axis else operator.itemgetter(index)


def _rows(node: Node) -> View:
    span = row_views.row_span(node.operands[0].type.primes, node.attributes["primes"])
    return operator.methodcaller("narrow", -2, span.start, span.stop - span.start)


def _spread(node: Node) -> View:
    axes = node.results[0].type.axes
    index = (slice(None), *[None] * (len(axes) - len(node.operands[0].type.axes)))
    return lambda x: x[index].expand(*axes, -1, -1)


def _stack(node: Node) -> Kernel:
    axis = node.attributes["axis"]
    return lambda *tensors: torch.stack(tensors[:-1], axis, out=tensors[-1])


def _join(node: Node) -> Kernel:
    return lambda *tensors: torch.cat(tensors[:-1], -2, out=tensors[-1])


def _repeat(node: Node) -> Kernel:
    index, length = node.attributes["index"], node.operands[0].type.length
    return lambda x, out: out.view(len(out), length, -1).copy_(x[index, ..., None])


def _narrow(node: Node) -> View:
    axis, start, stop = node.attributes.values()
    return operator.methodcaller("narrow", axis, start, stop - start)


def _pick(node: Node) -> Kernel:
    indices = node.attributes["indices"]
    return lambda x, out: torch.stack([x[index] for index in indices], out=out)


def copy(source: torch.Tensor, result: torch.Tensor) -> None:
    """Copy `source` into `result`. This is the kernel that gives an output memory of its own."""
    result.copy_(source)


# For each operation whose result is a view of its operand: a function from a node to that View.
VIEWS: dict[Operation, Callable[[Node], View]] = {
    row_views.cast: lambda node: lambda x: x,
    row_views.select: _select,
    row_views.rows: _rows,
    row_views.spread: _spread,
    row_views.narrow: _narrow,
}
# For each operation that fills a new tensor: a function from a node to its kernel.
COPIES: dict[Operation, Callable[[Node], Kernel]] = {
    row_views.stack: _stack,
    row_views.join: _join,
    row_views.repeat: _repeat,
    row_views.pick: _pick,
    row_views.zeros: lambda node: torch.Tensor.zero_,
}
