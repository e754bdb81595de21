"""`Value`, the base class of ciphertexts, plaintexts and keys, and the checks of operands.

In the checks, `context` names the call at the start of an error message.
"""

from collections.abc import Iterable
from typing import Any, ClassVar, Generic, Self, TypeVar

import torch

from ringloom.config import CkksConfig
from ringloom.config.arguments import as_device
from ringloom.errors import StateError
from ringloom.values.provenance import mark_origin, stand_in
from ringloom.values.purpose import Purpose
from ringloom.values.storage import Resident, Storage
from ringloom.values.types import ValueType

T_co = TypeVar("T_co", bound=ValueType, covariant=True)

# The class of value for each class of type. A subclass of Value adds itself with `holds=`.
_VALUE_CLASSES: dict[type[ValueType], type["Value[Any]"]] = {}


class Value(Generic[T_co]):
    """A tensor together with its CKKS meaning: the base class of ciphertexts, plaintexts and keys.

    Values come from Engines, Clients and Executables, so users do not call the constructor.
    """

    __slots__ = ("config", "key_id", "packing", "purpose", "rows", "seeds", "storage", "type")
    _has_key_id: ClassVar[bool] = True  # Whether such a value belongs to a secret key.

    def __init_subclass__(cls, holds: type[ValueType] | None = None) -> None:
        """Register the subclass as the one that `wrap` creates for types of the class `holds`."""
        super().__init_subclass__()
        if holds is not None:
            _VALUE_CLASSES[holds] = cls

    def __init__(
        self,
        config: CkksConfig,
        type: T_co,
        storage: Storage,
        key_id: str | None = None,
        seeds: tuple[bytes, ...] = (),
        packing: str | None = None,
        purpose: Purpose | None = None,
        rows: int | None = None,
    ) -> None:
        self.config = config
        """The parameters that this value was made with."""

        self.type = type
        """All that is known without the data, such as the shape, primes, depth and scale."""

        self.key_id = key_id if self._has_key_id else None
        """The random identifier of the secret key that this value belongs to, or None."""

        self.seeds = seeds
        """The public seeds of this value's uniformly random polynomials, if it has any.

        A saved file holds the seeds in place of those polynomials.
        """

        self.packing = packing
        """A hash of the slot layout in which a Client or compiled Program put a model's tensor.

        It is None for the layout of `encrypt_message`, and for the results of Engine arithmetic.
        """

        self.purpose = purpose
        """Which input or result of which compiled model this value was made as.

        It is None for a value from an Engine, and for the results of a Program that ignores
        purposes (see `OnMismatch` in `purpose.py`).
        """

        self.rows = rows
        """For a ciphertext that holds a table, the table's number of rows, and otherwise None.

        A table is an input or result of a model that was compiled for any number of rows. The
        result of Engine arithmetic has None here.
        """

        self.storage = storage

    @property
    def data(self) -> torch.Tensor:
        """The tensor of residues, whose last two axes are `[limb, N]`.

        It is not a copy, unless the value is sharded. A sharded value is gathered into a new
        tensor, and all ranks must then read `data` together.
        """
        return self.storage.load(writable=True)

    @property
    def device(self) -> torch.device:
        """The device that `data` is on."""
        return self.storage.device

    @property
    def nbytes(self) -> int:
        """The size of `data` in bytes."""
        return self.type.nbytes(self.config)

    def to(self, device: torch.device | str) -> Self:
        """Return a copy of this value on `device`, or the value itself if it is there already."""
        device = as_device(device)
        return self if device == self.device else self._holding(self.data.to(device), self.seeds)

    def with_data(self, data: torch.Tensor) -> Self:
        """Return a value like this one that holds the tensor `data`, without copying it.

        The result has the same parameters, `key_id`, depth and scale, but no `seeds`. `data` must
        have the shape and dtype of this value's own tensor.
        """
        check_tensor(self.config, self.type, data, self.type.noun)
        return self._holding(data, ())

    def __copy__(self) -> Self:
        return self._holding(self.data.clone(), self.seeds)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self.__copy__()

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickling a view would write its whole underlying storage, which may hold unrelated or
        # private data. A view is therefore copied first.
        data = self.data
        if data.untyped_storage().nbytes() != self.nbytes:
            data = data.clone(memory_format=torch.contiguous_format)
        origin = self.key_id, self.seeds, self.packing, self.purpose, self.rows
        return type(self), (self.config, self.type, Resident(data), *origin)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.type.describe()}, on {self.device}>"

    def _holding(self, data: torch.Tensor, seeds: tuple[bytes, ...]) -> Self:
        """Return a copy of this value with another tensor and other seeds, unchecked."""
        origin = self.key_id, seeds, self.packing, self.purpose, self.rows
        return type(self)(self.config, self.type, Resident(data), *origin)


