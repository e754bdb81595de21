"""Observes a run of the calculation, to find what a CUDA graph must keep alive or cannot replay.

A graph holds raw pointers, so each key, plaintext and table that it reads must outlive the graph.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ringloom.plugin import CaptureError, leaves

_aten = torch.ops.aten
_READ_BY_THE_HOST = (_aten._local_scalar_dense, _aten.equal, _aten.nonzero, _aten.masked_select)
_COPIES = (_aten._to_copy, _aten.copy_)


class Footprint(TorchDispatchMode):
    """A record of the outside objects that one run of the calculation uses.

    It sees torch's operations as a dispatch mode, and Ringloom's operations through the `on_`
    methods of the `Watcher` protocol. `kept` collects, by their ids, each linked Program that the
    run calls, and each tensor that it uses but did not allocate. Tensors that the run allocates are
    left out, as they belong to the graph's own memory pool, which reuses them.

    `inputs` are the graph's fixed input tensors. With `capturing`, drawing randomness or working on
    the host raises a `CaptureError`. A warm-up may do both, as when a key is made on first use.
    """

    def __init__(self, inputs: Iterable[torch.Tensor], *, capturing: bool) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.kept: dict[int, object] = {}
        self._capturing = capturing
        self._input_addresses = set(map(_address, inputs))
        self._allocated_addresses: set[int] = set()

    def made(self, tensor: torch.Tensor) -> bool:
        """Return whether the run itself allocated this tensor's storage."""
        return _address(tensor) in self._allocated_addresses

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if torch.Tag.nondeterministic_seeded in function.tags:
            self.on_randomness()
        operands = [x for x in leaves([args, kwargs]) if isinstance(x, torch.Tensor)]
        if _involves_the_host(function, operands, (kwargs or {}).get("device")):
            self.on_host_step("copies a tensor to or from a GPU, or reads one,")
        self._keep(operands)
        result = function(*args, **kwargs or {})
        results = {_address(x) for x in leaves(result) if isinstance(x, torch.Tensor)}
        self._allocated_addresses |= results - set(map(_address, operands))
        return result

    def on_call(self, call: object, inputs: Sequence[torch.Tensor]) -> None:
        """Keep `inputs` alive, and `call`, which owns a linked Program's constants and tables."""
        self.kept[id(call)] = call
        self._keep(inputs)

    def on_overwrite(self, data: torch.Tensor) -> None:
        """Refuse an in-place change of a tensor that is neither an input nor made by the run."""
        if not self.made(data) and _address(data) not in self._input_addresses:
            raise CaptureError(
                "the calculation overwrites a ciphertext that comes from outside and is not one of "
                "its inputs, and the warm-up would repeat that change. Pass that ciphertext as an "
                "input, and return the result"
            )

    def on_randomness(self) -> None:
        if self._capturing:
            raise CaptureError(
                "the calculation draws randomness, and every replay would reuse the same noise. "
                "Encrypt and make keys outside the calculation"
            )

    def on_host_step(self, action: str) -> None:
        if self._capturing:
            raise CaptureError(
                f"the calculation {action} on the host, which a graph cannot replay. Do that "
                "outside the calculation, or first link the calculation with capture_eager, which "
                "encodes constants once"
            )

    def _keep(self, tensors: Iterable[torch.Tensor]) -> None:
        self.kept.update((id(tensor), tensor) for tensor in tensors if not self.made(tensor))


def _involves_the_host(function: Any, operands: list[torch.Tensor], device: Any) -> bool:
    """Return whether an operator copies between a GPU and the host, or makes the host read a GPU.

    A 0-dimensional CPU tensor involves the host only in a copy. Other operators pass it to their
    kernel as a plain number.
    """
    is_copy = function.overloadpacket in _COPIES
    kinds = {x.device.type for x in operands if x.is_cuda or x.ndim or is_copy}
    if is_copy and device is not None:
        kinds.add(torch.device(device).type)
    return "cuda" in kinds and ("cpu" in kinds or function.overloadpacket in _READ_BY_THE_HOST)


def _address(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()
