"""Named parameter sets."""

from enum import Enum, auto


class Preset(Enum):
    """Ready-made parameter sets with 128-bit security, for `CkksConfig.parse` or an Engine.

    A name gives the number of slots, log2 of the scale, the number of rescales, and the integer
    type of a residue. In every preset, the last depth holds values up to 256 in magnitude.
    """

    slots4096_scale30_depth4_int64 = auto()
    slots4096_scale40_depth2_int64 = auto()
    slots8192_scale30_depth9_int64 = auto()
    slots8192_scale40_depth7_int64 = auto()
    slots8192_scale50_depth5_int64 = auto()
    slots16384_scale30_depth19_int64 = auto()
    slots16384_scale40_depth14_int64 = auto()
    slots16384_scale50_depth11_int64 = auto()
    slots32768_scale40_depth30_int64 = auto()
    slots32768_scale50_depth24_int64 = auto()
    slots65536_scale40_depth60_int64 = auto()
    slots65536_scale50_depth48_int64 = auto()

    slots4096_scale30_depth4_int32 = auto()
    slots8192_scale30_depth9_int32 = auto()
    slots8192_scale50_depth5_int32 = auto()
    slots16384_scale30_depth19_int32 = auto()
    slots16384_scale50_depth11_int32 = auto()
    slots32768_scale30_depth40_int32 = auto()
    slots32768_scale50_depth24_int32 = auto()
    slots65536_scale30_depth40_int32 = auto()
