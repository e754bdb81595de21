"""Keeps Ringloom's cleartext tensors on the CPU, even after `torch.set_default_device`."""

import contextlib
from collections.abc import Iterator

import torch


@contextlib.contextmanager
def on_host() -> Iterator[None]:
    """Set torch's default device to the CPU, inside a `with` block or a decorated function."""
    is_host = torch.get_default_device().type == "cpu"
    with contextlib.nullcontext() if is_host else torch.device("cpu"):
        yield
