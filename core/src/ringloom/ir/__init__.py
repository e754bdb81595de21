"""The Program: an immutable SSA graph of typed operations, with a text form."""

from ringloom.ir.compilation import Compilation, Report
from ringloom.ir.graph import Node
from ringloom.ir.interface import Interface
from ringloom.ir.program import Builder, Program
from ringloom.ir.ref import Ref
from ringloom.values.types import TensorType

__all__ = ["Builder", "Compilation", "Interface", "Node", "Program", "Ref", "Report", "TensorType"]
