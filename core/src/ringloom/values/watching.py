"""Lets a runner see what a calculation touches while it runs."""

import contextlib
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Protocol

import torch


class Watcher(Protocol):
    """Each method is called before the event, and may raise to prevent it."""

    def on_call(self, call: object, inputs: Sequence[torch.Tensor]) -> None:
        """A linked Program runs. While `call` lives, so do its constants and tables."""

    def on_overwrite(self, data: torch.Tensor) -> None:
        """An in-place method changes `data`."""

    def on_randomness(self) -> None:
        """A key or an encryption draws randomness."""

    def on_host_step(self, action: str) -> None:
        """Data passes through the host, as in "encodes a message"."""


active_watcher: ContextVar[Watcher | None] = ContextVar("active_watcher", default=None)


@contextlib.contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    token = active_watcher.set(watcher)
    try:
        yield
    finally:
        active_watcher.reset(token)
