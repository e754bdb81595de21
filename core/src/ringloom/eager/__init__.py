"""Explicit CKKS arithmetic, one call at a time."""

from ringloom.eager.engine import Engine

__all__ = ["Engine"]
