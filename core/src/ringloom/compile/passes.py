"""The compiler's passes, from which `default_pipeline()` and custom pipelines are made.

Each pass is a class. Calling an instance on a Compilation returns the next Compilation and a
`Report`. `Pack` and the passes from the `tensor` subpackage leave a Program unchanged if it is
already packed or has no encrypted tensors.
"""

from ringloom.compile.ckks.assign_scales import AssignScales
from ringloom.compile.ckks.delay_rescales import DelayRescales
from ringloom.compile.ckks.forecast_resources import ForecastResources
from ringloom.compile.ckks.fuse import Fuse
from ringloom.compile.ckks.hoist_rotations import HoistRotations
from ringloom.compile.ckks.merge_transforms import MergeTransforms
from ringloom.compile.ckks.narrow_keys import NarrowKeys
from ringloom.compile.general.assign_implementations import AssignImplementations
from ringloom.compile.general.lower_operations import LowerOperations
from ringloom.compile.general.remove_dead_code import RemoveDeadCode
from ringloom.compile.general.share_subexpressions import ShareSubexpressions
from ringloom.compile.levels.select_parameters import SelectParameters
from ringloom.compile.packing.pack import Pack
from ringloom.compile.tensor.approximate_activations import ApproximateActivations
from ringloom.compile.tensor.expand_softmax import ExpandSoftmax
from ringloom.compile.tensor.fold_constants import FoldConstants
from ringloom.compile.tensor.fold_linear_maps import FoldLinearMaps
from ringloom.compile.tensor.infer_ranges import InferRanges
from ringloom.compile.tensor.linearize import Linearize
from ringloom.compile.tensor.normalize_features import NormalizeFeatures
from ringloom.compile.tensor.rebalance_products import RebalanceProducts

__all__ = [
    "ApproximateActivations",
    "AssignImplementations",
    "AssignScales",
    "DelayRescales",
    "ExpandSoftmax",
    "FoldConstants",
    "FoldLinearMaps",
    "ForecastResources",
    "Fuse",
    "HoistRotations",
    "InferRanges",
    "Linearize",
    "LowerOperations",
    "MergeTransforms",
    "NarrowKeys",
    "NormalizeFeatures",
    "Pack",
    "RebalanceProducts",
    "RemoveDeadCode",
    "SelectParameters",
    "ShareSubexpressions",
]
