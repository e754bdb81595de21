"""What the executables on one device can share."""

import hashlib
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from ringloom.config import CkksConfig
from ringloom.config.arguments import as_device

__all__ = ["CkksDeviceResources"]

WORKSPACE_KEY = "resources"

T = TypeVar("T")


class CkksDeviceResources:
    """The encoded constants of one parameter set on one device. It holds no key.

    Compilations prepared with the same resources encode each weight once, for as long as one of
    their executables lives, so a server holds one copy for all its clients.
    """

    def __init__(self, *, config: Any, device: torch.device | str = "cpu") -> None:
        self.config = CkksConfig.parse(config)
        self.device = as_device(device)
        self._encoded: weakref.WeakValueDictionary[object, Any] = weakref.WeakValueDictionary()

    def _constant(self, message: Any, form: object, make: Callable[[], T]) -> T:
        """Return what is kept for this message and form: a tensor, or a Residency's entry."""
        digest = hashlib.sha256(message.tobytes()).digest()
        key = digest, message.shape, message.dtype, form
        constant: T | None = self._encoded.get(key)
        if constant is None:
            constant = self._encoded.setdefault(key, make())
        return constant

    def __reduce__(self) -> tuple[Any, ...]:
        return _empty_resources, (self.config, self.device)

    def __repr__(self) -> str:
        return f"<CkksDeviceResources for {self.config} on {self.device}>"


def _empty_resources(config: CkksConfig, device: torch.device) -> CkksDeviceResources:
    return CkksDeviceResources(config=config, device=device)
