"""Linking and running of a Program under a sharding.

Linking distributes the keys and encoded weights, derives a Program for each shard in this process,
and links it. A run distributes the inputs, runs those Programs in lockstep, and returns the results
still sharded. A shard's "part" of a value is the slice of its tensor that the shard holds.
"""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from ringloom.backend import Executable, Manifest
from ringloom.backend.bindings import checked_tensors, require_bound, single_owner
from ringloom.backend.ckks import WORKSPACE_KEY
from ringloom.backend.executable import StoredCall, executable_on_storage
from ringloom.backend.linker import Linker
from ringloom.backend.placement import RESIDENCY_KEY
from ringloom.backend.registry import Registry
from ringloom.backend.schedule import PausingRun
from ringloom.distributed.agreement import ProgramAgreement, agreed_key_id
from ringloom.distributed.feeding import Feeder, Summary
from ringloom.distributed.lockstep import run_in_lockstep
from ringloom.distributed.shards import Shards
from ringloom.distributed.splitting import Splitter, fed_values
from ringloom.errors import StateError
from ringloom.ir import Compilation, Program, Ref
from ringloom.ir.structure import leaves
from ringloom.memory_budgets.budgeted import BudgetedProgram
from ringloom.memory_budgets.planning import BudgetTypes
from ringloom.memory_budgets.residency import Residency
from ringloom.values.provenance import leading_corner, stand_in, stand_in_for, storage_of
from ringloom.values.storage import Resident, Storage

# `parts[index][shard]` is a shard's part of the value whose Ref in the whole Program has `index`.
Parts = dict[int, dict[int, Storage]]


@dataclass(frozen=True)
class _LinkedShard:
    """One shard's Program, linked for its device.

    `start(inputs)` begins a run, which pauses at each exchange. `budgeted` is the Program as it is
    linked within a Residency's memory budgets, or None if there is no Residency.
    """

    program: Program
    manifest: Manifest
    start: Callable[[Sequence[Storage]], PausingRun]
    budgeted: BudgetedProgram | None = None


