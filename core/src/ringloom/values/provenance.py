"""Tags that a torch tensor carries about the ciphertext or key that it came from.

A Compilation's `material_bindings` holds its keys and weights as torch tensors rather than as
`Value` objects, so three facts travel as Python attributes of a tensor or of its torch storage:

- Its origin: the identifier of its secret key, and the seeds from which its uniformly random
  polynomials can be generated again.
- Whether it holds a secret key.
- For a stand-in, where the data really is. A stand-in is a tensor on torch's "meta" device, with a
  shape and no elements. It represents data that is not to be loaded yet, for example because it is
  offloaded or spread over several devices.
"""

from collections.abc import Sequence

import torch

from ringloom.values.storage import Storage


def mark_origin(
    data: torch.Tensor, key_id: str | None, seeds: tuple[bytes, ...] = ()
) -> torch.Tensor:
    """Tag `data` with the identifier of its secret key and with its seeds, and return it."""
    vars(data).update(ringloom_key_id=key_id, ringloom_seeds=seeds)
    return data


def key_id_of(data: torch.Tensor) -> str | None:
    """Return the identifier of the secret key that `data` belongs to, if it is known."""
    key_id: str | None = getattr(data, "ringloom_key_id", None)
    return key_id


def seeds_of(data: torch.Tensor) -> tuple[bytes, ...]:
    """Return the seeds that `mark_origin` attached to `data`, or an empty tuple."""
    seeds: tuple[bytes, ...] = getattr(data, "ringloom_seeds", ())
    return seeds


def leading_corner(data: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """Return the view `data[:shape[0], :shape[1], ...]`.

    The key for a later depth is such a view of the key for an earlier one.
    """
    return data[tuple(map(slice, shape))]


def stand_in(data: torch.Tensor, storage: Storage | None) -> torch.Tensor:
    """Tag the meta tensor `data` as a stand-in for the tensor in `storage`, and return it.

    If `data` has a smaller shape than that tensor, it stands for the view
    `leading_corner(tensor, data.shape)`. If `storage` is None, `data` is no stand-in.
    """
    vars(data)["ringloom_storage"] = storage
    return data


def storage_of(data: torch.Tensor) -> Storage | None:
    """Return the Storage that `data` is a stand-in for, or None for an ordinary tensor."""
    storage: Storage | None = getattr(data, "ringloom_storage", None)
    return storage


def device_of(data: torch.Tensor) -> torch.device:
    """Return the device of `data` or, for a stand-in, the device of the data that it represents."""
    return (storage_of(data) or data).device


def resolved(data: torch.Tensor) -> torch.Tensor:
    """Load and return the real tensor of a stand-in. An ordinary tensor is returned as it is."""
    if (storage := storage_of(data)) is None:
        return data
    corner = leading_corner(storage.load(), data.shape)
    return mark_origin(corner, key_id_of(data), seeds_of(data))


def mark_secret(data: torch.Tensor) -> torch.Tensor:
    """Tag `data` as holding a secret key, and return it.

    The tag is on torch's underlying storage, so every view of the tensor has it too.
    """
    vars(data.untyped_storage())["ringloom_secret"] = True
    return data


def holds_secret(data: torch.Tensor) -> bool:
    """Return whether `data` shares its memory with a tensor that `mark_secret` has tagged."""
    return hasattr(data.untyped_storage(), "ringloom_secret")


def stand_in_for(data: torch.Tensor, storage: Storage) -> torch.Tensor:
    """Return a new stand-in for the tensor in `storage`, with the shape and origin of `data`."""
    blank = torch.empty(data.shape, dtype=data.dtype, device="meta")
    return mark_origin(stand_in(blank, storage), key_id_of(data), seeds_of(data))
