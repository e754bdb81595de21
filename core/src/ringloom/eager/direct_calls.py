"""Runs one operation at a time on values whose tensors are in memory on one device."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from ringloom.backend import Executable, OperationBackend
from ringloom.backend.linker import link_plainly
from ringloom.backend.operation_cache import OperationCache
from ringloom.backend.placement import Placer
from ringloom.config import CkksConfig
from ringloom.eager.overwriting import call_in_place, check_fits_in_place, mark_overwritten
from ringloom.errors import StateError
from ringloom.ir import Compilation
from ringloom.ir.operation import Operation
from ringloom.values.storage import Resident
from ringloom.values.value import Value, check_tensor, wrap

Operands = Sequence[Value[Any]]


class DirectCalls:
    """Runs each call by linking it as a Program of one operation.

    The `cache_size` most recently used executables are cached, so a call with the same operation,
    operand types, attributes and device is not linked again.
    """

    def __init__(self, config: CkksConfig, backend: OperationBackend, cache_size: int) -> None:
        self.config = config
        self.backend = backend
        self._cache = OperationCache(functools.partial(_link, backend), cache_size)

    def run(
        self,
        operation: Operation,
        operands: Operands,
        attributes: dict[str, Any],
        key_id: str | None,
    ) -> list[Any]:
        """Run an operation, and return its results, labelled with the secret key's id `key_id`."""
        device = self.check_operands(operation, operands, one_device=True)
        executable = self.executable(operation, operands, attributes, device)
        tensors = executable.call([value.storage.load() for value in operands])
        results = zip(executable.program.outputs, tensors, strict=True)
        return [wrap(self.config, ref.type, Resident(data), key_id) for ref, data in results]

    def overwrite(
        self, operation: Operation, operands: Operands, attributes: dict[str, Any]
    ) -> None:
        """Run an operation, and write its result into the first operand's tensor."""
        self.check_operands(operation, operands, one_device=True)
        target = operands[0]
        data = target.data
        others = [data if value is target else value.storage.load() for value in operands[1:]]

        def link(overwrite_first: bool) -> Executable:
            linked = self.executable(operation, operands, attributes, data.device, overwrite_first)
            check_fits_in_place(operation.name, target.type, linked.program.outputs[0].type)
            return linked

        executable = call_in_place(operation.name, link, data, others)
        mark_overwritten(target, executable.program.outputs[0].type)

    def check_operands(
        self, operation: Operation, operands: Operands, one_device: bool
    ) -> torch.device:
        """Check each operand's tensor against its type, and return the first operand's device.

        With `one_device`, also check that all the operands are on that device.
        """
        device = operands[0].storage.device
        for value in operands:
            storage = value.storage
            if type(storage) is Resident:
                check_tensor(self.config, value.type, storage.load(), operation.name)
            if one_device and value is not operands[0] and storage.device != device:
                raise StateError(
                    f"{operation.name}: expected operands on one device, found {device} and "
                    f"{value.device}. Move them with .to()"
                )
        return device

    def executable(
        self,
        operation: Operation,
        operands: Operands,
        attributes: dict[str, Any],
        device: torch.device,
        overwrite_first: bool = False,
        placer: Placer | None = None,
    ) -> Executable:
        """Return the operation linked for these operands' types, from the cache if it is there.

        With `overwrite_first`, the executable may write its result into its first input. If a
        `placer` (a Residency or a sharding) is given, that placer links the operation.
        """
        types = tuple([value.type for value in operands])
        return self._cache.executable(
            self.config, operation, types, attributes, device, overwrite_first, placer
        )


def _link(
    backend: OperationBackend,
    compilation: Compilation,
    overwrite_first: bool,
    placer: Placer | None,
) -> Executable:
    """Link a Program of one operation. The cache calls this function on a miss."""
    if placer:
        return placer.link_placed(backend.registry, backend.workspace, compilation, eager=True)
    return link_plainly(backend.registry, backend.workspace, compilation, overwrite_first)
