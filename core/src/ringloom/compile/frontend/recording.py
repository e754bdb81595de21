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
from ringloom.values.value import Value, binding_of, common_key_id


class Recording(Recorder):
    """Records a user's function, and turns each value from outside it into a material.

    A material is a constant of the Program, such as a key or a plaintext, and its name is called
    its symbol. `names` is `{symbol: value}` for the symbols that the user chose, and every other
    material gets a default symbol. `bindings` collects each material's tensor by its symbol.
    """

    def __init__(self, config: CkksConfig, device: torch.device, names: Mapping[str, Any]) -> None:
        super().__init__(Builder(config), device)
        self.bindings: dict[str, torch.Tensor] = {}
        self._reserved = set(names)
        # The symbols that the user chose, by the `id` of their value. Each is removed once used.
        self._names = {id(value): symbol for symbol, value in names.items()}
        # The materials so far, by `id`. Each value is kept alive, so that its `id` is not reused.
        self._materials: dict[int, tuple[Value[Any], Ref]] = {}
        self._counts: dict[str, int] = {}  # The last number that each default stem was given.
        # Any value seen so far that belongs to a secret key. All others must share that key.
        self._keyed_value: Value[Any] | None = None

    def record(
        self, operation: str, operands: Sequence[Any], attributes: Mapping[str, Any]
    ) -> list[Any]:
        """Append a node that is labelled with the user's source line."""
        self.builder.source = user_line()
        return super().record(operation, operands, attributes)

    def check_compatible(self, value: Value[Any]) -> None:
        """Check that `value` is not secret, and shares earlier values' parameters and key."""
        others = [self._keyed_value] if self._keyed_value else []
        common_key_id(self.builder.config, [*others, value], "the function's values")
        if value.type.is_secret:
            raise CaptureError("a secret key cannot be part of a Program. Decrypt outside it")
        if value.key_id:
            self._keyed_value = value

    def ref(self, value: Value[Any]) -> Ref:
        """Return the Program's value for a placeholder, or the material for a value with data."""
        if isinstance(value.storage, Symbolic):
            return super().ref(value)
        if id(value) not in self._materials:
            self.check_compatible(value)
            symbol = self._names.pop(id(value), None) or self._new_symbol(value)
            self._materials[id(value)] = value, self.builder.material(symbol, value.type)
            if isinstance(value.type, CiphertextType):
                # A ciphertext is copied, since an in-place call could change it after capture.
                self.bindings[symbol] = mark_origin(value.data.clone(), value.key_id, value.seeds)
            else:
                self.bindings[symbol] = binding_of(value)
        return self._materials[id(value)][1]

    @property
    def unused_names(self) -> list[str]:
        """The symbols in `names` whose values have not become materials."""
        return list(self._names.values())

    def _new_symbol(self, value: Value[Any]) -> str:
        """Return an unused default symbol, such as `plaintext.0` or `rotation_3`.

        A symbol is a stem, such as `plaintext`, and a number that counts from 0 for each stem. An
        evaluation key's stem is its name, such as `rotation_3`, and its number 0 is left out.
        """
        is_key = isinstance(value.type, SwitchingKeyType)
        stem = value.type.name if is_key else value.type.symbol_stem
        while True:
            count = self._counts[stem] = self._counts.get(stem, -1) + 1
            symbol = stem if is_key and not count else f"{stem}.{count}"
            if symbol not in self._reserved:
                return symbol
