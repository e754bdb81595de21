"""A linked Program, and the check of its inputs."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch

from ringloom.backend.manifest import Manifest
from ringloom.backend.relinking import LinkedFrom, link_again, pickled_parts
from ringloom.errors import CaptureError, ParameterError, StateError, advice, printable
from ringloom.ir import Compilation, Interface, Program
from ringloom.ir.port import Port
from ringloom.ir.structure import leaves, map_leaves, match_leaves
from ringloom.values.messages import as_array, as_real_array
from ringloom.values.purpose import OnMismatch
from ringloom.values.storage import Resident, Storage, active_recorder
from ringloom.values.types import SlotsType, ValueType, same_scale
from ringloom.values.value import Value, check_tensor, common_owner, wrap

# Takes the inputs and their key's identifier, and returns the results and theirs.
StoredCall = Callable[[Sequence[Storage] | None, str | None], tuple[list[Storage], str | None]]


@dataclass(frozen=True, eq=False, repr=False)
class Executable:
    """Keeps the tensors that were bound when it was linked. Threads may share it.

    `call` maps the flat input tensors to the flat result tensors; a runner replaces it.
    `key_id` identifies the secret key of the bound keys, where that is known. `stored` is the call
    of a Residency or a sharding, which leaves each value where it is until it is needed.
    `on_mismatch` says what happens to a request that was made as another input.

    Unpickling links again, by `linked_from`. Under a Residency or a sharding, `bindings` stand for
    the copies that those keep, so that the caller's own tensors can be freed.
    """

    program: Program
    manifest: Manifest
    call: Callable[[Sequence[torch.Tensor]], Sequence[torch.Tensor]]
    key_id: str | None
    interface: Interface | None = None
    stored: StoredCall | None = None
    on_mismatch: OnMismatch = OnMismatch.WARN
    bindings: Mapping[str, torch.Tensor] = field(default_factory=dict)
    linked_from: LinkedFrom | None = None

    def run(self, /, *inputs: Any, **named: Any) -> Any:
        """Return the Program's results, in memory of their own. No input is changed."""
        if active_recorder.get():
            raise CaptureError("an executable cannot run during capture. Call its source instead")
        if self.stored is None:
            tensors, key_id = self.unpack(*inputs, **named)
            return self.pack(self.call(tensors), key_id)
        if self.manifest.shards and self.program.inputs and not inputs and not named:
            return self._results(*self.stored(None, self.key_id))  # another rank has the inputs
        return self._results(*self.stored(*self._checked(inputs, named)))

    def unpack(self, /, *inputs: Any, **named: Any) -> tuple[list[torch.Tensor], str | None]:
        """Check the inputs against the signature. Return their tensors and their key's id."""
        storages, key_id = self._checked(inputs, named)
        return [storage.load() for storage in storages], key_id

    def pack(self, tensors: Sequence[torch.Tensor], key_id: str | None) -> Any:
        """Return result tensors as values, in the Program's structure."""
        return self._results(map(Resident, tensors), key_id)

    def check_inputs(self, inputs: Sequence[Any]) -> None:
        """Raise what `run` would for these inputs, without running."""
        self._checked(inputs, {})

    def _checked(
        self, inputs: Sequence[Any], named: dict[str, Any]
    ) -> tuple[list[Storage], str | None]:
        given = self._by_name(list(self.program.inputs), inputs, named)
        paths = [
            item
            for name, template in self.program.inputs.items()
            for item in match_leaves(template, given[name], f"run: input {printable(name)}")
        ]
        types = [ref.type for ref in self.program.input_refs]
        values = (value for (_, value), t in zip(paths, types, strict=True) if not t.on_host)
        key_id = common_owner(self.program.config, values, "run")
        if key_id and self.key_id and key_id != self.key_id:
            remedy = advice(
                python="Bind that client's keys and link again, or give them to Server.with_keys",
                command="Give that client's --keys",
            )
            raise StateError(
                f"run: the bound keys are for secret key {self.key_id}, but the input is "
                f"encrypted under {key_id}. {remedy}"
            )
        ports = list(self.interface.inputs.values()) if self.interface else [None] * len(types)
        storages = [
            (self._public if expected.on_host else self._checked_storage)(*item, expected, port)
            for item, expected, port in zip(paths, types, ports, strict=True)
        ]
        if self.interface:
            for (_, value), purpose in zip(
                paths, self.interface.input_purposes.values(), strict=True
            ):
                if isinstance(value, Value):
                    self.on_mismatch.check("run", value.purpose, purpose)
        return storages, key_id or self.key_id

    def _by_name(
        self, names: list[str], inputs: Sequence[Any], named: dict[str, Any]
    ) -> dict[str, Any]:
        if self.interface and len(inputs) == 1 and isinstance(inputs[0], tuple) and names[1:]:
            # Client.encrypt returns such a tuple for several inputs.
            inputs = inputs[0] if all(isinstance(x, Value) for x in inputs[0]) else inputs
        if len(inputs) > len(names) or set(named) != set(names[len(inputs) :]):
            raise StateError(
                f"run: expected the inputs {names}, found {len(inputs)} by position and "
                f"{list(named)} by name"
            )
        return dict(zip(names, inputs, strict=False)) | named

    def _results(self, storages: Iterable[Storage], key_id: str | None) -> Any:
        config, data = self.program.config, iter(storages)
        results = map_leaves(
            lambda ref: wrap(config, ref.type, next(data), key_id), self.program.outputs
        )
        if self.interface:
            ports, purposes = leaves(self.interface.outputs), self.interface.result_purposes
            for value, port, purpose in zip(leaves(results), ports, purposes, strict=True):
                value.packing = port.tag(config.num_slots)
                if self.on_mismatch is not OnMismatch.IGNORE:
                    value.purpose = purpose
        return results

    def __reduce__(self) -> tuple[Any, ...]:
        if self.linked_from is None or self.linked_from.call is not self.call:
            raise ParameterError(
                "only an Executable as `link` returned it can be pickled, and this one's `call` "
                "was replaced. Give the replacement to OperationBackend as a Runner"
            )
        relink = functools.partial(link_again, on_mismatch=self.on_mismatch)
        return relink, pickled_parts(self.linked_from)

    def __copy__(self) -> Self:
        return replace(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return replace(self)  # nothing in it ever changes

    def __repr__(self) -> str:
        return f"<Executable of {self.program} on {self.manifest.device}>"

    def _public(self, path: str, value: Any, expected: ValueType, port: Port | None) -> Storage:
        dtype = expected.dtype(self.program.config)
        convert = port.admit if port else as_array if dtype.is_complex else as_real_array
        if (array := convert(value, path)).shape != expected.axes:
            raise StateError(
                f"{path} must have shape {list(expected.axes)}, found {list(array.shape)}"
            )
        return Resident(torch.from_numpy(array.copy()).to(dtype))

    def _checked_storage(
        self, path: str, value: Any, expected: ValueType, port: Port | None
    ) -> Storage:
        if value.packing != (port and port.tag(self.program.config.num_slots)):
            remedy = "encrypt_message"
            if port:
                remedy = advice(
                    python="Client(interface).encrypt",
                    command="`ringloom encrypt` and this model's interface",
                )
            made_as = f" It was made as {value.purpose}." if value.purpose else ""
            raise StateError(
                f"{path} is not packed into its slots as this Program reads them.{made_as} "
                f"Encrypt it with {remedy}"
            )
        if not _matches(value.type, expected):
            remedy = advice(
                python="Bring it to that state, or capture the Program again with this input",
                command="Encrypt it for this model",
            )
            raise StateError(
                f"{path} must be {expected.describe()}, found {value.type.describe()}. {remedy}"
            )
        storage: Storage = value.storage
        if isinstance(storage, Resident):
            check_tensor(self.program.config, expected, storage.load(), path)
        if value.device != self.manifest.device and not self.manifest.shards:
            raise StateError(
                f"{path} must be on {self.manifest.device}, found {value.device}. Move it with "
                ".to()"
            )
        return storage


def on_storage(
    compilation: Compilation,
    manifest: Manifest,
    stored: StoredCall,
    key_id: str | None,
    bindings: Mapping[str, torch.Tensor],
) -> Executable:
    def call(tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        return [storage.load(True) for storage in stored(list(map(Resident, tensors)), key_id)[0]]

    return Executable(
        compilation.program,
        manifest,
        call,
        key_id,
        compilation.interface,
        stored,
        bindings=bindings,
    )


def _matches(found: ValueType, expected: ValueType) -> bool:
    if isinstance(found, SlotsType) and isinstance(expected, SlotsType):
        close = same_scale(found.scale, expected.scale)
        return close and (found == expected or replace(found, scale=expected.scale) == expected)
    return found == expected
