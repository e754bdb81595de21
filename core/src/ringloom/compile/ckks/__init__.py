"""The passes that emit CKKS operations, optimize them and forecast their cost.

Start with `assign_scales.py`, which turns packed tensor operations into operations on ciphertexts.
The optimizations that follow it also work on a Program from `capture_eager`: `delay_rescales.py`,
`merge_transforms.py`, `hoist_rotations.py`, `fuse.py` and `narrow_keys.py`. `forecast_resources.py`
runs last.
"""