class ShardedCall:
    """A Program that is linked on all the shards of this process.

    Calling an instance runs the Program on the `Storage` objects of its inputs, and `executable`
    wraps that call in an Executable. If there are several ranks, all of them must construct their
    instances together, and call them together. They compare their Programs each time, so that a
    mismatch is an error on every rank and not a hang.

    With `eager`, the Program is one eager call, and the ranks do not communicate while they link
    it. A rank that has the executable in its cache already does not link, so would never answer.
    """

    def __init__(
        self,
        shards: Shards,
        splitter: type[Splitter],
        registry: Registry,
        workspace: Mapping[str, Any],
        compilation: Compilation,
        eager: bool,
    ) -> None:
        self._shards = shards
        self._transport = transport = shards.transport
        self._config = config = compilation.program.config
        self._eager = eager
        self._residency: Residency | None = workspace.get(RESIDENCY_KEY)
        self._agreement = ProgramAgreement(transport, compilation.program)
        # The bound tensors are dropped, so that only the shards' parts of them stay in memory.
        self._unbound_compilation = replace(compilation, material_bindings={}, workspace={})

        # The entry under WORKSPACE_KEY is a CkksDeviceResources. It serves only one device, so it
        # is left out of the shards' workspace.
        shard_workspace = {key: item for key, item in workspace.items() if key != WORKSPACE_KEY}
        with self._agreement.together("link", skip=eager) as facts:
            self._program = program = splitter.expanded(compilation.program)
            linkers = {
                shard: Linker(registry, shard_workspace, config, device)
                for shard, device in transport.devices.items()
            }
            self._feeder = Feeder(shards, program, next(iter(linkers.values())).constants)
            tensors = checked_tensors(compilation)
            bound = {
                symbol: storage_of(data) or Resident(data)
                for symbol, data in tensors.items()
                if symbol in program.materials
            }
            summaries = [
                self._feeder.summary(ref, bound.get(symbol))
                for symbol, ref in program.materials.items()
            ]
            facts.append([single_owner(tensors, "link"), summaries])
        key_ids, summaries_by_rank = zip(*facts, strict=True)
        self._key_id = agreed_key_id(key_ids)

        self._refs_fed_each_run, self._refs_fed_at_link = fed_values(program)
        sources = self._material_sources(summaries_by_rank)
        self._clear_constants, parts = self._feed_constants(bound, sources)
        # The bindings serve only for pickling, and a sharding over several ranks cannot be pickled.
        self._bindings = {
            symbol: self._binding_to_keep(ref, tensors[symbol], parts.get(ref.index))
            for symbol, ref in program.materials.items()
            if symbol in tensors and transport.is_one_process
        }

        self._linked_shards: dict[int, _LinkedShard] = {}
        with self._agreement.together("link", skip=eager) as facts:
            for shard, linker in reversed(linkers.items()):
                transport.allocators[linker.device] = linker.memory_backend.allocate
                shard_program = splitter(shards, config, shard).split(program)
                self._linked_shards[shard] = self._link_shard(shard, shard_program, linker, parts)
            facts.append(None)  # The ranks need only learn whether any of them failed.
        self._first_shard = self._linked_shards[min(self._linked_shards)]

    def executable(self) -> Executable:
        manifest = replace(self._first_shard.manifest, shards=self._transport.size)
        return executable_on_storage(
            self._unbound_compilation, manifest, self, self._key_id, self._bindings
        )

    def __call__(
        self, inputs: Sequence[Storage] | None, key_id: str | None
    ) -> tuple[list[Storage], str | None]:
        """Run the Program, and return the sharded results and their secret key's id.

        The run holds the sharding's run lock, and also the run lock of any Residency.
        """
        run_locked: StoredCall = functools.partial(self._shards.run_lock.run, self._run)
        if budgeted := self._first_shard.budgeted:
            # All shards have the same Residency, whose run lock must be taken first.
            run_locked = functools.partial(budgeted.run_in_turn, run_locked)
        return run_locked(inputs, key_id)

    def _material_sources(
        self, summaries_by_rank: Sequence[Sequence[Summary | None]]
    ) -> dict[str, int]:
        """Return, by symbol, the rank that supplies each material. Raise if no rank can."""
        sources = {}
        for number, (symbol, ref) in enumerate(self._program.materials.items()):
            summaries = [of_rank[number] for of_rank in summaries_by_rank]
            source = self._feeder.source(f"link: material {symbol!r}", summaries)
            placement = self._shards.placement(self._config, ref.type)
            holders = [rank for rank in range(len(summaries)) if placement.holds(rank)]
            if len(holders) == 1 and summaries[holders[0]] is not None:
                source = holders[0]  # Only this rank needs the material, so nothing is sent.
            # A clear material must come from rank 0, which does all the encoding. If only another
            # rank has it, it is treated as unbound.
            if source == 0 or (source is not None and not ref.type.on_host):
                sources[symbol] = source
        require_bound(self._program, sources)
        return sources

    def _feed_constants(
        self, bound: dict[str, Storage], sources: dict[str, int]
    ) -> tuple[dict[int, torch.Tensor], Parts]:
        """Distribute the materials and the encoded weights to the shards.

        Return the clear constants that this process has, by `Ref.index`, and the shards' parts.
        """
        feeder = self._feeder
        clear = {}
        parts = {}
        for symbol, ref in self._program.materials.items():
            if not ref.type.on_host:
                parts[ref.index] = feeder.parts(ref, bound.get(symbol), sources[symbol], keep=True)
            elif symbol in bound:
                clear[ref.index] = bound[symbol].load()
        clear = feeder.compute_clear(clear)
        for ref in self._refs_fed_at_link:
            if ref.index not in parts:
                parts[ref.index] = feeder.parts(ref, feeder.encode(ref, clear), 0, keep=True)
        return clear, parts

    def _binding_to_keep(
        self, ref: Ref, data: torch.Tensor, parts: dict[int, Storage] | None
    ) -> torch.Tensor:
        """Return a stand-in to keep in place of the bound tensor `data`.

        A stand-in is a tensor with no data that refers to a `Storage`. This one refers only to the
        shards' parts, so the caller's whole tensor can be freed. `data` is returned unchanged if it
        is a stand-in already, or a clear tensor, which has no parts.
        """
        if parts is None or storage_of(data):
            return data
        return stand_in_for(data, self._shards.from_parts(self._config, ref.type, parts))

    def _link_shard(
        self, shard: int, shard_program: Program, linker: Linker, parts: Parts
    ) -> _LinkedShard:
        """Link the Program of `shard`, with that shard's parts of the constants bound to it."""
        materials = {
            symbol: _part_as_binding(shard_program, symbol, parts[int(symbol)][shard])
            for symbol in shard_program.materials
        }
        if self._residency is None:
            schedule, manifest = linker.schedule(shard_program, materials)
            return _LinkedShard(shard_program, manifest, schedule.stepwise)
        budget_types = self._budget_types(shard_program)
        budgeted = self._residency.link_budgeted(
            linker, shard_program, materials, self._eager, budget_types
        )
        return _LinkedShard(shard_program, budgeted.manifest, budgeted.stepwise, budgeted)

    def _budget_types(self, shard_program: Program) -> BudgetTypes:
        """Return the unsharded type of each input, material and output of a shard's Program."""
        types = {ref.index: ref.type for ref in (*self._refs_fed_each_run, *self._refs_fed_at_link)}
        outputs = leaves(self._program.outputs)
        return BudgetTypes(
            inputs=[types[index] for index in shard_program.inputs["parts"]],
            materials={symbol: types[int(symbol)] for symbol in shard_program.materials},
            outputs=[outputs[number].type for number in shard_program.outputs],
        )

    def _run(
        self, inputs: Sequence[Storage] | None, key_id: str | None
    ) -> tuple[list[Storage], str | None]:
        key_id = self._compare_inputs(inputs, key_id)
        parts = self._feed_inputs(inputs)
        runs = {
            shard: linked.start([parts[index][shard] for index in linked.program.inputs["parts"]])
            for shard, linked in self._linked_shards.items()
        }
        del parts  # From here on, only the runs keep the parts of the inputs alive.
        outputs_by_shard = run_in_lockstep(self._transport, runs)

        outputs = leaves(self._program.outputs)
        output_parts: list[dict[int, Storage]] = [{} for _ in outputs]
        for shard in sorted(outputs_by_shard):
            numbers = self._linked_shards[shard].program.outputs
            for number, part in zip(numbers, outputs_by_shard[shard], strict=True):
                output_parts[number][shard] = part
        results: list[Storage] = [
            self._shards.from_parts(self._config, ref.type, result_parts)
            for ref, result_parts in zip(outputs, output_parts, strict=True)
        ]
        return results, key_id

    def _compare_inputs(self, inputs: Sequence[Storage] | None, key_id: str | None) -> str | None:
        """Check that rank 0 has all the inputs, and that other ranks' copies agree with them.

        Return the identifier of the inputs' secret key, or None if it is not known.
        """
        with self._agreement.together("run") as facts:
            is_lacking = inputs is None or any(storage is None for storage in inputs)
            if is_lacking and 0 in self._transport.devices:
                raise StateError(
                    f"run: rank 0 must be given all the inputs {list(self._program.inputs)}, but "
                    "at least one is missing"
                )
            given = itertools.zip_longest(self._program.input_refs, inputs or ())
            facts.append([key_id, [self._feeder.summary(ref, storage) for ref, storage in given]])
        key_ids, summaries_by_rank = zip(*facts, strict=True)
        key_id = agreed_key_id(key_ids)
        for number, summaries in enumerate(zip(*summaries_by_rank, strict=True)):
            self._feeder.source(f"run: input {number}", summaries)  # This raises if they differ.
        return key_id

    def _feed_inputs(self, inputs: Sequence[Storage] | None) -> Parts:
        """Distribute the inputs from rank 0, after encoding those that are clear messages."""
        feeder = self._feeder
        given = list(itertools.zip_longest(self._program.input_refs, inputs or ()))
        storages = {ref.index: storage for ref, storage in given}
        clear = self._clear_constants
        if clear_inputs := {ref.index: x.load() for ref, x in given if x and ref.type.on_host}:
            clear = feeder.compute_clear(clear | clear_inputs)
        parts = {}
        for ref in self._refs_fed_each_run:
            storage = storages[ref.index] if ref.index in storages else feeder.encode(ref, clear)
            parts[ref.index] = feeder.parts(ref, storage, 0, keep=False)
        return parts


def _part_as_binding(shard_program: Program, symbol: str, part: Storage) -> torch.Tensor:
    """Return a tensor that binds `part` to the material `symbol` of a shard's Program.

    The part may come from a larger key than the Program needs, so each axis is cut to the length
    that the material has. A part that a Residency manages is not loaded. The result is then a
    stand-in: a tensor with no data that refers to the part.
    """
    like = shard_program.materials[symbol].type.blank(shard_program.config)
    if isinstance(part, Resident):
        return leading_corner(part.load(), like.shape)
    return stand_in(like, part)
