"""Keeps the work on clear tensors on the host, whatever `torch.set_default_device` has chosen."""

import contextlib
from collections.abc import Iterator

import torch


@contextlib.contextmanager
def on_host() -> Iterator[None]:
    """Make new tensors on the CPU. This also serves as a decorator."""
    is_host = torch.get_default_device().type == "cpu"
    with contextlib.nullcontext() if is_host else torch.device("cpu"):
        yield
