"""Ways to run a calculation."""

from ringloom.execution.graphs import CudaGraphProgram
from ringloom.execution.residency import Residency

__all__ = ["CudaGraphProgram", "Residency"]
