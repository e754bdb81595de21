"""The operations, from the bottom up: layout, rns primitives and composites, ckks, rlwe, tensor."""

from ringloom.ops import (
    basis,
    bootstrapping,
    ckks,
    exchange,
    hoisting,
    key_switching,
    linear_transform,
    polynomial,
    rlwe,
    rns,
    row_subsets,
    row_views,
    tensor,
)
from ringloom.ops.linear_maps import operations as _map_operations  # noqa: F401

__all__ = [
    "basis",
    "bootstrapping",
    "ckks",
    "exchange",
    "hoisting",
    "key_switching",
    "linear_transform",
    "polynomial",
    "rlwe",
    "rns",
    "row_subsets",
    "row_views",
    "tensor",
]
