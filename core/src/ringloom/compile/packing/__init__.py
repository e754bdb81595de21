"""Lays logical tensors out in slots. Start with `pack.py`."""
