"""The tracer, which runs PyTorch code on tensors without data and records each operator.

Start with `traced.py`. Its `Traced` tensor receives each ATen operator, which is one of the
low-level operators that torch turns every call into. It then applies that operator's rule from
`operators/`, or decomposes it into other operators. A rule appends tensor operations to the `Trace`
in `trace.py`. `calls.py` handles the few calls that must be seen before they reach ATen.

`aliasing.py`, `patchwork.py` and `clear_tensors.py` make in-place calls work, although a Program
has no mutable values. `masks.py` keeps attention masks out of encrypted values.

Throughout, "in the clear" means the same function running on ordinary tensors. A public tensor is
one that is not encrypted: a constant, or a value that depends only on `fc.message` inputs.
"""
