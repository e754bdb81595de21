"""Byte budgets for keys, plaintexts and ciphertexts."""

import functools
import os
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from ringloom.backend.bindings import checked_bindings
from ringloom.backend.contract import allocate_with_torch
from ringloom.backend.executable import Executable, on_storage
from ringloom.backend.linker import Linker
from ringloom.backend.placement import RESIDENCY_KEY, Placer, Remake
from ringloom.backend.registry import Registry
from ringloom.backend.schedule import run_alone
from ringloom.errors import ParameterError, StateError
from ringloom.execution.accounts import Account
from ringloom.execution.budgeted import Budgeted
from ringloom.execution.entries import Entry, Place
from ringloom.execution.splitting import KINDS, kind_of
from ringloom.execution.tiers import PinnedHost, SpillFiles
from ringloom.ir import Compilation
from ringloom.ir.structure import leaves
from ringloom.values.keys import EvaluationKeys
from ringloom.values.provenance import holds_secret
from ringloom.values.storage import Divided, Resident, Storage
from ringloom.values.value import Value
from ringloom.values.watching import active_watcher


class Residency(Placer):
    """Keeps each kind of value within a budget in bytes, and brings one back when it is used.

    Give it to `OperationBackend(workspace={"residency": ...})`. What is evicted from a GPU goes to
    pinned host memory, and what is evicted from RAM to a nameless file in `directory`.

    `keys`, `plaintexts` and `ciphertexts` are the accounts, whose budgets can be changed.
    The methods take values, key sets, and lists, tuples and dicts of them.
    """

    _workspace_key = RESIDENCY_KEY

    def __init__(
        self,
        *,
        keys: int | None = None,
        plaintexts: int | None = None,
        ciphertexts: int | None = None,
        directory: str | bytes | os.PathLike[Any] | None = None,
    ) -> None:
        self._lock, self._turn = threading.RLock(), threading.RLock()
        budgets = zip(KINDS, (keys, plaintexts, ciphertexts), strict=True)
        self._accounts = {kind: Account(kind, budget, self._lock) for kind, budget in budgets}
        self._files = SpillFiles(_as_directory(directory))
        self._places: dict[torch.device, Place] = {}
        self._trims: set[Callable[[], object]] = set()

    @property
    def keys(self) -> Account:
        return self._accounts["keys"]

    @property
    def plaintexts(self) -> Account:
        return self._accounts["plaintexts"]

    @property
    def ciphertexts(self) -> Account:
        return self._accounts["ciphertexts"]

    def manage(self, *values: Any) -> None:
        """Count values that were made elsewhere. An eager call does so for its operands."""
        for _ in self._entries(values):
            pass

    def pin(self, *values: Any) -> None:
        """Bring values back and keep them in memory, even beyond the budget."""
        for entry in self._entries(values):
            with self._lock:
                entry.load()
                entry.pinned = True

    def unpin(self, *values: Any) -> None:
        for entry in self._entries(values):
            entry.pinned = False
            entry.account._make_room(0)

    def offload(self, *values: Any) -> None:
        """Evict values now, except those that are pinned or whose `.data` is still held."""
        for entry in self._entries(values):
            entry.evict()

    def reload(self, *values: Any) -> None:
        for entry in self._entries(values):
            entry.load()

    def is_resident(self, value: Any) -> bool:
        storages = (x for item in _values([value]) for x in _parts(item._storage).values())
        return all(not isinstance(storage, Entry) or storage.is_resident for storage in storages)

    def trim(self) -> None:
        """Give freed memory and the free end of the spill file back to the system."""
        with self._lock:
            self._files.trim()
        for trim in list(self._trims):
            trim()

    def __repr__(self) -> str:
        return f"<Residency of {', '.join(map(repr, self._accounts.values()))}>"

    def __reduce__(self) -> tuple[Any, ...]:
        budgets: dict[str, Any] = {kind: account.budget for kind, account in self._accounts.items()}
        return functools.partial(Residency, **budgets, directory=self._files.directory), ()

    def _link(
        self,
        registry: Registry,
        workspace: Mapping[str, Any],
        compilation: Compilation,
        eager: bool,
    ) -> Executable:
        program, bindings = compilation.program, checked_bindings(compilation)
        linker = Linker(registry, workspace, program.config, bindings.device)
        budgeted = Budgeted(self, linker, program, bindings.tensors, eager)

        def call(inputs: Any, key_id: str | None) -> tuple[list[Storage], str | None]:
            return run_alone(budgeted.stepwise(inputs)), key_id

        return on_storage(compilation, budgeted.manifest, call, bindings.key_id)

    def _admit(self, value: Value[Any], remake: Remake | None = None, seconds: float = 0) -> None:
        # Bare polynomials are the random draws of an encryption, and not ciphertexts.
        kind = kind_of(value.type) if type(value) is not Value or remake else None
        if kind is None or active_watcher.get():
            return
        with self._lock:
            if isinstance(storage := value._storage, Divided):
                for shard in list(storage.parts):
                    storage.parts[shard] = self._managed(kind, storage.parts[shard])
            else:
                del storage
                value._storage = self._managed(kind, value._storage)
                if remake and isinstance(value._storage, Entry):
                    value._storage.remake, value._storage.remake_seconds = remake, seconds
            self._accounts[kind]._make_room(0)

    def _managed(self, kind: str, storage: Storage) -> Storage:
        if not isinstance(storage, Resident) or holds_secret(tensor := storage.load()):
            return storage
        self._accounts[kind]._make_room(tensor.nbytes)
        return self._keep(kind, tensor)

    def _entries(self, values: Any) -> Iterator[Entry]:
        for value in _values(values):
            if kind_of(value.type) is None:
                raise StateError(f"{value.type.noun} stays in memory, and is never written out")
            self._admit(value)
            yield from (x for x in _parts(value._storage).values() if isinstance(x, Entry))

    def _keep(self, kind: str, tensor: torch.Tensor) -> Entry:
        return self._entry(kind, tuple(tensor.shape), tensor.dtype, tensor.device).hold(tensor)

    def _entry(
        self, kind: str, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device
    ) -> Entry:
        return Entry(self._accounts[kind], self._place(device), shape, dtype)

    def _place(self, device: torch.device) -> Place:
        tier = self._files if device.type == "cpu" else PinnedHost()
        return self._places.setdefault(device, Place(device, tier, allocate_with_torch))

    def _learn(self, linker: Linker) -> None:
        """Values come back in the backend's own memory, which is pooled."""
        backend = linker.allocating
        self._place(linker.device).allocate = backend.allocate
        self._trims.add(backend.trim)


def _values(trees: Any) -> Iterator[Value[Any]]:
    for item in leaves(list(trees)):
        if not isinstance(item, Value | EvaluationKeys):
            raise ParameterError(f"expected a value or a key set, found {type(item).__name__}")
        yield from [item] if isinstance(item, Value) else item


def _parts(storage: Storage) -> Mapping[int, Storage]:
    return storage.parts if isinstance(storage, Divided) else {0: storage}


def _as_directory(directory: Any) -> Path:
    try:
        path = Path(os.fsdecode(tempfile.gettempdir() if directory is None else directory))
        tempfile.TemporaryFile(dir=path).close()
    except (OSError, TypeError, ValueError) as error:
        raise ParameterError(f"cannot make spill files in {directory!r}: {error}") from None
    return path.resolve()
