"""Headers, which describe a value or key set to other ranks before its tensors are sent.

A header is plain JSON, and never a pickle.
"""

from collections.abc import Callable, Sequence
from dataclasses import astuple
from typing import Any

from ringloom.config import CkksConfig
from ringloom.errors import MaterialError, ParameterError
from ringloom.ir.type_text import format_type, parse_type
from ringloom.values.keys import EvaluationKeys
from ringloom.values.provenance import holds_secret
from ringloom.values.purpose import Purpose, Role
from ringloom.values.storage import Resident, Storage
from ringloom.values.types import ValueType
from ringloom.values.value import Value, check_tensor, wrap

Header = dict[str, Any]
# `receive(number, config, value_type)` returns the storage of a header's value at index `number`.
Receive = Callable[[int, CkksConfig, ValueType], Storage]


def sendable_values(item: Any) -> list[Value[Any]]:
    """Return `[item]` for a value, or the keys of a key set, after checking that they may be sent.

    A secret key is refused, and so is any value that shares memory with one.
    """
    if not isinstance(item, Value | EvaluationKeys):
        raise ParameterError(f"expected a value or a key set, found {type(item).__name__}")
    values: list[Value[Any]] = [item] if isinstance(item, Value) else list(item)
    for value in values:
        data = value.storage.load() if isinstance(value.storage, Resident) else None
        if value.type.is_secret or (data is not None and holds_secret(data)):
            raise MaterialError(
                "a secret key is never sent or sharded, nor is a value that shares memory with "
                "one. Decrypt in the process that holds the key"
            )
        if data is not None:
            check_tensor(value.config, value.type, data, value.type.noun)
    return values


def header_of(item: Any) -> Header:
    """Return the header of a value or key set.

    It has the parameters, and the `type`, `key_id`, `packing`, `purpose` and `rows` of each value.
    """
    values = sendable_values(item)
    return {
        "parameters": item.config.dumps(),
        "is_set": not isinstance(item, Value),
        "entries": [[format_type(x.config, x.type), x.key_id, x.packing] for x in values],
        "purposes": [x.purpose and astuple(x.purpose) for x in values],
        "rows": [x.rows for x in values],
    }


def from_header(header: Header, receive: Receive) -> Any:
    """Build the value or key set that `header` describes, with data from `receive`."""
    config = CkksConfig.parse(header["parameters"], security_bits=None)
    values = []
    for number, (text, key_id, packing) in enumerate(header["entries"]):
        value_type = parse_type(config, text)
        values.append(wrap(config, value_type, receive(number, config, value_type), key_id))
        values[-1].packing = packing
        values[-1].rows = header["rows"][number]
        if purpose := header["purposes"][number]:
            interface, role, name = purpose
            values[-1].purpose = Purpose(interface, Role(role), name)
    return EvaluationKeys(values, config=config) if header["is_set"] else values[0]


def check_security(headers: Sequence[Header | None], security_bits: int | None) -> None:
    """Raise a ParameterError if the parameters in any header fall short of `security_bits`."""
    for header in filter(None, headers):
        CkksConfig.parse(header["parameters"], security_bits=security_bits)
