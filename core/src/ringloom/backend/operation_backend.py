"""The linker's public face."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import torch

from ringloom.backend.bindings import checked_tensors
from ringloom.backend.contract import Backend, Runner
from ringloom.backend.executable import Executable
from ringloom.backend.linker import link_plainly
from ringloom.backend.placement import RESIDENCY_KEY, SHARDING_KEY, Placer, active_placer, placer_in
from ringloom.backend.registry import Registry
from ringloom.backend.relinking import LinkedFrom
from ringloom.backend.selection import Selector, run_by_core
from ringloom.backend.tables import TableExecutable, block_compilations
from ringloom.config.arguments import as_device, as_items
from ringloom.errors import LinkError, ParameterError, advice
from ringloom.ir import Builder, Compilation, Node, Program
from ringloom.ir.graph import is_encrypted_tensor
from ringloom.ir.operation import Operation, find_operation
from ringloom.values.purpose import OnMismatch


class OperationBackend:
    """Links Programs to the installed plugins.

    `backends` lists backends and runners in order of preference, by name or as objects. If it has
    no backend, all installed ones are used, by priority. `workspace` holds live objects for them,
    and may have a "residency" and a "sharding".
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
        for key in (RESIDENCY_KEY, SHARDING_KEY):
            placer_in(self.workspace, key)
        for key, item in self.workspace.items():
            if isinstance(item, Placer) and key != item.workspace_key:
                raise ParameterError(f"workspace[{key!r}] belongs under {item.workspace_key!r}")

    def link(self, compilation: Compilation | Program, *, strict: bool = False) -> Executable:
        """Choose a kernel for every operation, encode the constants and plan the buffers.

        With `strict`, `run` refuses a request that was made as another input, which otherwise
        gives a PurposeWarning.
        """
        if isinstance(compilation, Program):
            compilation = Compilation(compilation)
        if not isinstance(compilation, Compilation):
            raise ParameterError(
                f"link: expected a Compilation, found {type(compilation).__name__}"
            )
        workspace_for(self, compilation)
        parts = [link_without_runners(self, part) for part in block_compilations(compilation)]
        bindings = {symbol: data for part in parts for symbol, data in part.bindings.items()}
        kept = replace(compilation, material_bindings=bindings)
        return finish_linking(self, kept, parts, OnMismatch.of(strict))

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


def workspace_for(backend: OperationBackend, compilation: Compilation) -> dict[str, Any]:
    """Return the workspace in which a Compilation links, if it is ready to."""
    program = compilation.program
    if not program.config or any(map(is_encrypted_tensor, program.input_refs)):
        remedy = advice(python="Run fc.lower first", command="Its author must compile it first")
        raise LinkError(f"link: the Program is still one of logical tensors. {remedy}")
    return backend.workspace | compilation.workspace


def link_without_runners(backend: OperationBackend, compilation: Compilation) -> Executable:
    """Link with the Residency or the sharding, and with no runner."""
    workspace = workspace_for(backend, compilation)
    if placer := active_placer(workspace):
        return placer.link_placed(backend.registry, workspace, compilation, False)
    executable = link_plainly(backend.registry, workspace, compilation)
    return replace(executable, bindings=checked_tensors(compilation))


def finish_linking(
    backend: OperationBackend,
    compilation: Compilation,
    parts: list[Executable],
    on_mismatch: OnMismatch,
) -> Executable:
    """Give each part to the runners. A model of tables has a part for each kind of block."""
    parts = [_with_runners(backend, part) for part in parts]
    is_table = compilation.interface and compilation.interface.blocks
    executable = TableExecutable.of(compilation, parts) if is_table else parts[0]
    kept = replace(compilation, workspace=dict(compilation.workspace))
    return replace(
        executable,
        on_mismatch=on_mismatch,
        bindings=dict(compilation.material_bindings),
        linked_from=LinkedFrom(backend, kept, executable.call),
    )


def _with_runners(backend: OperationBackend, executable: Executable) -> Executable:
    for runner in reversed(backend.registry.runners):
        executable = replace(runner.wrap(executable), stored=None)
        runners = (runner.name, *executable.manifest.runners)
        executable = replace(executable, manifest=replace(executable.manifest, runners=runners))
    return executable


def _program_of(node: Node) -> Program:
    builder = Builder(node.config)
    return builder.finish(builder.copy(node, builder.input("operands", list(node.operand_types))))
