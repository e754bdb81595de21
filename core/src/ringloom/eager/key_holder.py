"""`CkksEngine`, an Engine that generates and keeps its own keys."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

from ringloom.backend import OperationBackend
from ringloom.eager.base import Device
from ringloom.eager.engine import Engine, V
from ringloom.errors import ParameterError
from ringloom.values.keys import (
    ConjugationKey,
    PublicKey,
    RelinearizationKey,
    RotationKey,
    SecretKey,
)
from ringloom.values.slots import Ciphertext, Plaintext
from ringloom.values.types import reduced_step

K = TypeVar("K")


class CkksEngine(Engine):
    """An Engine that holds one secret key, for work on a single trusted machine.

    The constructor generates the secret key, which is the attribute `secret_key`. Every other key
    is generated when it is first needed, and is then kept. So the key argument is optional for
    encryption, decryption, relinearization and conjugation, and `rotation_key(step)` supplies the
    key for a rotation.

    `device` is where keys, plaintexts and ciphertexts are made by default. The other arguments are
    those of `Engine`. In `encode`, `encrypt_message` and `drop_to_depth`, `level=` is a synonym of
    `depth=`, so it counts up from 0 too.
    """

    def __init__(
        self,
        config: Any,
        *,
        device: torch.device | str = "cpu",
        backend: OperationBackend | None = None,
        insecure_seed: int | None = None,
    ) -> None:
        super().__init__(config, backend=backend, insecure_seed=insecure_seed)
        self._default_device = self._device_for(device)
        self._keys: dict[str | int, Any] = {}
        self.secret_key = self.create_secret_key()

    @property
    def device(self) -> torch.device:
        """The device on which this Engine makes keys, plaintexts and ciphertexts by default."""
        return self._default_device

    @property
    def num_slots(self) -> int:
        """The number of slots in a ciphertext, which is N/2."""
        return self.config.num_slots

    @property
    def public_key(self) -> PublicKey:
        """This Engine's public key. It is generated on first use, and then kept."""
        return self._cached_key("public", self.create_public_key)

    @property
    def relinearization_key(self) -> RelinearizationKey:
        """This Engine's relinearization key. It is generated on first use, and then kept."""
        return self._cached_key("relinearization", self.create_relinearization_key)

    @property
    def conjugation_key(self) -> ConjugationKey:
        """This Engine's conjugation key. It is generated on first use, and then kept."""
        return self._cached_key("conjugation", self.create_conjugation_key)

    def rotation_key(self, step: int) -> RotationKey:
        """Return this Engine's key for a rotation by `step`, to pass to `rotate_with_key`.

        The key is generated on first use and then kept, and serves every depth. Steps that are
        equal modulo the number of slots share one key.
        """
        step = reduced_step(self.config, step)
        return self._cached_key(step, lambda secret: self.create_rotation_key(step, secret))

    def encode(
        self,
        message: Any,
        *,
        depth: int | None = None,
        level: int | None = None,
        scale: float | None = None,
        device: Device = None,
    ) -> Plaintext:
        """Return `message` encoded as a plaintext, as `Engine.encode` does.

        Give at most one of `depth` and its synonym `level`. The default is 0.
        """
        return super().encode(
            message, depth=_depth_or_level(depth, level), scale=scale, device=device
        )

    def encrypt_message(
        self,
        message: Any,
        key: PublicKey | SecretKey | None = None,
        *,
        depth: int | None = None,
        level: int | None = None,
        scale: float | None = None,
        device: Device = None,
    ) -> Ciphertext:
        """Return `message` encrypted as a ciphertext, as `Engine.encrypt_message` does.

        `key` defaults to this Engine's public key. Give at most one of `depth` and its synonym
        `level`. The default is 0.
        """
        key = self.public_key if key is None else key
        depth = _depth_or_level(depth, level)
        return super().encrypt_message(message, key, depth=depth, scale=scale, device=device)

    def decrypt_message(
        self, ciphertext: Ciphertext, secret: SecretKey | None = None, *, is_real: bool = False
    ) -> torch.Tensor:
        """Return the slots of a ciphertext, as `Engine.decrypt_message` does.

        `secret` defaults to this Engine's secret key.
        """
        secret = self.secret_key if secret is None else secret
        return super().decrypt_message(ciphertext, secret, is_real=is_real)

    def relinearize(self, x: Ciphertext, key: RelinearizationKey | None = None) -> Ciphertext:
        """Return the product `x` with two components, as `Engine.relinearize` does.

        `key` defaults to this Engine's relinearization key.
        """
        return super().relinearize(x, self.relinearization_key if key is None else key)

    def multiply_relinearize_rescale(
        self, x: Ciphertext, y: Ciphertext, key: RelinearizationKey | None = None
    ) -> Ciphertext:
        """Return `x * y` at the next depth, as `Engine.multiply_relinearize_rescale` does.

        `key` defaults to this Engine's relinearization key.
        """
        key = self.relinearization_key if key is None else key
        return super().multiply_relinearize_rescale(x, y, key)

    def conjugate(self, x: Ciphertext, key: ConjugationKey | None = None) -> Ciphertext:
        """Return the complex conjugate of each slot of `x`, as `Engine.conjugate` does.

        `key` defaults to this Engine's conjugation key.
        """
        return super().conjugate(x, self.conjugation_key if key is None else key)

    def rescale_to_next_level(self, x: Ciphertext) -> Ciphertext:
        """Return `x` rescaled to the next depth. This is a synonym of `rescale_to_next_depth`."""
        return self.rescale_to_next_depth(x)

    def drop_to_depth(self, x: V, depth: int | None = None, *, level: int | None = None) -> V:
        """Return `x` at a later depth and the same scale, as `Engine.drop_to_depth` does.

        Give exactly one of `depth` and its synonym `level`.
        """
        if depth is None and level is None:
            raise ParameterError("drop_to_depth: give the depth to drop to")
        return super().drop_to_depth(x, _depth_or_level(depth, level))

    def _cached_key(self, name: str | int, create: Callable[[SecretKey], K]) -> K:
        """Return the key kept under `name`. On first use, make it with `create(secret_key)`."""
        if name not in self._keys:
            # If several threads make this key at once, they all get the one that is stored first.
            self._keys.setdefault(name, create(self.secret_key))
        key: K = self._keys[name]
        return key


def _depth_or_level(depth: int | None, level: int | None) -> int:
    """Return whichever of the two synonyms was given, or 0 if neither was."""
    if depth is not None and level is not None:
        raise ParameterError(f"give depth or its synonym level, not both: {depth} and {level}")
    return next((given for given in (depth, level) if given is not None), 0)
