"""How a tensor is divided into parts among the shards, and how the parts are sent and rejoined.

An argument called `like` is a tensor that gives only a shape and a dtype, and needs no data.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import torch

from ringloom.distributed.transport import Transport


@dataclass(frozen=True)
class Placement:
    """Which part of a tensor each shard holds.

    Shard i holds the indices `positions[i]` along `axis`. For example, five limbs on two shards
    have the positions `((0, 2, 4), (1, 3))`. If `axis` is None, every shard holds the whole tensor.
    """

    axis: int | None = None
    positions: tuple[tuple[int, ...], ...] = ()

    @classmethod
    def only_on(cls, owner: int, size: int, length: int) -> Self:
        """Return the placement in which `owner`, out of `size` shards, holds the whole tensor.

        `length` is the length of the tensor's first axis.
        """
        everything = tuple(range(length))
        return cls(0, tuple(everything if shard == owner else () for shard in range(size)))

    def holds(self, shard: int) -> bool:
        """Tell whether `shard` holds any of the tensor."""
        return self.axis is None or bool(self.positions[shard])

    def part(self, tensor: torch.Tensor, shard: int) -> torch.Tensor:
        """Return the part of `tensor` that `shard` holds. The shard must hold some of it.

        The part is a view if the shard's positions are evenly spaced.
        """
        if self.axis is None:
            return tensor
        held = self.positions[shard]
        stride = held[1] - held[0] if len(held) > 1 else 1
        if held == tuple(range(held[0], held[-1] + 1, stride)):
            return tensor[(*[slice(None)] * self.axis, slice(held[0], held[-1] + 1, stride))]
        # Indexing with `held` would have to upload the indices to a GPU, which stacking avoids.
        return torch.stack([tensor.select(self.axis, position) for position in held], self.axis)

    def blank_part(self, like: torch.Tensor, shard: int) -> torch.Tensor:
        """Return a tensor with the shape and dtype of the shard's part of `like`.

        The placement must split the tensor along an axis.
        """
        return like.narrow(self.axis or 0, 0, len(self.positions[shard]))

    def pieces(self) -> list[tuple[int, int, int]]:
        """Return the slices of the shards' parts that make up the whole tensor, in order.

        Each is a triple of the shard, the start within that shard's part, and the length.
        """
        locations = sorted(
            (position, shard, start)
            for shard, held in enumerate(self.positions)
            for start, position in enumerate(held)
        )
        runs = (
            list(run) for _, run in itertools.groupby(locations, key=lambda location: location[1])
        )
        return [(run[0][1], run[0][2], len(run)) for run in runs]


# The placement of a tensor of which every shard has a whole copy.
EVERYWHERE = Placement()


def scatter_parts(
    transport: Transport,
    placement: Placement,
    tensor: torch.Tensor | None,
    like: torch.Tensor,
    source: int,
) -> dict[int, torch.Tensor]:
    """Send each shard its part of `tensor`, which the shard `source` has.

    Return the part of each shard in this process that holds one. A part may be a view of `tensor`.
    In a process that does not have the source, `tensor` is None.
    """
    if placement.axis is None:
        return transport.send(tensor, like, source, range(transport.size))
    parts: dict[int, torch.Tensor] = {}
    for shard in filter(placement.holds, range(transport.size)):
        part = None if tensor is None else placement.part(tensor, shard)
        parts |= transport.send(part, placement.blank_part(like, shard), source, [shard])
    return parts


def gather_parts(
    transport: Transport,
    placement: Placement,
    parts: Mapping[int, torch.Tensor],
    like: torch.Tensor,
    targets: Sequence[int],
) -> dict[int, torch.Tensor]:
    """Join all shards' parts into a new whole tensor on each of the shards `targets`.

    `placement` must split the tensor along an axis. `parts` maps each shard in this process to its
    part. The result maps each target in this process to its whole tensor.
    """
    holders = filter(placement.holds, range(transport.size))
    likes = {holder: placement.blank_part(like, holder) for holder in holders}
    axis = placement.axis or 0
    wholes = {}
    for shard, arrived in transport.gather(parts, likes, targets).items():
        if len(likes) == 1 and not parts.keys() & likes.keys():
            # The only part came from another process, so it is a new tensor and needs no copy.
            (wholes[shard],) = arrived.values()
            continue
        pieces = [arrived[owner].narrow(axis, *span) for owner, *span in placement.pieces()]
        wholes[shard] = torch.cat(pieces, axis, out=transport.empty(like, transport.devices[shard]))
    return wholes
