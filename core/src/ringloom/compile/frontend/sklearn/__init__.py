"""Turns a fitted scikit-learn estimator into a PyTorch module that `capture` takes."""
