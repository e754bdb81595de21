"""The layers of scalers and of PCA, from their public fitted attributes."""

from typing import Any

import numpy as np
from torch import nn

from ringloom.compile.frontend.sklearn.layers import Affine, Rescale


def standard_scaler(scaler: Any, method: str) -> list[nn.Module]:
    centre = scaler.mean_ if scaler.with_mean else 0.0
    return [Rescale(centre, _inverse(scaler.scale_) if scaler.with_std else 1.0)]


def robust_scaler(scaler: Any, method: str) -> list[nn.Module]:
    centre = scaler.center_ if scaler.with_centering else 0.0
    return [Rescale(centre, _inverse(scaler.scale_) if scaler.with_scaling else 1.0)]


def min_max_scaler(scaler: Any, method: str) -> list[nn.Module]:
    layers: list[nn.Module] = [Rescale(factor=scaler.scale_, offset=scaler.min_)]
    if scaler.clip:
        low, high = scaler.feature_range
        layers.append(nn.Hardtanh(float(low), float(high)))
    return layers


def principal_components(pca: Any, method: str) -> list[nn.Module]:
    """The mean's projection and the deviations keep the dtype of the fit, as in scikit-learn."""
    projected_mean = pca.mean_.reshape(1, -1) @ pca.components_.T
    layers: list[nn.Module] = [Affine(pca.components_, -projected_mean)]
    if pca.whiten:
        deviation = np.sqrt(pca.explained_variance_)
        least = np.finfo(deviation.dtype).eps
        layers.append(Rescale(factor=_inverse(np.maximum(deviation, least))))
    return layers


def _inverse(scale: Any) -> Any:
    return 1 / np.asarray(scale, dtype=np.float64)
