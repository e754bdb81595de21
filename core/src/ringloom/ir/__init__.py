"""The Program: an immutable SSA graph of typed operations, with a text form."""

from ringloom.ir.builder import Builder
from ringloom.ir.compilation import Compilation
from ringloom.ir.graph import Node, Ref
from ringloom.ir.program import Program

__all__ = ["Builder", "Compilation", "Node", "Program", "Ref"]
