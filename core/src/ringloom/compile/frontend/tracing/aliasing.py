"""Which traced tensors share memory in the clear, so that an in-place call cannot go unnoticed.

Capture knows neither the strides nor the dtype that an input has in the clear, and those decide
whether `reshape`, `contiguous` and a cast copy. Each is therefore assumed to share memory. A write
reaches the tensors that are certain to share it, such as a slice and the tensor that it is cut
from. The others are refused if they are read again.
"""

import functools
from dataclasses import dataclass, field, replace

import torch

from ringloom.errors import CaptureError


@dataclass(eq=False)
class _Counter:
    count: int = 0


@dataclass(frozen=True, eq=False)
class Layout:
    """Where a tensor's elements lie in a block of memory. A result that may be a copy starts one.

    `view_places` numbers the elements of the block that a view shows. It is None for the tensor
    that shows the whole block in order.
    """

    shape: torch.Size
    block: object = field(default_factory=object)
    view_places: torch.Tensor | None = None

    @functools.cached_property
    def places(self) -> torch.Tensor:
        if self.view_places is None:
            return torch.arange(self.shape.numel()).view(self.shape)
        return self.view_places.contiguous()

    @functools.cached_property
    def has_repeats(self) -> bool:
        """Tell whether some elements share their place, as those of an expanded tensor do."""
        return self.view_places is not None and len(torch.unique(self.places)) < self.shape.numel()

    def viewed(self, places: torch.Tensor, may_copy: bool) -> "Layout":
        """`may_copy` is for a reshape, which copies if no strides lead to these places."""
        if may_copy and self.view_places is not None and not _has_strides(places):
            return Layout(places.shape)
        return Layout(places.shape, self.block, places)

    def check_writable(self, operands: list["Layout"]) -> None:
        """Refuse a write whose result in the clear depends on the order of its elements."""
        if self.has_repeats:
            raise CaptureError(
                "elements of this view share their memory, so it cannot be changed in place. "
                "Use `x = x + y` in place of `x += y`"
            )
        for other in operands:
            if other is self or other.block is not self.block:
                continue
            is_in_step = torch.equal(other.places.flatten(), self.places.flatten())
            if not is_in_step and torch.isin(other.places, self.places).any():
                raise CaptureError(
                    "an operand overlaps the tensor that is changed in place, so torch leaves the "
                    "result undefined. Use `x = x + y` in place of `x += y`"
                )


@dataclass(frozen=True, eq=False)
class Alias:
    """One tensor's share of the memory that it may have in common with others.

    `writes` counts the writes to that memory. `reshapes` counts calls such as `t_` on the tensors
    that may be the very same object in the clear.
    """

    layout: Layout
    writes: _Counter = field(default_factory=_Counter)
    reshapes: _Counter = field(default_factory=_Counter)
    writes_seen: int = 0
    reshapes_seen: int = 0

    @property
    def has_missed_a_write(self) -> bool:
        return self.writes_seen != self.writes.count

    def check_current(self) -> None:
        if self.has_missed_a_write or self.reshapes_seen != self.reshapes.count:
            raise stale_refusal()

    def made_contiguous(self) -> "Alias":
        if self.layout.view_places is None or (self.layout.places.flatten().diff() == 1).all():
            return self
        return replace(self, layout=Layout(self.layout.shape))

    def viewed(self, layout: Layout) -> "Alias":
        return replace(self, layout=layout, reshapes=_Counter(), reshapes_seen=0)

    def written(self) -> "Alias":
        self.writes.count += 1
        return self.caught_up()

    def caught_up(self) -> "Alias":
        return replace(self, writes_seen=self.writes.count)

    def reshaped(self, layout: Layout) -> "Alias":
        self.reshapes.count += 1
        return replace(self, layout=layout, reshapes_seen=self.reshapes.count)


def stale_refusal() -> CaptureError:
    return CaptureError(
        "this tensor may share its memory, through a view or a cast, with one that was changed in "
        "place. Use `x = x + y` in place of `x += y`, and inplace=False, or clone() the tensor "
        "before changing it"
    )


def _has_strides(places: torch.Tensor) -> bool:
    steps = (places.diff(dim=axis) for axis, size in enumerate(places.shape) if size > 1)
    return all(step.min() == step.max() for step in steps)
