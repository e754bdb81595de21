"""The tracer, which runs PyTorch code on tensors without data and records each operator.

Start with `traced.py`. Its `Traced` tensor receives each ATen operator, which is one of the
low-level operators that torch turns every call into. `Traced` applies that operator's rule from
`operators/`, or decomposes the operator into simpler ones. A rule is a function that appends tensor
operations to the Program, which the `Trace` in `trace.py` is building. `calls.py` handles the few
calls that must be seen before they reach ATen.

`aliasing.py`, `patchwork.py` and `clear_tensors.py` make in-place calls work, although a Program
has no mutable values. `masks.py` keeps attention masks out of encrypted values.

These terms are used throughout:

- A `Ref` names one value of the Program.
- A traced tensor has no data, and stands for such a value. An ordinary tensor is a normal torch
  tensor with data.
- An ordinary run is a call of the user's function on ordinary tensors, without capture.
- A public value is one that is not encrypted: a constant, or a value that depends only on
  `fc.message` inputs, which are given unencrypted at run time.
"""
