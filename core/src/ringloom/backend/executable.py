"""`Executable`, which checks the inputs of a linked Program, runs it and wraps its results.

A compiled model's Interface has a port for each input and result. The port gives the tensor's shape
and range, and says how the tensor is packed into slots.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
from numpy.typing import NDArray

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
from ringloom.values.value import Value, check_tensor, common_key_id, wrap

# A function that runs a Program on storage handles: `(inputs, key_id) -> (results, key_id)`, where
# `key_id` identifies the secret key. Under a sharding, `inputs` is None on a rank that was given no
# inputs, and so receives its parts of them from rank 0.
StoredCall = Callable[[Sequence[Storage] | None, str | None], tuple[list[Storage], str | None]]


@dataclass(frozen=True, eq=False, repr=False)
class Executable:
    """A linked Program, which `OperationBackend.link` returns. Call `run` to compute with it.

    It keeps the keys and weights that were bound when it was linked, so binding others needs a new
    link. Threads may share it. It can be pickled, and unpickling links the Program again.

    - `program` is the Program that it computes.
    - `manifest` records the device, and which backend took each operation.
    - `interface` is what a Client needs to encrypt the Program's inputs. It is None unless `lower`
      compiled the Program from tensor operations.
    - `key_id` identifies the secret key that the bound keys belong to, or is None if that is
      unknown.
    - `call` maps a flat list of input tensors to a flat list of result tensors, with no checks. A
      plugin's runner substitutes its own function, with `dataclasses.replace`.

    The other fields are internal:

    - `stored` runs the Program on storage handles, so that an evicted or sharded value is loaded
      only when a step needs it. `run` uses it in place of `call`, unless it is None. It is set only
      under a Residency or a sharding, and only if no runner wraps the Executable.
    - `on_mismatch` says whether `run` warns about, refuses or ignores a ciphertext that was
      encrypted for another input or another model.
    - `bindings` has the bound tensors by symbol. A Residency or a sharding keeps copies of its own,
      and puts only placeholders for them here, so that the caller's tensors can be freed.
    - `linked_from` has what is needed to link again after unpickling.
    """

    program: Program
    manifest: Manifest
    call: Callable[[Sequence[torch.Tensor]], Sequence[torch.Tensor]]
    key_id: str | None
    interface: Interface | None = None
    stored: StoredCall | None = None
    on_mismatch: OnMismatch = OnMismatch.WARN
    bindings: Mapping[str, torch.Tensor] = field(default_factory=dict)
    linked_from: "LinkedFrom[Executable] | None" = None

    def run(self, /, *inputs: Any, **named: Any) -> Any:
        """Check the inputs, run the Program and return its results.

        Pass the inputs by position, in the Program's order, or by name. The tuple that
        `Client.encrypt` returns for several inputs may be passed as one argument. A StateError
        reports an input with the wrong kind, shape, depth, scale, domain, parameters, secret key or
        device.

        The results are values in the Program's structure of tuples, lists and dicts. They are in
        new memory, and no input is changed.
        """
        if active_recorder.get():
            raise CaptureError(
                "an executable cannot run during capture. Call the function that it was captured "
                "from instead"
            )
        if self.stored is None:
            tensors, key_id = self.unpack(*inputs, **named)
            return self.pack(self.call(tensors), key_id)
        if self.manifest.shards and self.program.inputs and not inputs and not named:
            # This rank was given no inputs, so it receives its parts from rank 0.
            return self._wrap_results(*self.stored(None, self.key_id))
        return self._wrap_results(*self.stored(*self._checked_inputs(inputs, named)))

    def unpack(self, /, *inputs: Any, **named: Any) -> tuple[list[torch.Tensor], str | None]:
        """Check the inputs as `run` does, and return the tensors to give to `call`.

        The result is `(tensors, key_id)`, where `key_id` identifies the secret key, if it is known.
        With `pack`, this lets a plugin's runner do the work of `run` in separate steps.
        """
        storages, key_id = self._checked_inputs(inputs, named)
        return [storage.load() for storage in storages], key_id

    def pack(self, tensors: Sequence[torch.Tensor], key_id: str | None) -> Any:
        """Turn the tensors that `call` returned into the results that `run` would return.

        `key_id` is the identifier that `unpack` returned.
        """
        return self._wrap_results(map(Resident, tensors), key_id)

    def check_inputs(self, inputs: Sequence[Any]) -> None:
        """Raise the error that `run` would raise for these positional inputs, without running."""
        self._checked_inputs(inputs, {})

    def _checked_inputs(
        self, inputs: Sequence[Any], named: dict[str, Any]
    ) -> tuple[list[Storage], str | None]:
        """Check the inputs, and return a flat list of their storage handles, and the `key_id`."""
        given = self._inputs_by_name(list(self.program.inputs), inputs, named)
        paths = [
            item
            for name, template in self.program.inputs.items()
            for item in match_leaves(template, given[name], f"run: input {printable(name)}")
        ]
        types = [ref.type for ref in self.program.input_refs]
        values = (value for (_, value), t in zip(paths, types, strict=True) if not t.on_host)
        key_id = common_key_id(self.program.config, values, "run")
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
        storages = []
        for (path, value), expected, port in zip(paths, types, ports, strict=True):
            if expected.on_host:
                storages.append(self._clear_input_storage(path, value, expected, port))
            else:
                storages.append(self._value_storage(path, value, expected, port))
        if self.interface:
            purposes = self.interface.input_purposes.values()
            for (_, value), purpose in zip(paths, purposes, strict=True):
                if isinstance(value, Value):
                    self.on_mismatch.check("run", value.purpose, purpose)
        return storages, key_id or self.key_id

    def _inputs_by_name(
        self, names: list[str], inputs: Sequence[Any], named: dict[str, Any]
    ) -> dict[str, Any]:
        """Match positional and keyword arguments to `names`, each of which must be given once."""
        # For several inputs, Client.encrypt returns a tuple, which may be passed as one argument.
        is_one_tuple = len(inputs) == 1 and isinstance(inputs[0], tuple)
        if self.interface and len(names) > 1 and is_one_tuple and _are_values(inputs[0]):
            inputs = inputs[0]
        if len(inputs) > len(names) or set(named) != set(names[len(inputs) :]):
            raise StateError(
                f"run: expected the inputs {names}, found {len(inputs)} by position and "
                f"{list(named)} by name"
            )
        return dict(zip(names, inputs, strict=False)) | named

    def _wrap_results(self, storages: Iterable[Storage], key_id: str | None) -> Any:
        """Turn a flat list of storage handles into values, structured as the Program's outputs.

        If there is an Interface, each value gets tags for `Client.decrypt` to check: its packing
        and, unless mismatches are ignored, its `purpose`, which says which result it is.
        """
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
                "an Executable can be pickled only as OperationBackend.link returned it. If its "
                "`call` was replaced, give the replacement to OperationBackend as a Runner instead"
            )
        return _unpickle, (self.on_mismatch, *pickled_parts(self.linked_from))

    def __copy__(self) -> Self:
        return replace(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return replace(self)  # An Executable is immutable, so copies may share its contents.

    def __repr__(self) -> str:
        return f"<Executable of {self.program} on {self.manifest.device}>"

    def _clear_input_storage(
        self, path: str, value: Any, expected: ValueType, port: Port | None
    ) -> Storage:
        """Check a clear input and return a copy of it. `path` names the input in errors."""
        dtype = expected.dtype(self.program.config)
        array: NDArray[Any]
        if port:
            array = port.admit(value, path)
        elif dtype.is_complex:
            array = as_array(value, path)
        else:
            array = as_real_array(value, path)
        if array.shape != expected.axes:
            raise StateError(
                f"{path} must have shape {list(expected.axes)}, found {list(array.shape)}"
            )
        return Resident(torch.from_numpy(array.copy()).to(dtype))

    def _value_storage(
        self, path: str, value: Any, expected: ValueType, port: Port | None
    ) -> Storage:
        """Check a ciphertext, plaintext or key, named `path`, and return its storage."""
        expected_packing = port.tag(self.program.config.num_slots) if port else None
        if value.packing != expected_packing:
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
        if not _same_type(value.type, expected):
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


def executable_on_storage(
    compilation: Compilation,
    manifest: Manifest,
    stored: StoredCall,
    key_id: str | None,
    bindings: Mapping[str, torch.Tensor],
) -> Executable:
    """Return an Executable whose `run` calls `stored`, for a Residency or a sharding.

    Its `call`, which runners use, wraps `stored` so that it takes and returns tensors.
    """

    def call(tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        results, _ = stored(list(map(Resident, tensors)), key_id)
        return [storage.load(writable=True) for storage in results]

    return Executable(
        compilation.program,
        manifest,
        call,
        key_id,
        compilation.interface,
        stored,
        bindings=bindings,
    )


def _unpickle(on_mismatch: OnMismatch, *parts: Any) -> Executable:
    executable: Executable = link_again(*parts)
    return replace(executable, on_mismatch=on_mismatch)


def _are_values(items: Iterable[Any]) -> bool:
    return all(isinstance(item, Value) for item in items)


def _same_type(found: ValueType, expected: ValueType) -> bool:
    """Tell whether two types are equal, allowing for rounding in their scales."""
    if isinstance(found, SlotsType) and isinstance(expected, SlotsType):
        close = same_scale(found.scale, expected.scale)
        return close and (found == expected or replace(found, scale=expected.scale) == expected)
    return found == expected
