"""From a PyTorch model or a function of Engine calls to a Program that links."""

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
