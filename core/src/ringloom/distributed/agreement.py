"""Checks that all ranks of a sharding are working on the same Program and secret key."""

import contextlib
import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from ringloom.distributed.transport import Transport
from ringloom.errors import StateError
from ringloom.ir import Program


class ProgramAgreement:
    """Checks that all ranks have the same Program and parameters, by comparing their hashes.

    The hashes travel with the ranks' facts, which are any JSON data that the ranks must exchange.
    """

    def __init__(self, transport: Transport, program: Program) -> None:
        self._transport = transport
        self._fingerprint = program.config.fingerprint
        self._digest = _digest(program)

    @contextlib.contextmanager
    def together(self, call: str, skip: bool = False) -> Iterator[list[Any]]:
        """Share facts as `Transport.together` does, and raise if the ranks' Programs differ.

        The `with` block must append this rank's facts to the yielded list, as one item. Afterwards
        the list has an item for each rank. With `skip`, or if all shards are in this process,
        nothing is sent and the list keeps its one item. `call` names the caller in errors.
        """
        facts: list[Any] = []
        if skip or self._transport.is_one_process:
            yield facts
            return
        with self._transport.together(call) as shared:
            yield facts
            shared.append([self._fingerprint, self._digest, facts[0]])
        fingerprints, digests, all_facts = zip(*shared, strict=True)
        for what, hashes in (("parameters", fingerprints), ("Programs", digests)):
            if len(set(hashes)) > 1:
                listed = ", ".join(f"rank {rank} has {found}" for rank, found in enumerate(hashes))
                raise StateError(f"{call}: the ranks have different {what}: {listed}")
        facts[:] = all_facts


def agreed_key_id(key_ids: Iterable[str | None]) -> str | None:
    """Return the id of the secret key that the ranks report, or None if none reports one.

    Entries that are None are ignored. Two different ids raise a `StateError`.
    """
    known = sorted({key_id for key_id in key_ids if key_id is not None})
    if len(known) > 1:
        raise StateError(
            f"the ranks have values of different secret keys, {known}. Make the keys on one rank, "
            "and shard or broadcast them"
        )
    return known[0] if known else None


def _digest(program: Program) -> str:
    """Return a short hash of the Program's text.

    Source locations are left out, because ranks may write the same calculation in different places.
    """
    nodes = tuple(replace(node, source=None) for node in program.operations)
    return hashlib.sha256(replace(program, operations=nodes).to_text().encode()).hexdigest()[:16]
