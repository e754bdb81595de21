"""The part of a tensor that a shard holds, and the storage of a value that is in such parts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch

from ringloom.distributed.transport import Transport
from ringloom.values.storage import Divided, Storage

if TYPE_CHECKING:
    from ringloom.distributed.sharding import Sharding


@dataclass(frozen=True)
class Placement:
    """Shard i holds `positions[i]` along one axis of the tensor. With no axis, each has it all."""

    axis: int | None = None
    positions: tuple[tuple[int, ...], ...] = ()

    @classmethod
    def only_on(cls, owner: int, size: int, length: int) -> Placement:
        """One of `size` shards has all of a tensor whose first axis has this length."""
        return cls(0, tuple(tuple(range(length * (shard == owner))) for shard in range(size)))

    def holds(self, shard: int) -> bool:
        return self.axis is None or bool(self.positions[shard])

    def part(self, tensor: torch.Tensor, shard: int) -> torch.Tensor:
        return tensor if self.axis is None else tensor[self.index(shard)]

    def index(self, shard: int) -> tuple[slice | list[int], ...]:
        """Evenly spaced positions give a view."""
        at = self.positions[shard]
        run = range(at[0], at[-1] + 1, at[1] - at[0] if at[1:] else 1)
        chosen = slice(run.start, run.stop, run.step) if at == tuple(run) else list(at)
        return (*[slice(None)] * (self.axis or 0), chosen)


EVERYWHERE = Placement()


def dealt(
    transport: Transport,
    placement: Placement,
    tensor: torch.Tensor | None,
    like: torch.Tensor,
    source: int,
) -> dict[int, torch.Tensor]:
    """Send each shard its part of the source's tensor. A part here may be a view of it."""
    if placement.axis is None:
        return transport.send(tensor, like, source, range(transport.size))
    parts: dict[int, torch.Tensor] = {}
    for shard in filter(placement.holds, range(transport.size)):
        part = None if tensor is None else placement.part(tensor, shard)
        parts |= transport.send(part, placement.part(like, shard), source, [shard])
    return parts


def gathered(
    transport: Transport,
    placement: Placement,
    parts: Mapping[int, torch.Tensor],
    like: torch.Tensor,
    targets: Sequence[int],
) -> dict[int, torch.Tensor]:
    """Return a new tensor, made of all shards' parts, for each target here."""
    wholes: dict[int, torch.Tensor] = {}
    for source in filter(placement.holds, range(transport.size)):
        expected, sent = placement.part(like, source), parts.get(source)
        for shard, part in transport.send(sent, expected, source, targets).items():
            if expected.shape == like.shape and sent is None:
                wholes[shard] = part  # which has arrived in memory of its own
                continue
            if shard not in wholes:
                wholes[shard] = transport.empty(like, transport.devices[shard])
            wholes[shard][placement.index(source)] = part
    return wholes


class Sharded(Divided):
    """Loading gathers a copy. On several ranks, all of them must do so together."""

    def __init__(
        self,
        sharding: Sharding,
        placement: Placement,
        like: torch.Tensor,
        parts: dict[int, Storage],
    ) -> None:
        self.sharding, self.placement, self.like, self.parts = sharding, placement, like, parts
        self.number = next(sharding._numbers)  # the same on all ranks, as they keep in step

    @property
    def device(self) -> torch.device:
        home: torch.device = self.sharding._transport.home
        return home

    def load(self, writable: bool = False) -> torch.Tensor:
        if self.placement.axis is None:
            return next(iter(self.parts.values())).load().clone()
        transport: Transport = self.sharding._transport
        transport.share(f"gathering sharded value {self.number}", None)
        parts = {shard: part.load() for shard, part in self.parts.items()}
        targets = [0] if transport.is_one_process else range(transport.size)
        (whole,) = gathered(transport, self.placement, parts, self.like, targets).values()
        return whole
