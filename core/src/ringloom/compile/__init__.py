"""The compiler: turns a PyTorch model, or a function of Engine calls, into a linkable Program.

A Program is a graph of operations with no keys and no data. `capture` traces a model into a Program
of tensor operations, and `lower` runs the passes that turn those into CKKS operations. To read the
source, start with `lowering.py`, which lists the passes in order. Each stage has a subpackage:

- `frontend` captures functions, and has `compile`, which puts all stages behind one call.
- `tensor` simplifies tensor operations, and replaces activations by polynomials.
- `packing` lays tensors out in slots.
- `levels` chooses the CKKS parameters and places the bootstraps.
- `ckks` emits CKKS operations and optimizes them.
- `analysis` estimates ranges and errors for those stages.
- `general` has the passes that suit any stage.
"""

from ringloom.compile import passes
from ringloom.compile.frontend.capture import capture
from ringloom.compile.frontend.compiled import Compiled, Specialization, compile
from ringloom.compile.frontend.eager_capture import capture_eager
from ringloom.compile.frontend.inputs import encrypted, message, static
from ringloom.compile.frontend.sklearn.conversion import from_sklearn
from ringloom.compile.interpreter import evaluate
from ringloom.compile.lowering import default_pipeline, lower
from ringloom.compile.materials import prepare_material_bindings
from ringloom.compile.pipeline import Pipeline
from ringloom.compile.rewriting import Rewriter
from ringloom.ir import Compilation, Report

__all__ = [
    "Compilation",
    "Compiled",
    "Pipeline",
    "Report",
    "Rewriter",
    "Specialization",
    "capture",
    "capture_eager",
    "compile",
    "default_pipeline",
    "encrypted",
    "evaluate",
    "from_sklearn",
    "lower",
    "message",
    "passes",
    "prepare_material_bindings",
    "static",
]
