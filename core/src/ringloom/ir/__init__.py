"""The Program: an immutable SSA graph of typed operations, with a text form."""

from ringloom.ir.builder import Builder
from ringloom.ir.compilation import Compilation, Report
from ringloom.ir.graph import Node, Ref
from ringloom.ir.interface import Interface
from ringloom.ir.program import Program
from ringloom.values.types import TensorType

__all__ = ["Builder", "Compilation", "Interface", "Node", "Program", "Ref", "Report", "TensorType"]
