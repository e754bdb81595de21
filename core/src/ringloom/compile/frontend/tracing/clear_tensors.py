"""Lets an ordinary tensor, such as `torch.zeros(3)`, take traced values in place.

After `out[0] = x[0]`, the tensor `out` depends on an input, but it cannot turn into a traced
tensor. So every later call that is given `out`, or a view of it with the same dtype, gets a
stand-in instead: a traced tensor that holds the current contents of `out` or of that view.

A storage is torch's object for the memory that a tensor shares with its views. At the first write
of a traced value, the whole storage is taken over: from then on one traced vector stands for all
its elements, and each stand-in is a view of that vector. A clear tensor, in this module's name, is
an ordinary tensor.
"""

import weakref
from typing import Any

import torch

from ringloom.compile.frontend.tracing.aliasing import stale_refusal
from ringloom.compile.frontend.tracing.trace import Trace
from ringloom.compile.frontend.tracing.traced import Traced
from ringloom.ir.structure import leaves, map_leaves

Storage = torch.UntypedStorage


class ClearTensors:
    """Tracks the ordinary tensors of one capture, and keeps the stand-ins for them.

    Only a storage that the captured function itself allocated can be taken over, since a Program
    cannot change a model's buffer or a global variable. A floating-point storage that is taken over
    is filled with NaN until `restore` is called, so that code which reads the memory without going
    through torch does not silently get the old values.
    """

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        # The storages that the function allocated during this capture.
        self._new_storages: weakref.WeakSet[Storage] = weakref.WeakSet()
        # For each floating-point cast, the storages of its source and of its result.
        self._casts: list[tuple[weakref.ref[Storage], ...]] = []
        # The storages that a chain of casts links to one that was taken over. In an ordinary run
        # the casts might not copy, and a write would then change these too. Their use is refused.
        self._stale_storages: weakref.WeakSet[Storage] = weakref.WeakSet()
        # For each storage that was taken over, a traced vector of all its elements.
        self._vectors: dict[Storage, Traced] = {}
        # The memory that was filled with NaN, and a copy of what it held before.
        self._backups: list[tuple[torch.Tensor, torch.Tensor]] = []
        # Each ordinary tensor with its stand-in, by the tensor's `id`. Holding the tensor keeps
        # that `id` from being reused.
        self._stand_ins: dict[int, tuple[torch.Tensor, Traced]] = {}

    def note_call(self, arguments: Any, result: Any) -> None:
        """Remember the storages that a call allocated: those in `result` but not in `arguments`."""
        made = [x.untyped_storage() for x in leaves(result) if _has_memory(x)]
        if made:
            given = {x.untyped_storage() for x in leaves(arguments) if _has_memory(x)}
            self._new_storages.update(storage for storage in made if storage not in given)

    def note_cast(self, source: Any, result: Any) -> None:
        """Remember a cast between two ordinary floating-point tensors.

        Either tensor's dtype may come from an input's, as in `zeros(3, dtype=x.dtype)`, and capture
        has only guessed the inputs' dtypes. So in an ordinary run the two dtypes may be equal, and
        then the two tensors share memory. Once one of them is taken over, the other cannot be used.
        """
        if all(_has_memory(x) and x.is_floating_point() for x in (source, result)):
            self._casts.append(tuple(weakref.ref(x.untyped_storage()) for x in (source, result)))

    def take_over(self, target: Any) -> None:
        """Take over the storage of `target`, before a traced value is written to it.

        This does nothing unless `target` is an ordinary tensor with elements. It also does nothing
        if the storage is already taken over, was not allocated by the function, or is shared with
        NumPy. In the last two cases, `traced.py` then refuses the write.
        """
        if not _has_memory(target) or not target.numel():
            return
        storage = target.untyped_storage()
        is_shared_with_numpy = not storage.resizable()
        if storage in self._vectors or storage not in self._new_storages or is_shared_with_numpy:
            return
        self._mark_casts_stale(storage)
        memory = target.detach().as_strided([storage.nbytes() // target.element_size()], [1], 0)
        values = memory.clone()
        self._vectors[storage] = Traced.of_constant(self._trace, values)
        if memory.is_floating_point():
            self._backups.append((memory, values))
            # The memory may come from inference mode, and can then be written only in that mode.
            with torch.inference_mode():
                memory.fill_(torch.nan)

    def with_stand_ins(self, tree: Any) -> Any:
        """Return `tree`, with a stand-in for each tensor in it whose storage was taken over.

        `tree` is a tensor, or nested containers of tensors and other objects. Raise a
        `CaptureError` if casts link one of its tensors to another storage that was taken over.
        A view with another dtype gets no stand-in, and is left as it is.
        """
        tensors = [x for x in leaves(tree) if _has_memory(x)] if self._vectors else []
        if any(x.untyped_storage() in self._stale_storages for x in tensors):
            raise stale_refusal()
        if not any(map(self._is_taken_over, tensors)):
            return tree
        return map_leaves(lambda x: self._stand_in(x) if self._is_taken_over(x) else x, tree)

    def restore(self) -> None:
        """Put the original values back into the memory that was filled with NaN."""
        with torch.inference_mode():
            for memory, values in self._backups:
                memory.copy_(values)

    def _mark_casts_stale(self, written: Storage) -> None:
        """Add to `_stale_storages` each storage that a chain of casts links to `written`."""
        related, count = {written}, 0
        while count < len(related):
            count = len(related)
            for pair in self._casts:
                storages = {storage for ref in pair if (storage := ref()) is not None}
                if storages & related:
                    related |= storages
        self._stale_storages.update(related - {written})

    def _is_taken_over(self, x: Any) -> bool:
        """Tell whether `x` is an ordinary tensor whose storage has a traced vector of its dtype."""
        if not _has_memory(x):
            return False
        vector = self._vectors.get(x.untyped_storage())
        return vector is not None and vector.dtype == x.dtype

    def _stand_in(self, x: torch.Tensor) -> Traced:
        """Return the stand-in for `x`: a view of the traced vector for the storage of `x`."""
        if id(x) not in self._stand_ins:
            vector = self._vectors[x.untyped_storage()]
            with torch.inference_mode(False):
                self._stand_ins[id(x)] = x, vector.strided_like(x)
        return self._stand_ins[id(x)][1]


def _has_memory(x: Any) -> bool:
    """Tell whether `x` is an ordinary dense tensor or parameter with a storage."""
    is_plain = type(x) in (torch.Tensor, torch.nn.Parameter)
    return is_plain and x.layout == torch.strided and torch._C._has_storage(x)
