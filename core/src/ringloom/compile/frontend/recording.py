"""Turns Engine calls into the nodes of a Program."""

import inspect
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import TracebackType
from typing import Any, NoReturn

import torch

from ringloom.config import CkksConfig
from ringloom.errors import CaptureError
from ringloom.ir import Builder, Ref
from ringloom.values.provenance import mark_origin
from ringloom.values.types import CiphertextType, SwitchingKeyType
from ringloom.values.value import Value, common_owner, wrap

_LIBRARIES = ("ringloom", "torch", "contextlib")


@dataclass(frozen=True)
class Symbolic:
    """The storage of a value that exists only in a Program."""

    recording: object
    ref: Ref
    device: torch.device

    def load(self, writable: bool = False) -> NoReturn:
        raise CaptureError(
            f"a captured value has no data (at {user_line()}). Inside the function, pass it only "
            "to Engine methods; to get results, link the Compilation and run it"
        )


class Recording:
    """Values with data that the function uses become materials, under `names` where given."""

    def __init__(self, config: CkksConfig, device: torch.device, names: Mapping[str, Any]) -> None:
        self.builder = Builder(config)
        self.bindings: dict[str, torch.Tensor] = {}
        self._device = device
        self._reserved = set(names)
        self._names = {id(value): symbol for symbol, value in names.items()}
        # Each value is kept, so that no other object can take its id.
        self._materials: dict[int, tuple[Value[Any], Ref]] = {}
        self._counts: dict[str, int] = {}
        self._owner: Value[Any] | None = None

    def placeholder(self, ref: Ref, key_id: str | None) -> Any:
        return wrap(self.builder.config, ref.type, Symbolic(self, ref, self._device), key_id)

    def record(
        self, operation: str, operands: Sequence[Any], attributes: Mapping[str, Any]
    ) -> list[Any]:
        self.builder.source = user_line()
        refs = [self.ref(value) for value in operands]
        key_id = next((value.key_id for value in operands if value.key_id), None)
        return [self.placeholder(r, key_id) for r in self.builder.emit(operation, refs, attributes)]

    def overwrite(self, target: Any, result: Any) -> None:
        if not isinstance(target._storage, Symbolic):
            raise CaptureError(
                f"an in-place call at {user_line()} changes a value from outside the function, "
                "which a Program cannot do. Pass that value as an argument, and return the result"
            )
        target._storage, target.type = result._storage, result.type

    def admit(self, value: Value[Any]) -> None:
        """Check that one Program can hold `value` beside all the values so far."""
        others = [self._owner] if self._owner else []
        common_owner(self.builder.config, [*others, value], "capture_eager")
        if value.type.is_secret:
            raise CaptureError("a secret key cannot be part of a Program. Decrypt outside it")
        if value.key_id:
            self._owner = value

    def ref(self, value: Value[Any]) -> Ref:
        storage = value._storage
        if isinstance(storage, Symbolic):
            if storage.recording is not self:
                raise CaptureError(f"{value} belongs to another capture (at {user_line()})")
            return storage.ref
        if id(value) not in self._materials:
            self.admit(value)
            symbol = self._names.pop(id(value), None) or self._new_symbol(value)
            self._materials[id(value)] = value, self.builder.material(symbol, value.type)
            if isinstance(value.type, CiphertextType):  # which an in-place call could change later
                self.bindings[symbol] = mark_origin(value.data.clone(), value.key_id, value.seeds)
            else:
                self.bindings[symbol] = value._binding()
        return self._materials[id(value)][1]

    @property
    def unused_names(self) -> list[str]:
        return list(self._names.values())

    def _new_symbol(self, value: Value[Any]) -> str:
        is_key = isinstance(value.type, SwitchingKeyType)
        stem = value.type.name if is_key else value.type.noun.split()[-1]
        while True:
            count = self._counts[stem] = self._counts.get(stem, -1) + 1
            symbol = stem if is_key and not count else f"{stem}.{count}"
            if symbol not in self._reserved:
                return symbol


def user_line(failure: TracebackType | None = None) -> str | None:
    """Return `file:line`, without folders, of the nearest caller outside Ringloom and torch.

    With `failure`, look only at the calls that it passed through.
    """
    stack = (
        reversed([*traceback.walk_tb(failure)])
        if failure
        else traceback.walk_stack(inspect.currentframe())
    )
    for frame, line in stack:
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _LIBRARIES:
            return f"{Path(frame.f_code.co_filename).name}:{line}"
    return None
