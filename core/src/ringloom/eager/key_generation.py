"""The Engine's methods that generate keys."""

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

_PROGRESS_BYTES = 10**9  # Key sets of at least this size get a progress bar by default.


class Circuit(Protocol):
    """Anything that lists the evaluation keys that it needs, such as a circuit or a Program."""

    @property
    def required_keys(self) -> Iterable[types.SwitchingKeyType]: ...


class KeyGeneration(EngineBase):
    """The part of an Engine that generates keys. It keeps none of them."""

    def create_secret_key(self, *, device: Device = None) -> SecretKey:
        """Return a new secret key, whose coefficients are uniformly random in {-1, 0, 1}.

        The key gets a random identifier. Every key and ciphertext made from it carries that
        identifier, so mixing the values of two secret keys raises a `StateError`. `device` defaults
        to the CPU, or to a `CkksEngine`'s own device.
        """
        ternary = integer_operand(self.config, self.sampler.ternary(()), self._device_for(device))
        secret: SecretKey = self.dispatcher.run(rlwe.secret_key, [ternary], {})[0]
        wait_until_ready(secret.device)
        secret.key_id = self.sampler.fresh_bytes()[:8].hex()
        return secret

    def create_public_key(self, secret: SecretKey, *, device: Device = None) -> PublicKey:
        """Return a new public key for `secret`. Its holder can encrypt, but cannot decrypt.

        The key is `(e - a s, a)`, for the secret `s`, a uniform polynomial `a` and a small error
        `e`. `device` defaults to the secret's device.
        """
        key: PublicKey = self._create_key(types.PublicKeyType.of(self.config), secret, device)
        return key

    def create_relinearization_key(
        self, secret: SecretKey, *, depth: int = 0, device: Device = None
    ) -> RelinearizationKey:
        """Return a new key for `relinearize`, which turns three components into two.

        The key switches from the square of the secret to the secret. It serves ciphertexts at
        `depth` and at later depths. A key for a later depth is smaller. `device` defaults to the
        secret's device.
        """
        key_type = types.RelinearizationKeyType.of(self.config, depth)
        key: RelinearizationKey = self._create_key(key_type, secret, device)
        return key

    def create_rotation_key(
        self, step: int, secret: SecretKey, *, depth: int = 0, device: Device = None
    ) -> RotationKey:
        """Return a new key with which `rotate_with_key` computes `torch.roll(slots, step)`.

        A positive `step` moves values to higher slots, and steps are taken modulo the number of
        slots. The key serves ciphertexts at `depth` and at later depths. A key for a later depth is
        smaller. `device` defaults to the secret's device.
        """
        key_type = types.RotationKeyType.of(self.config, depth, step)
        key: RotationKey = self._create_key(key_type, secret, device)
        return key

    def create_conjugation_key(
        self, secret: SecretKey, *, depth: int = 0, device: Device = None
    ) -> ConjugationKey:
        """Return a new key for `conjugate`, which takes the complex conjugate of every slot.

        The key serves ciphertexts at `depth` and at later depths. A key for a later depth is
        smaller. `device` defaults to the secret's device.
        """
        key_type = types.ConjugationKeyType.of(self.config, depth)
        key: ConjugationKey = self._create_key(key_type, secret, device)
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
        """Return a new set of evaluation keys for `secret`, which includes the relinearization key.

        - `rotations` lists the steps to make rotation keys for. These keys serve every depth.
        - `circuits` lists circuits or Programs. The set gets each key in their `required_keys`. A
          key that several of them need is made once, for the earliest depth that any of them needs.
        - `device` defaults to the secret's device.
        - `progress` turns a progress bar on or off. By default it shows for 1 GB of keys or more.
        """
        wanted: list[types.SwitchingKeyType] = [types.RelinearizationKeyType.of(self.config)]
        for step in as_items(rotations, "rotations"):
            wanted.append(types.RotationKeyType.of(self.config, 0, step))
        for circuit in as_items(circuits, "circuits"):
            if not hasattr(circuit, "required_keys"):
                raise ParameterError(f"{circuit!r} is not a circuit: it has no `required_keys`")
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
        """Return exactly the evaluation keys whose types are `wanted`, with no others added.

        Of several types that differ only in depth, the one with the earliest depth is made. The
        other arguments are as for `create_evaluation_keys`.
        """
        key_types = types.earliest_keys(wanted)
        keys = []
        for key_type in key_types:
            types.check_key_is_safe(self.config, key_type)
        # A bootstrap has one key that switches to a sparse secret and one that switches back. Both
        # need the same sparse secret, so it is drawn once, and is discarded after this call.
        sparse = functools.cache(lambda: self.sampler.sparse_ternary(SPARSE_WEIGHT))
        total = sum(key_type.nbytes(self.config) for key_type in key_types)
        quiet = total < _PROGRESS_BYTES if progress is None else not progress
        with tqdm(desc="making keys", total=total, unit="B", unit_scale=True, disable=quiet) as bar:
            for key_type in key_types:
                needs_sparse = isinstance(
                    key_type, types.EncapsulationKeyType | types.DecapsulationKeyType
                )
                keys.append(
                    self._create_key(key_type, secret, device, sparse() if needs_sparse else None)
                )
                bar.update(keys[-1].nbytes)
        return EvaluationKeys(keys, config=self.config).to(self._device_for(device, secret))

    def _create_key(
        self,
        key_type: types.PolyType,
        secret: SecretKey,
        device: Device,
        sparse: torch.Tensor | None = None,
    ) -> Any:
        """Return a new public key or evaluation key of `key_type`.

        `sparse` has the coefficients of a bootstrap's sparse secret, and is given only for the two
        keys that switch to and from that secret.
        """
        check_kind(self.config, f"creating {key_type.noun}", secret, SecretKey)
        target_device = self._device_for(device, secret)
        axes = key_type.axes[1:]
        uniform = uniform_operand(self.config, self.sampler, axes, key_type.primes, target_device)
        operands = [
            secret.to(target_device),
            uniform,
            integer_operand(self.config, self.sampler.error(axes), target_device),
        ]
        operation = rlwe.sample if isinstance(key_type, types.PublicKeyType) else rlwe.switching_key
        if sparse is not None:
            operation = sparse_key
            operands.append(integer_operand(self.config, sparse, target_device))
        (key,) = self.dispatcher.run(operation, operands, {"to": key_type})
        key.seeds = uniform.seeds
        # A key may later be used on any CUDA stream, so its kernels must have finished.
        wait_until_ready(target_device)
        return key
