"""Depths, noise, bootstraps and the choice of parameters. Start with `select_parameters.py`."""
