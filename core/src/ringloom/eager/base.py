"""The state that the parts of an Engine share."""

from typing import Any

import torch

from ringloom.backend import OperationBackend
from ringloom.config import CkksConfig
from ringloom.config.arguments import as_device, as_integer
from ringloom.eager.dispatch import Dispatcher
from ringloom.errors import StateError
from ringloom.values.sampling import Sampler
from ringloom.values.storage import Resident
from ringloom.values.types import Axes, Domain, IntegerType, NoiseType, PolyType, Primes
from ringloom.values.value import Value, common_owner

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
        self._dispatcher = Dispatcher(self.config, backend)
        self._sampler = Sampler(self.config, seed)
        self._home = torch.device("cpu")

    @property
    def backend(self) -> OperationBackend:
        return self._dispatcher.backend

    def _expect(self, context: str, value: Any, *kinds: type[Value[Any]]) -> None:
        if not isinstance(value, kinds):
            expected = " or ".join(kind.__name__ for kind in kinds)
            raise StateError(f"{context}: expected a {expected}, found {type(value).__name__}")
        common_owner(self.config, [value], context)

    def _device(self, device: Device, key: Value[Any] | None = None) -> torch.device:
        """A factory's device: the one that is asked for, else its key's, else the Engine's."""
        if device is not None:
            return as_device(device)
        return self._home if key is None else key.device

    def _integers(
        self, words: torch.Tensor, device: torch.device, kind: type[IntegerType] = NoiseType
    ) -> Value[IntegerType]:
        integers = kind(tuple(words.shape[:-2]), words.shape[-2])
        return Value(self.config, integers, Resident(words.to(device)))

    def _uniform(self, axes: Axes, primes: Primes, device: torch.device) -> Value[PolyType]:
        data, seeds = self._sampler.uniform(axes, primes)
        uniform = PolyType(axes, primes, Domain.NTT)
        return Value(self.config, uniform, Resident(data.to(device)), None, seeds)
