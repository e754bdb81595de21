"""What all values share: parameters, a type, an owner and a tensor."""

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
    """A tensor with its CKKS meaning. Engines and executables make values.

    `key_id` is the random identifier of the secret key that the value belongs to, if any.
    `seeds` are the public seeds that its uniform polynomials were drawn from. `packing`
    identifies the layout in which a Client or a compiled Program put its message, unless that is
    the layout of `encrypt_message`. `purpose` says which input or result of an Interface it was
    made as, and `rows` is the number of rows of a table. The results of eager arithmetic have none
    of these three.
    """

    __slots__ = ("config", "key_id", "packing", "purpose", "rows", "seeds", "storage", "type")
    _has_owner: ClassVar[bool] = True

    def __init_subclass__(cls, holds: type[ValueType] | None = None) -> None:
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
        self.type = type
        self.key_id = key_id if self._has_owner else None
        self.seeds = seeds
        self.packing = packing
        self.purpose = purpose
        self.rows = rows
        self.storage = storage

    @property
    def data(self) -> torch.Tensor:
        return self.storage.load(writable=True)

    @property
    def device(self) -> torch.device:
        return self.storage.device

    @property
    def nbytes(self) -> int:
        return self.type.nbytes(self.config)

    def to(self, device: torch.device | str) -> Self:
        """Return the same value on `device`: this very object if it is there already."""
        device = as_device(device)
        return self if device == self.device else self._holding(self.data.to(device), self.seeds)

    def with_data(self, data: torch.Tensor) -> Self:
        """Return a value in the same state that holds `data`, without copying it."""
        check_tensor(self.config, self.type, data, self.type.noun)
        return self._holding(data, ())

    def __copy__(self) -> Self:
        return self._holding(self.data.clone(), self.seeds)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self.__copy__()

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickling a view would write all of its storage, and that may hold anything.
        data = self.data
        if data.untyped_storage().nbytes() != self.nbytes:
            data = data.clone(memory_format=torch.contiguous_format)
        origin = self.key_id, self.seeds, self.packing, self.purpose, self.rows
        return type(self), (self.config, self.type, Resident(data), *origin)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.type.describe()}, on {self.device}>"

    def _holding(self, data: torch.Tensor, seeds: tuple[bytes, ...]) -> Self:
        origin = self.key_id, seeds, self.packing, self.purpose, self.rows
        return type(self)(self.config, self.type, Resident(data), *origin)


def wrap(config: CkksConfig, value_type: ValueType, storage: Storage, key_id: str | None) -> Any:
    """Return a value of the class that holds `value_type`."""
    return _VALUE_CLASSES.get(type(value_type), Value)(config, value_type, storage, key_id)


def binding_of(value: Value[Any]) -> torch.Tensor:
    """Return a tensor for `material_bindings`, without loading or gathering the value's data."""
    if isinstance(value.storage, Resident):
        return mark_origin(value.data, value.key_id, value.seeds)
    placeholder = stand_in(value.type.blank(value.config), value.storage)
    return mark_origin(placeholder, value.key_id, value.seeds)


def check_kind(config: CkksConfig, context: str, value: Any, *kinds: type[Value[Any]]) -> None:
    """Check that `value` is an instance of one of `kinds`, and was made with `config`."""
    if not isinstance(value, kinds):
        expected = " or ".join(kind.__name__ for kind in kinds)
        raise StateError(f"{context}: expected a {expected}, found {type(value).__name__}")
    common_owner(config, [value], context)


def common_owner(config: CkksConfig, values: Iterable[Value[Any]], context: str) -> str | None:
    """Check that `values` share `config` and one secret key, and return that key's identifier."""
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
    shape, dtype = value_type.shape(config), value_type.dtype(config)
    if not isinstance(data, torch.Tensor) or data.layout is not torch.strided:
        raise StateError(f"{name} needs a dense tensor, found {type(data).__name__}")
    if data.shape != shape or data.dtype is not dtype:
        raise StateError(
            f"{name} needs a {dtype} tensor of shape {list(shape)}, found {data.dtype} of shape "
            f"{list(data.shape)}"
        )
