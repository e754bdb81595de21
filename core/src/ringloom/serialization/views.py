"""Describes tensors as strided views of storages, so that a file can preserve shared memory.

A storage is a block of memory that several tensors may share, as in torch. A file holds only the
elements that its views cover, but loading allocates each storage in full. The storages' total size
is therefore limited in proportion to the covered bytes. Otherwise a tiny file could demand a huge
allocation.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from ringloom.errors import FormatError, MaterialError
from ringloom.serialization.records import Record

MAX_AXES = 16
# A file's storages may take `_SPARSENESS` times the bytes its views cover, plus `_SLACK_BYTES`.
_SPARSENESS = 64
_SLACK_BYTES = 1 << 24
_ALIGNMENT = 16
_DTYPES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64 complex128"
DTYPES: dict[str, torch.dtype] = {name: getattr(torch, name) for name in _DTYPES.split()}


@dataclass(frozen=True)
class View:
    """The position and shape of one tensor within a storage.

    `storage` is an index into the file's list of storages, and `dtype` is a key of `DTYPES`.
    `offset` and `strides` count elements, as in torch.
    """

    storage: int
    dtype: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def read(cls, entry: Record, storages: Sequence[int]) -> "View":
        """Validate and return the view that `entry`, a part of a file's record, describes.

        `storages` has the size in bytes of each of the file's storages.
        """
        location = entry.get("storage", int), entry.get("dtype", str), entry.get("offset", int)
        view = cls(*location, entry.counts("shape"), entry.counts("strides"))
        if view.dtype not in DTYPES:
            raise FormatError(f"a view must have a known dtype, found {view.dtype[:40]!r}")
        if not len(view.shape) == len(view.strides) <= MAX_AXES:
            raise FormatError(
                f"a view must have a stride for each axis, and {MAX_AXES} axes at most; found "
                f"{len(view.shape)} axes and {len(view.strides)} strides"
            )
        if (
            math.prod(max(size, 1) for size in view.shape) >> 48
            or max((view.offset, *view.strides)) >> 48
        ):
            raise FormatError(
                "a view must have fewer than 2^48 elements, and an offset and strides below 2^48; "
                f"found shape {list(view.shape)}, offset {view.offset} and strides "
                f"{list(view.strides)}"
            )
        if view.storage >= len(storages):
            raise FormatError(
                f"a view lies outside its storage: it names the storage with index {view.storage}, "
                f"but the file has only {len(storages)} storages"
            )
        if view.end_byte > storages[view.storage]:
            raise FormatError(
                f"a view lies outside its storage: it ends at byte {view.end_byte}, but the "
                f"storage has only {storages[view.storage]} bytes"
            )
        return view

    @property
    def distinct_shape(self) -> tuple[int, ...]:
        """The shape with each broadcast axis (an axis of stride 0) reduced to one position."""
        return tuple(
            n if step else min(n, 1) for n, step in zip(self.shape, self.strides, strict=True)
        )

    @property
    def itemsize(self) -> int:
        return DTYPES[self.dtype].itemsize

    @property
    def covered_bytes(self) -> int:
        """The total bytes of the view's elements, with each broadcast axis counted once."""
        return math.prod(self.distinct_shape) * self.itemsize

    @property
    def end_byte(self) -> int:
        """The position in the storage just past the view's last element, or 0 for an empty view."""
        reach = sum((n - 1) * step for n, step in zip(self.shape, self.strides, strict=True))
        return (self.offset + reach + 1) * self.itemsize if self.covered_bytes else 0

    def as_tensor(self, storage: torch.Tensor) -> torch.Tensor:
        """Return the tensor that this view describes, in the memory of the tensor `storage`."""
        empty = torch.empty(0, dtype=DTYPES[self.dtype], device=storage.device)
        offset = self.offset if self.covered_bytes else 0
        return empty.set_(storage.untyped_storage(), offset, self.shape, self.strides)

    def fields(self) -> dict[str, Any]:
        """Return the view as fields of a record's entry, which `read` accepts."""
        return dict(vars(self))


def without_repeats(data: torch.Tensor) -> torch.Tensor:
    """Return a view of `data` in which each broadcast (stride 0) axis keeps only one position."""
    return data[tuple(slice(None if step else 1) for step in data.stride())]


def describe_views(tensors: Sequence[torch.Tensor]) -> tuple[list[View], list[int]]:
    """Return a View for each tensor, and the size in bytes of each storage that they refer to.

    If the storages would be too large for the data in them, the unused start of each is dropped. If
    they are still too large, this raises `MaterialError`.
    """
    numbers: dict[tuple[torch.device, int], int] = {}
    views = [
        View(
            numbers.setdefault((x.device, x.untyped_storage().data_ptr()), len(numbers)),
            str(x.dtype).removeprefix("torch."),
            int(x.storage_offset()),
            tuple(x.shape),
            tuple(x.stride()),
        )
        for x in tensors
    ]
    if too_sparse(views, _storage_sizes(views)):
        views = _without_unused_starts(views)
    if too_sparse(views, _storage_sizes(views)):
        raise MaterialError(
            "the tensors bound to the Program are views that cover less than "
            f"1/{_SPARSENESS} of the memory that they span. Bind contiguous copies"
        )
    return views, _storage_sizes(views)


def too_sparse(views: Sequence[View], storages: Sequence[int]) -> bool:
    """Return whether storages of these byte sizes are too large for the data in their views."""
    return (
        sum(storages) > _SPARSENESS * sum(view.covered_bytes for view in set(views)) + _SLACK_BYTES
    )


def _storage_sizes(views: Sequence[View]) -> list[int]:
    """Return the bytes that each storage needs to contain all of its views."""
    ends: dict[int, int] = defaultdict(int)
    for view in views:
        ends[view.storage] = max(ends[view.storage], view.end_byte)
    return list(ends.values())


def _without_unused_starts(views: Sequence[View]) -> list[View]:
    """Shift the views to drop each storage's unused start, in steps of `_ALIGNMENT` bytes."""
    starts: dict[int, int] = {}
    for view in views:
        start = view.offset * view.itemsize // _ALIGNMENT * _ALIGNMENT
        starts[view.storage] = min(starts.get(view.storage, start), start)
    return [replace(v, offset=v.offset - starts[v.storage] // v.itemsize) for v in views]
