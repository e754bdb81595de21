"""The classes of secret, public and evaluation keys, and the key set `EvaluationKeys`.

An Engine creates the keys. `types.py` gives the layout and the equation of each.
"""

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
from ringloom.values.value import Value, common_key_id

K = TypeVar("K", bound=SwitchingKeyType)


class SecretKey(Value[SecretKeyType], holds=SecretKeyType):
    """The key that decrypts, encrypts, and creates all the other keys. Never give it to a server.

    It is a polynomial with coefficients drawn uniformly from -1, 0 and 1. It cannot be pickled, and
    `ringloom.serialization` saves it only with `allow_secret=True`.
    """

    __slots__ = ("_shared",)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # All copies of this key share this list. `release_count` puts its counter in it.
        self._shared: list[ReleaseCount] = []

    @property
    def data(self) -> torch.Tensor:
        """The secret's residues as `[limb, N]`, in the NTT domain. Keep this tensor private."""
        return mark_secret(super().data)

    def __reduce__(self) -> NoReturn:
        raise MaterialError("a secret key cannot be pickled, so that it never leaves by accident")

    def release_count(self) -> ReleaseCount:
        """Return the counter of the results that `Client.release` has published under this key.

        All copies of the key share one counter. It is created on first use, because it keeps a file
        open.
        """
        if not self._shared:
            self._shared.append(ReleaseCount())
        return self._shared[0]

    def _holding(self, data: torch.Tensor, seeds: tuple[bytes, ...]) -> Self:
        copy: Self = super()._holding(data, seeds)
        copy._shared = self._shared
        return copy


class PublicKey(Value[PublicKeyType], holds=PublicKeyType):
    """A key that can encrypt but cannot decrypt, so it is safe to publish."""

    __slots__ = ()


class SwitchingKey(Value[K]):
    """The base class of evaluation keys, each of which allows one kind of key switch."""

    __slots__ = ()

    @property
    def data(self) -> torch.Tensor:
        """The key's residues as `[2, digit, limb, N]`, in the NTT domain.

        The tensor is tagged with the identifier of its secret key, so that linking can detect keys
        that do not belong together.
        """
        return mark_origin(super().data, self.key_id, self.seeds)

    @property
    def depth(self) -> int:
        """The first depth at which this key can be used. It works at every later depth too."""
        return self.type.depth


class RelinearizationKey(SwitchingKey[RelinearizationKeyType], holds=RelinearizationKeyType):
    """The evaluation key that turns the three components of a product back into two."""

    __slots__ = ()


class ConjugationKey(SwitchingKey[ConjugationKeyType], holds=ConjugationKeyType):
    """The evaluation key that replaces every slot by its complex conjugate."""

    __slots__ = ()


class RotationKey(SwitchingKey[RotationKeyType], holds=RotationKeyType):
    """The evaluation key that rotates the slots by one fixed `step`, as `torch.roll(x, step)`."""

    __slots__ = ()

    @property
    def step(self) -> int:
        """The number of slots that this key rotates by, reduced to (-slots/2, slots/2]."""
        return self.type.step


class EncapsulationKey(SwitchingKey[EncapsulationKeyType], holds=EncapsulationKeyType):
    """The key that switches a ciphertext from the secret key to a bootstrap's sparse secret.

    The sparse secret is a temporary secret key with few nonzero coefficients. This key works only
    at the last depth.
    """

    __slots__ = ()


class DecapsulationKey(SwitchingKey[DecapsulationKeyType], holds=DecapsulationKeyType):
    """The key that switches a ciphertext from a bootstrap's sparse secret back to the secret key.

    Each sparse secret is drawn afresh, so this key works only with the `EncapsulationKey` that was
    created together with it.
    """

    __slots__ = ()


class EvaluationKeys:
    """A set of evaluation keys that come from one secret key: all the keys that a server needs.

    `keys` is an iterable of relinearization, rotation, conjugation and bootstrap keys. Of two keys
    that do the same job, the set keeps the one that serves more depths. `config` gives the
    parameters, and is needed only if `keys` is empty. Iterating over the set gives each key.
    """

    def __init__(
        self, keys: Iterable[SwitchingKey[Any]], *, config: CkksConfig | None = None
    ) -> None:
        items = as_items(keys, "keys")
        if not (items or config):
            raise MaterialError("an empty key set needs its parameters. Pass config=, or some keys")
        if not all(isinstance(key, SwitchingKey) for key in items):
            found = ", ".join(sorted({type(key).__name__ for key in items}))
            raise MaterialError(
                "a key set holds only relinearization, rotation, conjugation and bootstrap keys, "
                f"found {found}"
            )
        self.config: CkksConfig = CkksConfig.parse(config or items[0].config)
        """The parameters that the keys were made with."""

        self.key_id = common_key_id(self.config, items, "EvaluationKeys")
        """The random identifier of the secret key that the keys come from, or None if unknown."""

        self._device: torch.device | None = None
        # Of two keys with one name, the one for the earlier depth is inserted last, and so is kept.
        self._keys = {key.type.name: key for key in sorted(items, key=lambda key: -key.depth)}

    @property
    def relinearization(self) -> RelinearizationKey:
        """The relinearization key. A `MaterialError` is raised if the set has none."""
        key: RelinearizationKey = self.key_named("relinearization", "a relinearization key")
        return key

    @property
    def conjugation(self) -> ConjugationKey:
        """The conjugation key. A `MaterialError` is raised if the set has none."""
        key: ConjugationKey = self.key_named("conjugation", "a conjugation key")
        return key

    def rotation(self, step: int) -> RotationKey:
        """Return the key that rotates by `step` slots. A missing key raises `MaterialError`."""
        name = f"rotation_{reduced_step(self.config, step)}"
        key: RotationKey = self.key_named(name, f"a rotation key for step {step}")
        return key

    def has_rotation(self, step: int, depth: int) -> bool:
        """Return whether the set has a key for `step` that can be used at `depth`."""
        key = self._keys.get(f"rotation_{reduced_step(self.config, step)}")
        return key is not None and key.depth <= depth

    @property
    def data(self) -> dict[str, torch.Tensor]:
        """Each key's tensor, under the key's default name in a Program, such as "rotation_1"."""
        return {name: key.data for name, key in self._keys.items()}

    @property
    def requested_device(self) -> torch.device | None:
        """The `device` of the call `to(device)` that returned this set, or None for any other set.

        A set with no keys has no tensor to show its device, so this tells linking where to run.
        """
        return self._device

    @property
    def nbytes(self) -> int:
        """The size of all the keys in memory, in bytes."""
        return sum(key.nbytes for key in self)

    def to(self, device: torch.device | str) -> "EvaluationKeys":
        """Return a new set with these keys on `device`. Keys that are there already are shared."""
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
        """Return the key that the property `data` lists under `name`, or raise a `MaterialError`.

        `wanted` describes the key in that error, as in "a conjugation key".
        """
        if name not in self._keys:
            raise MaterialError(
                f"the key set lacks {wanted}. Make it with create_evaluation_keys, whose arguments "
                "rotations= and circuits= say which keys to include"
            )
        return self._keys[name]
