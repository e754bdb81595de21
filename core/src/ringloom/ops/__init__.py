"""The operations, from the bottom up: layout, rns primitives and composites, ckks, rlwe, tensor."""

from ringloom.ops import (
    basis,
    bootstrapping,
    ckks,
    exchange,
    hoisting,
    key_switching,
    layout,
    polynomial,
    rlwe,
    rns,
    tensor,
)

__all__ = [
    "basis",
    "bootstrapping",
    "ckks",
    "exchange",
    "hoisting",
    "key_switching",
    "layout",
    "polynomial",
    "rlwe",
    "rns",
    "tensor",
]
