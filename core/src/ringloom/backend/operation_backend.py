"""The linker's public face."""

import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from ringloom.backend.bindings import checked_bindings
from ringloom.backend.ckks import WORKSPACE_KEY, CkksDeviceResources
from ringloom.backend.constants import Constants
from ringloom.backend.contract import Backend, Runner
from ringloom.backend.executable import Executable
from ringloom.backend.manifest import Manifest
from ringloom.backend.planner import Planner
from ringloom.backend.registry import Registry
from ringloom.backend.selection import Selector, run_by_core
from ringloom.config import CkksConfig
from ringloom.config.arguments import as_device, as_items
from ringloom.errors import LinkError, ParameterError
from ringloom.ir import Builder, Compilation, Node, Program
from ringloom.ir.graph import is_encrypted_tensor
from ringloom.ir.operation import Operation, find_operation
from ringloom.values.types import ValueType


class OperationBackend:
    """Links Programs to the installed plugins.

    `backends` lists backends and runners in order of preference, by name or as objects. If it has
    no backend, all installed ones are used, by priority. `workspace` holds live objects for them.
    """

    def __init__(
        self,
        backends: Iterable[str | Backend | Runner] | str | None = None,
        *,
        workspace: Mapping[str, Any] | None = None,
    ) -> None:
        listed = [backends] if isinstance(backends, str) else () if backends is None else backends
        choices = as_items(listed, "backends")
        if not all(isinstance(choice, str | Backend | Runner) for choice in choices):
            raise ParameterError(f"backends must be names, such as ['cpu']; found {choices}")
        self.registry = Registry(choices)
        self.workspace = dict(workspace or {})

    def link(self, compilation: Compilation | Program) -> Executable:
        """Choose a kernel for every operation, encode the constants and plan the buffers."""
        if isinstance(compilation, Program):
            compilation = Compilation(compilation)
        if not isinstance(compilation, Compilation):
            raise ParameterError(
                f"link: expected a Compilation, found {type(compilation).__name__}"
            )
        executable = link_plainly(self, compilation)
        for runner in reversed(self.registry.runners):
            executable = runner.wrap(executable)
            runners = (runner.name, *executable.manifest.runners)
            executable = replace(executable, manifest=replace(executable.manifest, runners=runners))
        return executable

    def diagnostics(
        self, operation: Node | Operation | str, *, device: torch.device | str = "cpu"
    ) -> tuple[str, ...]:
        """Say why one of `program.operations` would not link on `device`; empty if it would.

        A bare name has no operand types, so for it this tells only whether a backend lists the
        operation or an expansion exists.
        """
        try:
            place = as_device(device)
            if isinstance(operation, Node):
                program = _program_of(operation)
                Selector(program.config, self.registry, place, self.workspace).lower(program)
                return ()
            found = find_operation(operation) if isinstance(operation, str) else operation
            listed = any(found.name in b.kernels for b in self.registry.serving(place))
            usable = listed or found.expansion or run_by_core(found)
            return () if usable else (f"no backend takes {found.name} on {place}",)
        except (LinkError, ParameterError) as error:
            return (str(error),)


def link_operation(
    backend: OperationBackend,
    config: CkksConfig,
    operation: Operation,
    types: Sequence[ValueType],
    attributes: Mapping[str, Any],
    device: torch.device,
    overwrite_first: bool = False,
) -> Executable:
    """Link the Program of one operation, with no runner."""
    builder = Builder(config)
    results = builder.emit(operation, builder.input("operands", list(types)), attributes)
    return link_plainly(
        backend, Compilation(builder.finish(results), device=device), overwrite_first
    )


def link_plainly(
    backend: OperationBackend, compilation: Compilation, overwrite_first: bool = False
) -> Executable:
    _serialize_forks()
    inputs = compilation.program.input_refs
    if not compilation.program.config or any(map(is_encrypted_tensor, inputs)):
        raise LinkError("link: the Program is still one of logical tensors. Run fc.lower first")
    program, bindings = compilation.program, checked_bindings(compilation)
    config, device = program.config, bindings.device
    workspace = backend.workspace | compilation.workspace
    resources = workspace.get(WORKSPACE_KEY) or CkksDeviceResources(config=config, device=device)
    if (resources.config, resources.device) != (config, device):
        raise LinkError(f"link: {resources} cannot serve {config} on {device}")

    constants = Constants(
        resources, functools.partial(link_operation, backend, config, device=device)
    )
    lowered = Selector(config, backend.registry, device, workspace).lower(program)
    allocate = backend.registry.serving(device)[0].allocate
    planner = Planner(lowered, device, allocate, constants)
    schedule = planner.plan(bindings.tensors, overwrite_first)
    manifest = Manifest(device, lowered.choices, schedule.peak_bytes)
    return Executable(program, manifest, schedule, bindings.key_id, compilation.interface)


def _program_of(node: Node) -> Program:
    builder = Builder(node.config)
    return builder.finish(builder.copy(node, builder.input("operands", list(node.operand_types))))


@functools.cache
def _serialize_forks() -> None:
    """OpenMP's threads do not survive a fork, and a child that waits for them hangs."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))
