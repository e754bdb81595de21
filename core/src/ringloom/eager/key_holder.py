"""An Engine that keeps its own keys."""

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
    """An Engine with one secret key, for work on a single trusted machine.

    Key arguments are optional: each key is made on `device` when it is first needed, and kept.
    `level=` is a synonym of `depth=`.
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
        self._home = self._device(device)
        self._keys: dict[str | int, Any] = {}
        self.secret_key = self.create_secret_key()

    @property
    def device(self) -> torch.device:
        return self._home

    @property
    def num_slots(self) -> int:
        return self.config.num_slots

    @property
    def public_key(self) -> PublicKey:
        return self._kept("public", self.create_public_key)

    @property
    def relinearization_key(self) -> RelinearizationKey:
        return self._kept("relinearization", self.create_relinearization_key)

    @property
    def conjugation_key(self) -> ConjugationKey:
        return self._kept("conjugation", self.create_conjugation_key)

    def rotation_key(self, step: int) -> RotationKey:
        step = reduced_step(self.config, step)
        return self._kept(step, lambda secret: self.create_rotation_key(step, secret))

    def encode(
        self,
        message: Any,
        *,
        depth: int | None = None,
        level: int | None = None,
        scale: float | None = None,
        device: Device = None,
    ) -> Plaintext:
        return super().encode(message, depth=_depth(depth, level), scale=scale, device=device)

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
        key, depth = self.public_key if key is None else key, _depth(depth, level)
        return super().encrypt_message(message, key, depth=depth, scale=scale, device=device)

    def decrypt_message(
        self, ciphertext: Ciphertext, secret: SecretKey | None = None, *, is_real: bool = False
    ) -> torch.Tensor:
        secret = self.secret_key if secret is None else secret
        return super().decrypt_message(ciphertext, secret, is_real=is_real)

    def relinearize(self, x: Ciphertext, key: RelinearizationKey | None = None) -> Ciphertext:
        return super().relinearize(x, self.relinearization_key if key is None else key)

    def multiply_relinearize_rescale(
        self, x: Ciphertext, y: Ciphertext, key: RelinearizationKey | None = None
    ) -> Ciphertext:
        key = self.relinearization_key if key is None else key
        return super().multiply_relinearize_rescale(x, y, key)

    def conjugate(self, x: Ciphertext, key: ConjugationKey | None = None) -> Ciphertext:
        return super().conjugate(x, self.conjugation_key if key is None else key)

    def rescale_to_next_level(self, x: Ciphertext) -> Ciphertext:
        return self.rescale_to_next_depth(x)

    def drop_to_depth(self, x: V, depth: int | None = None, *, level: int | None = None) -> V:
        if depth is None and level is None:
            raise ParameterError("drop_to_depth: give the depth to drop to")
        return super().drop_to_depth(x, _depth(depth, level))

    def _kept(self, name: str | int, create: Callable[[SecretKey], K]) -> K:
        if name not in self._keys:
            self._keys.setdefault(name, create(self.secret_key))  # of racing threads, one wins
        key: K = self._keys[name]
        return key


def _depth(depth: int | None, level: int | None) -> int:
    if depth is not None and level is not None:
        raise ParameterError(f"give depth or its synonym level, not both: {depth} and {level}")
    return next((given for given in (depth, level) if given is not None), 0)
