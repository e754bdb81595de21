"""Decides whether each Engine call is recorded, run directly, or run under a placer.

A placer is an object that decides where tensors are kept: a Residency, which enforces memory
budgets, or a sharding, which spreads values over devices.
"""

import functools
import time
from typing import Any

from ringloom.backend import OperationBackend
from ringloom.backend.linker import Linker
from ringloom.backend.operation_cache import CACHED_OPERATIONS
from ringloom.backend.placement import RESIDENCY_KEY, SHARDING_KEY
from ringloom.config import CkksConfig
from ringloom.eager.direct_calls import DirectCalls, Operands
from ringloom.eager.overwriting import check_fits_in_place
from ringloom.eager.placed_calls import PlacedCalls
from ringloom.errors import ParameterError
from ringloom.ir.operation import Operation
from ringloom.values.storage import Resident, active_recorder
from ringloom.values.value import Value, common_key_id, wrap
from ringloom.values.watching import active_watcher


class Dispatcher:
    """Sends each of an Engine's operations to the object that should handle it.

    During capture, an operation goes to the active recorder. Under a Residency or a sharding it
    goes to `PlacedCalls`. Otherwise `DirectCalls` runs it. `cached_programs` is the number of
    linked operations to keep for later calls.

    In each method, `operands` are the operation's ciphertexts, plaintexts and keys, and
    `attributes` are its fixed arguments, such as a depth or a scalar.
    """

    def __init__(
        self,
        config: CkksConfig,
        backend: OperationBackend | None,
        cached_programs: int = CACHED_OPERATIONS,
    ) -> None:
        if not isinstance(backend, OperationBackend | None):
            raise ParameterError(
                f"backend must be an OperationBackend, such as OperationBackend(['cpu']); "
                f"found {backend!r}"
            )
        self.config = config
        self.backend = backend or OperationBackend()
        self._direct = DirectCalls(config, self.backend, cached_programs)
        self._placed = PlacedCalls(self._direct)

    def apply(self, operation: Operation, *operands: Value[Any], **attributes: Any) -> Any:
        """Run or record an operation that has one result, and return that result."""
        return self.apply_many(operation, operands, attributes)[0]

    def apply_many(
        self, operation: Operation, operands: Operands, attributes: dict[str, Any]
    ) -> list[Any]:
        """Run or record an operation, and return all its results."""
        if recorder := active_recorder.get():
            common_key_id(self.config, operands, operation.name)
            return recorder.record(operation.name, operands, attributes)
        return self.run(operation, operands, attributes)

    def run(
        self, operation: Operation, operands: Operands, attributes: dict[str, Any]
    ) -> list[Any]:
        """Run an operation now, even during capture."""
        key_id = common_key_id(self.config, operands, operation.name)
        if placer := self._placed.placer_for(operands):
            return self._placed.run(placer, operation, operands, attributes, key_id)
        return self._direct.run(operation, operands, attributes, key_id)

    def apply_in_place(self, operation: Operation, *operands: Value[Any], **attributes: Any) -> Any:
        """Run or record an operation that overwrites its first operand, and return that operand."""
        key_id = common_key_id(self.config, operands, operation.name)
        target = operands[0]
        if recorder := active_recorder.get():
            (result,) = recorder.record(operation.name, operands, attributes)
            check_fits_in_place(operation.name, target.type, result.type)
            recorder.overwrite(target, result)
        elif placer := self._placed.placer_for(operands):
            self._placed.overwrite(placer, operation, operands, attributes, key_id)
        else:
            self._direct.overwrite(operation, operands, attributes)
        return target

    def constant(
        self, operation: Operation, message: Value[Any], attributes: dict[str, Any], device: Any
    ) -> Any:
        """Encode a constant `message` on `device` now, and return the encoded value.

        `operation` is an encoding operation, such as `ckks.encode_diagonals`. This method uses the
        linker's own encoder, so the result has the same bits as in a captured and linked Program.
        Any placers in the backend's workspace take over the value's storage, and get a function
        that encodes it again.
        """
        if watcher := active_watcher.get():
            watcher.on_host_step("encodes a message")
        (result_type,) = operation.infer(self.config, [message.type], attributes)
        linker = Linker(self.backend.registry, self.backend.workspace, self.config, device)
        encode = functools.partial(
            linker.constants.encode, result_type, attributes["scale"], message.data
        )
        start = time.perf_counter()
        value = wrap(self.config, result_type, Resident(encode()), None)
        self._placed.hand_over(value, SHARDING_KEY, encode)
        self._placed.hand_over(value, RESIDENCY_KEY, encode, time.perf_counter() - start)
        return value

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the parameters and the backend, and leave out the cache of linked operations."""
        return Dispatcher, (self.config, self.backend)
