"""Chooses the CKKS parameters of a packed Program, and places its bootstraps.

Start with `select_parameters.py`, the pass. For each ring that it tries, `depths.py` gives the
depth of every value, `placement.py` inserts bootstraps, `precision.py` finds the least scale that
meets the goal, using the noise model in `noise.py`, and `cost.py` prices the result.
"""
