"""Tensors as views of shared storages. Only what a view covers is stored."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from ringloom.errors import FormatError, MaterialError
from ringloom.serialization.records import Record

MAX_AXES = 16
# The storages of a file may exceed what their views cover by this factor, and this many bytes.
_SPARSENESS, _SLACK_BYTES = 64, 1 << 24
_ALIGNMENT = 16
_DTYPES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64 complex128"
DTYPES: dict[str, torch.dtype] = {name: getattr(torch, name) for name in _DTYPES.split()}


@dataclass(frozen=True)
class View:
    """`offset` and `strides` count elements."""

    storage: int
    dtype: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def read(cls, entry: Record, storages: Sequence[int]) -> "View":
        place = entry.get("storage", int), entry.get("dtype", str), entry.get("offset", int)
        view = cls(*place, entry.counts("shape"), entry.counts("strides"))
        if view.dtype not in DTYPES or not len(view.shape) == len(view.strides) <= MAX_AXES:
            raise FormatError(
                f"a view has a known dtype, and a stride for each of {MAX_AXES} axes at most"
            )
        if (
            math.prod(max(size, 1) for size in view.shape) >> 48
            or max((view.offset, *view.strides)) >> 48
        ):
            raise FormatError("a view has fewer than 2^48 elements, and strides below that")
        if view.storage >= len(storages) or view.end > storages[view.storage]:
            raise FormatError(f"a view lies outside its storage: it ends at byte {view.end}")
        return view

    @property
    def distinct(self) -> tuple[int, ...]:
        """The shape without the repeats of a broadcast axis."""
        return tuple(
            n if step else min(n, 1) for n, step in zip(self.shape, self.strides, strict=True)
        )

    @property
    def itemsize(self) -> int:
        return DTYPES[self.dtype].itemsize

    @property
    def covered(self) -> int:
        return math.prod(self.distinct) * self.itemsize

    @property
    def end(self) -> int:
        reach = sum((n - 1) * step for n, step in zip(self.shape, self.strides, strict=True))
        return (self.offset + reach + 1) * self.itemsize if self.covered else 0

    def of(self, storage: torch.Tensor) -> torch.Tensor:
        empty = torch.empty(0, dtype=DTYPES[self.dtype], device=storage.device)
        offset = self.offset if self.covered else 0
        return empty.set_(storage.untyped_storage(), offset, self.shape, self.strides)

    def fields(self) -> dict[str, Any]:
        return dict(vars(self))


def without_repeats(data: torch.Tensor) -> torch.Tensor:
    """Return the view that has only the first position of each broadcast axis."""
    return data[tuple(slice(None if step else 1) for step in data.stride())]


def describe_views(tensors: Sequence[torch.Tensor]) -> tuple[list[View], list[int]]:
    """Return each tensor's view, and the bytes that each storage needs."""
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
    if too_sparse(views, _sizes(views)):
        views = _without_unused_starts(views)
    if too_sparse(views, _sizes(views)):
        raise MaterialError(
            f"the bound views cover less than 1/{_SPARSENESS} of the memory that they span. "
            "Bind contiguous copies"
        )
    return views, _sizes(views)


def too_sparse(views: Sequence[View], storages: Sequence[int]) -> bool:
    return sum(storages) > _SPARSENESS * sum(view.covered for view in set(views)) + _SLACK_BYTES


def _sizes(views: Sequence[View]) -> list[int]:
    ends: dict[int, int] = defaultdict(int)
    for view in views:
        ends[view.storage] = max(ends[view.storage], view.end)
    return list(ends.values())


def _without_unused_starts(views: Sequence[View]) -> list[View]:
    starts: dict[int, int] = {}
    for view in views:
        start = view.offset * view.itemsize // _ALIGNMENT * _ALIGNMENT
        starts[view.storage] = min(starts.get(view.storage, start), start)
    return [replace(v, offset=v.offset - starts[v.storage] // v.itemsize) for v in views]
