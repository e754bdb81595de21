"""Callbacks around `os.fork`, on the platforms that have it."""

import os
from collections.abc import Callable

Callback = Callable[[], object]


def at_fork(*, before: Callback | None = None, after_in_child: Callback | None = None) -> None:
    """Register the callbacks. A platform that cannot fork never needs them."""
    if not hasattr(os, "register_at_fork"):
        return
    if before:
        os.register_at_fork(before=before)
    if after_in_child:
        os.register_at_fork(after_in_child=after_in_child)
