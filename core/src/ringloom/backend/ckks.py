"""`CkksDeviceResources`, through which the executables on one device share encoded weights."""

from typing import Any

import torch

from ringloom.backend.encoding_cache import EncodingCache
from ringloom.config import CkksConfig
from ringloom.config.arguments import as_device

__all__ = ["CkksDeviceResources"]

# The key under which a workspace holds its CkksDeviceResources.
WORKSPACE_KEY = "resources"


class CkksDeviceResources:
    """A cache of encoded weights, for one parameter set on one device.

    Pass the same object as `resources` to `prepare_material_bindings` for several Compilations.
    Linking then encodes each distinct weight once, and the executables share the result for as long
    as any of them lives. A server thus keeps one copy of a model for all its clients. The cache
    holds no key, and a pickled copy arrives empty.

    `config` is anything that `CkksConfig.parse` accepts, and `device` is where the Compilations
    will run. Both are kept as attributes.
    """

    def __init__(self, *, config: Any, device: torch.device | str = "cpu") -> None:
        self.config = CkksConfig.parse(config)
        self.device = as_device(device)
        self.encoding_cache = EncodingCache()

    def __reduce__(self) -> tuple[Any, ...]:
        return _empty_resources, (self.config, self.device)

    def __repr__(self) -> str:
        return f"<CkksDeviceResources for {self.config} on {self.device}>"


def _empty_resources(config: CkksConfig, device: torch.device) -> CkksDeviceResources:
    return CkksDeviceResources(config=config, device=device)
