"""The steps of linking for one device: select the kernels, and then plan the buffers."""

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
    """Links Programs of one parameter set for one device.

    `registry` has the backends to ask, and `workspace` the live objects that they may use.
    `constants` encodes the Programs' messages, through the workspace's CkksDeviceResources if it
    has one.
    """

    def __init__(
        self,
        registry: Registry,
        workspace: Mapping[str, Any],
        config: CkksConfig,
        device: torch.device,
    ) -> None:
        _use_one_thread_after_fork()
        self.registry = registry
        self.workspace = workspace
        self.config = config
        self.device = device
        resources = workspace.get(WORKSPACE_KEY) or CkksDeviceResources(
            config=config, device=device
        )
        if (resources.config, resources.device) != (config, device):
            raise LinkError(
                f"{resources} cannot serve {config} on {device}. Give "
                "prepare_material_bindings resources for those parameters and that device"
            )
        embeddings = OperationCache(functools.partial(_link_embedding, registry, workspace))
        self.constants = Constants(resources, embeddings, functools.partial(_allocate, registry))

    @property
    def memory_backend(self) -> Backend:
        """The device's preferred backend, which allocates the results that no backend computes."""
        return self.registry.serving(self.device)[0]

    def schedule(
        self, program: Program, tensors: Mapping[str, torch.Tensor], overwrite_first: bool = False
    ) -> tuple[Schedule, Manifest]:
        """Return the Schedule that computes `program`, and the Manifest of the choices made.

        `tensors` has the bound tensor of each material, by symbol. With `overwrite_first`, a run
        may reuse the first input's memory for a result, as the Engine's in-place methods need.
        """
        selector = Selector(self.config, self.registry, self.device, self.workspace)
        selection = selector.select_kernels(program)
        materials = {symbol: with_unit_stride(resolved(data)) for symbol, data in tensors.items()}
        planner = Planner(selection, self.device, self.memory_backend.allocate, self.constants)
        schedule = planner.plan(materials, overwrite_first)
        return schedule, Manifest(self.device, selection.choices, schedule.peak_bytes)


def link_plainly(
    registry: Registry,
    workspace: Mapping[str, Any],
    compilation: Compilation,
    overwrite_first: bool = False,
) -> Executable:
    """Link a Compilation to the backends, ignoring any runner, Residency or sharding.

    With `overwrite_first`, a run may reuse the first input's memory for a result.
    """
    program, bindings = compilation.program, checked_bindings(compilation)
    linker = Linker(registry, workspace, program.config, bindings.device)
    schedule, manifest = linker.schedule(program, bindings.tensors, overwrite_first)
    return Executable(program, manifest, schedule, bindings.key_id, compilation.interface)


def _link_embedding(
    registry: Registry, workspace: Mapping[str, Any], compilation: Compilation
) -> Executable:
    """Link the one-operation Program with which `Constants` finishes an encoding."""
    # The workspace's resources are for the full ring, and this Program may be in a subring.
    without_resources = {name: value for name, value in workspace.items() if name != WORKSPACE_KEY}
    return link_plainly(registry, without_resources, compilation)


def _allocate(
    registry: Registry,
    shape: tuple[int, ...],
    dtype: torch.dtype,
    device: torch.device,
    secret: bool,
) -> torch.Tensor:
    """Allocate through the device's preferred backend, which is looked up on each call."""
    return registry.serving(device)[0].allocate(shape, dtype, device, secret)


@functools.cache
def _use_one_thread_after_fork() -> None:
    """Make every forked child run torch on one thread. Only the first call registers the callback.

    OpenMP's threads do not survive a fork, so a child that waited for them would hang.
    """
    at_fork(after_in_child=lambda: torch.set_num_threads(1))
