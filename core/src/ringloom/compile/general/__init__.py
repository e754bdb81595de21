"""Passes that work on a Program at any stage, whether it has tensor or CKKS operations.

`remove_dead_code.py` and `share_subexpressions.py` clean up after other passes, and are short
examples of how a pass is written. `assign_implementations.py` and `lower_operations.py` control
which operations the linker offers to each backend.
"""
