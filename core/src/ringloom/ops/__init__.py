"""The operations, from the bottom up: layout, rns primitives and composites, ckks and rlwe."""

from ringloom.ops import (
    basis,
    bootstrap,
    ckks,
    hoisting,
    key_switching,
    layout,
    polynomial,
    rlwe,
    rns,
)

__all__ = [
    "basis",
    "bootstrap",
    "ckks",
    "hoisting",
    "key_switching",
    "layout",
    "polynomial",
    "rlwe",
    "rns",
]
