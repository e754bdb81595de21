"""Lets a tensor in the clear, such as `torch.zeros(3)`, take traced values in place."""

import weakref
from typing import Any

import torch

from ringloom.compile.frontend.tracing.aliasing import stale_refusal
from ringloom.compile.frontend.tracing.trace import Trace
from ringloom.compile.frontend.tracing.traced import Traced
from ringloom.ir.structure import leaves, map_leaves

Storage = torch.UntypedStorage


class ClearTensors:
    """Gives each tensor whose memory took a traced value a stand-in, for all its later calls.

    Only memory that the function itself allocated can do so, as a Program cannot change a buffer
    or a global variable. That memory is filled with NaN meanwhile, so that code which reads it
    behind torch's back cannot get the old values.
    """

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._allocated: weakref.WeakSet[Storage] = weakref.WeakSet()
        self._casts: list[tuple[weakref.ref[Storage], ...]] = []
        self._in_doubt: weakref.WeakSet[Storage] = weakref.WeakSet()
        self._blocks: dict[Storage, Traced] = {}
        self._before: list[tuple[torch.Tensor, torch.Tensor]] = []
        # Each tensor is kept, so that no other object can take its id.
        self._stand_ins: dict[int, tuple[torch.Tensor, Traced]] = {}

    def note_call(self, arguments: Any, result: Any) -> None:
        """Remember the memory that a call allocated."""
        made = [x.untyped_storage() for x in leaves(result) if _has_memory(x)]
        if made:
            given = {x.untyped_storage() for x in leaves(arguments) if _has_memory(x)}
            self._allocated.update(storage for storage in made if storage not in given)

    def note_cast(self, source: Any, result: Any) -> None:
        """Remember a copy that in the clear may be none, as the input's dtype may decide that."""
        if all(_has_memory(x) and x.is_floating_point() for x in (source, result)):
            self._casts.append(tuple(weakref.ref(x.untyped_storage()) for x in (source, result)))

    def take_over(self, target: Any) -> None:
        """Trace the memory of `target` from now on, if it may take traced values."""
        if not _has_memory(target) or not target.numel():
            return
        storage = target.untyped_storage()
        is_shared_with_numpy = not storage.resizable()
        if storage in self._blocks or storage not in self._allocated or is_shared_with_numpy:
            return
        self._doubt_casts_of(storage)
        memory = target.detach().as_strided([storage.nbytes() // target.element_size()], [1], 0)
        values = memory.clone()
        self._blocks[storage] = Traced.of_constant(self._trace, values)
        if memory.is_floating_point():
            self._before.append((memory, values))
            with torch.inference_mode():  # in which memory that was allocated there can change too
                memory.fill_(torch.nan)

    def replaced(self, tree: Any) -> Any:
        """Return `tree` with the stand-ins of its tensors."""
        tensors = [x for x in leaves(tree) if _has_memory(x)] if self._blocks else []
        if any(x.untyped_storage() in self._in_doubt for x in tensors):
            raise stale_refusal()
        if not any(map(self._is_taken_over, tensors)):
            return tree
        return map_leaves(lambda x: self._stand_in(x) if self._is_taken_over(x) else x, tree)

    def restore(self) -> None:
        with torch.inference_mode():
            for memory, values in self._before:
                memory.copy_(values)

    def _doubt_casts_of(self, written: Storage) -> None:
        related, count = {written}, 0
        while count < len(related):
            count = len(related)
            for pair in self._casts:
                storages = {storage for ref in pair if (storage := ref()) is not None}
                if storages & related:
                    related |= storages
        self._in_doubt.update(related - {written})

    def _is_taken_over(self, x: Any) -> bool:
        if not _has_memory(x):
            return False
        block = self._blocks.get(x.untyped_storage())
        return block is not None and block.dtype == x.dtype

    def _stand_in(self, x: torch.Tensor) -> Traced:
        if id(x) not in self._stand_ins:
            block = self._blocks[x.untyped_storage()]
            with torch.inference_mode(False):
                self._stand_ins[id(x)] = x, block.strided_like(x)
        return self._stand_ins[id(x)][1]


def _has_memory(x: Any) -> bool:
    is_plain = type(x) in (torch.Tensor, torch.nn.Parameter)
    return is_plain and x.layout == torch.strided and torch._C._has_storage(x)
