"""What an Executable was linked from, so that another process can link it again.

Kernels, tables and buffer plans belong to one process, so a pickle carries none of them.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ringloom.errors import MaterialError
from ringloom.ir import Compilation
from ringloom.values.provenance import holds_secret, mark_origin, owner_of, resolved, seeds_of


@dataclass(frozen=True, eq=False)
class LinkedFrom:
    """`backend` is an OperationBackend, and `call` the function that it made of `compilation`."""

    backend: Any
    compilation: Compilation
    call: object


@dataclass(frozen=True, eq=False)
class PickledBinding:
    """A bound tensor as a NumPy array.

    Pickling the tensor itself would write all the storage behind a view. Under `multiprocessing`
    it would also move that storage to shared memory, while other threads may be reading it.
    """

    elements: NDArray[Any]
    device: torch.device
    key_id: str | None
    seeds: tuple[bytes, ...]

    @classmethod
    def of(cls, symbol: str, binding: torch.Tensor) -> "PickledBinding":
        data = resolved(binding)
        if holds_secret(data):
            raise MaterialError(
                f"material {symbol!r} shares its memory with a secret key, so it cannot be pickled"
            )
        return cls(data.numpy(force=True), data.device, owner_of(data), seeds_of(data))

    def tensor(self) -> torch.Tensor:
        data = torch.from_numpy(np.require(self.elements, requirements="W")).to(self.device)
        return mark_origin(data, self.key_id, self.seeds)


def pickled_parts(source: LinkedFrom) -> tuple[Any, Compilation, dict[str, PickledBinding]]:
    """Return the arguments of `link_again`. Symbols that share a tensor go on sharing it."""
    bound = source.compilation.material_bindings
    by_identity = {id(data): PickledBinding.of(symbol, data) for symbol, data in bound.items()}
    bindings = {symbol: by_identity[id(data)] for symbol, data in bound.items()}
    return source.backend, replace(source.compilation, material_bindings={}), bindings


def link_again(
    backend: Any, unbound: Compilation, bindings: dict[str, PickledBinding], **fields: Any
) -> Any:
    """Link, and set these `fields` of the Executable."""
    tensors = {binding: binding.tensor() for binding in set(bindings.values())}
    bound = {symbol: tensors[binding] for symbol, binding in bindings.items()}
    return replace(backend.link(replace(unbound, material_bindings=bound)), **fields)
