"""Links each shard's Program, and runs them in step."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch

from ringloom.backend import Executable
from ringloom.backend.bindings import checked_tensors, require_bound, single_owner
from ringloom.backend.ckks import WORKSPACE_KEY
from ringloom.backend.executable import on_storage
from ringloom.backend.linker import Linker
from ringloom.backend.placement import RESIDENCY_KEY
from ringloom.backend.registry import Registry
from ringloom.backend.schedule import Exchanges
from ringloom.distributed.feeding import Feeder
from ringloom.distributed.parts import Placement, Sharded, gathered
from ringloom.distributed.splitting import sources_of
from ringloom.errors import StateError
from ringloom.ir import Compilation, Node, Program, Ref
from ringloom.ir.structure import leaves
from ringloom.memory_budgets.budgeted import Budgeted
from ringloom.memory_budgets.planning import Signature
from ringloom.memory_budgets.store import Store
from ringloom.values.provenance import leading_corner, stand_in, stand_in_for, storage_of
from ringloom.values.storage import Resident, Storage

if TYPE_CHECKING:
    from ringloom.distributed.sharding import Sharding


class ShardedCall:
    """Ranks compare their Programs when they link, and again at each run.

    An eager call does not communicate while it links, as one rank may have it in its cache.
    """

    def __init__(
        self,
        sharding: Sharding,
        registry: Registry,
        workspace: Mapping[str, Any],
        compilation: Compilation,
        eager: bool,
    ) -> None:
        self._sharding, self._transport = sharding, sharding._transport
        # Only the parts of the bound tensors are kept.
        self._unbound = replace(compilation, material_bindings={}, workspace={})
        transport, config = self._transport, compilation.program.config
        self._config, self._digest = config, _digest(compilation.program)
        self._public: dict[int, torch.Tensor] = {}
        residency = workspace.get(RESIDENCY_KEY)
        self._store: Store | None = residency._store if residency else None
        self._eager = eager
        shared = {key: item for key, item in workspace.items() if key != WORKSPACE_KEY}
        with self._agreeing("link", eager) as facts:
            self._program = program = sharding._splitter().expanded(compilation.program)
            linkers = {s: Linker(registry, shared, config, d) for s, d in transport.devices.items()}
            self._feeder = Feeder(sharding, program, next(iter(linkers.values())).constants)
            tensors = checked_tensors(compilation)
            bound = {
                s: storage_of(x) or Resident(x)
                for s, x in tensors.items()
                if s in program.materials
            }
            summaries = [
                self._feeder.summary(r, bound.get(s)) for s, r in program.materials.items()
            ]
            facts.append([single_owner(tensors, "link"), summaries])
        self._key_id = _one_owner(facts)
        self._varying, constant = sources_of(program)
        parts = self._materials(constant, bound, [found for _, found in facts])
        self._bindings = {
            symbol: self._kept(ref, tensors[symbol], parts.get(ref.index))
            for symbol, ref in program.materials.items()
            if symbol in tensors and transport.is_one_process  # ranks cannot be pickled
        }
        self._runs: dict[int, tuple[Program, Callable[[Sequence[Storage]], Exchanges]]] = {}
        with self._agreeing("link", eager) as facts:
            for shard, linker in reversed(linkers.items()):
                transport.allocators[linker.device] = linker.allocating.allocate
                local = sharding._splitter()(sharding, config, shard).split(program)
                materials = {s: _bound(local, s, parts[int(s)][shard]) for s in local.materials}
                if self._store:
                    budgeted = Budgeted(
                        self._store, linker, local, materials, eager, self._signature(local)
                    )
                    self._runs[shard] = local, budgeted.stepwise
                    self._manifest = budgeted.manifest
                else:
                    schedule, self._manifest = linker.schedule(local, materials)
                    self._runs[shard] = local, schedule.stepwise
            facts.append(None)

    def executable(self) -> Executable:
        manifest = replace(self._manifest, shards=self._transport.size)
        return on_storage(self._unbound, manifest, self, self._key_id, self._bindings)

    def __call__(
        self, inputs: Sequence[Storage] | None, key_id: str | None
    ) -> tuple[list[Storage], str | None]:
        in_turn = functools.partial(self._sharding._turn.take, self._run)
        if self._store is None:
            return in_turn(inputs, key_id)
        return self._store.runs.take(in_turn, inputs, key_id, shared=self._eager)

    def _run(
        self, inputs: Sequence[Storage] | None, key_id: str | None
    ) -> tuple[list[Storage], str | None]:
        parts, key_id = self._inputs(inputs, key_id)
        runs = {
            shard: start([parts[index][shard] for index in local.inputs["parts"]])
            for shard, (local, start) in self._runs.items()
        }
        del parts
        results = self._in_step(runs)
        made = {
            s: dict(zip(local.outputs, results[s], strict=True))
            for s, (local, _) in self._runs.items()
        }
        return [
            Sharded(
                self._sharding,
                self._sharding._placement(self._config, ref.type),
                ref.type.blank(self._config),
                {shard: made[shard][number] for shard in sorted(made) if number in made[shard]},
            )
            for number, ref in enumerate(leaves(self._program.outputs))
        ], key_id

    def _kept(self, ref: Ref, data: torch.Tensor, parts: dict[int, Storage] | None) -> torch.Tensor:
        """Return a binding that holds only the shards' parts, and not the caller's whole tensor."""
        if parts is None or storage_of(data):
            return data
        placement = self._sharding._placement(self._config, ref.type)
        whole = Sharded(self._sharding, placement, ref.type.blank(self._config), parts)
        return stand_in_for(data, whole)

    def _signature(self, local: Program) -> Signature:
        types = {ref.index: ref.type for refs in sources_of(self._program) for ref in refs}
        outputs = leaves(self._program.outputs)
        return Signature(
            [types[index] for index in local.inputs["parts"]],
            {symbol: types[int(symbol)] for symbol in local.materials},
            [outputs[number].type for number in local.outputs],
        )

    @contextlib.contextmanager
    def _agreeing(self, call: str, alone: bool = False) -> Any:
        """As `Transport.together`, for ranks that must also have one Program."""
        mine: list[Any] = []
        if alone or self._transport.is_one_process:
            yield mine
            return
        with self._transport.together(call) as shared:
            yield mine
            shared.append([self._config.fingerprint, self._digest, mine[0]])
        for at, what in enumerate(("parameters", "Programs")):
            if len({found[at] for found in shared}) > 1:
                listed = ", ".join(
                    f"rank {rank} has {found[at]}" for rank, found in enumerate(shared)
                )
                raise StateError(f"{call}: the ranks have different {what}: {listed}")
        mine[:] = [found[2] for found in shared]

    def _materials(
        self, constant: list[Ref], bound: dict[str, Storage], summaries: list[list[Any]]
    ) -> dict[int, dict[int, Storage]]:
        program, feeder, parts = self._program, self._feeder, {}
        sources = {}
        for (symbol, ref), found in zip(
            program.materials.items(), zip(*summaries, strict=True), strict=True
        ):
            source = feeder.source(f"link: material {symbol!r}", found)
            holders = [
                s
                for s in range(len(found))
                if self._sharding._placement(self._config, ref.type).holds(s)
            ]
            if len(holders) == 1 and found[holders[0]] is not None:
                source = holders[0]  # which then needs nothing from the others
            if source == 0 or (source is not None and not ref.type.on_host):
                sources[symbol] = source
        require_bound(program, sources)
        for symbol, ref in program.materials.items():
            if not ref.type.on_host:
                parts[ref.index] = feeder.parts(ref, bound.get(symbol), sources[symbol], True)
            elif symbol in bound:
                self._public[ref.index] = bound[symbol].load()
        self._public = feeder.computed(self._public)
        for ref in (ref for ref in constant if ref.index not in parts):
            parts[ref.index] = feeder.parts(ref, feeder.encoded(ref, self._public), 0, True)
        return parts

    def _inputs(
        self, inputs: Sequence[Storage] | None, key_id: str | None
    ) -> tuple[dict[int, dict[int, Storage]], str | None]:
        feeder, refs = self._feeder, self._program.input_refs
        given = list(itertools.zip_longest(refs, inputs or ()))
        with self._agreeing("run") as facts:
            is_lacking = inputs is None or any(storage is None for storage in inputs)
            if is_lacking and 0 in self._transport.devices:
                raise StateError(
                    f"run: expected the inputs {list(self._program.inputs)}, found none"
                )
            facts.append([key_id, [feeder.summary(*pair) for pair in given]])
        key_id = _one_owner(facts)
        for number, found in enumerate(zip(*(found for _, found in facts), strict=True)):
            feeder.source(f"run: input {number}", found)
        public = {ref.index: x.load() for ref, x in given if x and ref.type.on_host}
        public = feeder.computed(self._public | public) if public else self._public
        storages = {ref.index: storage for ref, storage in given}
        return {
            ref.index: feeder.parts(
                ref,
                storages[ref.index] if ref.index in storages else feeder.encoded(ref, public),
                0,
                False,
            )
            for ref in self._varying
        }, key_id

    def _in_step(self, runs: dict[int, Exchanges]) -> dict[int, list[Storage]]:
        """Each shard runs up to the next exchange, and all of them have the same exchanges."""
        replies: dict[int, Any] = dict.fromkeys(runs)
        results: dict[int, list[Storage]] = {}
        try:
            while True:
                offered: dict[int, torch.Tensor] = {}
                for shard, run in runs.items():
                    try:
                        node, operands = run.send(replies.pop(shard))
                        offered |= dict(zip([shard], operands, strict=False))
                    except StopIteration as end:
                        results[shard] = end.value
                if results:
                    return results
                replies = self._exchange(node, offered)
        finally:
            for run in runs.values():
                run.close()

    def _exchange(self, node: Node, offered: dict[int, torch.Tensor]) -> dict[int, torch.Tensor]:
        transport, attributes, state = self._transport, node.attributes, node.results[0].type
        whole = state.blank(self._config)
        placement = Placement(attributes["axis"], attributes["positions"])
        return gathered(transport, placement, offered, whole, range(transport.size))


def _bound(program: Program, symbol: str, part: Storage) -> torch.Tensor:
    """A key's part may be that of a larger key, of which the Program reads the leading corner."""
    shape = program.materials[symbol].type.blank(program.config)
    if isinstance(part, Resident):
        return leading_corner(part.load(), shape.shape)
    return stand_in(shape, part)


def _one_owner(facts: list[list[Any]]) -> str | None:
    if len(owners := {found[0] for found in facts} - {None}) > 1:
        raise StateError(
            f"the ranks have values of different secret keys, {sorted(owners)}. Make the keys on "
            "one rank, and shard or broadcast them"
        )
    owner: str | None = next(iter(owners), None)
    return owner


def _digest(program: Program) -> str:
    """Source lines are left out, as the same calculation may be written in two places."""
    nodes = tuple(replace(node, source=None) for node in program.operations)
    return hashlib.sha256(replace(program, operations=nodes).to_text().encode()).hexdigest()[:16]
