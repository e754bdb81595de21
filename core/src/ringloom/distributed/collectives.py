"""Collectives that send whole values and key sets between the ranks of a process group.

Each has two stages. The ranks first exchange headers, which describe the values as JSON, so that an
error on one rank is raised on all of them. They then send the tensors.
"""

from collections.abc import Sequence
from typing import Any

import torch

from ringloom.config import CkksConfig
from ringloom.config.arguments import as_integer, as_items
from ringloom.distributed.headers import (
    Header,
    check_security,
    from_header,
    header_of,
    sendable_values,
)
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
    """Send a value or key set from the rank `source`, and return a copy of it on every rank.

    Every rank of the group must make the same call. Only the source's `value` is used, and it must
    not be a secret key or a sharded value. The result is on the CPU under gloo, and on the current
    GPU under NCCL.

    `group` is a torch.distributed process group, by default the group of all ranks, and ranks are
    numbered within it. `timeout` is how many seconds to wait for another rank. The value's
    parameters must meet `security_bits`, and None skips that check.
    """
    ranks = Ranks(group, timeout)
    with ranks.together(f"broadcast from {source}") as headers:
        source = as_integer(source, "source", 0, ranks.size - 1)
        headers.append(_header_of_unsharded(value) if ranks.rank == source else None)
    check_security(headers, security_bits)
    return _transfer(ranks, value, headers[source], source, range(ranks.size))


def scatter(
    values: Sequence[Any] | None = None,
    *,
    source: int = 0,
    group: Any = None,
    timeout: float = DEFAULT_TIMEOUT,
    security_bits: int | None = 128,
) -> Any:
    """Send each rank its own value or key set from the rank `source`, and return this rank's item.

    On the source, `values` has one item for each rank, and rank i receives a copy of `values[i]`.
    Every rank must make the call. `group`, `timeout` and `security_bits` are as in `broadcast`.
    """
    ranks = Ranks(group, timeout)
    items = []
    with ranks.together(f"scatter from {source}") as headers:
        source = as_integer(source, "source", 0, ranks.size - 1)
        if ranks.rank == source:
            items = as_items(values, "values")
            if len(items) != ranks.size:
                raise ParameterError(
                    f"expected {ranks.size} values, one for each rank, found {len(items)}"
                )
        headers.append(list(map(_header_of_unsharded, items)))
    check_security(headers[source], security_bits)
    pairs = zip(items or [None] * ranks.size, headers[source], strict=True)
    received = [
        _transfer(ranks, item, header, source, [rank]) for rank, (item, header) in enumerate(pairs)
    ]
    return received[ranks.rank]


def gather(
    value: Any,
    *,
    destination: int = 0,
    group: Any = None,
    timeout: float = DEFAULT_TIMEOUT,
    security_bits: int | None = 128,
) -> list[Any] | None:
    """Collect a value or key set from every rank on the rank `destination`.

    The destination gets a list of copies in the order of the ranks, and the other ranks get None.
    Every rank must make the call. `group`, `timeout` and `security_bits` are as in `broadcast`.
    """
    ranks = Ranks(group, timeout)
    with ranks.together(f"gather to {destination}") as headers:
        destination = as_integer(destination, "destination", 0, ranks.size - 1)
        headers.append(_header_of_unsharded(value))
    check_security(headers, security_bits)
    values = [
        _transfer(ranks, value, header, rank, [destination]) for rank, header in enumerate(headers)
    ]
    return values if ranks.rank == destination else None


def all_reduce(value: Any, *, group: Any = None, timeout: float = DEFAULT_TIMEOUT) -> Any:
    """Add up a ciphertext or plaintext from every rank, and return the sum on all of them.

    The values must agree in shape, depth, scale, domain, packing, parameters and secret key. Every
    rank must make the call. `group` and `timeout` are as in `broadcast`.
    """
    ranks = Ranks(group, timeout)
    with ranks.together("all_reduce") as headers:
        headers.append(_header_of_unsharded(value))
        if not isinstance(value, Ciphertext | Plaintext):
            raise StateError(f"expected a ciphertext or plaintext, found {type(value).__name__}")
    for rank, header in enumerate(headers):
        for field in ("parameters", "entries"):
            if header[field] != headers[0][field]:
                raise StateError(
                    "all_reduce: expected values with the same type, packing, parameters and "
                    f"secret key, found {headers[0][field]} on rank 0 and {header[field]} on rank "
                    f"{rank}"
                )
    data = value.storage.load()
    everyone = range(ranks.size)
    moduli = torch.tensor(value.type.primes, dtype=data.dtype, device=ranks.home)[:, None]
    total = torch.zeros(data.shape, dtype=data.dtype, device=ranks.home)
    for source in everyone:
        term = ranks.send(data, data, source, everyone)[ranks.rank]
        # Subtracting the modulus q first keeps the sum in [-q, q), so that it cannot overflow.
        total.sub_(moduli).add_(term)
        total.add_(moduli * (total < 0))
    return wrap(value.config, value.type, Resident(total), value.key_id)


def _header_of_unsharded(item: Any) -> Header:
    if any(isinstance(value.storage, Divided) for value in sendable_values(item)):
        raise StateError("the value is sharded. Make it whole first, with its sharding's gather")
    return header_of(item)


def _transfer(ranks: Ranks, item: Any, header: Header, source: int, targets: Sequence[int]) -> Any:
    """Send the source's `item`, which `header` describes, to the ranks `targets`.

    Return a copy on each target, and None on the other ranks.
    """
    values = sendable_values(item) if ranks.rank == source else []

    def receive(number: int, config: CkksConfig, value_type: ValueType) -> Storage:
        data = values[number].storage.load() if values else None
        like = value_type.blank(config)
        # A rank that is not a target uses `like`, which has no data. Its result is discarded.
        found = ranks.send(data, like, source, targets).get(ranks.rank, like)
        return Resident(found.clone() if found is data else found)

    result = from_header(header, receive)
    return result if ranks.rank in targets else None
