"""The Engine's key factories."""

import functools
from collections.abc import Iterable
from typing import Any, Protocol

import torch
from tqdm import tqdm

from ringloom.config.arguments import as_items
from ringloom.config.bootstrap_plan import SPARSE_WEIGHT
from ringloom.eager.base import Device, EngineBase
from ringloom.eager.random_operands import integer_operand, uniform_operand
from ringloom.errors import ParameterError
from ringloom.ops import rlwe
from ringloom.ops.bootstrapping.sparse_secret import sparse_key
from ringloom.values import types
from ringloom.values.keys import (
    ConjugationKey,
    EvaluationKeys,
    PublicKey,
    RelinearizationKey,
    RotationKey,
    SecretKey,
)
from ringloom.values.streams import wait_until_ready
from ringloom.values.value import check_kind

_PROGRESS_BYTES = 10**9


class Circuit(Protocol):
    """Anything that declares its keys. A Program is one."""

    @property
    def required_keys(self) -> Iterable[types.SwitchingKeyType]: ...


class KeyGeneration(EngineBase):
    """A new key is on `device`, which by default is its secret's."""

    def create_secret_key(self, *, device: Device = None) -> SecretKey:
        """Return a uniform ternary secret, with a new random identifier."""
        ternary = integer_operand(self.config, self.sampler.ternary(()), self._device(device))
        secret: SecretKey = self.dispatcher.run(rlwe.secret_key, [ternary], {})[0]
        wait_until_ready(secret.device)
        secret.key_id = self.sampler.fresh_bytes()[:8].hex()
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
        progress: bool | None = None,
    ) -> EvaluationKeys:
        """Return the relinearization key, a key for each rotation, and what `circuits` declare.

        By default a progress bar shows when the keys exceed 1 GB.
        """
        wanted: list[types.SwitchingKeyType] = [types.RelinearizationKeyType.of(self.config)]
        for step in as_items(rotations, "rotations"):
            wanted.append(types.RotationKeyType.of(self.config, 0, step))
        for circuit in as_items(circuits, "circuits"):
            if not hasattr(circuit, "required_keys"):
                raise ParameterError(f"{circuit!r} is no circuit: it has no `required_keys`")
            if getattr(circuit, "config", self.config) != self.config:
                raise ParameterError(f"{circuit!r} was not made for {self.config}")
            wanted += circuit.required_keys
        return self.create_keys_of_types(secret, wanted, device, progress)

    def create_keys_of_types(
        self,
        secret: SecretKey,
        wanted: Iterable[types.SwitchingKeyType],
        device: Device = None,
        progress: bool | None = None,
    ) -> EvaluationKeys:
        keys, made = types.earliest_keys(wanted), []
        for key in keys:
            types.check_key_is_safe(self.config, key)
        # A bootstrap's two keys share one sparse secret, which is then forgotten.
        sparse = functools.cache(lambda: self.sampler.sparse_ternary(SPARSE_WEIGHT))
        total = sum(key.nbytes(self.config) for key in keys)
        quiet = total < _PROGRESS_BYTES if progress is None else not progress
        with tqdm(desc="making keys", total=total, unit="B", unit_scale=True, disable=quiet) as bar:
            for key in keys:
                paired = isinstance(key, types.EncapsulationKeyType | types.DecapsulationKeyType)
                made.append(self._create(key, secret, device, sparse() if paired else None))
                bar.update(made[-1].nbytes)
        return EvaluationKeys(made, config=self.config).to(self._device(device, secret))

    def _create(
        self,
        key_type: types.PolyType,
        secret: SecretKey,
        device: Device,
        sparse: torch.Tensor | None = None,
    ) -> Any:
        check_kind(self.config, f"creating {key_type.noun}", secret, SecretKey)
        place, axes = self._device(device, secret), key_type.axes[1:]
        uniform = uniform_operand(self.config, self.sampler, axes, key_type.primes, place)
        operands = [
            secret.to(place),
            uniform,
            integer_operand(self.config, self.sampler.error(axes), place),
        ]
        operation = rlwe.sample if isinstance(key_type, types.PublicKeyType) else rlwe.switching_key
        if sparse is not None:
            operation = sparse_key
            operands.append(integer_operand(self.config, sparse, place))
        (key,) = self.dispatcher.run(operation, operands, {"to": key_type})
        key.seeds = uniform.seeds
        wait_until_ready(place)  # An Engine keeps its keys, for use on any stream.
        return key
