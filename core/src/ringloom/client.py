"""The side of a compiled Program that holds the secret key."""

import math
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from ringloom.backend import OperationBackend
from ringloom.config.arguments import as_device, as_integer, as_real
from ringloom.encryptor import InputEncryption
from ringloom.errors import ParameterError, PrecisionWarning, StateError, advice
from ringloom.ir import Interface
from ringloom.ir.interface import CHECK_MARGIN, flooding_factor
from ringloom.ir.port import Port, show_range
from ringloom.ir.states import block_for, result_type
from ringloom.ir.structure import leaves, map_leaves, match_leaves
from ringloom.values.keys import EvaluationKeys, PublicKey, SecretKey
from ringloom.values.purpose import OnMismatch
from ringloom.values.slots import Ciphertext
from ringloom.values.sparse import Floats
from ringloom.values.value import check_kind, common_owner

_GRID_BITS = 8  # a released number keeps this many bits below the noise's deviation
_LEFT_ITS_INTERVAL = (
    "this input took an activation or a bootstrap outside the interval that it was compiled for"
)
_RANGE_DEVIATIONS = 9  # by which flooding may move a number out of its range: chance 2^-62


class Client(InputEncryption):
    """Owns a fresh secret key, or `secret_key`. The parameters must meet `security_bits`.

    Clients that hold one SecretKey, or copies or forks of it, share one count of releases.
    `released` is the number that the key made before it was loaded from a file.

    An interface whose `noise_bound` is below `min_noise_bound` is refused. With `strict`, so is a
    reply that was made as another result, which otherwise gives a PurposeWarning.
    """

    def __init__(
        self,
        interface: Interface | None,
        *,
        secret_key: SecretKey | None = None,
        released: int = 0,
        security_bits: int | None = 128,
        backend: OperationBackend | None = None,
        device: torch.device | str = "cpu",
        min_noise_bound: float = 0.0,
        strict: bool = False,
    ) -> None:
        super().__init__(interface, security_bits, backend)
        interface = self.interface
        if (interface.noise_bound or 0.0) < as_real(min_noise_bound, "min_noise_bound"):
            raise ParameterError(
                f"the interface's noise_bound is {interface.noise_bound}, which is less than the "
                f"least that you accept, {min_noise_bound}"
            )
        self._on_mismatch = OnMismatch.of(strict or bool(interface.blocks))
        if secret_key is None:
            secret_key = self._engine.create_secret_key(device=as_device(device))
        check_kind(self._engine.config, "Client", secret_key, SecretKey)
        self.secret_key = secret_key.to(device)
        # The count must exist before any fork, for the child to share it.
        self._count = self.secret_key.release_count() if interface.releases else None
        counted = self._count.value if self._count else 0
        self._uncounted = max(as_integer(released, "released", 0) - counted, 0)

    @property
    def released(self) -> int:
        return self._uncounted + (self._count.value if self._count else 0)

    def evaluation_keys(self) -> EvaluationKeys:
        """Make the keys that the Program needs, and no others."""
        return self._engine.create_keys_of_types(self.secret_key, self.interface.required_keys)

    def public_key(self) -> PublicKey:
        """Make a key with which an `Encryptor` encrypts inputs for this Client to decrypt."""
        return self._engine.create_public_key(self.secret_key)

    def decrypt(self, result: Any) -> Any:
        """Return real tensors in the shapes and the structure of the results. Keep them private."""
        tensors = []
        for path, value, port in self._checked(result):
            tensors.append(self._decrypt(value, port))
            self._check_private_range(path, tensors[-1], port)
        return in_result_structure(self.interface, tensors)

    def release(self, result: Any) -> Any:
        """As `decrypt`, with noise that hides the secret key from whoever sees the tensors.

        A release is counted before anything is decrypted, since a refusal depends on the key too.
        """
        interface, replies = self.interface, self._checked(result)
        sigma = self._spend_release()
        grid = 2.0 ** (math.floor(math.log2(sigma)) - _GRID_BITS)
        slack = (interface.error_bound or 0.0) + _RANGE_DEVIATIONS * sigma
        tensors = []
        for path, value, port in replies:
            try:
                exact = self._decrypt(value, port)
            except StateError as error:
                raise StateError(f"release: {error}. This counts as a release") from None
            noise = torch.from_numpy(self._engine.sampler.normal(exact.numel())).view(exact.shape)
            # The last bits of a sum of doubles would tell its terms apart.
            flooded = torch.round((exact + sigma * noise) / grid) * grid
            if port.farthest_outside(flooded.numpy(), slack) is not None:
                raise StateError(
                    f"release: {path} is outside the {show_range(port.range)} that was compiled "
                    "for, so it may be wrong and the flooding may not hide the key. This counts "
                    "as a release. Compile with samples more like this input"
                )
            tensors.append(flooded)
        return in_result_structure(self.interface, tensors)

    def __repr__(self) -> str:
        return f"<Client of {self.interface}>"

    @property
    def _encryption_key(self) -> SecretKey:
        return self.secret_key

    def _checked(self, result: Any) -> list[tuple[str, Ciphertext, Port]]:
        maker = advice(python="Each Client", command="Each keygen")
        remedy = f"{maker} makes a new one: decrypt with the secret key that encrypted the input"
        key_id = self.secret_key.key_id
        return checked_results(self.interface, result, self._on_mismatch, key_id, remedy)

    def _spend_release(self) -> float:
        """Count one release, and return the deviation of its flooding noise."""
        interface = self.interface
        if self._count and interface.noise_bound and self.released < interface.releases:
            # Another thread or process may have taken the last release since that comparison.
            number = self._uncounted + self._count.increment()
            if number <= interface.releases:
                factor = flooding_factor(interface.releases, interface.result_size)
                return interface.noise_bound * factor
        raise StateError(
            f"release: the Program was lowered with releases={interface.releases}, and this key "
            f"has made {self.released}. Lower it with more, and make a new key"
        )

    def _decrypt(self, value: Ciphertext, port: Port) -> torch.Tensor:
        value = value.to(self.secret_key.device)
        try:
            message = self._engine.decrypt_message(value, self.secret_key, is_real=True)
        except StateError as error:
            if not port.checks:
                raise
            raise StateError(f"{_LEFT_ITS_INTERVAL}, or else {error}") from None
        if port.is_table:
            return self._table(message.numpy(), port, value.rows or 0)
        if port.checks and not message[-1].abs().max() <= port.checks + CHECK_MARGIN:
            raise StateError(
                f"{_LEFT_ITS_INTERVAL}, so the result may be wrong. Compile with samples more like "
                "this input"
            )
        return port.from_slots(message)

    def _table(self, message: Floats, port: Port, rows: int) -> torch.Tensor:
        """`message` is `[block, ciphertext, slot]`. Each row has its own lane in a range check."""
        block = block_for(self.interface, rows)
        if port.checks:
            sums = np.abs(message[:, -1]).reshape(len(message), -1, block.rows).max(axis=1).ravel()
            if not sums.max() <= block.checks + CHECK_MARGIN:
                row = min(int(sums.argmax()), rows - 1)
                raise StateError(
                    f"at row {row}, {_LEFT_ITS_INTERVAL}, so the result may be wrong. Compile with "
                    "samples more like this row"
                )
        return block.table(port, message, rows)

    def _check_private_range(self, path: str, tensor: torch.Tensor, port: Port) -> None:
        slack = self.interface.error_bound or 0.0
        if port.range and (worst := port.farthest_outside(tensor.numpy(), slack)) is not None:
            if port.is_table:
                path = f"row {int((tensor == worst).nonzero()[0, 0])} of {path}"
            finding = (
                f"{path} has the value {worst:.3g}, outside the {show_range(port.range)} that was "
                "compiled for, so it may be wrong. Compile with samples more like this input"
            )
            if abs(worst) > 2 * max(map(abs, port.range)) + slack:
                raise StateError(finding)
            warnings.warn(finding, PrecisionWarning, stacklevel=3)


