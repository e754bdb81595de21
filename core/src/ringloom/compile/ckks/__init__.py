"""The passes that emit CKKS operations, optimize them and forecast their cost.

Start with `assign_scales.py`, which turns packed tensor operations into operations on ciphertexts.
"Packed" means that the pass `Pack` has replaced each tensor by a vector of slots. The optimizations
that run next also work on a Program from `capture_eager`: `delay_rescales.py`,
`merge_transforms.py`, `hoist_rotations.py`, `fuse.py` and `narrow_keys.py`. `forecast_resources.py`
runs last.

These modules share a few terms:

- A table is an input with any number of rows. Its rows run in blocks, side by side in the slots.
- A composite is an operation that is defined by its expansion into simpler ones.
- A Program's Interface tells the client how to encrypt the inputs and read the results. It has a
  Port for each of them, with the tensor's shape, its slot layout and its ciphertext type.
- A node's `implementation` names the backend that must run it, or is None if the linker may choose.
- A pass's report has `stats`, which are named figures, and `decisions`, which are lines of text.
"""
