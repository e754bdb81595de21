"""Secret, public and evaluation keys."""

from collections.abc import Iterable, Iterator
from typing import Any, NoReturn, Self, TypeVar

import torch

from ringloom.config import CkksConfig
from ringloom.config.arguments import as_device, as_items
from ringloom.errors import MaterialError
from ringloom.values.provenance import mark_origin, mark_secret
from ringloom.values.releases import ReleaseCount
from ringloom.values.types import (
    ConjugationKeyType,
    DecapsulationKeyType,
    EncapsulationKeyType,
    PublicKeyType,
    RelinearizationKeyType,
    RotationKeyType,
    SecretKeyType,
    SwitchingKeyType,
    reduced_step,
)
from ringloom.values.value import Value, common_owner

K = TypeVar("K", bound=SwitchingKeyType)


class SecretKey(Value[SecretKeyType], holds=SecretKeyType):
    """A uniform ternary secret."""

    __slots__ = ("_shared",)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._shared: list[ReleaseCount] = []  # the same list in every copy of this key

    @property
    def data(self) -> torch.Tensor:
        return mark_secret(super().data)

    def __reduce__(self) -> NoReturn:
        raise MaterialError("a secret key cannot be pickled, so that it never leaves by accident")

    def release_count(self) -> ReleaseCount:
        """The count is made on first use, as it keeps a file open."""
        if not self._shared:
            self._shared.append(ReleaseCount())
        return self._shared[0]

    def _holding(self, data: torch.Tensor, seeds: tuple[bytes, ...]) -> Self:
        copy: Self = super()._holding(data, seeds)
        copy._shared = self._shared
        return copy


class PublicKey(Value[PublicKeyType], holds=PublicKeyType):
    """Encrypts, and cannot decrypt."""

    __slots__ = ()


class SwitchingKey(Value[K]):
    __slots__ = ()

    @property
    def data(self) -> torch.Tensor:
        return mark_origin(super().data, self.key_id, self.seeds)

    @property
    def depth(self) -> int:
        """The first depth that this key serves."""
        return self.type.depth


class RelinearizationKey(SwitchingKey[RelinearizationKeyType], holds=RelinearizationKeyType):
    """Turns the three components of a product back into two."""

    __slots__ = ()


class ConjugationKey(SwitchingKey[ConjugationKeyType], holds=ConjugationKeyType):
    """Conjugates every slot."""

    __slots__ = ()


class RotationKey(SwitchingKey[RotationKeyType], holds=RotationKeyType):
    """Rotates the slots as `torch.roll(x, step)`."""

    __slots__ = ()

    @property
    def step(self) -> int:
        """The step, reduced to (-slots/2, slots/2]."""
        return self.type.step


class EncapsulationKey(SwitchingKey[EncapsulationKeyType], holds=EncapsulationKeyType):
    """Takes a ciphertext at the last depth into a bootstrap's sparse secret."""

    __slots__ = ()


class DecapsulationKey(SwitchingKey[DecapsulationKeyType], holds=DecapsulationKeyType):
    """Takes it back. It works only with the encapsulation key that was made with it."""

    __slots__ = ()


class EvaluationKeys:
    """The keys that a server needs, all from one secret key. Iterating gives each key."""

    def __init__(
        self, keys: Iterable[SwitchingKey[Any]], *, config: CkksConfig | None = None
    ) -> None:
        """With `config`, the set may be empty."""
        items = as_items(keys, "keys")
        if not (items or config) or not all(isinstance(key, SwitchingKey) for key in items):
            found = ", ".join(sorted({type(key).__name__ for key in items})) or "none"
            raise MaterialError(
                f"a key set holds relinearization, rotation and conjugation keys, found {found}"
            )
        self.config: CkksConfig = CkksConfig.parse(config or items[0].config)
        self.key_id = common_owner(self.config, items, "EvaluationKeys")
        self._device: torch.device | None = None  # which even a set with no key can be made for
        # Of two keys for one purpose, the one for the earlier depth serves both.
        self._keys = {key.type.name: key for key in sorted(items, key=lambda key: -key.depth)}

    @property
    def relinearization(self) -> RelinearizationKey:
        key: RelinearizationKey = self.key_named("relinearization", "a relinearization key")
        return key

    @property
    def conjugation(self) -> ConjugationKey:
        key: ConjugationKey = self.key_named("conjugation", "a conjugation key")
        return key

    def rotation(self, step: int) -> RotationKey:
        name = f"rotation_{reduced_step(self.config, step)}"
        key: RotationKey = self.key_named(name, f"a rotation key for step {step}")
        return key

    def has_rotation(self, step: int, depth: int) -> bool:
        key = self._keys.get(f"rotation_{reduced_step(self.config, step)}")
        return key is not None and key.depth <= depth

    @property
    def data(self) -> dict[str, torch.Tensor]:
        """Each key's tensor, under its default symbol."""
        return {name: key.data for name, key in self._keys.items()}

    @property
    def requested_device(self) -> torch.device | None:
        """The device that this set was made for or moved to, which even an empty set has."""
        return self._device

    @property
    def nbytes(self) -> int:
        return sum(key.nbytes for key in self)

    def to(self, device: torch.device | str) -> "EvaluationKeys":
        moved = EvaluationKeys((key.to(device) for key in self), config=self.config)
        moved._device = as_device(device)
        return moved

    def __iter__(self) -> Iterator[SwitchingKey[Any]]:
        return iter(self._keys.values())

    def __len__(self) -> int:
        return len(self._keys)

    def __repr__(self) -> str:
        return f"<EvaluationKeys: {', '.join(self._keys)}>"

    def key_named(self, name: str, wanted: str) -> Any:
        if name not in self._keys:
            raise MaterialError(
                f"the key set lacks {wanted}. Make it with create_evaluation_keys, which takes "
                "rotations and circuits"
            )
        return self._keys[name]
