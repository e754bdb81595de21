"""Makes `torch.compiler.is_compiling()` true during a capture, as `torch.export` does.

That is how a model learns that its inputs have no values. Hugging Face's models and torch's
`TransformerEncoder` then stop reading a mask to look for a shortcut.
"""

import contextlib
import threading
from collections.abc import Iterator

import torch


class _Flag:
    """torch has one flag for the process, so it stays up until the last capture ends."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._captures = 0
        self._before = False

    @contextlib.contextmanager
    def raised(self) -> Iterator[None]:
        with self._lock:
            if not self._captures:
                self._before = torch.compiler._is_compiling_flag
            self._captures += 1
            torch.compiler._is_compiling_flag = True
        try:
            yield
        finally:
            with self._lock:
                self._captures -= 1
                if not self._captures:
                    torch.compiler._is_compiling_flag = self._before


_FLAG = _Flag()


def announced(has_public_input: bool) -> contextlib.AbstractContextManager[None]:
    """Other threads see the flag too, so it is raised only if an input can be a mask."""
    return _FLAG.raised() if has_public_input else contextlib.nullcontext()
