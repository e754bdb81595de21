"""Links Programs for one device."""

import functools
from collections.abc import Mapping
from typing import Any

import torch

from ringloom.backend.bindings import checked_bindings
from ringloom.backend.ckks import WORKSPACE_KEY, CkksDeviceResources
from ringloom.backend.constants import Constants
from ringloom.backend.contract import Backend
from ringloom.backend.executable import Executable
from ringloom.backend.manifest import Manifest
from ringloom.backend.operation_cache import OperationCache
from ringloom.backend.planner import Planner
from ringloom.backend.registry import Registry
from ringloom.backend.schedule import Schedule, with_unit_stride
from ringloom.backend.selection import Selector
from ringloom.config import CkksConfig
from ringloom.errors import LinkError
from ringloom.forking import at_fork
from ringloom.ir import Compilation, Program
from ringloom.values.provenance import resolved


class Linker:
    def __init__(
        self,
        registry: Registry,
        workspace: Mapping[str, Any],
        config: CkksConfig,
        device: torch.device,
    ) -> None:
        _serialize_forks()
        self.registry, self.workspace = registry, workspace
        self.config, self.device = config, device
        resources = workspace.get(WORKSPACE_KEY) or CkksDeviceResources(
            config=config, device=device
        )
        if (resources.config, resources.device) != (config, device):
            raise LinkError(f"link: {resources} cannot serve {config} on {device}")
        embeddings = OperationCache(functools.partial(_link_embedding, registry, workspace))
        self.constants = Constants(resources, embeddings, functools.partial(_allocate, registry))

    @property
    def allocating(self) -> Backend:
        """The backend whose memory the device's buffers come from."""
        return self.registry.serving(self.device)[0]

    def schedule(
        self, program: Program, tensors: Mapping[str, torch.Tensor], overwrite_first: bool = False
    ) -> tuple[Schedule, Manifest]:
        lowered = Selector(self.config, self.registry, self.device, self.workspace).lower(program)
        materials = {symbol: with_unit_stride(resolved(data)) for symbol, data in tensors.items()}
        planner = Planner(lowered, self.device, self.allocating.allocate, self.constants)
        schedule = planner.plan(materials, overwrite_first)
        return schedule, Manifest(self.device, lowered.choices, schedule.peak_bytes)


def link_plainly(
    registry: Registry,
    workspace: Mapping[str, Any],
    compilation: Compilation,
    overwrite_first: bool = False,
) -> Executable:
    """Link with no runner, no Residency and no sharding."""
    program, bindings = compilation.program, checked_bindings(compilation)
    linker = Linker(registry, workspace, program.config, bindings.device)
    schedule, manifest = linker.schedule(program, bindings.tensors, overwrite_first)
    return Executable(program, manifest, schedule, bindings.key_id, compilation.interface)


def _link_embedding(
    registry: Registry, workspace: Mapping[str, Any], compilation: Compilation
) -> Executable:
    # The ring may be a subring, which the workspace's resources do not serve.
    plain = {name: value for name, value in workspace.items() if name != WORKSPACE_KEY}
    return link_plainly(registry, plain, compilation)


def _allocate(
    registry: Registry,
    shape: tuple[int, ...],
    dtype: torch.dtype,
    device: torch.device,
    secret: bool,
) -> torch.Tensor:
    return registry.serving(device)[0].allocate(shape, dtype, device, secret)


@functools.cache
def _serialize_forks() -> None:
    """OpenMP's threads do not survive a fork, and a child that waits for them hangs."""
    at_fork(after_in_child=lambda: torch.set_num_threads(1))
