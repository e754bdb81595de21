"""Registers callbacks for `os.fork` in a way that also works on platforms that cannot fork."""

import os
from collections.abc import Callable

Callback = Callable[[], object]


def at_fork(*, before: Callback | None = None, after_in_child: Callback | None = None) -> None:
    """Call `before` in the parent before each fork, and `after_in_child` in each new child.

    On a platform without `os.fork`, this does nothing.
    """
    if not hasattr(os, "register_at_fork"):
        return
    if before:
        os.register_at_fork(before=before)
    if after_in_child:
        os.register_at_fork(after_in_child=after_in_child)
