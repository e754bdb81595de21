"""Ways to control how a calculation runs: within memory budgets, or as a CUDA graph.

This package is the public home of two classes. `Residency` is implemented in
`ringloom.memory_budgets`. `CudaGraphProgram`, in `graphs.py`, is an interface that the plugin
`ringloom-cudagraph` implements.
"""

from ringloom.execution.graphs import CudaGraphProgram
from ringloom.memory_budgets.residency import Residency

__all__ = ["CudaGraphProgram", "Residency"]
