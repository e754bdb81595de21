"""Linking before the evaluation keys are known, which lets a Server link once for all clients."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from ringloom.backend.executable import Executable, StoredCall, executable_on_storage
from ringloom.ir import Compilation
from ringloom.ir.extraction import extracted
from ringloom.values.storage import Storage
from ringloom.values.types import SwitchingKeyType


class LinkedWithoutKeys:
    """A Program that is linked with its evaluation keys turned from materials into extra inputs.

    The kernels, encoded weights and buffer plan then do not depend on the keys. `with_keys` makes
    an executable for one client by appending that client's keys to the inputs of each call. `link`
    is the function that links the rewritten Compilation.
    """

    def __init__(self, compilation: Compilation, link: Callable[[Compilation], Executable]) -> None:
        self.compilation = compilation
        program = compilation.program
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
        """Return an executable of the original Program that uses these keys.

        `keys` maps each key's symbol to its storage handle. Each key must have exactly the shape
        that the Program declares. `key_id` identifies the secret key that the keys belong to.
        """
        linked, compilation = self._linked, self.compilation
        ordered_keys = [keys[symbol] for symbol in self._symbols]
        key_id = key_id or linked.key_id
        if linked.stored is None:
            call = functools.partial(
                _call_with_keys, linked.call, [key.load() for key in ordered_keys]
            )
            return Executable(
                compilation.program, linked.manifest, call, key_id, compilation.interface
            )
        input_count = len(compilation.program.input_refs)
        stored = functools.partial(
            _call_on_storage_with_keys, linked.stored, ordered_keys, input_count
        )
        return executable_on_storage(compilation, linked.manifest, stored, key_id, {})


def _call_with_keys(
    call: Callable[[Sequence[torch.Tensor]], Sequence[torch.Tensor]],
    keys: list[torch.Tensor],
    inputs: Sequence[torch.Tensor],
) -> Sequence[torch.Tensor]:
    return call([*inputs, *keys])


def _call_on_storage_with_keys(
    call: StoredCall,
    keys: list[Storage],
    input_count: int,
    inputs: Sequence[Storage] | None,
    key_id: str | None,
) -> tuple[list[Storage], str | None]:
    """Call `call` on the inputs followed by the keys.

    Under a sharding, `inputs` is None on a rank that receives its parts of the inputs from rank 0.
    Such a rank still passes its parts of the keys, after a None for each input.
    """
    given: Sequence[Any] = [None] * input_count if inputs is None else inputs
    return call([*given, *keys], key_id)
