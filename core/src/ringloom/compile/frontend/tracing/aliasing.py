"""Tracks which traced tensors may share memory, so that no in-place write goes unnoticed.

Capture knows neither the strides nor the dtype that an input would have in an ordinary run, and
those decide whether `reshape`, `contiguous` and a cast make a copy. So the result of such a call is
treated as possibly sharing memory with its operand. A write is passed on between tensors that are
certain to share memory, such as a slice and the tensor that it was cut from. A tensor that only
possibly shares the written memory then has an unknown value, and reading it is refused.

This works with version counters. Tensors that may share memory share one count of writes, and each
remembers how many of those writes it has seen.
"""

import functools
from dataclasses import dataclass, field, replace

import torch

from ringloom.errors import CaptureError


@dataclass(eq=False)
class _Counter:
    """A mutable count that several frozen `Alias` objects can share."""

    count: int = 0


@dataclass(frozen=True, eq=False)
class Layout:
    """Says where each element of a tensor lies in a block of memory. This is not a slot layout.

    A place is an offset into the block, counted in elements. `block` is an object that only
    identifies the block. `view_places` has the place of each element of a view, and is None for a
    tensor that covers its whole block in row-major order.

    Places are worked out as if the function's inputs were contiguous. If a reshape or
    `contiguous()` would then make a copy, as after a transpose, its result gets a new block.
    """

    shape: torch.Size
    block: object = field(default_factory=object)
    view_places: torch.Tensor | None = None

    @functools.cached_property
    def places(self) -> torch.Tensor:
        """The place of each element, as an integer tensor of this shape."""
        if self.view_places is None:
            return torch.arange(self.shape.numel()).view(self.shape)
        return self.view_places.contiguous()

    @functools.cached_property
    def has_repeats(self) -> bool:
        """Whether several elements have the same place, as those of an expanded tensor do."""
        return self.view_places is not None and len(torch.unique(self.places)) < self.shape.numel()

    def viewed(self, places: torch.Tensor, may_copy: bool) -> "Layout":
        """Return the layout of a view whose elements are at these places in the same block.

        `may_copy` is true if the view comes from a reshape. A reshape makes a copy if no strides
        can describe `places`, and in that case the layout that is returned has a new block.
        """
        if may_copy and self.view_places is not None and not _has_strides(places):
            return Layout(places.shape)
        return Layout(places.shape, self.block, places)

    def check_writable(self, operands: list["Layout"]) -> None:
        """Refuse an in-place write to this layout if torch leaves its result undefined.

        `operands` has the layouts of the in-place operator's traced operands. The result is
        undefined if several elements of this layout share a place, or if an operand overlaps this
        layout without having the same places in the same order.
        """
        if self.has_repeats:
            raise CaptureError(
                "elements of this view share their memory, so it cannot be changed in place. "
                "Use `x = x + y` instead of `x += y`"
            )
        for other in operands:
            if other is self or other.block is not self.block:
                continue
            has_same_places = torch.equal(other.places.flatten(), self.places.flatten())
            if not has_same_places and torch.isin(other.places, self.places).any():
                raise CaptureError(
                    "an operand overlaps the tensor that is changed in place, so torch leaves the "
                    "result undefined. Use `x = x + y` instead of `x += y`"
                )


@dataclass(frozen=True, eq=False)
class Alias:
    """What one tensor knows about the memory that it may share with other tensors.

    `writes` counts the in-place writes to that memory, and is shared by all the tensors that may
    use it. `reshapes` counts in-place changes of shape, such as `t_`, and is shared only by tensors
    that may be the very same Python object in an ordinary run, such as `x` and `x.float()`.

    `writes_seen` and `reshapes_seen` are what those two counts were when this tensor was last
    brought up to date. If a count has risen since, the tensor has missed a write or a change of
    shape.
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
        """Raise a `CaptureError` if the tensor has missed a write or a change of shape."""
        if self.has_missed_a_write or self.reshapes_seen != self.reshapes.count:
            raise stale_refusal()

    def made_contiguous(self) -> "Alias":
        """Return the Alias for the result of `contiguous()`.

        The result gets a new block of memory, unless the tensor's places are already consecutive.
        It shares both counts either way, since an input with other strides might need no copy.
        """
        if self.layout.view_places is None or (self.layout.places.flatten().diff() == 1).all():
            return self
        return replace(self, layout=Layout(self.layout.shape))

    def viewed(self, layout: Layout) -> "Alias":
        """Return the Alias of a view, which shares `writes` but has its own `reshapes`."""
        return replace(self, layout=layout, reshapes=_Counter(), reshapes_seen=0)

    def written(self) -> "Alias":
        """Count a write through this tensor, and return the tensor's new Alias.

        Every other Alias that shares `writes` has then missed a write.
        """
        self.writes.count += 1
        return self.caught_up()

    def caught_up(self) -> "Alias":
        """Return this Alias, marked as having seen all the writes so far."""
        return replace(self, writes_seen=self.writes.count)

    def reshaped(self, layout: Layout) -> "Alias":
        """Count an in-place change of this tensor's shape, and return its new Alias."""
        self.reshapes.count += 1
        return replace(self, layout=layout, reshapes_seen=self.reshapes.count)


def stale_refusal() -> CaptureError:
    """Return the error for reading a tensor whose memory an in-place call may have changed."""
    return CaptureError(
        "this tensor may share its memory, through a view or a cast, with one that was changed in "
        "place. Use `x = x + y` instead of `x += y`, and inplace=False, or clone() the tensor "
        "before changing it"
    )


def _has_strides(places: torch.Tensor) -> bool:
    """Tell whether the places advance by a constant step along each axis."""
    steps = (places.diff(dim=axis) for axis, size in enumerate(places.shape) if size > 1)
    return all(step.min() == step.max() for step in steps)
