"""`Residency`, the public class that keeps keys, plaintexts and ciphertexts within byte budgets.

It works by replacing a value's storage with an Entry, which can evict the tensor and bring it back.
The state behind it is a Store, with a Ledger that counts the bytes of each kind of value.
"""

import functools
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import torch

from ringloom.backend.bindings import checked_bindings
from ringloom.backend.executable import Executable, executable_on_storage
from ringloom.backend.linker import Linker
from ringloom.backend.placement import RESIDENCY_KEY, Placer, Remake
from ringloom.backend.registry import Registry
from ringloom.backend.schedule import run_without_exchanges
from ringloom.config import CkksConfig
from ringloom.errors import ParameterError, StateError
from ringloom.ir import Compilation, Program
from ringloom.ir.structure import leaves
from ringloom.memory_budgets.accounts import Account
from ringloom.memory_budgets.budgeted import BudgetedProgram
from ringloom.memory_budgets.entries import Entry
from ringloom.memory_budgets.kinds import KINDS, kind_of
from ringloom.memory_budgets.planning import BudgetTypes
from ringloom.memory_budgets.store import Store
from ringloom.values.keys import EvaluationKeys
from ringloom.values.provenance import holds_secret, resolved, storage_of
from ringloom.values.storage import Divided, Resident, Storage
from ringloom.values.types import ValueType
from ringloom.values.value import Value
from ringloom.values.watching import active_watcher

T = TypeVar("T")


class Residency(Placer):
    """Keeps evaluation keys, plaintexts and ciphertexts within a memory budget for each kind.

    Give it to a backend, as in
    `OperationBackend(workspace={"residency": Residency(keys=1 << 30)})`. It then manages the values
    of every Engine and Executable that uses that backend. When a budget is full, a value is
    evicted, and comes back, bit for bit, at its next use. Values are evicted from a GPU to pinned
    host memory, and from RAM to a nameless temporary file, called the spill file.

    `keys`, `plaintexts` and `ciphertexts` are the budgets in bytes, where None means no limit. The
    properties with those names report the usage, and let you change the budgets later. `directory`
    is where the spill file goes, by default the system's temporary directory.

    The methods take values and key sets, alone or in lists, tuples and dicts. Secret and public
    keys always stay in memory, and cannot be managed. Threads may share a Residency.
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
        """The account of the evaluation keys.

        An account has a `budget` in bytes that can be set, and the statistics `resident_bytes`,
        `peak_bytes`, `hits`, `misses` and `writes`. Its `reset()` restarts the statistics, and its
        `offload()` evicts every value that is neither pinned nor in use.
        """
        return self._accounts["keys"]

    @property
    def plaintexts(self) -> Account:
        """The account of plaintexts and encoded diagonals. See `keys` for an account's members."""
        return self._accounts["plaintexts"]

    @property
    def ciphertexts(self) -> Account:
        """The account of ciphertexts and intermediate results. See `keys` for its members."""
        return self._accounts["ciphertexts"]

    def manage(self, *values: Any) -> None:
        """Put values that were made elsewhere under the budgets, so that they may be evicted.

        An eager call does this for its operands, and so do `pin`, `unpin`, `offload` and `reload`.
        """
        for _ in self._entries(values):
            pass

    def pin(self, *values: Any) -> None:
        """Bring values into memory and keep them there until `unpin`, even beyond the budget."""
        self._for_each(values, _pin)

    def unpin(self, *values: Any) -> None:
        """Allow pinned values to be evicted again. If a budget is exceeded, this evicts at once."""
        self._for_each(values, _unpin)

    def offload(self, *values: Any) -> None:
        """Evict values now, except those that are pinned or whose `.data` someone still holds."""
        self._for_each(values, Entry.evict)

    def reload(self, *values: Any) -> None:
        """Bring evicted values back into memory now, without pinning them."""
        self._for_each(values, Entry.lend)

    def is_resident(self, value: Any) -> bool:
        """Tell whether a value, or every value of a key set or container, is in memory."""
        storages = (x for item in _values([value]) for x in _parts(item.storage).values())
        return all(not isinstance(storage, Entry) or storage.is_resident for storage in storages)

    def trim(self) -> None:
        """Give pooled memory and the unused end of the spill file back to the system."""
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
        budgeted = self.link_budgeted(linker, program, bindings.tensors, eager)
        call = functools.partial(budgeted.run_in_turn, _run, budgeted)
        return executable_on_storage(
            compilation, budgeted.manifest, call, bindings.key_id, budgeted.bindings
        )

    def link_budgeted(
        self,
        linker: Linker,
        program: Program,
        tensors: Mapping[str, torch.Tensor],
        eager: bool,
        budget_types: BudgetTypes | None = None,
    ) -> BudgetedProgram:
        """Link a Program, or one shard's Program, under this Residency. See `BudgetedProgram`."""
        return BudgetedProgram(self._store, linker, program, tensors, eager, budget_types)

    def hold_key(
        self,
        workspace: Mapping[str, Any],
        config: CkksConfig,
        key_type: ValueType,
        key: torch.Tensor,
    ) -> Storage:
        storage = storage_of(key)
        if isinstance(storage, Entry) and storage.shape != key.shape:
            # `key` is a slice of a larger key's entry. An input must be a whole entry, so copy it.
            key = resolved(key).clone()
        return self._store.storage_for_binding(key, kind_of(key_type))

    def run_eager_call(self, work: Callable[..., T], *arguments: Any) -> T:
        return self._store.run_lock.run(work, *arguments, shared=True)

    def adopt(self, value: Value[Any], remake: Remake | None = None, seconds: float = 0) -> None:
        # An instance of the base class Value with no `remake` is the randomness of an encryption,
        # which stays unmanaged.
        is_randomness = type(value) is Value and not remake
        kind = None if is_randomness else kind_of(value.type)
        if kind is not None and not active_watcher.get():
            self.run_eager_call(
                self._store.state_lock.run, self._take_over, value, kind, remake, seconds
            )

    def _take_over(
        self, value: Value[Any], kind: str, remake: Remake | None, seconds: float
    ) -> None:
        """Replace the storage of `value` by an entry. A sharded value gets one for each part.

        An entry is counted only after the value refers to it, so that an interrupt cannot leave the
        ledger counting an entry that no value has.
        """
        if isinstance(value.storage, Divided):
            parts = value.storage.parts
            for shard in list(parts):
                parts[shard] = self._as_entry(kind, parts[shard])
                self._count(parts[shard])
        else:
            value.storage = self._as_entry(kind, value.storage)
            self._count(value.storage)
            if remake and isinstance(value.storage, Entry):
                value.storage.remake_seconds = seconds
                value.storage.remake = remake
        self._store.ledgers[kind].make_room(0)

    def _as_entry(self, kind: str, storage: Storage) -> Storage:
        """Return a new entry if `storage` is a `Resident` that holds no secret, else `storage`."""
        if not isinstance(storage, Resident) or holds_secret(tensor := storage.load()):
            return storage
        self._store.ledgers[kind].make_room(tensor.nbytes)
        return self._store.adopt(kind, tensor)

    def _count(self, storage: Storage) -> None:
        """Count `storage` against its budget, if it is an entry of this Residency."""
        if self._store.manages(storage):
            storage.ledger.record(storage, storage.memory)

    def _for_each(self, values: Any, change: Callable[[Entry], object]) -> None:
        """Call `change` on each entry of `values`, holding `run_lock` (shared) and `state_lock`."""
        for entry in self._entries(values):
            self.run_eager_call(entry.ledger.state_lock.run, change, entry)

    def _entries(self, values: Any) -> Iterator[Entry]:
        """Put `values` under the budgets, and yield their entries. A sharded value has several."""
        for value in _values(values):
            if kind_of(value.type) is None:
                raise StateError(
                    f"a Residency cannot manage {value.type.noun}, which stays in memory and is "
                    "never written out"
                )
            self.adopt(value)
            yield from (x for x in _parts(value.storage).values() if isinstance(x, Entry))


