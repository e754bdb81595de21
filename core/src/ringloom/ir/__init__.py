"""The intermediate representation: a `Program` is an immutable SSA graph of typed operations.

Start with `program.py`, which has `Program` and its `Builder`, and `operation.py`, which shows how
an operation is defined. `printer.py`, `parser.py` and `type_text.py` implement the text form. The
operations themselves are in `ringloom.ops`.

A `Compilation` adds weights and keys to a Program. Its `Interface` tells a client how to encrypt
the inputs and decrypt the results: start with `interface.py`, then `port.py` and `slot_layout.py`.
"""

from ringloom.ir.compilation import Compilation, Report
from ringloom.ir.graph import Node
from ringloom.ir.interface import Interface
from ringloom.ir.program import Builder, Program
from ringloom.ir.ref import Ref
from ringloom.values.types import TensorType

__all__ = ["Builder", "Compilation", "Interface", "Node", "Program", "Ref", "Report", "TensorType"]
