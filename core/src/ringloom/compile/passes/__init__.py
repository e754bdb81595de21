"""The passes. Each is called on a Compilation, and returns the next one with a report."""

from ringloom.compile.passes.approximate_activations import ApproximateActivations
from ringloom.compile.passes.assign_implementations import AssignImplementations
from ringloom.compile.passes.assign_scales import AssignScales
from ringloom.compile.passes.delay_rescales import DelayRescales
from ringloom.compile.passes.fold_constants import FoldConstants
from ringloom.compile.passes.fold_linear_maps import FoldLinearMaps
from ringloom.compile.passes.forecast_resources import ForecastResources
from ringloom.compile.passes.fuse import Fuse
from ringloom.compile.passes.hoist_rotations import HoistRotations
from ringloom.compile.passes.infer_ranges import InferRanges
from ringloom.compile.passes.linearize import Linearize
from ringloom.compile.passes.lower_operations import LowerOperations
from ringloom.compile.passes.narrow_keys import NarrowKeys
from ringloom.compile.passes.pack import Pack
from ringloom.compile.passes.rebalance_products import RebalanceProducts
from ringloom.compile.passes.remove_dead_code import RemoveDeadCode
from ringloom.compile.passes.select_parameters import SelectParameters
from ringloom.compile.passes.share_subexpressions import ShareSubexpressions

__all__ = [
    "ApproximateActivations",
    "AssignImplementations",
    "AssignScales",
    "DelayRescales",
    "FoldConstants",
    "FoldLinearMaps",
    "ForecastResources",
    "Fuse",
    "HoistRotations",
    "InferRanges",
    "Linearize",
    "LowerOperations",
    "NarrowKeys",
    "Pack",
    "RebalanceProducts",
    "RemoveDeadCode",
    "SelectParameters",
    "ShareSubexpressions",
]
