"""The base class that holds the state of an Engine."""

from typing import Any

import torch

from ringloom.backend import OperationBackend
from ringloom.config import CkksConfig
from ringloom.config.arguments import as_device, as_integer
from ringloom.eager.dispatch import Dispatcher
from ringloom.values.sampling import Sampler
from ringloom.values.value import Value

Device = torch.device | str | None


class EngineBase:
    """The parameters, dispatcher and random sampler that all of an Engine's methods use.

    The Engine's methods are divided among `KeyGeneration`, `Encryption` and `Engine`, which all
    derive from this class. `Engine` documents the constructor's arguments.
    """

    def __init__(
        self,
        config: Any,
        *,
        backend: OperationBackend | None = None,
        insecure_seed: int | None = None,
    ) -> None:
        self.config = CkksConfig.parse(config)
        seed = None if insecure_seed is None else as_integer(insecure_seed, "insecure_seed")
        self.dispatcher = Dispatcher(self.config, backend)
        self.sampler = Sampler(self.config, seed)
        self._default_device = torch.device("cpu")

    @property
    def backend(self) -> OperationBackend:
        """The `OperationBackend` whose plugins run this Engine's operations."""
        return self.dispatcher.backend

    def _device_for(self, device: Device, key: Value[Any] | None = None) -> torch.device:
        """Return a new value's device: `device`, or else `key.device`, or else the default."""
        if device is not None:
            return as_device(device)
        return self._default_device if key is None else key.device
