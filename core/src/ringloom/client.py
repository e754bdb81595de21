"""The `Client`, which holds the secret key for a compiled Program and decrypts its results.

A client knows the Program only by its Interface, which has a port for each input and result. A
port gives the tensor's shape, its range of values and its layout in the slots. A table is a tensor
with any number of rows. A release is a decryption with flooding noise added, so that the result can
be shown to others.
"""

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
from ringloom.ir.ciphertext_types import block_for, result_type
from ringloom.ir.interface import CHECK_MARGIN, flooding_factor
from ringloom.ir.port import Port, show_range
from ringloom.ir.structure import leaves, map_leaves, match_leaves
from ringloom.values.keys import EvaluationKeys, PublicKey, SecretKey
from ringloom.values.purpose import OnMismatch
from ringloom.values.slots import Ciphertext
from ringloom.values.sparse import Floats
from ringloom.values.value import check_kind, common_key_id

# A released number is rounded to a grid that is this many bits finer than the standard deviation of
# the flooding noise.
_GRID_BITS = 8
_INTERVAL_FAILURE = (
    "this input took an activation or a bootstrap outside the interval that it was compiled for"
)
# A released number may lie outside its range by the model's error bound, plus this many standard
# deviations of the flooding noise. The chance that the noise exceeds that many is 2^-62.
_RANGE_DEVIATIONS = 9


