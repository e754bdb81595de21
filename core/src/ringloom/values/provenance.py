"""What a bare tensor remembers of the value that it came from.

Bindings are plain tensors, so these facts travel as attributes of the tensor or of its storage.
"""

from collections.abc import Sequence

import torch

from ringloom.values.storage import Storage


def mark_origin(
    data: torch.Tensor, key_id: str | None, seeds: tuple[bytes, ...] = ()
) -> torch.Tensor:
    vars(data).update(ringloom_key_id=key_id, ringloom_seeds=seeds)
    return data


def owner_of(data: torch.Tensor) -> str | None:
    """Return the identifier of the secret key that `data` belongs to, if it is known."""
    key_id: str | None = getattr(data, "ringloom_key_id", None)
    return key_id


def seeds_of(data: torch.Tensor) -> tuple[bytes, ...]:
    seeds: tuple[bytes, ...] = getattr(data, "ringloom_seeds", ())
    return seeds


def leading_corner(data: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    return data[tuple(map(slice, shape))]


def stand_in(data: torch.Tensor, storage: Storage | None) -> torch.Tensor:
    """Let a tensor without data stand for the leading corner of what `storage` holds."""
    vars(data)["ringloom_storage"] = storage
    return data


def storage_of(data: torch.Tensor) -> Storage | None:
    storage: Storage | None = getattr(data, "ringloom_storage", None)
    return storage


def device_of(data: torch.Tensor) -> torch.device:
    return (storage_of(data) or data).device


def resolved(data: torch.Tensor) -> torch.Tensor:
    """Return the tensor that `data` stands for, or else `data`."""
    if (storage := storage_of(data)) is None:
        return data
    corner = leading_corner(storage.load(), data.shape)
    return mark_origin(corner, owner_of(data), seeds_of(data))


def mark_secret(data: torch.Tensor) -> torch.Tensor:
    """Mark the storage, so that every view of it is known too."""
    vars(data.untyped_storage())["ringloom_secret"] = True
    return data


def holds_secret(data: torch.Tensor) -> bool:
    return hasattr(data.untyped_storage(), "ringloom_secret")


def stand_in_for(data: torch.Tensor, storage: Storage) -> torch.Tensor:
    """Return a tensor with the shape and origin of `data`, whose elements are in `storage`."""
    blank = torch.empty(data.shape, dtype=data.dtype, device="meta")
    return mark_origin(stand_in(blank, storage), owner_of(data), seeds_of(data))
