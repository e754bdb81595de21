"""The Engine's key factories."""

from collections.abc import Iterable
from typing import Any, Protocol

from ringloom.config.arguments import as_items
from ringloom.eager.base import Device, EngineBase
from ringloom.errors import ParameterError
from ringloom.ops import rlwe
from ringloom.values import types
from ringloom.values.keys import (
    ConjugationKey,
    EvaluationKeys,
    PublicKey,
    RelinearizationKey,
    RotationKey,
    SecretKey,
)


class Circuit(Protocol):
    """Anything that declares its keys. A Program is one."""

    @property
    def required_keys(self) -> Iterable[types.SwitchingKeyType]: ...


class KeyGeneration(EngineBase):
    """A new key is on `device`, which by default is its secret's."""

    def create_secret_key(self, *, device: Device = None) -> SecretKey:
        """Return a uniform ternary secret, with a new random identifier."""
        ternary = self._integers(self._sampler.ternary(()), self._device(device))
        secret: SecretKey = self._dispatcher.run(rlwe.secret_key, [ternary], {})[0]
        secret.key_id = self._sampler.fresh_bytes()[:8].hex()
        return secret

    def create_public_key(self, secret: SecretKey, *, device: Device = None) -> PublicKey:
        key: PublicKey = self._create(types.PublicKeyType.of(self.config), secret, device)
        return key

    def create_relinearization_key(
        self, secret: SecretKey, *, depth: int = 0, device: Device = None
    ) -> RelinearizationKey:
        key_type = types.RelinearizationKeyType.of(self.config, depth)
        key: RelinearizationKey = self._create(key_type, secret, device)
        return key

    def create_rotation_key(
        self, step: int, secret: SecretKey, *, depth: int = 0, device: Device = None
    ) -> RotationKey:
        """Return the key for `torch.roll(x, step)`. One for a later `depth` is smaller."""
        key_type = types.RotationKeyType.of(self.config, depth, step)
        key: RotationKey = self._create(key_type, secret, device)
        return key

    def create_conjugation_key(
        self, secret: SecretKey, *, depth: int = 0, device: Device = None
    ) -> ConjugationKey:
        key_type = types.ConjugationKeyType.of(self.config, depth)
        key: ConjugationKey = self._create(key_type, secret, device)
        return key

    def create_evaluation_keys(
        self,
        secret: SecretKey,
        *,
        rotations: Iterable[int] = (),
        circuits: Iterable[Circuit] = (),
        device: Device = None,
    ) -> EvaluationKeys:
        """Return the relinearization key, a key for each rotation, and what `circuits` declare."""
        wanted: list[types.SwitchingKeyType] = [types.RelinearizationKeyType.of(self.config)]
        for step in as_items(rotations, "rotations"):
            wanted.append(types.RotationKeyType.of(self.config, 0, step))
        for circuit in as_items(circuits, "circuits"):
            if not hasattr(circuit, "required_keys"):
                raise ParameterError(f"{circuit!r} is no circuit: it has no `required_keys`")
            if getattr(circuit, "config", self.config) != self.config:
                raise ParameterError(f"{circuit!r} was not made for {self.config}")
            wanted += circuit.required_keys
        earliest = {key.name: key for key in sorted(wanted, key=lambda key: -key.depth)}
        return EvaluationKeys([self._create(key, secret, device) for key in earliest.values()])

    def _create(self, key_type: types.PolyType, secret: SecretKey, device: Device) -> Any:
        self._expect(f"creating {key_type.noun}", secret, SecretKey)
        place, axes = self._device(device, secret), key_type.axes[1:]
        uniform = self._uniform(axes, key_type.primes, place)
        operands = [secret.to(place), uniform, self._integers(self._sampler.error(axes), place)]
        operation = rlwe.sample if isinstance(key_type, types.PublicKeyType) else rlwe.switching_key
        (key,) = self._dispatcher.run(operation, operands, {"to": key_type})
        key.seeds = uniform.seeds
        return key
