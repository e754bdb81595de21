"""`Server`, which links a compiled model once and then computes for any number of clients."""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import torch

from ringloom.backend import Executable, OperationBackend
from ringloom.backend.bindings import checked_tensors, single_owner
from ringloom.backend.late_keys import LinkedWithoutKeys
from ringloom.backend.operation_backend import finish_linking, link_without_runners, workspace_for
from ringloom.backend.placement import SHARDING_KEY, active_placer
from ringloom.backend.tables import block_compilations
from ringloom.compile.materials import prepare_material_bindings
from ringloom.config.arguments import as_device
from ringloom.errors import MaterialError, ParameterError, advice
from ringloom.ir import Compilation
from ringloom.values.provenance import (
    device_of,
    key_id_of,
    mark_origin,
    resolved,
    seeds_of,
    stand_in_for,
)
from ringloom.values.purpose import OnMismatch
from ringloom.values.storage import Resident, Storage
from ringloom.values.value import Value

_MISSING_KEYS_SHOWN = 4


class Server:
    """A compiled model that is linked once, and serves each client with that client's keys.

    Making a Server chooses the kernels and encodes the weights. `with_keys` then returns an
    Executable for one client without repeating that work. The Server holds no key itself, and
    threads may share it.

    - `compilation` comes from `lower` or `load_compilation`. Any keys that are bound to it are
      ignored.
    - `backend` chooses the plugins, and may have a Residency (a memory budget) or a sharding. By
      default, the installed backends are used.
    - `device` is where the model runs, and is kept as an attribute.

    The attribute `interface` is what a Client needs to make keys and inputs for the model.
    """

    def __init__(
        self,
        compilation: Compilation,
        *,
        backend: OperationBackend | None = None,
        device: torch.device | str = "cpu",
    ) -> None:
        if not isinstance(compilation, Compilation):
            raise ParameterError(
                f"Server: expected a Compilation, found {type(compilation).__name__}. fc.lower "
                "and load_compilation return one"
            )
        if not isinstance(backend, OperationBackend | None):
            raise ParameterError(f"backend must be an OperationBackend, found {backend!r}")
        self.interface = compilation.interface
        self.device = as_device(device)
        self._backend = backend or OperationBackend()
        self._workspace = workspace_for(self._backend, compilation)
        model = replace(compilation.without_keys(), device=self.device)
        for symbol, data in checked_tensors(model).items():
            if not model.program.materials[symbol].type.on_host:
                model.material_bindings[symbol] = self._on_device(data)
        self._model = model
        link = functools.partial(link_without_runners, self._backend)
        # A model of tables has one part for each size of its blocks of rows. Others have one part.
        self._parts = [LinkedWithoutKeys(part, link) for part in block_compilations(model)]

    def with_keys(self, keys: Mapping[str, Any] | Iterable[Value[Any]]) -> Executable:
        """Return an Executable that runs the model with one client's evaluation keys.

        `keys` is an EvaluationKeys, such as `Client.evaluation_keys` returns, any other iterable of
        keys, or a mapping from the Program's symbols (its names for the keys) to keys. A missing
        key raises a MaterialError.

        The Executable shares the Server's kernels and weights. Keys that are already on the
        Server's device are not copied, unless a memory budget or a sharding needs its own copy. The
        Executable refuses a ciphertext that was encrypted for another input, for another model or
        under another secret key.
        """
        bound = self._model.without_keys()
        if missing := prepare_material_bindings(bound, keys=keys):
            raise self._missing_keys_error(missing)
        tensors = checked_tensors(bound)
        key_id = single_owner(tensors, "with_keys")
        storages: dict[str, Storage] = {}
        for symbol in tensors:
            if symbol not in self._model.material_bindings:
                storages[symbol] = self._key_storage(symbol, tensors[symbol])
                bound.material_bindings[symbol] = stand_in_for(tensors[symbol], storages[symbol])
        parts = [part.with_keys(storages, key_id) for part in self._parts]
        return finish_linking(self._backend, bound, parts, OnMismatch.REFUSE)

    def __repr__(self) -> str:
        return f"<Server of {self._model.program} on {self.device}>"

    def _key_storage(self, symbol: str, key: torch.Tensor) -> Storage:
        """Return a Storage that holds `key`, the tensor for the Program's material `symbol`.

        If the backend has a Residency or a sharding, that object provides the Storage.
        """
        program = self._model.program
        key = self._on_device(key)
        if placer := active_placer(self._workspace):
            key_type = program.materials[symbol].type
            return placer.hold_key(self._workspace, program.config, key_type, key)
        return Resident(resolved(key))

    def _on_device(self, data: torch.Tensor) -> torch.Tensor:
        """Return the tensor of a key or a weight on the Server's device, moving it if necessary.

        Under a sharding it is left where it is, because the sharding moves each part to its own
        device.
        """
        if self._workspace.get(SHARDING_KEY) or device_of(data) == self.device:
            return data
        return mark_origin(resolved(data).to(self.device), key_id_of(data), seeds_of(data))

    def _missing_keys_error(self, symbols: list[str]) -> MaterialError:
        materials = self._model.program.materials
        shown = "; ".join(materials[s].type.describe() for s in symbols[:_MISSING_KEYS_SHOWN])
        maker = advice(python="Client(server.interface).evaluation_keys()", command="keygen")
        return MaterialError(
            f"the model needs {len(symbols)} more keys than were given, such as {shown}. Make the "
            f"keys from this model's own interface, with {maker}"
        )
