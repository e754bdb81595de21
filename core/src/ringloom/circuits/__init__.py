"""Calculations written against an Evaluator. Each declares the keys that it needs."""

from ringloom.circuits.approximation import Chebyshev, ReLU, Sign
from ringloom.circuits.bootstrap import Bootstrap
from ringloom.circuits.linear_transform import LinearTransform
from ringloom.circuits.slot_sum import SlotSum

__all__ = ["Bootstrap", "Chebyshev", "LinearTransform", "ReLU", "Sign", "SlotSum"]