def _run(
    budgeted: BudgetedProgram, inputs: Sequence[Storage], key_id: str | None
) -> tuple[list[Storage], str | None]:
    """Run an unsharded Program for its Executable, and return the results' storages and `key_id`.

    `key_id` identifies the secret key that the inputs belong to, and is passed through unchanged.
    """
    return run_without_exchanges(budgeted.stepwise(inputs)), key_id


def _pin(entry: Entry) -> None:
    entry.lend()
    entry.pinned = True


def _unpin(entry: Entry) -> None:
    entry.pinned = False
    entry.ledger.make_room(0)


def _values(trees: Any) -> Iterator[Value[Any]]:
    """Yield each value in nested lists, tuples, dicts and key sets."""
    for item in leaves(list(trees)):
        if not isinstance(item, Value | EvaluationKeys):
            raise ParameterError(f"expected a value or a key set, found {type(item).__name__}")
        yield from [item] if isinstance(item, Value) else item


def _parts(storage: Storage) -> Mapping[int, Storage]:
    """Return the parts of a sharded storage by shard. Any other storage is its own only part."""
    return storage.parts if isinstance(storage, Divided) else {0: storage}


def _as_directory(directory: Any) -> Path:
    """Return the absolute path for spill files, after checking that a file can be made there."""
    try:
        path = Path(os.fsdecode(tempfile.gettempdir() if directory is None else directory))
        tempfile.TemporaryFile(dir=path).close()
    except (OSError, TypeError, ValueError) as error:
        raise ParameterError(f"cannot make spill files in {directory!r}: {error}") from None
    return path.resolve()
