"""The recorder of `capture_eager`, which also collects the keys and constants in use."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ringloom.config import CkksConfig
from ringloom.eager.recording import Recorder, Symbolic, user_line
from ringloom.errors import CaptureError
from ringloom.ir import Builder, Ref
from ringloom.values.provenance import mark_origin
from ringloom.values.types import CiphertextType, SwitchingKeyType
from ringloom.values.value import Value, binding_of, common_owner


class Recording(Recorder):
    """Records a user's function. Each value with data that the function uses becomes a material.

    `names` maps symbols to such values. The others get symbols from their kinds.
    """

    def __init__(self, config: CkksConfig, device: torch.device, names: Mapping[str, Any]) -> None:
        super().__init__(Builder(config), device)
        self.bindings: dict[str, torch.Tensor] = {}
        self._reserved = set(names)
        self._names = {id(value): symbol for symbol, value in names.items()}
        # Each value is kept, so that no other object can take its id.
        self._materials: dict[int, tuple[Value[Any], Ref]] = {}
        self._counts: dict[str, int] = {}
        self._owner: Value[Any] | None = None

    def record(
        self, operation: str, operands: Sequence[Any], attributes: Mapping[str, Any]
    ) -> list[Any]:
        self.builder.source = user_line()
        return super().record(operation, operands, attributes)

    def admit(self, value: Value[Any]) -> None:
        """Check that one Program can hold `value` beside all the values so far."""
        others = [self._owner] if self._owner else []
        common_owner(self.builder.config, [*others, value], "capture_eager")
        if value.type.is_secret:
            raise CaptureError("a secret key cannot be part of a Program. Decrypt outside it")
        if value.key_id:
            self._owner = value

    def ref(self, value: Value[Any]) -> Ref:
        if isinstance(value.storage, Symbolic):
            return super().ref(value)
        if id(value) not in self._materials:
            self.admit(value)
            symbol = self._names.pop(id(value), None) or self._new_symbol(value)
            self._materials[id(value)] = value, self.builder.material(symbol, value.type)
            if isinstance(value.type, CiphertextType):  # which an in-place call could change later
                self.bindings[symbol] = mark_origin(value.data.clone(), value.key_id, value.seeds)
            else:
                self.bindings[symbol] = binding_of(value)
        return self._materials[id(value)][1]

    @property
    def unused_names(self) -> list[str]:
        return list(self._names.values())

    def _new_symbol(self, value: Value[Any]) -> str:
        is_key = isinstance(value.type, SwitchingKeyType)
        stem = value.type.name if is_key else value.type.symbol_stem
        while True:
            count = self._counts[stem] = self._counts.get(stem, -1) + 1
            symbol = stem if is_key and not count else f"{stem}.{count}"
            if symbol not in self._reserved:
                return symbol
