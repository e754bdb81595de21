"""The state that the parts of an Engine share."""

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
        self._home = torch.device("cpu")

    @property
    def backend(self) -> OperationBackend:
        return self.dispatcher.backend

    def _device(self, device: Device, key: Value[Any] | None = None) -> torch.device:
        """A factory's device: the one that is asked for, else its key's, else the Engine's."""
        if device is not None:
            return as_device(device)
        return self._home if key is None else key.device
