"""Ways to run a calculation."""

from ringloom.execution.graphs import CudaGraphProgram
from ringloom.memory_budgets.residency import Residency

__all__ = ["CudaGraphProgram", "Residency"]
