"""Converts a fitted scikit-learn estimator into a PyTorch module that `capture` can trace.

Start with `conversion.py`, which has `from_sklearn`. `supported.py` maps each estimator class to a
converter from `predictors.py` or `transformers.py`, and the converters build their results from the
small modules in `layers.py`.
"""
