"""The operations, from the bottom up: layout, rns primitives, rns composites, ckks and rlwe."""

from ringloom.ops import basis, ckks, key_switching, layout, rlwe, rns

__all__ = ["basis", "ckks", "key_switching", "layout", "rlwe", "rns"]
