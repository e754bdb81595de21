"""Brings each shard its part of a Program's inputs and materials."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch

from ringloom.backend.constants import ENCODINGS, Constants
from ringloom.backend.host import on_public_tensors, runs_on_host
from ringloom.distributed.parts import Sharded, dealt
from ringloom.errors import StateError
from ringloom.ir import Program, Ref
from ringloom.values.provenance import holds_secret, leading_corner
from ringloom.values.storage import Resident, Storage
from ringloom.values.types import CiphertextType

if TYPE_CHECKING:
    from ringloom.distributed.sharding import Sharding

_SHARDED = "sharded"


class Feeder:
    """A value that is not sharded comes from the first rank that has it. Rank 0 encodes."""

    def __init__(self, sharding: Sharding, program: Program, constants: Constants) -> None:
        self._sharding, self._transport, self._config = (
            sharding,
            sharding._transport,
            program.config,
        )
        self._constants = constants
        nodes = [node for node in program.operations if runs_on_host(node.operation)]
        self._public = [node for node in nodes if node.operation not in ENCODINGS]
        self._encodings = {n.results[0].index: n for n in nodes if n.operation in ENCODINGS}

    def summary(self, ref: Ref, storage: Storage | None) -> Any:
        """Return what ranks compare of a value, or None if this one lacks it."""
        if isinstance(storage, Sharded):
            if storage.sharding is self._sharding:
                return f"{_SHARDED} {storage.number}"
            if not storage.sharding._transport.is_one_process:
                raise StateError(f"{ref.type.noun} is under {storage.sharding}. Gather it first")
        if storage is None or self._transport.is_one_process:
            return storage and "here"
        if isinstance(storage, Resident) and holds_secret(storage.load()):
            raise StateError(f"{ref.type.noun} shares its memory with a secret key")
        if ref.type.on_host:
            return hashlib.sha256(storage.load().numpy(force=True).tobytes()).hexdigest()[:16]
        # Encodings may round differently on two machines, and any one key for a purpose will do.
        return int(storage.load().sum()) if isinstance(ref.type, CiphertextType) else "here"

    def source(self, what: str, summaries: Sequence[Any]) -> int | None:
        """Return the first rank that has a value, if those that have one agree."""
        found = {rank: summary for rank, summary in enumerate(summaries) if summary is not None}
        is_sharded = any(str(summary).startswith(_SHARDED) for summary in summaries)
        if len(set(found.values())) > 1 or (is_sharded and None in summaries):
            raise StateError(
                f"{what} differs among the ranks. Give each the same one, or the same sharded "
                "one, or give it on one rank only"
            )
        return min(found, default=None)

    def computed(self, known: Mapping[int, torch.Tensor]) -> dict[int, torch.Tensor]:
        """Return the public tensors that follow from these."""
        values = dict(known)
        for node in self._public:
            ready = all(ref.index in values for ref in node.operands)
            if ready and node.results[0].index not in values:
                operands = [values[ref.index] for ref in node.operands]
                values[node.results[0].index] = on_public_tensors(node)(*operands)
        return values

    def encoded(self, ref: Ref, public: Mapping[int, torch.Tensor]) -> Storage | None:
        if 0 not in self._transport.devices:
            return None
        node = self._encodings[ref.index]
        message = public[node.operands[0].index]
        return Resident(self._constants.encode(ref.type, node.attributes["scale"], message))

    def parts(
        self, ref: Ref, storage: Storage | None, source: int, keep: bool
    ) -> dict[int, Storage]:
        """With `keep` the parts are copies, so that they do not hold the whole in memory."""
        if isinstance(storage, Sharded) and storage.sharding is self._sharding:
            return storage.parts
        whole = ref.type.blank(self._config)
        corner = storage and Resident(leading_corner(storage.load(), whole.shape))
        if keep:
            return self._sharding._dealt(self._config, ref.type, corner, source).parts
        placement = self._sharding._placement(self._config, ref.type)
        parts = dealt(self._transport, placement, corner.load() if corner else None, whole, source)
        return {shard: Resident(part) for shard, part in parts.items()}
