"""Capturing calculations as Programs, and binding their materials."""

from ringloom.compile.eager_capture import capture_eager
from ringloom.compile.materials import prepare_material_bindings
from ringloom.ir import Compilation

__all__ = ["Compilation", "capture_eager", "prepare_material_bindings"]
