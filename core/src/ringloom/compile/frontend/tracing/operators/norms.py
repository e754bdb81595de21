"""Captures normalization layers, distances and correlations.

A root or a division of encrypted data needs a polynomial approximation, which takes several depths.
So these formulas multiply by one `rsqrt` where they can, in place of taking a square root and then
dividing by it.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ringloom.compile.frontend.tracing.refusals import refusal
from ringloom.compile.frontend.tracing.registry import call_formula, formula
from ringloom.errors import CaptureError

# torch's `normalize` and `cosine_similarity` divide by max(norm, eps), and on encrypted data that
# maximum costs a ReLU. So for an eps up to this size, the divisor is just the norm. The two differ
# only for a norm so near 0 that `fc.lower` would refuse to approximate `rsqrt` there.
_NEGLIGIBLE_EPS = 1e-6


@formula("native_batch_norm")
def _batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor | None,
    variance: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """Normalize by the running statistics or, if there are none, by those of the batch.

    torch's second and third results serve only for gradients, so they are left empty.
    """
    if mean is None or variance is None:
        y, _, _ = _standardized(x, [0, *range(2, x.ndim)], eps)
    elif training:
        raise CaptureError(
            "a captured normalization layer cannot update its running statistics. Call "
            "model.eval() before capturing it, or pass it training=False"
        )
    else:
        y = (x - _by_channel(mean, x)) * _by_channel((variance.double() + eps).rsqrt(), x)
    return _affine(y, _by_channel(weight, x), _by_channel(bias, x)), torch.empty(0), torch.empty(0)


@formula("native_layer_norm")
def _layer_norm(
    x: Tensor, shape: list[int], weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    if list(x.shape[-len(shape) :]) != list(shape):
        raise CaptureError(
            f"a layer norm over {list(shape)} does not fit {list(x.shape)}. The input's shape must "
            f"end in {list(shape)}"
        )
    y, mean, factor = _standardized(x, list(range(x.ndim - len(shape), x.ndim)), eps)
    return _affine(y, weight, bias), mean, factor


@formula("native_group_norm")
def _group_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    batch: int,
    channels: int,
    pixels: int,
    groups: int,
    eps: float,
) -> tuple[Tensor, Tensor, Tensor]:
    y, mean, factor = _standardized(x.reshape(batch, groups, -1), [2], eps)
    y = _affine(y.reshape(x.shape), _by_channel(weight, x), _by_channel(bias, x))
    return y, mean.squeeze(2), factor.squeeze(2)


def _standardized(x: Tensor, axes: list[int], eps: float) -> tuple[Tensor, Tensor, Tensor]:
    """Return `(y, mean, factor)`, where `y = (x - mean) * factor`.

    `factor` is `1 / sqrt(variance + eps)`. The mean and the variance are taken over `axes`.
    """
    mean = x.mean(axes, keepdim=True)
    deviations = x - mean
    factor = (deviations.square().mean(axes, keepdim=True) + eps).rsqrt()
    return deviations * factor, mean, factor


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    """Return `x * weight + bias`, leaving out whichever is None."""
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def _by_channel(values: Tensor | None, like: Tensor) -> Any:
    """Reshape a vector with one value per channel so that it broadcasts along axis 1 of `like`."""
    return None if values is None else values.reshape(-1, *[1] * (like.ndim - 2))


@call_formula(functional.normalize)
def _normalize(
    input: Tensor, p: float = 2.0, dim: Any = 1, eps: float = 1e-12, out: None = None
) -> Any:
    return input * _inverse_norm(input, p, dim, eps)


@call_formula(torch.cosine_similarity)
def _cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Any:
    shape = np.broadcast_shapes(x1.shape, x2.shape, [1])
    x, y = (_as_rows(operand, shape, dim) for operand in (x1, x2))
    factors = _inverse_norm(x, 2, -1, eps) * _inverse_norm(y, 2, -1, eps)
    return (x * y).sum(-1) * factors[..., 0]


def _as_rows(x: Tensor, shape: tuple[int, ...], dim: int) -> Tensor:
    """Return `x` with the axis `dim` moved to the end, so that each row is one vector to compare.

    `shape` is the shape to which both operands of `cosine_similarity` broadcast, and `dim` is one
    of its axes. `x` is broadcast along `dim` only, so that no row's norm is computed twice.
    """
    rows = x.reshape([1] * (len(shape) - x.ndim) + list(x.shape)).movedim(dim, -1)
    return rows.expand(*rows.shape[:-1], shape[dim])


def _inverse_norm(x: Tensor, p: float, dim: Any, eps: float) -> Any:
    """Return `1 / max(norm, eps)` for the p-norm of `x` along `dim`. That axis stays, with size 1.

    If `x` is traced and `eps` is at most `_NEGLIGIBLE_EPS`, the result is simply `1 / norm`.
    """
    # The norm of a constant is computed during capture, so the maximum costs nothing.
    is_constant = type(x) in (Tensor, torch.nn.Parameter)
    if is_constant or eps > _NEGLIGIBLE_EPS:
        if p == 2:
            return x.double().square().sum(dim, keepdim=True).clamp_min(eps**2).rsqrt()
        return 1 / torch.linalg.vector_norm(x, p, dim, keepdim=True).clamp_min(eps)
    if p == 2:
        return x.square().sum(dim, keepdim=True).rsqrt()
    return 1 / torch.linalg.vector_norm(x, p, dim, keepdim=True)


@call_formula(torch.cdist)
def _cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str | None = None) -> Any:
    """Compute pairwise distances. For p = 2, their squares are `|x|^2 + |y|^2 - 2 x.y`."""
    if p != 2:
        return torch.linalg.vector_norm(x1[..., None, :] - x2[..., None, :, :], p, -1)
    rows, columns = x1.double(), x2.double().mT
    squares = rows.square().sum(-1, keepdim=True) + columns.square().sum(-2, keepdim=True)
    return (squares - 2 * (rows @ columns)).sqrt().to(x1.dtype)


@call_formula(torch.corrcoef, Tensor.corrcoef)
def _corrcoef(input: Tensor) -> Tensor:
    deviations = _deviations(input)
    factors = deviations.square().sum(1, keepdim=True).rsqrt()
    return ((deviations @ deviations.T) * (factors * factors.T)).squeeze()


@call_formula(torch.cov, Tensor.cov)
def _cov(
    input: Tensor, *, correction: int = 1, fweights: Any = None, aweights: Any = None
) -> Tensor:
    if fweights is not None or aweights is not None:
        raise refusal("cov with weights")
    deviations = _deviations(input)
    return (deviations @ deviations.T / max(deviations.shape[1] - correction, 0)).squeeze()


def _deviations(x: Tensor) -> Tensor:
    """Return `x` minus each row's mean. A row holds one variable, and a vector is one row."""
    if x.ndim > 2:
        raise CaptureError(
            f"expected a matrix with a variable in each row, found shape {list(x.shape)}"
        )
    rows = x if x.ndim == 2 else x.reshape(1, -1)
    return rows - rows.mean(1, keepdim=True)
