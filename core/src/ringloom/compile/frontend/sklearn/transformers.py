"""The converters for scalers and for PCA.

A converter takes a fitted transformer and the name of a method, which here is always `transform`,
and returns the layers that compute it. It reads only the transformer's public attributes.
"""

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
    """Convert a PCA, with its whitening if it has any.

    The projected mean and the standard deviations are computed in the dtype of the fit, so that
    they round as they do in scikit-learn.
    """
    projected_mean = pca.mean_.reshape(1, -1) @ pca.components_.T
    layers: list[nn.Module] = [Affine(pca.components_, -projected_mean)]
    if pca.whiten:
        deviation = np.sqrt(pca.explained_variance_)
        least = np.finfo(deviation.dtype).eps
        layers.append(Rescale(factor=_inverse(np.maximum(deviation, least))))
    return layers


def _inverse(scale: Any) -> Any:
    return 1 / np.asarray(scale, dtype=np.float64)
