"""Chooses the CKKS parameters of a packed Program, and places its bootstraps.

A Program is packed once the pass `Pack` has turned its encrypted tensors into vectors of slots. A
forecast is its predicted error, and the goal is the `Goal` with what the caller asked for. A
value's magnitude is its largest absolute element. A bootstrap's bound is the largest magnitude that
it accepts. An argument named `depths` is a `Depths`, which describes a Program on one ring.

Start with `select_parameters.py`, the pass. For each ring that it tries, `depths.py` gives the
depth of every value, `placement.py` inserts bootstraps, `precision.py` finds the least scale that
meets the goal, using the noise model in `noise.py`, and `cost.py` prices the result.
"""