def checked_results(
    interface: Interface, result: Any, on_mismatch: OnMismatch, key_id: str | None, remedy: str
) -> list[tuple[str, Ciphertext, Port]]:
    """Return each result with its path and port, after the checks that need no secret.

    `remedy` ends the error for a result that is not encrypted under the secret key `key_id`.
    """
    outputs = interface.outputs
    matches = match_leaves(outputs, result, "the result")
    replies = [(*match, port) for match, port in zip(matches, leaves(outputs), strict=True)]
    for number, (path, value, port) in enumerate(replies):
        if not isinstance(value, Ciphertext):
            raise StateError(f"{path}: expected a Ciphertext, found {type(value).__name__}")
        common_owner(interface.config, [value], path)
        purpose = interface.result_purposes[number]
        state = result_type(interface, number, value.rows)
        if (value.type, value.packing) != (state, port.tag(value.config.num_slots)):
            made_as = f" It was made as {value.purpose}." if value.purpose else ""
            raise StateError(
                f"{path} is not what this interface's Program returns, so its layout is "
                f"unknown.{made_as} Decrypt the very result of run, which is {purpose}"
            )
        if value.key_id and key_id and value.key_id != key_id:
            raise StateError(
                f"{path} is encrypted under secret key {value.key_id}, and this one is {key_id}. "
                f"{remedy}"
            )
        on_mismatch.check(path, value.purpose, purpose)
    return replies


def in_result_structure(interface: Interface, items: Iterable[Any]) -> Any:
    """Put one item for each result into the lists, tuples and dicts that the Program returns."""
    remaining = iter(items)
    return map_leaves(lambda _: next(remaining), interface.outputs)
