"""CKKS parameters: rings, prime chains and their security."""

from ringloom.config.parameters import CkksConfig
from ringloom.config.presets import Preset

__all__ = ["CkksConfig", "Preset"]
