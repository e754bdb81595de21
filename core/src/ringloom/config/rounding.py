"""Checks that the current thread rounds floats to nearest, as scales and encodings assume."""

import sys

from ringloom.errors import StateError


def check_rounding(context: str) -> None:
    """Raise a `StateError` if this thread's rounding mode was changed, as by C's `fesetround`.

    `context` names the caller at the start of the error message.
    """
    # With a literal here, Python would compute the sums below at compile time.
    tiny = sys.float_info.epsilon / 16
    if 1.0 + tiny != 1.0 or 1.0 - tiny != 1.0:
        raise StateError(
            f"{context}: this thread's floating-point rounding mode is not to-nearest, so scales "
            "and encodings would differ from those of other threads. Call "
            "fesetround(FE_TONEAREST) first"
        )
