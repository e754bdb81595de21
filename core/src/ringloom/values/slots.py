"""`Ciphertext` and `Plaintext`: the two kinds of value whose slots hold a message."""

from collections.abc import Iterable
from typing import Self

import torch

from ringloom.config.arguments import as_items
from ringloom.errors import StateError
from ringloom.values.storage import Resident, active_recorder
from ringloom.values.types import Axes, CiphertextType, Domain, PlaintextType, S, stacked
from ringloom.values.value import Value, common_key_id


class SlotsValue(Value[S]):
    """The base class of `Ciphertext` and `Plaintext`, which have a depth, a scale and a domain."""

    __slots__ = ()

    @property
    def depth(self) -> int:
        """The number of rescales that this value has been through, from 0 to `config.max_depth`."""
        return self.type.depth

    level = depth
    """A synonym of `depth`. It counts upwards, unlike the level in some other libraries."""

    @property
    def scale(self) -> float:
        """The factor, such as 2^40, by which the message is multiplied in the slots."""
        return self.type.scale

    @property
    def domain(self) -> Domain:
        """How the polynomials are represented: "ntt" or "coefficient"."""
        return self.type.domain

    @property
    def batch_shape(self) -> Axes:
        """The shape of the batch of messages in this value. It is `()` for a single message."""
        return self.type.batch

    @classmethod
    def stack_batch(cls, values: Iterable[Self]) -> Self:
        """Return one value that holds copies of `values` along a new first batch axis.

        The values must agree in parameters, secret key, shape, depth, scale, domain and device.
        """
        items = as_items(values, "the values of stack_batch")
        if not items:
            raise StateError(f"stack_batch: expected at least one {cls.__name__}, found none")
        if not all(isinstance(item, cls) for item in items):
            found = sorted({type(item).__name__ for item in items})
            raise StateError(f"stack_batch: expected {cls.__name__}s, found {', '.join(found)}")
        config = items[0].config
        key_id = common_key_id(config, items, "stack_batch")
        if recorder := active_recorder.get():
            result: Self = recorder.record("ckks.stack", items, {})[0]
            return result
        if len(devices := {str(item.device) for item in items}) > 1:
            raise StateError(
                f"stack_batch: values are on {sorted(devices)}. Move them to one device with .to()"
            )
        batch = stacked([item.type for item in items])
        if any(item.domain != batch.domain for item in items):
            raise StateError(
                "stack_batch: expected values in one domain, found both the NTT and the "
                "coefficient domain. Convert them with coefficient_domain_to_ntt_domain"
            )
        data = torch.stack([item.data for item in items], dim=batch.batch_start)
        return cls(config, batch, Resident(data), key_id)


class Plaintext(SlotsValue[PlaintextType], holds=PlaintextType):
    """A message that is encoded as a polynomial but not encrypted, as `Engine.encode` returns it.

    `data` has the axes `[*batch, limb, N]`, with one limb for each prime of Q at its depth.
    """

    __slots__ = ()
    _has_key_id = False


class Ciphertext(SlotsValue[CiphertextType], holds=CiphertextType):
    """An encrypted message, or a batch of them, as an Engine or a Client returns it.

    `data` has the axes `[component, *batch, limb, N]`, with one limb for each prime of Q at its
    depth. There are two components, or three after a multiplication that is not yet relinearized.
    """

    __slots__ = ()
