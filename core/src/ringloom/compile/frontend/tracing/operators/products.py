"""Captures matrix products, with dense or sparse matrices."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ringloom.compile.frontend.tracing.registry import call_formula, rule
from ringloom.compile.frontend.tracing.trace import Trace, check_size, numbered
from ringloom.errors import CaptureError
from ringloom.ir import Ref


@rule("mm bmm mv dot vdot")
def _product(trace: Trace, func: Any, x: Any, y: Any) -> Ref:
    if _is_sparse(x):
        return _sparse_product(trace, x, y, is_on_left=True)
    if _is_sparse(y):
        return _sparse_product(trace, y.t(), x, is_on_left=False)
    return trace.emit("matmul", x, y)


@rule("addmm addmv baddbmm _sparse_addmm")
def _addmm(
    trace: Trace, func: Any, bias: Any, x: Any, y: Any, beta: Any = 1, alpha: Any = 1
) -> Any:
    """Capture `beta * bias + alpha * (x @ y)`."""
    product = trace.scaled(_product(trace, func, x, y), alpha)
    return trace.emit("add", product, trace.scaled(bias, beta)) if beta else product


@call_formula(torch.bilinear)
def _bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute a bilinear layer as a linear map of `input1`, and then a product with `input2`."""
    rows = functional.linear(input1, weight.transpose(1, 2).flatten(0, 1))
    result = (torch.unflatten(rows, -1, (len(weight), -1)) @ input2[..., None])[..., 0]
    return result if bias is None else result + bias


def _is_sparse(x: Any) -> bool:
    return torch.is_tensor(x) and x.layout != torch.strided


def _sparse_product(trace: Trace, matrix: Tensor, x: Ref, is_on_left: bool) -> Ref:
    """Emit `matrix @ x` if `is_on_left`, or else `x @ matrix.T`, for a constant sparse matrix.

    The product becomes one sparse linear map on the flattened `x`.
    """
    sources = numbered(x) - 1
    sources = sources.view(len(sources), -1) if is_on_left else sources.T
    if matrix.ndim != 2 or matrix.dense_dim() or matrix.shape[1] != len(sources):
        given_shape = matrix.shape if is_on_left else matrix.shape[::-1]
        raise CaptureError(
            f"a sparse matrix of shape {list(given_shape)} does not fit {x.type.describe()}. The "
            "matrix must have two axes, both sparse, and the product's inner sizes must be equal"
        )
    matrix = matrix.detach().to_sparse(layout=torch.sparse_coo).coalesce()
    height, count = len(matrix), sources.shape[1]
    shape = (height, *x.type.axes[1:]) if is_on_left else (count, height)
    check_size(x.type.encrypted, shape)
    check_size(False, (3, len(matrix.values()), count))
    targets = torch.arange(height * count).view(shape)
    targets = targets.view(height, count) if is_on_left else targets.T
    rows, columns = matrix.indices()
    return trace.linear(x, targets[rows], sources[columns], matrix.values()[:, None], shape)
