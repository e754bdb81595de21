"""The part of a tensor that a shard holds, and the storage of a value that is in such parts."""

from __future__ import annotations

import itertools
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
        """Evenly spaced positions give a view. An index would have to be uploaded to a GPU."""
        if self.axis is None:
            return tensor
        at = self.positions[shard]
        run = range(at[0], at[-1] + 1, at[1] - at[0] if at[1:] else 1)
        if at == tuple(run):
            return tensor[(*[slice(None)] * self.axis, slice(run.start, run.stop, run.step))]
        return torch.stack([tensor.select(self.axis, position) for position in at], self.axis)

    def shape_of_part(self, like: torch.Tensor, shard: int) -> torch.Tensor:
        """Return a tensor with no data, like the shard's part of the tensor `like`."""
        return like.narrow(self.axis or 0, 0, len(self.positions[shard]))

    def pieces(self) -> list[tuple[int, int, int]]:
        """Return the runs that make up the axis in order, as (shard, start in its part, length)."""
        places = sorted(
            (position, shard, start)
            for shard, held in enumerate(self.positions)
            for start, position in enumerate(held)
        )
        runs = (list(run) for _, run in itertools.groupby(places, key=lambda place: place[1]))
        return [(run[0][1], run[0][2], len(run)) for run in runs]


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
        parts |= transport.send(part, placement.shape_of_part(like, shard), source, [shard])
    return parts


def gathered(
    transport: Transport,
    placement: Placement,
    parts: Mapping[int, torch.Tensor],
    like: torch.Tensor,
    targets: Sequence[int],
) -> dict[int, torch.Tensor]:
    """Return a new tensor, made of all shards' parts, for each target here."""
    holders = filter(placement.holds, range(transport.size))
    likes = {holder: placement.shape_of_part(like, holder) for holder in holders}
    axis, wholes = placement.axis or 0, {}
    for shard, arrived in transport.gather(parts, likes, targets).items():
        if len(likes) == 1 and not parts.keys() & likes.keys():
            (wholes[shard],) = arrived.values()  # which is in memory of its own
            continue
        pieces = [arrived[owner].narrow(axis, *span) for owner, *span in placement.pieces()]
        wholes[shard] = torch.cat(pieces, axis, out=transport.empty(like, transport.devices[shard]))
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
