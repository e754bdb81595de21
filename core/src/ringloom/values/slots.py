"""Ciphertexts and plaintexts."""

from collections.abc import Iterable
from typing import Self

import torch

from ringloom.config.arguments import as_items
from ringloom.errors import StateError
from ringloom.values.storage import Resident, active_recorder
from ringloom.values.types import Axes, CiphertextType, Domain, PlaintextType, S, stacked
from ringloom.values.value import Value, common_owner


class SlotsValue(Value[S]):
    __slots__ = ()

    @property
    def depth(self) -> int:
        """The number of rescales behind this value: 0 when fresh."""
        return self.type.depth

    level = depth

    @property
    def scale(self) -> float:
        return self.type.scale

    @property
    def domain(self) -> Domain:
        return self.type.domain

    @property
    def batch_shape(self) -> Axes:
        return self.type.batch

    @classmethod
    def stack_batch(cls, values: Iterable[Self]) -> Self:
        """Copy values that are in one state into a new first batch axis."""
        items = as_items(values, "the values of stack_batch")
        if not items or not all(isinstance(item, cls) for item in items):
            found = sorted({type(item).__name__ for item in items}) or ["none"]
            raise StateError(f"stack_batch: expected {cls.__name__}s, found {', '.join(found)}")
        config = items[0].config
        key_id = common_owner(config, items, "stack_batch")
        if recorder := active_recorder.get():
            result: Self = recorder.record("ckks.stack", items, {})[0]
            return result
        if len(devices := {str(item.device) for item in items}) > 1:
            raise StateError(f"stack_batch: values are on {sorted(devices)}. Move them with .to()")
        batch = stacked([item.type for item in items])
        if any(item.domain != batch.domain for item in items):
            raise StateError(
                "stack_batch: expected values in one domain, found both. Convert them with "
                "coefficient_domain_to_ntt_domain"
            )
        data = torch.stack([item.data for item in items], dim=batch.batch_start)
        return cls(config, batch, Resident(data), key_id)


class Plaintext(SlotsValue[PlaintextType], holds=PlaintextType):
    """An encoded message. `data` is `[*batch, limb, N]`."""

    __slots__ = ()
    _has_owner = False


class Ciphertext(SlotsValue[CiphertextType], holds=CiphertextType):
    """An encrypted message. `data` is `[component, *batch, limb, N]`."""

    __slots__ = ()
