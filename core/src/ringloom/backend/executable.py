"""A linked Program, and the check of its inputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from ringloom.backend.manifest import Manifest
from ringloom.errors import CaptureError, StateError
from ringloom.ir import Interface, Program
from ringloom.ir.interface import Port
from ringloom.ir.structure import leaves, map_leaves, match_leaves
from ringloom.values.messages import as_array, as_real_array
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
    interface: Interface | None = None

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
        types = [ref.type for ref in self.program.input_refs]
        values = (value for (_, value), t in zip(paths, types, strict=True) if not t.on_host)
        key_id = common_owner(self.program.config, values, "run")
        if key_id and self.key_id and key_id != self.key_id:
            raise StateError(
                f"run: the bound keys are for secret key {self.key_id}, but the input is "
                f"encrypted under {key_id}. Bind that client's keys and link again"
            )
        ports = list(self.interface.inputs.values()) if self.interface else [None] * len(types)
        tensors = [
            (self._public if expected.on_host else self._tensor)(*item, expected, port)
            for item, expected, port in zip(paths, types, ports, strict=True)
        ]
        return tensors, key_id or self.key_id

    def pack(self, tensors: Sequence[torch.Tensor], key_id: str | None) -> Any:
        """Return result tensors as values, in the Program's structure."""
        config, data = self.program.config, iter(tensors)
        results = map_leaves(
            lambda ref: wrap(config, ref.type, Resident(next(data)), key_id), self.program.outputs
        )
        if self.interface:
            for value, port in zip(leaves(results), leaves(self.interface.outputs), strict=True):
                value.packing = port.tag(config.num_slots)
        return results

    def __repr__(self) -> str:
        return f"<Executable of {self.program} on {self.manifest.device}>"

    def _public(
        self, path: str, value: Any, expected: ValueType, port: Port | None
    ) -> torch.Tensor:
        dtype = expected.dtype(self.program.config)
        convert = port.admit if port else as_array if dtype.is_complex else as_real_array
        if (array := convert(value, path)).shape != expected.axes:
            raise StateError(
                f"{path} must have shape {list(expected.axes)}, found {list(array.shape)}"
            )
        return torch.from_numpy(array.copy()).to(dtype)

    def _tensor(
        self, path: str, value: Any, expected: ValueType, port: Port | None
    ) -> torch.Tensor:
        if value.packing != (port and port.tag(self.program.config.num_slots)):
            remedy = "Client(interface).encrypt" if port else "encrypt_message"
            raise StateError(
                f"{path} is not packed into its slots as this Program reads them. Encrypt it with "
                f"{remedy}"
            )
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
