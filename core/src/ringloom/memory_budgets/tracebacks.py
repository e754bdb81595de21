"""Clearing of tracebacks, so that their frames do not keep tensors alive.

An interactive prompt keeps the last traceback, and a program may keep any exception. A tensor that
a traceback's frame refers to cannot be evicted, and could leave the next run without room.
"""

import gc
import traceback
from types import TracebackType


def release_frames(error: BaseException, handled_before: BaseException | None) -> None:
    """Drop the local variables of the finished frames of `error` and of its chained exceptions.

    The walk along `__context__` stops at `handled_before`. That is the exception that the caller
    was already handling, and it is left as it is.
    """
    link: BaseException | None = error
    while link is not None and link is not handled_before:
        if isinstance(link, Exception):
            traceback.clear_frames(link.__traceback__)  # File names and line numbers remain.
        else:
            # An interrupt can land in any frame, including one whose closure holds a tensor.
            # Clearing a frame does not free its closure, so the whole traceback is dropped.
            link.__traceback__ = None
        link = link.__context__


def release_stray_tensors() -> None:
    """Clear the finished frames of all tracebacks that pass through Ringloom, and collect garbage.

    This catches what `release_frames` has missed: a call that failed while it held no TurnLock, and
    a cleanup that a second interrupt cut short. It scans the whole heap, so it is only a last
    resort before reporting that there is no room.
    """
    for item in gc.get_objects():
        if type(item) is TracebackType and _is_in_ringloom(item):
            for frame, _ in traceback.walk_tb(item):
                if gc.is_tracked(frame):  # The collector tracks only frames that have finished.
                    frame.clear()
    gc.collect()


def _is_in_ringloom(link: TracebackType) -> bool:
    return str(link.tb_frame.f_globals.get("__name__")).startswith("ringloom.")
