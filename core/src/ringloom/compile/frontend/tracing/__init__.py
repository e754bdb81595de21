"""The tracer, which runs PyTorch code on tensors without data and records each operator.

torch turns every call into low-level operators, called ATen operators. Start with `traced.py`,
whose `Traced` tensor receives each of them. `Traced` applies the operator's rule from `operators/`,
or decomposes the operator into simpler ones. A rule is a function that emits operations, which
means that it appends them to the Program. The `Trace` in `trace.py` holds that Program while it is
built. `calls.py` handles the few calls that must be seen before they reach ATen.

`aliasing.py`, `patchwork.py` and `clear_tensors.py` make in-place calls work, although a Program
has no mutable values. `masks.py` keeps attention masks out of encrypted values.

These terms are used throughout:

- A `Ref` names one value of the Program.
- A traced tensor has no data, and stands for such a value. An ordinary tensor is a normal torch
  tensor with data.
- An ordinary run is a call of the user's function on ordinary tensors, without capture.
- A public value is one that is not encrypted: a constant, or a value that depends only on
  `fc.message` inputs, which are given unencrypted at run time.
- An input's description is the `fc.encrypted(...)` or `fc.message(...)` that the user gave for it.
  It has a shape, and may have samples, which are example values. Capture only guesses the input's
  dtype: it takes the dtype of the model's weights, or else float64.
- To refuse a call is to raise a `CaptureError` for it.
"""
