"""The check that a thread rounds floats to nearest, which scales and encodings depend on."""

import sys

from ringloom.errors import StateError


def check_rounding(context: str) -> None:
    """Refuse a thread whose rounding mode was changed, as `fesetround` does."""
    tiny = sys.float_info.epsilon / 16  # no literal, which the compiler would fold into the sums
    if 1.0 + tiny != 1.0 or 1.0 - tiny != 1.0:
        raise StateError(
            f"{context}: this thread's floating-point rounding mode is not to-nearest, so scales "
            "and encodings would differ from those of other threads. Call "
            "fesetround(FE_TONEAREST) first"
        )
