"""Progress bars for work that takes long.

A bar appears on stderr once the work has lasted `DELAY_SECONDS`, and is erased when the work ends.
A bar is drawn only if stderr is a terminal and the work runs in the main thread, so the requests of
a server have none.
"""

import contextlib
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar, TypeVar

from tqdm import tqdm

T = TypeVar("T")

DELAY_SECONDS = 2.0
_REDRAW_SECONDS = 0.2
# A loop with fewer steps than this, as in most eager calls, gets no bar and skips `_can_draw`.
_FEWEST_STEPS = 8


class _NoLock(contextlib.nullcontext[None]):
    """A dummy for tqdm's lock, which never blocks."""

    def acquire(self) -> None:
        pass

    def release(self) -> None:
        pass


class _Bar(tqdm):  # type: ignore[type-arg]
    """A tqdm bar that shares no lock or monitor thread with the process's other bars.

    A KeyboardInterrupt can leave tqdm's global lock held, which would block every later bar in
    another thread.
    """

    monitor_interval = 0
    _lock = _NoLock()
    _instances: ClassVar[weakref.WeakSet[Any]] = weakref.WeakSet()

    @classmethod
    def count_showing(cls) -> int:
        """Return how many bars are open: those of tqdm's other users, and Ringloom's own."""
        return len(super()._instances) + len(cls._instances)  # type: ignore[misc]


def with_progress(steps: Sequence[T], description: str) -> Iterable[T]:
    """Return an iterable over `steps` that shows a progress bar if the loop over it takes long.

    The bar is updated only between steps. Use `stage_progress` if a single step may be slow. A loop
    with fewer than `_FEWEST_STEPS` steps never has a bar.
    """
    if len(steps) < _FEWEST_STEPS or not _can_draw():
        return steps
    return _steps_with_bar(steps, description)


@contextlib.contextmanager
def stage_progress(names: Sequence[str], description: str) -> Iterator[Callable[[int], None]]:
    """Show a progress bar for a series of stages, which are called `names`.

    The context yields a function. Call it with the index of each stage as that stage starts. One
    stage may take minutes, so a background thread keeps drawing the bar, with the stage's name.
    """
    started_stages = [0]  # The last item is the index of the current stage.
    if not names or not _can_draw():
        yield started_stages.append
        return
    finished = threading.Event()

    def draw() -> None:
        if finished.wait(DELAY_SECONDS):
            return
        with _new_bar(description, started_stages[-1], len(names), "{elapsed}{postfix}") as bar:
            while not finished.is_set():
                bar.n = started_stages[-1]
                bar.set_postfix_str(names[bar.n])
                finished.wait(_REDRAW_SECONDS)

    drawer = threading.Thread(target=draw, name="ringloom-progress", daemon=True)
    try:
        drawer.start()
        yield started_stages.append
    finally:
        finished.set()
        if drawer.is_alive():
            drawer.join()


def _steps_with_bar(steps: Sequence[T], description: str) -> Iterator[T]:
    """Yield `steps`, at first without a bar, and with one after `DELAY_SECONDS`."""
    bar_due_at = time.monotonic() + DELAY_SECONDS
    done = 0
    while done < len(steps) and time.monotonic() < bar_due_at:
        yield steps[done]
        done += 1
    if done < len(steps):
        with _new_bar(description, done, len(steps), "{remaining} left") as bar:
            for step in steps[done:]:
                yield step
                bar.update()


def _can_draw() -> bool:
    try:
        is_terminal = sys.stderr.isatty()
    except (AttributeError, ValueError):  # stderr may be None, lack `isatty`, or be closed.
        return False
    return is_terminal and threading.current_thread() is threading.main_thread()


def _new_bar(description: str, done: int, total: int, ending: str) -> Any:
    """Open a bar on the line below any open bars, such as the user's own.

    `ending` is the last part of the line, in the syntax of tqdm's `bar_format`.
    """
    return _Bar(
        desc=description,
        initial=done,
        total=total,
        leave=False,
        position=_Bar.count_showing(),
        mininterval=_REDRAW_SECONDS,
        miniters=1,
        smoothing=0,  # Steps differ greatly in length, so the estimate averages over all of them.
        bar_format="{l_bar}{bar}| {n_fmt}/{total_fmt}, " + ending,
    )
