"""The operations that Ringloom itself runs on the CPU, without asking a backend for a kernel.

They are arithmetic on clear tensors, the computation of a matrix's diagonals, and encoding. A node
with such an operation is called a host node. A clear tensor is also called a public one.
"""

import functools
from collections.abc import Callable

import torch

from ringloom.backend.constants import ENCODINGS, Constants
from ringloom.backend.contract import Kernel
from ringloom.ir import Node
from ringloom.ir.operation import Operation
from ringloom.ops import tensor
from ringloom.ops.bootstrapping import stages
from ringloom.ops.linear_maps import operations as maps
from ringloom.values.default_device import on_host
from ringloom.values.watching import active_watcher

# The operations that compute a matrix's diagonals in the clear, each with its function.
_DIAGONALS: dict[Operation, Callable[..., torch.Tensor]] = {
    stages.fourier_diagonals: stages.compute_diagonals,
    maps.map_diagonals: maps.compute_diagonals,
    maps.lane_diagonals: maps.compute_diagonals,
}


def runs_on_host(operation: Operation) -> bool:
    """Tell whether `operation` is one of those that this module computes."""
    return operation in ENCODINGS or operation in tensor.OPERATIONS or operation in _DIAGONALS


def at_link_time(node: Node, constants: Constants) -> Callable[..., torch.Tensor]:
    """Return a function that computes a host node whose operands are all constants.

    The function takes the operands' tensors and returns the result. Encodings are cached.
    """
    if node.operation in ENCODINGS:
        return lambda message: constants.shared_encoding(node, message)
    return on_public_tensors(node)


def at_run_time(node: Node, constants: Constants) -> Kernel:
    """Return a kernel for a host node that depends on an input, and so is computed in every run."""

    def encode(message: torch.Tensor) -> torch.Tensor:
        return constants.encode(node.results[0].type, node.attributes["scale"], message)

    compute = encode if node.operation in ENCODINGS else on_public_tensors(node)

    def kernel(*tensors: torch.Tensor) -> None:
        if watcher := active_watcher.get():
            watcher.on_host_step("encodes a public input")
        tensors[-1].copy_(compute(*tensors[:-1]))

    return kernel


def on_public_tensors(node: Node) -> Callable[..., torch.Tensor]:
    """Return a function from a host node's operand tensors to its result, which is on the CPU.

    The node must not be an encoding.
    """
    function: Callable[..., torch.Tensor]
    if node.operation in _DIAGONALS:
        function = functools.partial(_DIAGONALS[node.operation], node.config, **node.attributes)
    else:
        function = tensor.in_the_clear(node.operation, node.config, **node.attributes)
    return on_host()(lambda *operands: function(*(x.detach().cpu() for x in operands)))
