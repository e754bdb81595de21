"""Collectives for values and key sets. Every rank of the group makes the same call.

Ranks are numbered within `group`, by default the world. A result is on the CPU under gloo and on
the current GPU under NCCL, in memory of its own. Parameters that arrive must meet `security_bits`.
"""

from collections.abc import Sequence
from typing import Any

import torch

from ringloom.config import CkksConfig
from ringloom.config.arguments import as_integer, as_items
from ringloom.distributed.headers import Header, check_security, header_of, members, rebuilt
from ringloom.distributed.transport import DEFAULT_TIMEOUT, Ranks
from ringloom.errors import ParameterError, StateError
from ringloom.values.slots import Ciphertext, Plaintext
from ringloom.values.storage import Divided, Resident, Storage
from ringloom.values.types import ValueType
from ringloom.values.value import wrap


def broadcast(
    value: Any = None,
    *,
    source: int = 0,
    group: Any = None,
    timeout: float = DEFAULT_TIMEOUT,
    security_bits: int | None = 128,
) -> Any:
    """Return the source's value on every rank. The other ranks' `value` is not used."""
    ranks = Ranks(group, timeout)
    with ranks.together(f"broadcast from {source}") as headers:
        source = as_integer(source, "source", 0, ranks.size - 1)
        headers.append(_announced(value) if ranks.rank == source else None)
    check_security(headers, security_bits)
    return _moved(ranks, value, headers[source], source, range(ranks.size))


def scatter(
    values: Sequence[Any] | None = None,
    *,
    source: int = 0,
    group: Any = None,
    timeout: float = DEFAULT_TIMEOUT,
    security_bits: int | None = 128,
) -> Any:
    """Return `values[i]` of the source on rank i."""
    ranks, items = Ranks(group, timeout), []
    with ranks.together(f"scatter from {source}") as headers:
        source = as_integer(source, "source", 0, ranks.size - 1)
        if ranks.rank == source and len(items := as_items(values, "values")) != ranks.size:
            raise ParameterError(f"expected {ranks.size} values, one a rank, found {len(items)}")
        headers.append(list(map(_announced, items)))
    check_security(headers[source], security_bits)
    pairs = zip(items or [None] * ranks.size, headers[source], strict=True)
    return [_moved(ranks, *pair, source, [rank]) for rank, pair in enumerate(pairs)][ranks.rank]


def gather(
    value: Any,
    *,
    destination: int = 0,
    group: Any = None,
    timeout: float = DEFAULT_TIMEOUT,
    security_bits: int | None = 128,
) -> list[Any] | None:
    """Return all ranks' values, in order, on the destination, and None elsewhere."""
    ranks = Ranks(group, timeout)
    with ranks.together(f"gather to {destination}") as headers:
        destination = as_integer(destination, "destination", 0, ranks.size - 1)
        headers.append(_announced(value))
    check_security(headers, security_bits)
    values = [
        _moved(ranks, value, header, rank, [destination]) for rank, header in enumerate(headers)
    ]
    return values if ranks.rank == destination else None


def all_reduce(value: Any, *, group: Any = None, timeout: float = DEFAULT_TIMEOUT) -> Any:
    """Return the sum of all ranks' ciphertexts or plaintexts, which must be in one state."""
    ranks = Ranks(group, timeout)
    with ranks.together("all_reduce") as headers:
        headers.append(_announced(value))
        if not isinstance(value, Ciphertext | Plaintext):
            raise StateError(f"expected a ciphertext or plaintext, found {type(value).__name__}")
    for rank, header in enumerate(headers):
        for field in ("parameters", "entries"):
            if header[field] != headers[0][field]:
                raise StateError(
                    "all_reduce: expected values of one state, parameter set and secret key, found "
                    f"{headers[0][field]} on rank 0 and {header[field]} on rank {rank}"
                )
    data, everyone = value.storage.load(), range(ranks.size)
    moduli = torch.tensor(value.type.primes, dtype=data.dtype, device=ranks.home)[:, None]
    total = torch.zeros(data.shape, dtype=data.dtype, device=ranks.home)
    for source in everyone:
        total.sub_(moduli).add_(ranks.send(data, data, source, everyone)[ranks.rank])  # no overflow
        total.add_(moduli * (total < 0))
    return wrap(value.config, value.type, Resident(total), value.key_id)


def _announced(item: Any) -> Header:
    if any(isinstance(value.storage, Divided) for value in members(item)):
        raise StateError("the value is sharded. Make it whole first, with its sharding's gather")
    return header_of(item)


def _moved(ranks: Ranks, item: Any, header: Header, source: int, targets: Sequence[int]) -> Any:
    values = members(item) if ranks.rank == source else []

    def receive(number: int, config: CkksConfig, value_type: ValueType) -> Storage:
        data = values[number].storage.load() if values else None
        arrived = ranks.send(data, shape := value_type.blank(config), source, targets)
        found = arrived.get(ranks.rank, shape)
        return Resident(found.clone() if found is data else found)

    result = rebuilt(header, receive)
    return result if ranks.rank in targets else None
