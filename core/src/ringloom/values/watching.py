"""A hook that lets a plugin observe what a calculation does while it runs.

The CUDA graph plugin uses it to learn which memory a graph must keep alive, and to refuse steps
that a graph cannot replay.
"""

import contextlib
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Protocol

import torch


class Watcher(Protocol):
    """Receives events inside a `watching` block.

    Each method is called before its event happens, and may raise an exception to prevent it.
    """

    def on_call(self, call: object, inputs: Sequence[torch.Tensor]) -> None:
        """A linked Program is about to run on `inputs`.

        `call` is an opaque object. A reference to it keeps that Program's constants and precomputed
        tables alive.
        """

    def on_overwrite(self, data: torch.Tensor) -> None:
        """An in-place method, such as `Engine.add_`, is about to change the tensor `data`."""

    def on_randomness(self) -> None:
        """Random numbers are about to be drawn, as for a key or an encryption."""

    def on_host_step(self, action: str) -> None:
        """Data is about to pass through the CPU. `action` says how, as in "encodes a message"."""


active_watcher: ContextVar[Watcher | None] = ContextVar("active_watcher", default=None)


@contextlib.contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    """Report the events inside the `with` block to `watcher`. Other threads are not watched."""
    token = active_watcher.set(watcher)
    try:
        yield
    finally:
        active_watcher.reset(token)
