"""Turns a PyTorch function or a series of Engine calls into a Program. Start with `capture.py`."""
