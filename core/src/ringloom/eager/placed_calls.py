"""Runs one operation at a time under a placer, which decides where tensors are kept.

There are two kinds of placer. A Residency keeps values within memory budgets by evicting them, and
a sharding spreads each value over several devices. A placer links each operation itself. It can
also adopt a value that was made elsewhere, which means that it takes over that value's storage.
"""

import functools
import time
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from ringloom.backend import Executable
from ringloom.backend.placement import (
    RESIDENCY_KEY,
    SHARDING_KEY,
    Placer,
    Remake,
    active_placer,
    placer_in,
)
from ringloom.eager.direct_calls import DirectCalls, Operands
from ringloom.eager.overwriting import check_fits_in_place, mark_overwritten
from ringloom.ir.operation import Operation
from ringloom.ops import ckks
from ringloom.values.storage import Divided, Resident
from ringloom.values.value import Value, wrap

T = TypeVar("T")


class PlacedCalls:
    """The counterpart of `DirectCalls` for values under a placer. The two share one cache."""

    def __init__(self, direct: DirectCalls) -> None:
        self._direct = direct
        self._backend = direct.backend

    def placer_for(self, operands: Operands) -> Placer | None:
        """Return the sharding of any sharded operand, or else the backend's placer, or None."""
        for value in operands:
            # The first test is only a shortcut, since `isinstance` is slow for an abstract class.
            if type(value.storage) is not Resident and isinstance(value.storage, Divided):
                sharding: Placer = value.storage.sharding
                return sharding
        workspace = self._backend.workspace
        return active_placer(workspace) if workspace else None

    def run(
        self,
        placer: Placer,
        operation: Operation,
        operands: Operands,
        attributes: dict[str, Any],
        key_id: str | None,
    ) -> list[Any]:
        """Run an operation under `placer`, and return its results, labelled with `key_id`."""
        return self._under_residency_lock(
            self._run, placer, operation, operands, attributes, key_id
        )

    def overwrite(
        self,
        placer: Placer,
        operation: Operation,
        operands: Operands,
        attributes: dict[str, Any],
        key_id: str | None,
    ) -> None:
        """Run an operation under `placer`, and make the first operand hold the result."""
        self._under_residency_lock(self._overwrite, placer, operation, operands, attributes, key_id)

    def hand_over(
        self, value: Value[Any], key: str, remake: Remake | None = None, seconds: float = 0
    ) -> None:
        """If the backend's workspace has a placer named `key`, let that placer adopt `value`.

        `remake` computes the value's tensor again, which takes about `seconds`. With it, a
        Residency can evict the tensor without saving it.
        """
        if placer := placer_in(self._backend.workspace, key):
            placer.adopt(value, remake, seconds)

    def _under_residency_lock(self, work: Callable[..., T], *arguments: Any) -> T:
        """Call `work`, holding the run lock of the backend's Residency if there is one.

        Eager calls share that lock, so this waits only for the Residency's linked Programs.
        """
        residency = placer_in(self._backend.workspace, RESIDENCY_KEY)
        return residency.run_eager_call(work, *arguments) if residency else work(*arguments)

    def _run(
        self,
        placer: Placer,
        operation: Operation,
        operands: Operands,
        attributes: dict[str, Any],
        key_id: str | None,
    ) -> list[Any]:
        """Do the work of `run`, once the Residency's lock, if there is one, is held."""
        # The `rlwe` operations make keys, encrypt, decrypt and decode. They are never sharded, as
        # most of them have a secret key or secret noise among their operands.
        is_unsharded = operation.name.startswith("rlwe.")
        linking_placer = (
            placer_in(self._backend.workspace, RESIDENCY_KEY) if is_unsharded else placer
        )
        one_device = is_unsharded or placer.workspace_key != SHARDING_KEY
        device = self._direct.check_operands(operation, operands, one_device)
        for value in operands:
            if isinstance(value.storage, Resident | Divided):
                self.hand_over(value, RESIDENCY_KEY)
        executable = self._direct.executable(
            operation, operands, attributes, device, placer=linking_placer
        )
        start = time.perf_counter()
        results = self._call(executable, operands, key_id)
        if operation is ckks.embed and placer.workspace_key == RESIDENCY_KEY:
            # Tell the Residency how to make this plaintext again from its integer coefficients,
            # and how long that takes. Making it again can be cheaper than saving it at eviction.
            seconds = time.perf_counter() - start
            words = operands[0].data
            direct_executable = self._direct.executable(
                operation, operands, attributes, words.device
            )
            placer.adopt(
                results[0], functools.partial(_embed, direct_executable, words.cpu()), seconds
            )
        if is_unsharded:
            for value in results:
                self.hand_over(value, SHARDING_KEY)
                self.hand_over(value, RESIDENCY_KEY)
        return results

    def _call(self, executable: Executable, operands: Operands, key_id: str | None) -> list[Any]:
        """Call a linked operation on the operands' storage, and wrap its results as values.

        An executable that a placer linked is called through its `stored` function, which takes and
        returns `Storage` objects. Any other executable takes and returns tensors.
        """
        inputs = [value.storage for value in operands]
        if executable.stored:
            storages, key_id = executable.stored(inputs, key_id)
        else:
            storages = list(map(Resident, executable.call([storage.load() for storage in inputs])))
        results = zip(executable.program.outputs, storages, strict=True)
        return [wrap(self._direct.config, ref.type, storage, key_id) for ref, storage in results]

    def _overwrite(
        self,
        placer: Placer,
        operation: Operation,
        operands: Operands,
        attributes: dict[str, Any],
        key_id: str | None,
    ) -> None:
        """Do the work of `overwrite`, once the Residency's lock, if there is one, is held."""
        if placer.workspace_key == SHARDING_KEY:
            # The target's old parts are not overwritten. It takes the storage of a new result.
            target = operands[0]
            (result,) = self.run(placer, operation, operands, attributes, key_id)
            check_fits_in_place(operation.name, target.type, result.type)
            target.storage = result.storage
            mark_overwritten(target, result.type)
        else:
            self._direct.overwrite(operation, operands, attributes)
        for value in operands:
            self.hand_over(value, RESIDENCY_KEY)


def _embed(executable: Executable, words: torch.Tensor) -> torch.Tensor:
    """Make a plaintext's residues from its integer coefficients, with a linked `ckks.embed`."""
    return executable.call([words.to(executable.manifest.device)])[0]
