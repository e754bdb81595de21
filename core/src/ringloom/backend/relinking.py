"""Pickling of Executables, which works by linking again in the receiving process.

Kernels, their tables and buffer plans belong to one process. A pickle therefore carries only the
OperationBackend, the Compilation and the bound tensors.
"""

from dataclasses import dataclass, replace
from typing import Any, Generic, Protocol, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from ringloom.errors import MaterialError
from ringloom.ir import Compilation
from ringloom.values.provenance import holds_secret, key_id_of, mark_origin, resolved, seeds_of

Linked_co = TypeVar("Linked_co", covariant=True)


class SupportsLink(Protocol[Linked_co]):
    """The part of OperationBackend that unpickling needs."""

    def link(self, compilation: Compilation) -> Linked_co: ...


@dataclass(frozen=True, eq=False)
class LinkedFrom(Generic[Linked_co]):
    """The backend and the Compilation from which an Executable was linked.

    `call` is the Executable's `call` as linking made it. If the Executable has another `call`
    by now, linking again would not reproduce the Executable, so pickling is refused.
    """

    backend: SupportsLink[Linked_co]
    compilation: Compilation
    call: object


@dataclass(frozen=True, eq=False)
class PickledBinding:
    """A bound tensor as a NumPy array, with the device and the tags that the tensor had.

    Pickling the tensor itself would write all the storage behind a view. Under `multiprocessing` it
    would also move that storage to shared memory, while other threads may be reading it.

    The tags are `key_id`, which identifies the tensor's secret key, and `seeds`, from which the
    tensor's uniformly random part can be generated again.
    """

    elements: NDArray[Any]
    device: torch.device
    key_id: str | None
    seeds: tuple[bytes, ...]

    @classmethod
    def of(cls, symbol: str, binding: torch.Tensor) -> "PickledBinding":
        """Convert the tensor bound to `symbol`, or raise if it shares memory with a secret key."""
        data = resolved(binding)
        if holds_secret(data):
            raise MaterialError(
                f"material {symbol!r} shares its memory with a secret key, so it cannot be pickled"
            )
        return cls(data.numpy(force=True), data.device, key_id_of(data), seeds_of(data))

    def tensor(self) -> torch.Tensor:
        """Return the tensor, on its original device."""
        data = torch.from_numpy(np.require(self.elements, requirements="W")).to(self.device)
        return mark_origin(data, self.key_id, self.seeds)


def pickled_parts(
    source: LinkedFrom[Linked_co],
) -> tuple[SupportsLink[Linked_co], Compilation, dict[str, PickledBinding]]:
    """Return the arguments of `link_again`. Symbols that share a tensor still share it."""
    bound = source.compilation.material_bindings
    by_identity = {id(data): PickledBinding.of(symbol, data) for symbol, data in bound.items()}
    bindings = {symbol: by_identity[id(data)] for symbol, data in bound.items()}
    return source.backend, replace(source.compilation, material_bindings={}), bindings


def link_again(
    backend: SupportsLink[Linked_co], unbound: Compilation, bindings: dict[str, PickledBinding]
) -> Linked_co:
    """Bind the unpickled tensors to the Compilation `unbound`, and link it."""
    tensors = {binding: binding.tensor() for binding in set(bindings.values())}
    bound = {symbol: tensors[binding] for symbol, binding in bindings.items()}
    return backend.link(replace(unbound, material_bindings=bound))
