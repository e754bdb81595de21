"""Delivery of a Program's inputs and materials to the shards, each of which gets its own part."""

import hashlib
from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import Any

import torch

from ringloom.backend.constants import ENCODINGS, Constants
from ringloom.backend.host import on_public_tensors, runs_on_host
from ringloom.distributed.parts import scatter_parts
from ringloom.distributed.shards import Sharded, Shards
from ringloom.errors import StateError
from ringloom.ir import Program, Ref
from ringloom.values.provenance import holds_secret, leading_corner
from ringloom.values.storage import Resident, Storage
from ringloom.values.types import CiphertextType

# What a rank tells the others about a value, as JSON: a `_Form`, and a fingerprint. That is the
# serial number of a sharded value, the hash of a clear tensor, the sum of a ciphertext's residues,
# or None if the contents are not compared.
Summary = Sequence[Any]


class _Form(StrEnum):
    WHOLE = "whole"
    SHARDED = "sharded"


class Feeder:
    """Compares, encodes and distributes the values that the shards' Programs take.

    A value that this sharding holds already stays where it is. Any other is sent out from one rank
    that has it. Rank 0 does all the encoding, so that the shards get parts of exactly the same
    plaintext.
    """

    def __init__(self, shards: Shards, program: Program, constants: Constants) -> None:
        self._shards = shards
        self._transport = shards.transport
        self._config = program.config
        self._constants = constants
        nodes = [node for node in program.operations if runs_on_host(node.operation)]
        self._clear_nodes = [node for node in nodes if node.operation not in ENCODINGS]
        self._encodings = {n.results[0].index: n for n in nodes if n.operation in ENCODINGS}

    def summary(self, ref: Ref, storage: Storage | None) -> Summary | None:
        """Return what the ranks compare about the value `ref`, or None if this rank lacks it."""
        if storage is None:
            return None
        if isinstance(storage, Sharded):
            if storage.shards is self._shards:
                return _Form.SHARDED, storage.serial_number
            if not storage.shards.transport.is_one_process:
                raise StateError(
                    f"{ref.type.noun} belongs to another sharding, {storage.sharding}. Gather it "
                    "first"
                )
        if self._transport.is_one_process:
            return _Form.WHOLE, None
        if isinstance(storage, Resident) and holds_secret(storage.load()):
            raise StateError(
                f"{ref.type.noun} shares its memory with a secret key, so it cannot be sent to "
                "other ranks"
            )
        if ref.type.on_host:
            contents = storage.load().numpy(force=True).tobytes()
            return _Form.WHOLE, hashlib.sha256(contents).hexdigest()[:16]
        if isinstance(ref.type, CiphertextType):
            return _Form.WHOLE, int(storage.load().sum())
        # Plaintexts and keys are not compared. Encoding may round differently on two machines, and
        # two keys for the same purpose and secret key are interchangeable.
        return _Form.WHOLE, None

    def source(self, what: str, summaries: Sequence[Summary | None]) -> int | None:
        """Return the lowest rank that has a value, or None if no rank has it.

        `summaries` has each rank's summary of the value. If they disagree, this raises a StateError
        that calls the value `what`.
        """
        found = {rank: tuple(summary) for rank, summary in enumerate(summaries) if summary}
        if len(set(found.values())) > 1:
            raise StateError(
                f"{what} differs among the ranks. Give every rank the same value, either sharded "
                "on all of them or whole on all of them. Or give a whole value on rank 0 only"
            )
        is_sharded = any(form == _Form.SHARDED for form, _ in found.values())
        if is_sharded and len(found) < len(summaries):
            raise StateError(
                f"{what} is sharded, but was given only on the ranks {list(found)}. Each rank "
                "holds a part of it, so give it on all of them"
            )
        return min(found, default=None)

    def compute_clear(self, known: Mapping[int, torch.Tensor]) -> dict[int, torch.Tensor]:
        """Return `known` together with every clear tensor that the Program computes from it.

        Both dicts are indexed by `Ref.index`.
        """
        values = dict(known)
        for node in self._clear_nodes:
            ready = all(ref.index in values for ref in node.operands)
            if ready and node.results[0].index not in values:
                operands = [values[ref.index] for ref in node.operands]
                values[node.results[0].index] = on_public_tensors(node)(*operands)
        return values

    def encode(self, ref: Ref, clear: Mapping[int, torch.Tensor]) -> Storage | None:
        """Return the encoded value `ref` in the process that has shard 0, and None in the others.

        `clear` has the clear tensors by `Ref.index`, and must include the message to encode.
        """
        if 0 not in self._transport.devices:
            return None
        node = self._encodings[ref.index]
        message = clear[node.operands[0].index]
        return Resident(self._constants.encode(ref.type, node.attributes["scale"], message))

    def parts(
        self, ref: Ref, storage: Storage | None, source: int, keep: bool
    ) -> dict[int, Storage]:
        """Distribute the value `ref` from the shard `source`, and return this process's parts.

        `storage` may be None on the other ranks. Set `keep` if the parts will outlive the call:
        they are then copies, since views would keep the whole tensor in memory.
        """
        if isinstance(storage, Sharded) and storage.shards is self._shards:
            return storage.parts
        like = ref.type.blank(self._config)
        # A key for an earlier depth is larger than the Program needs. Only the start of each of
        # its axes is sent.
        data = None if storage is None else leading_corner(storage.load(), like.shape)
        if keep:
            whole = None if data is None else Resident(data)
            return self._shards.scatter(self._config, ref.type, whole, source).parts
        placement = self._shards.placement(self._config, ref.type)
        parts = scatter_parts(self._transport, placement, data, like, source)
        return {shard: Resident(part) for shard, part in parts.items()}
