"""A Program that is linked before its keys are known."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from ringloom.backend.executable import Executable, StoredCall, on_storage
from ringloom.ir import Compilation
from ringloom.ir.extraction import extracted
from ringloom.values.storage import Storage
from ringloom.values.types import SwitchingKeyType


class LinkedWithoutKeys:
    """The keys are linked as the last inputs, so kernels, weights and plans serve every client."""

    def __init__(self, compilation: Compilation, link: Callable[[Compilation], Executable]) -> None:
        self.compilation, program = compilation, compilation.program
        keys = {
            symbol: ref
            for symbol, ref in program.materials.items()
            if isinstance(ref.type, SwitchingKeyType)
        }
        self._symbols = list(keys)
        inputs = {"inputs": program.input_refs, "keys": list(keys.values())}
        keyless = extracted(program, inputs, program.outputs)
        self._linked = link(replace(compilation, program=keyless, interface=None))

    def with_keys(self, keys: Mapping[str, Storage], key_id: str | None) -> Executable:
        """`keys` has, by symbol, the storage of a key of exactly the Program's type."""
        linked, compilation = self._linked, self.compilation
        own = [keys[symbol] for symbol in self._symbols]
        key_id = key_id or linked.key_id
        if linked.stored is None:
            call = functools.partial(_call, linked.call, [key.load() for key in own])
            return Executable(
                compilation.program, linked.manifest, call, key_id, compilation.interface
            )
        count = len(compilation.program.input_refs)
        stored = functools.partial(_stored_call, linked.stored, own, count)
        return on_storage(compilation, linked.manifest, stored, key_id, {})


def _call(
    call: Callable[[Sequence[torch.Tensor]], Sequence[torch.Tensor]],
    keys: list[torch.Tensor],
    inputs: Sequence[torch.Tensor],
) -> Sequence[torch.Tensor]:
    return call([*inputs, *keys])


def _stored_call(
    call: StoredCall,
    keys: list[Storage],
    count: int,
    inputs: Sequence[Storage] | None,
    key_id: str | None,
) -> tuple[list[Storage], str | None]:
    """Without `inputs`, another rank has them, and this one adds only its parts of the keys."""
    given: Sequence[Any] = [None] * count if inputs is None else inputs
    return call([*given, *keys], key_id)
