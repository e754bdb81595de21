"""A linked Program, and the check of its inputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from ringloom.backend.manifest import Manifest
from ringloom.errors import CaptureError, StateError
from ringloom.ir import Program
from ringloom.ir.structure import leaves, map_leaves, match_leaves
from ringloom.values.storage import Resident, active_recorder
from ringloom.values.types import SlotsType, ValueType, same_scale
from ringloom.values.value import check_tensor, common_owner, wrap


@dataclass(frozen=True, eq=False, repr=False)
class Executable:
    """Keeps the tensors that were bound when it was linked. Threads may share it.

    `call` maps the flat input tensors to the flat result tensors; a runner replaces it.
    `key_id` identifies the secret key of the bound keys, where that is known.
    """

    program: Program
    manifest: Manifest
    call: Callable[[Sequence[torch.Tensor]], Sequence[torch.Tensor]]
    key_id: str | None

    def run(self, /, *inputs: Any, **named: Any) -> Any:
        """Return the Program's results, in memory of their own. No input is changed."""
        if active_recorder.get():
            raise CaptureError("an executable cannot run during capture. Call its source instead")
        tensors, key_id = self.unpack(*inputs, **named)
        return self.pack(self.call(tensors), key_id)

    def unpack(self, /, *inputs: Any, **named: Any) -> tuple[list[torch.Tensor], str | None]:
        """Check the inputs against the signature. Return their tensors and their key's id."""
        names = list(self.program.inputs)
        if len(inputs) > len(names) or set(named) != set(names[len(inputs) :]):
            raise StateError(
                f"run: expected the inputs {names}, found {len(inputs)} by position and "
                f"{list(named)} by name"
            )
        given = dict(zip(names, inputs, strict=False)) | named
        paths = [
            item
            for name, template in self.program.inputs.items()
            for item in match_leaves(template, given[name], f"run: input {name}")
        ]
        key_id = common_owner(self.program.config, (value for _, value in paths), "run")
        if key_id and self.key_id and key_id != self.key_id:
            raise StateError(
                f"run: the bound keys are for secret key {self.key_id}, but the input is "
                f"encrypted under {key_id}. Bind that client's keys and link again"
            )
        refs = [ref for tree in self.program.inputs.values() for ref in leaves(tree)]
        pairs = zip(paths, refs, strict=True)
        return [self._tensor(*item, ref.type) for item, ref in pairs], key_id or self.key_id

    def pack(self, tensors: Sequence[torch.Tensor], key_id: str | None) -> Any:
        """Return result tensors as values, in the Program's structure."""
        config, data = self.program.config, iter(tensors)
        return map_leaves(
            lambda ref: wrap(config, ref.type, Resident(next(data)), key_id), self.program.outputs
        )

    def __repr__(self) -> str:
        return f"<Executable of {self.program} on {self.manifest.device}>"

    def _tensor(self, path: str, value: Any, expected: ValueType) -> torch.Tensor:
        if not _matches(value.type, expected):
            raise StateError(
                f"{path} must be {expected.describe()}, found {value.type.describe()}. Bring it "
                "to that state, or capture the Program again with this input"
            )
        data: torch.Tensor = value.data
        check_tensor(self.program.config, expected, data, path)
        if data.device != self.manifest.device:
            raise StateError(
                f"{path} must be on {self.manifest.device}, found {data.device}. Move it with .to()"
            )
        return data


def _matches(found: ValueType, expected: ValueType) -> bool:
    if isinstance(found, SlotsType) and isinstance(expected, SlotsType):
        close = same_scale(found.scale, expected.scale)
        return close and (found == expected or replace(found, scale=expected.scale) == expected)
    return found == expected