def wrap(config: CkksConfig, value_type: ValueType, storage: Storage, key_id: str | None) -> Any:
    """Return a `Ciphertext`, `Plaintext` or key around `storage`, as `value_type` calls for.

    A type with no class of its own gives a plain `Value`.
    """
    return _VALUE_CLASSES.get(type(value_type), Value)(config, value_type, storage, key_id)


def binding_of(value: Value[Any]) -> torch.Tensor:
    """Return the tensor that represents `value` in a Compilation's `material_bindings`.

    It is tagged with the value's `key_id` and `seeds`. If the value's Storage is not an ordinary
    tensor in memory, the result is a stand-in with no elements (see `provenance.py`), so nothing is
    loaded from disk or gathered from other devices.
    """
    if isinstance(value.storage, Resident):
        return mark_origin(value.data, value.key_id, value.seeds)
    placeholder = stand_in(value.type.blank(value.config), value.storage)
    return mark_origin(placeholder, value.key_id, value.seeds)


def check_kind(config: CkksConfig, context: str, value: Any, *kinds: type[Value[Any]]) -> None:
    """Check that `value` is an instance of one of `kinds`, and was made with `config`."""
    if not isinstance(value, kinds):
        expected = " or ".join(kind.__name__ for kind in kinds)
        raise StateError(f"{context}: expected a {expected}, found {type(value).__name__}")
    common_key_id(config, [value], context)


def common_key_id(config: CkksConfig, values: Iterable[Value[Any]], context: str) -> str | None:
    """Return the `key_id` that `values` share, or None if none of them has one.

    Raise a `StateError` if an item is not a `Value`, if it was not made with `config`, or if two
    items belong to different secret keys.
    """
    key_id = None
    for value in values:
        if not isinstance(value, Value):
            raise StateError(
                f"{context}: expected a ciphertext, plaintext or key, found "
                f"{type(value).__name__}. Encode or encrypt a message first"
            )
        if value.config is not config and value.config != config:
            raise StateError(
                f"{context}: expected parameters {config}, found {value.type.noun} made with "
                f"{value.config}. Make all operands with the same parameters"
            )
        if value.key_id is not None:
            if key_id not in (None, value.key_id):
                raise StateError(
                    f"{context}: expected operands of secret key {key_id}, found "
                    f"{value.type.noun} of secret key {value.key_id}. Use keys and ciphertexts "
                    "that come from one secret key"
                )
            key_id = value.key_id
    return key_id


def check_tensor(config: CkksConfig, value_type: ValueType, data: Any, name: str) -> None:
    """Raise a `StateError` unless `data` is a dense tensor of the type's shape and dtype.

    `name` is what the error calls the value.
    """
    shape, dtype = value_type.shape(config), value_type.dtype(config)
    if not isinstance(data, torch.Tensor) or data.layout is not torch.strided:
        found = f"layout {data.layout}" if isinstance(data, torch.Tensor) else type(data).__name__
        raise StateError(f"{name} needs a dense tensor, found {found}")
    if data.shape != shape or data.dtype is not dtype:
        raise StateError(
            f"{name} needs a {dtype} tensor of shape {list(shape)}, found {data.dtype} of shape "
            f"{list(data.shape)}"
        )
