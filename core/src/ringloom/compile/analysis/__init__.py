"""Estimates the ranges and errors of a tensor Program's values, before any key exists.

Start with `walk.py`, which runs a Program without encryption. Each tensor is represented either by
bounds that hold for all inputs (`worst_case.py`), or by its values on the user's example inputs,
called samples (`sampled.py`). `forecast.py` turns such a run into error bounds. Throughout, "bias"
is the deterministic error that polynomial approximations cause, and "noise" is the random error of
encryption. A tensor's "magnitude" is its largest absolute element. An "activation" is a nonlinear
function of each element, such as ReLU. The compiler replaces it by a polynomial on [-1, 1], and
maps the activation's argument into that interval.
"""
