"""`OperationBackend`, the public entry point of linking, and the stages that a Server reuses."""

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
    """Links Programs into Executables, with a chosen set of backends and runners.

    `backends` lists backends and runners in order of preference, by name or as objects, as in
    `OperationBackend(["cudagraph", "cuda"])`. If it lists no backend, the installed ones are
    used in order of priority, except for fallback backends that are not needed. A runner is used
    only if it is listed.

    `workspace` is a dict of live objects that the backends can read. Ringloom itself looks in it
    for a Residency under "residency", and for a Sharding under "sharding".

    The attribute `workspace` is a copy of that dict. The attribute `registry` has the plugins in
    use: `registry.implementations` lists the operations that each backend offers.
    """

    def __init__(
        self,
        backends: Iterable[str | Backend | Runner] | str | None = None,
        *,
        workspace: Mapping[str, Any] | None = None,
    ) -> None:
        if backends is None:
            backends = []
        elif isinstance(backends, str):
            backends = [backends]
        choices = as_items(backends, "backends")
        if not all(isinstance(choice, str | Backend | Runner) for choice in choices):
            raise ParameterError(
                f"backends must be names, such as ['cpu'], or Backend or Runner objects; found "
                f"{choices}"
            )
        self.registry = Registry(choices)
        self.workspace = dict(workspace or {})
        for key in (RESIDENCY_KEY, SHARDING_KEY):
            placer_in(self.workspace, key)  # This raises for an item of the wrong class.
        for key, item in self.workspace.items():
            if isinstance(item, Placer) and key != item.workspace_key:
                raise ParameterError(
                    f"workspace[{key!r}] is a {type(item).__name__}, which belongs under "
                    f"{item.workspace_key!r}"
                )

    def link(self, compilation: Compilation | Program, *, strict: bool = False) -> Executable:
        """Return an Executable for a fully bound Compilation, or a Program with no materials.

        Linking chooses a kernel for every operation, encodes the weights and plans the buffers. The
        device is that of the bound keys, or else `compilation.device`. A MaterialError reports a
        missing or unsuitable key or weight, and a LinkError an operation that no backend can run.

        A ciphertext from a Client records which input of which model it was encrypted for. If it is
        passed as another input, `run` gives a PurposeWarning. With `strict`, `run` raises a
        StateError instead.
        """
        if isinstance(compilation, Program):
            compilation = Compilation(compilation)
        if not isinstance(compilation, Compilation):
            raise ParameterError(
                f"link: expected a Compilation, found {type(compilation).__name__}"
            )
        workspace_for(self, compilation)  # This raises for a Program that is not lowered.
        parts = [link_without_runners(self, part) for part in block_compilations(compilation)]
        bindings = {symbol: data for part in parts for symbol, data in part.bindings.items()}
        kept = replace(compilation, material_bindings=bindings)
        return finish_linking(self, kept, parts, OnMismatch.of(strict))

    def diagnostics(
        self, operation: Node | Operation | str, *, device: torch.device | str = "cpu"
    ) -> tuple[str, ...]:
        """Return the reasons why an operation would not link on `device`, or `()` if it would.

        `operation` is best given as a node of `program.operations`. It may also be an operation or
        an operation's name. The operand types are then unknown, so the only check is that some
        backend lists the operation, or that Ringloom can expand it or run it without a backend.
        """
        try:
            target = as_device(device)
            if isinstance(operation, Node):
                program = _program_of(operation)
                Selector(program.config, self.registry, target, self.workspace).select_kernels(
                    program
                )
                return ()
            found = find_operation(operation) if isinstance(operation, str) else operation
            listed = any(found.name in b.kernels for b in self.registry.serving(target))
            usable = listed or found.expansion or run_by_core(found)
            return () if usable else (f"no backend takes {found.name} on {target}",)
        except (LinkError, ParameterError) as error:
            return (str(error),)


def workspace_for(backend: OperationBackend, compilation: Compilation) -> dict[str, Any]:
    """Return the backend's workspace merged with the Compilation's, whose items take precedence.

    Raise a LinkError if the Program has not been lowered to CKKS operations.
    """
    program = compilation.program
    if not program.config or any(map(is_encrypted_tensor, program.input_refs)):
        remedy = advice(python="Run fc.lower first", command="Its author must compile it first")
        raise LinkError(f"the Program has not been lowered to CKKS operations. {remedy}")
    return backend.workspace | compilation.workspace


def link_without_runners(backend: OperationBackend, compilation: Compilation) -> Executable:
    """Link under the workspace's Residency or sharding, if it has one, but apply no runner."""
    workspace = workspace_for(backend, compilation)
    if placer := active_placer(workspace):
        return placer.link_placed(backend.registry, workspace, compilation, eager=False)
    executable = link_plainly(backend.registry, workspace, compilation)
    return replace(executable, bindings=checked_tensors(compilation))


def finish_linking(
    backend: OperationBackend,
    compilation: Compilation,
    parts: list[Executable],
    on_mismatch: OnMismatch,
) -> Executable:
    """Wrap each linked part in the backend's runners, and return the Executable for the user.

    `parts` has an Executable for each result of `block_compilations`, so only a model of tables has
    more than one. The result remembers `backend` and `compilation`, so that it can be pickled.
    """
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
    """Wrap an executable in each runner, so that the first one listed is outermost.

    The field `stored` is cleared, or `run` would use that function and bypass the runner's `call`.
    """
    for runner in reversed(backend.registry.runners):
        executable = replace(runner.wrap(executable), stored=None)
        runners = (runner.name, *executable.manifest.runners)
        executable = replace(executable, manifest=replace(executable.manifest, runners=runners))
    return executable


def _program_of(node: Node) -> Program:
    """Return a Program that consists of `node` alone."""
    builder = Builder(node.config)
    return builder.finish(builder.copy(node, builder.input("operands", list(node.operand_types))))
