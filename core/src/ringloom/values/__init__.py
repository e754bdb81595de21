"""Ciphertexts, plaintexts and keys, together called values, with their encoding and randomness.

A value is a tensor of residues with its parameters and a type. The type holds all that is known
without the data, such as the shape, depth and scale. Start with `types.py`, then `value.py` for the
base class, and `slots.py` and `keys.py` for the classes that users see. `encoding.py` turns
messages into polynomials, and `sampling.py` draws random ones. The arithmetic is in `ringloom.ops`.
"""
