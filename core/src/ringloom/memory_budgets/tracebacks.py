"""Makes a traceback let go of the tensors in its frames.

An interactive prompt keeps the last traceback, and a program may keep any exception. A tensor in
one of its frames cannot be evicted, and could leave the next run without room.
"""

import gc
import traceback
from types import TracebackType


def release_frames(error: BaseException, handled_before: BaseException | None) -> None:
    """Free the finished frames of `error`, and of the exceptions that led to it.

    `handled_before` is the exception that the caller was handling, which is left as it is.
    """
    link: BaseException | None = error
    while link is not None and link is not handled_before:
        if isinstance(link, Exception):
            traceback.clear_frames(link.__traceback__)  # which keeps the files and line numbers
        else:
            # An interrupt can land in any frame, and clearing one would not free its closure.
            link.__traceback__ = None
        link = link.__context__


def release_stray_tensors() -> None:
    """Collect garbage, and free the finished frames that any traceback has inside Ringloom.

    This finds what `release_frames` has missed: a call that failed outside any turn, and a cleanup
    that a second interrupt cut short. It is slow, so it is the last thing to try before an error.
    """
    for item in gc.get_objects():
        if type(item) is TracebackType and _is_ours(item):
            for frame, _ in traceback.walk_tb(item):
                if gc.is_tracked(frame):  # which a running or suspended frame is not
                    frame.clear()
    gc.collect()


def _is_ours(link: TracebackType) -> bool:
    return str(link.tb_frame.f_globals.get("__name__")).startswith("ringloom.")
