"""Emits CKKS operations, in `assign_scales.py`, and then improves them."""
