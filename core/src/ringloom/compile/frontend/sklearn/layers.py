"""The PyTorch modules that a converted estimator is built from.

Each acts on the last axis only, so it treats each row independently of the others.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ringloom.errors import ParameterError


def copied(array: Any) -> Tensor:
    """Return a float64 copy of a number, an array or a sparse matrix."""
    dense = array.toarray() if hasattr(array, "toarray") else array
    return torch.from_numpy(np.array(dense, dtype=np.float64, order="C"))


class EstimatorModule(nn.Module):
    """The module that `from_sklearn` returns, which computes one method of an estimator.

    It takes a tensor of shape `[..., features]` and any dtype, and applies `layers` in float64.
    `feature_names_in_` and `result_names_` name the columns of the input and the result. They are
    set only if the estimator has such names.
    """

    feature_names_in_: tuple[str, ...]
    result_names_: tuple[str, ...]

    def __init__(self, layers: Sequence[nn.Module], features: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(*layers)
        self.n_features_in_ = features

    def forward(self, x: Tensor) -> Tensor:
        if tuple(x.shape[-1:]) != (self.n_features_in_,):
            raise ParameterError(
                f"the estimator was fitted on {self.n_features_in_} features, and the input has "
                f"shape {list(x.shape)}. The input's last axis must have size "
                f"{self.n_features_in_}"
            )
        result: Tensor = self.layers(x.double())
        return result


class Affine(nn.Module):
    """Computes `x @ weight.T + bias`. If `weight` is a vector, the result loses its last axis."""

    weight: Tensor
    bias: Tensor

    def __init__(self, weight: Any, bias: Any) -> None:
        super().__init__()
        self.register_buffer("weight", copied(weight))
        self.register_buffer("bias", copied(bias).squeeze())

    def forward(self, x: Tensor) -> Tensor:
        return x @ self.weight.t() + self.bias


class Rescale(nn.Module):
    """Computes `(x - centre) * factor + offset`. It is unrelated to the rescale of CKKS.

    Each of the three constants is a single number, or a vector with one number for each feature.
    """

    centre: Tensor
    factor: Tensor
    offset: Tensor

    def __init__(self, centre: Any = 0.0, factor: Any = 1.0, offset: Any = 0.0) -> None:
        super().__init__()
        self.register_buffer("centre", copied(centre))
        self.register_buffer("factor", copied(factor))
        self.register_buffer("offset", copied(offset))

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.centre) * self.factor + self.offset


class Exp(nn.Module):
    """Computes the exponential of each element."""

    def forward(self, x: Tensor) -> Tensor:
        return x.exp()


class OnlyColumn(nn.Module):
    """Removes a last axis of size 1."""

    def forward(self, x: Tensor) -> Tensor:
        return x.squeeze(-1)


class BothClasses(nn.Module):
    """Turns the second class's probability, `[p]`, into those of both classes, `[1 - p, p]`."""

    def forward(self, p: Tensor) -> Tensor:
        return torch.cat([1 - p, p], dim=-1)


class Shares(nn.Module):
    """Divides each row of positive numbers by its sum, so that the row adds up to 1."""

    def forward(self, x: Tensor) -> Tensor:
        return x / x.sum(dim=-1, keepdim=True)
