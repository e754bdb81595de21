"""Ways to run a calculation."""

from ringloom.execution.graphs import CudaGraphProgram

__all__ = ["CudaGraphProgram"]
