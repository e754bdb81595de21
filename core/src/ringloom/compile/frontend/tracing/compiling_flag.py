"""Makes `torch.compiler.is_compiling()` true while capturing a function that has a public input.

That flag is how a model learns that its inputs have no values, and `torch.export` sets it too.
Without the flag, Hugging Face's models and torch's `TransformerEncoder` read the values of their
attention mask, to see whether they can take a faster path. If the mask is an input, it has no
values during capture, so that read would be refused.
"""

import contextlib
import threading
from collections.abc import Iterator

import torch


class _Flag:
    """Counts the running captures that need torch's flag, which all threads of a process share.

    The first capture sets the flag, and the last one to end restores its earlier value.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._captures = 0
        self._earlier_value = False

    @contextlib.contextmanager
    def raised(self) -> Iterator[None]:
        with self._lock:
            if not self._captures:
                self._earlier_value = torch.compiler._is_compiling_flag
            self._captures += 1
            torch.compiler._is_compiling_flag = True
        try:
            yield
        finally:
            with self._lock:
                self._captures -= 1
                if not self._captures:
                    torch.compiler._is_compiling_flag = self._earlier_value


_FLAG = _Flag()


def compiling_flag_raised(has_public_input: bool) -> contextlib.AbstractContextManager[None]:
    """Return a context in which the flag is set, if the function has a public input.

    The flag is needed only if an attention mask is an input, and such an input must be public.
    For other functions the context does nothing, because setting the flag affects all threads.
    """
    return _FLAG.raised() if has_public_input else contextlib.nullcontext()