class Client(InputEncryption):
    """The holder of the secret key: it makes keys, encrypts inputs and decrypts results.

    ```python
    client = fh.Client(compilation.interface)
    executable = fh.Server(compilation).with_keys(client.evaluation_keys())
    y = client.decrypt(executable.run(client.encrypt(x)))
    ```

    - `interface` is the `interface` of a lowered Compilation. It is kept as an attribute.
    - `secret_key` is an existing key to use. By default the Client makes a new one. Either way the
      key is kept as the attribute `secret_key`.
    - `released` is the number of releases that the key made before it was loaded from a file.
      Clients that hold one SecretKey, or copies or forks of it, share one count.
    - `security_bits` is the security level that the parameters must meet. None turns the check off.
    - `backend` and `device` choose what computes, and where.
    - `min_noise_bound` is the smallest `interface.noise_bound` to accept. That bound sizes the
      flooding noise, so an interface that understates it would weaken `release`.
    - `strict` refuses a ciphertext that is passed as one result but records that it was made as
      something else, such as another result. Without `strict`, that gives a PurposeWarning. A
      model that takes tables is always strict.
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
        # The release counter is made now, since a forked child shares only one that already exists.
        self._counter = self.secret_key.release_count() if interface.releases else None
        counted = self._counter.value if self._counter else 0
        # These are the releases that the caller reports beyond those that the counter has seen.
        self._earlier_releases = max(as_integer(released, "released", 0) - counted, 0)

    @property
    def released(self) -> int:
        """The number of releases that this secret key has made, through any Client."""
        return self._earlier_releases + (self._counter.value if self._counter else 0)

    def evaluation_keys(self) -> EvaluationKeys:
        """Make and return the evaluation keys that the Program needs, to send to the server."""
        return self._engine.create_keys_of_types(self.secret_key, self.interface.required_keys)

    def public_key(self) -> PublicKey:
        """Make and return a public key, with which an `Encryptor` encrypts for this Client."""
        return self._engine.create_public_key(self.secret_key)

    def decrypt(self, result: Any) -> Any:
        """Decrypt what the Program's `run` returned, and return it as real tensors.

        The tensors have the shapes of the original function's results, and are in the same lists,
        tuples or dicts. Keep them private, because their noise can reveal the secret key. To show a
        result to others, use `release`.

        A value outside the range that was compiled for gives a PrecisionWarning, or a StateError if
        its magnitude is more than twice the largest in that range. A result that fails the check of
        `fc.lower(check_ranges=True)` raises a StateError too.
        """
        tensors = []
        for path, value, port in self._checked_results(result):
            tensors.append(self._decrypt(value, port))
            self._check_result_range(path, tensors[-1], port)
        return in_result_structure(self.interface, tensors)

    def release(self, result: Any) -> Any:
        """Decrypt like `decrypt`, and add flooding noise so that others may see the tensors.

        The noise hides the ciphertext's own noise, from which the secret key could be learnt. A key
        may make only as many releases as `fc.lower(releases=n)` allowed for. A further release
        raises a StateError, and so does a value outside the range that was compiled for.

        A release is counted before anything is decrypted. It therefore counts even if its values
        are then refused, since a refusal depends on the key too.
        """
        interface, replies = self.interface, self._checked_results(result)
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
            # The lowest bits of a floating-point sum can reveal its terms, and so the exact value.
            # Rounding to the grid removes those bits.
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

    def _checked_results(self, result: Any) -> list[tuple[str, Ciphertext, Port]]:
        maker = advice(python="Each Client", command="Each keygen")
        remedy = f"{maker} makes a new key: decrypt with the secret key that encrypted the input"
        key_id = self.secret_key.key_id
        return checked_results(self.interface, result, self._on_mismatch, key_id, remedy)

    def _spend_release(self) -> float:
        """Count one release, and return the standard deviation of its flooding noise."""
        interface = self.interface
        if interface.releases and not interface.noise_bound:
            raise StateError(
                f"release: the interface's noise_bound is {interface.noise_bound}, so the flooding "
                "noise cannot be sized. A release needs an interface with a positive bound"
            )
        if self._counter and interface.noise_bound and self.released < interface.releases:
            # Another thread or process may have taken the last release since that comparison.
            number = self._earlier_releases + self._counter.increment()
            if number <= interface.releases:
                factor = flooding_factor(interface.releases, interface.result_size)
                return interface.noise_bound * factor
        raise StateError(
            f"release: the Program was lowered with releases={interface.releases}, and this key "
            f"has made {self.released}. Lower it with more releases, and make a new key"
        )

    def _decrypt(self, value: Ciphertext, port: Port) -> torch.Tensor:
        """Decrypt one result, apply its range check if it has one, and unpack it into a tensor."""
        value = value.to(self.secret_key.device)
        try:
            message = self._engine.decrypt_message(value, self.secret_key, is_real=True)
        except StateError as error:
            if not port.checks:
                raise
            raise StateError(f"{_INTERVAL_FAILURE}, or else {error}") from None
        if port.is_table:
            return self._decode_table(message.numpy(), port, value.rows or 0)
        # The last ciphertext holds the range check: a sum of `port.checks` terms, each of which is
        # at most 1 if its activation's or bootstrap's input stayed in its interval.
        if port.checks and not message[-1].abs().max() <= port.checks + CHECK_MARGIN:
            raise StateError(
                f"{_INTERVAL_FAILURE}, so the result may be wrong. Compile with samples more like "
                "this input"
            )
        return port.from_slots(message)

    def _decode_table(self, message: Floats, port: Port, rows: int) -> torch.Tensor:
        """Return the table of `rows` rows that `message` holds, after its range check.

        `message` has the axes `[block, ciphertext, slot]`, where a block is a group of rows that
        are packed together. The last ciphertext of each block holds the range check. Each row has
        slots of its own there, so the error can name the row that failed.
        """
        block = block_for(self.interface, rows)
        if port.checks:
            sums = np.abs(message[:, -1]).reshape(len(message), -1, block.rows).max(axis=1).ravel()
            if not sums.max() <= block.checks + CHECK_MARGIN:
                row = min(int(sums.argmax()), rows - 1)
                raise StateError(
                    f"at row {row}, {_INTERVAL_FAILURE}, so the result may be wrong. Compile with "
                    "samples more like this row"
                )
        return block.table(port, message, rows)

    def _check_result_range(self, path: str, tensor: torch.Tensor, port: Port) -> None:
        """Warn if a decrypted value is outside its range, and raise if it is far outside.

        The message quotes the value, so `release` must not use this check.
        """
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
    """Check a Program's results against its interface, without the secret key.

    It returns `(path, ciphertext, port)` for each result. The path names the result in errors, by
    its position in the lists and dicts of `result`.

    `on_mismatch` says whether to warn or to raise if a ciphertext records that it was made as
    something other than the result that it is passed as. If `key_id` is given, each result must be
    encrypted under that secret key, and `remedy` ends the error for a result that is not.
    """
    outputs = interface.outputs
    matches = match_leaves(outputs, result, "the result")
    replies = [(*match, port) for match, port in zip(matches, leaves(outputs), strict=True)]
    for number, (path, value, port) in enumerate(replies):
        if not isinstance(value, Ciphertext):
            raise StateError(f"{path}: expected a Ciphertext, found {type(value).__name__}")
        common_key_id(interface.config, [value], path)
        purpose = interface.result_purposes[number]
        expected_type = result_type(interface, number, value.rows)
        if (value.type, value.packing) != (expected_type, port.tag(value.config.num_slots)):
            made_as = f" It was made as {value.purpose}." if value.purpose else ""
            raise StateError(
                f"{path} is not what this interface's Program returns, so its layout is "
                f"unknown.{made_as} Decrypt the unchanged result of run, which is {purpose}"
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
