"""Byte budgets for keys, plaintexts and ciphertexts."""

import functools
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import torch

from ringloom.backend.bindings import checked_bindings
from ringloom.backend.executable import Executable, on_storage
from ringloom.backend.linker import Linker
from ringloom.backend.placement import RESIDENCY_KEY, Placer, Remake
from ringloom.backend.registry import Registry
from ringloom.backend.schedule import run_alone
from ringloom.config import CkksConfig
from ringloom.errors import ParameterError, StateError
from ringloom.ir import Compilation
from ringloom.ir.structure import leaves
from ringloom.memory_budgets.accounts import Account
from ringloom.memory_budgets.budgeted import Budgeted
from ringloom.memory_budgets.entries import Entry
from ringloom.memory_budgets.splitting import KINDS, kind_of
from ringloom.memory_budgets.store import Store
from ringloom.values.keys import EvaluationKeys
from ringloom.values.provenance import holds_secret, resolved, storage_of
from ringloom.values.storage import Divided, Resident, Storage
from ringloom.values.types import ValueType
from ringloom.values.value import Value
from ringloom.values.watching import active_watcher

T = TypeVar("T")


class Residency(Placer):
    """Keeps each kind of value within a budget in bytes, and brings one back when it is used.

    Give it to `OperationBackend(workspace={"residency": ...})`. What is evicted from a GPU goes to
    pinned host memory, and what is evicted from RAM to a nameless file in `directory`.

    `keys`, `plaintexts` and `ciphertexts` are the accounts, whose budgets can be changed.
    The methods take values, key sets, and lists, tuples and dicts of them.
    """

    workspace_key = RESIDENCY_KEY

    def __init__(
        self,
        *,
        keys: int | None = None,
        plaintexts: int | None = None,
        ciphertexts: int | None = None,
        directory: str | bytes | os.PathLike[Any] | None = None,
    ) -> None:
        self._store = Store(_as_directory(directory))
        budgets = zip(KINDS, (keys, plaintexts, ciphertexts), strict=True)
        self._accounts = {
            kind: Account(self._store.ledgers[kind], budget) for kind, budget in budgets
        }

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
        self._for_each(values, _pin)

    def unpin(self, *values: Any) -> None:
        self._for_each(values, _unpin)

    def offload(self, *values: Any) -> None:
        """Evict values now, except those that are pinned or whose `.data` is still held."""
        self._for_each(values, Entry.evict)

    def reload(self, *values: Any) -> None:
        self._for_each(values, Entry.lend)

    def is_resident(self, value: Any) -> bool:
        storages = (x for item in _values([value]) for x in _parts(item.storage).values())
        return all(not isinstance(storage, Entry) or storage.is_resident for storage in storages)

    def trim(self) -> None:
        """Give freed memory and the free end of the spill file back to the system."""
        self._store.trim()

    def __repr__(self) -> str:
        return f"<Residency of {', '.join(map(repr, self._accounts.values()))}>"

    def __reduce__(self) -> tuple[Any, ...]:
        budgets: dict[str, Any] = {kind: account.budget for kind, account in self._accounts.items()}
        return functools.partial(Residency, **budgets, directory=self._store.files.directory), ()

    def link_placed(
        self,
        registry: Registry,
        workspace: Mapping[str, Any],
        compilation: Compilation,
        eager: bool,
    ) -> Executable:
        program, bindings = compilation.program, checked_bindings(compilation)
        linker = Linker(registry, workspace, program.config, bindings.device)
        budgeted = Budgeted(self._store, linker, program, bindings.tensors, eager)
        # A run that looks ahead counts on the whole budget, so nothing else runs beside it.
        call = functools.partial(self._store.runs.take, _run, budgeted, shared=eager)
        return on_storage(compilation, budgeted.manifest, call, bindings.key_id, budgeted.bindings)

    def hold_key(
        self,
        workspace: Mapping[str, Any],
        config: CkksConfig,
        key_type: ValueType,
        key: torch.Tensor,
    ) -> Storage:
        storage = storage_of(key)
        if isinstance(storage, Entry) and storage.shape != key.shape:
            key = resolved(key).clone()  # An input must be a whole entry, and not its corner.
        return self._store.binding(key, kind_of(key_type))

    def run_eager_call(self, work: Callable[..., T], *arguments: Any) -> T:
        return self._store.runs.take(work, *arguments, shared=True)

    def adopt(self, value: Value[Any], remake: Remake | None = None, seconds: float = 0) -> None:
        # Bare polynomials are the random draws of an encryption, and not ciphertexts.
        kind = kind_of(value.type) if type(value) is not Value or remake else None
        if kind is not None and not active_watcher.get():
            self.run_eager_call(
                self._store.guard.take, self._take_over, value, kind, remake, seconds
            )

    def _take_over(
        self, value: Value[Any], kind: str, remake: Remake | None, seconds: float
    ) -> None:
        """An entry is counted only once a value has it, so an interrupt strands none."""
        if isinstance(value.storage, Divided):
            parts = value.storage.parts
            for shard in list(parts):
                parts[shard] = self._managed(kind, parts[shard])
                self._count(parts[shard])
        else:
            value.storage = self._managed(kind, value.storage)
            self._count(value.storage)
            if remake and isinstance(value.storage, Entry):
                value.storage.remake_seconds = seconds
                value.storage.remake = remake
        self._store.ledgers[kind].make_room(0)

    def _managed(self, kind: str, storage: Storage) -> Storage:
        if not isinstance(storage, Resident) or holds_secret(tensor := storage.load()):
            return storage
        self._store.ledgers[kind].make_room(tensor.nbytes)
        return self._store.adopt(kind, tensor)

    def _count(self, storage: Storage) -> None:
        if isinstance(storage, Entry) and storage.ledger.guard is self._store.guard:
            storage.ledger.record(storage, storage.memory)

    def _for_each(self, values: Any, change: Callable[[Entry], object]) -> None:
        for entry in self._entries(values):
            self.run_eager_call(entry.ledger.guard.take, change, entry)

    def _entries(self, values: Any) -> Iterator[Entry]:
        for value in _values(values):
            if kind_of(value.type) is None:
                raise StateError(f"{value.type.noun} stays in memory, and is never written out")
            self.adopt(value)
            yield from (x for x in _parts(value.storage).values() if isinstance(x, Entry))


def _run(
    budgeted: Budgeted, inputs: Sequence[Storage], key_id: str | None
) -> tuple[list[Storage], str | None]:
    return run_alone(budgeted.stepwise(inputs)), key_id


def _pin(entry: Entry) -> None:
    entry.lend()
    entry.pinned = True


def _unpin(entry: Entry) -> None:
    entry.pinned = False
    entry.ledger.make_room(0)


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
