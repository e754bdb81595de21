"""The side of a compiled Program that holds the secret key."""

import math
import threading
import warnings
from typing import Any

import torch

from ringloom.backend import OperationBackend
from ringloom.config import CkksConfig
from ringloom.config.arguments import as_device, as_integer
from ringloom.eager import Engine
from ringloom.errors import ParameterError, PrecisionWarning, StateError
from ringloom.ir import Interface
from ringloom.ir.interface import Port, flooding_factor, show_range
from ringloom.ir.structure import leaves, map_leaves, match_leaves
from ringloom.values.keys import EvaluationKeys, SecretKey
from ringloom.values.slots import Ciphertext

_GRID_BITS = 8  # a released number keeps this many bits below the noise's deviation


class Client:
    """Owns a fresh secret key, or `secret_key`. The parameters must meet `security_bits`.

    `released` is the number of releases that an earlier Client made with the same secret key.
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
    ) -> None:
        if not (
            isinstance(interface, Interface) and any(p.type for p in interface.inputs.values())
        ):
            raise ParameterError(
                "expected the `interface` of a Compilation from fc.lower(fc.capture(...)), found "
                f"{interface!r}"
            )
        self.interface = interface
        config = CkksConfig.parse(interface.config.dumps(), security_bits=security_bits)
        self._engine = Engine(config, backend=backend)
        if secret_key is None:
            secret_key = self._engine.create_secret_key(device=as_device(device))
        self._engine._expect("Client", secret_key, SecretKey)
        self.secret_key = secret_key.to(device)
        self._released, self._lock = as_integer(released, "released", 0), threading.Lock()

    @property
    def released(self) -> int:
        return self._released

    def evaluation_keys(self) -> EvaluationKeys:
        """Make the keys that the Program needs, and no others."""
        return self._engine._create_keys(self.secret_key, self.interface.required_keys)

    def encrypt(self, *tensors: Any) -> Any:
        """Take the encrypted inputs in order, and return a ciphertext, or a tuple of several.

        A tensor of another shape, or beyond the range that was compiled for, is refused.
        """
        ports = {name: port for name, port in self.interface.inputs.items() if port.type}
        if len(tensors) != len(ports):
            raise ParameterError(
                f"encrypt: expected the encrypted inputs {list(ports)}, found {len(tensors)} "
                "tensors. Public inputs go straight to run"
            )
        results = tuple(map(self._encrypt, ports, ports.values(), tensors))
        return results if len(results) > 1 else results[0]

    def decrypt(self, result: Any) -> Any:
        """Return real tensors in the shapes and the structure of the results. Keep them private."""
        return self._decrypt(result, True)

    def release(self, result: Any) -> Any:
        """As `decrypt`, with noise that hides the secret key from whoever sees the tensors."""
        interface = self.interface
        with self._lock:
            if self._released >= interface.releases or not interface.noise_bound:
                raise StateError(
                    f"release: the Program was lowered with releases={interface.releases}, and "
                    f"this key has made {self._released}. Lower it with more, and make a new key"
                )
            exact = self._decrypt(result, False)
            self._released += 1
        sigma = interface.noise_bound * flooding_factor(interface.releases, interface.result_size)
        grid = 2.0 ** (math.floor(math.log2(sigma)) - _GRID_BITS)

        def flooded(x: torch.Tensor) -> torch.Tensor:
            noise = torch.from_numpy(self._engine._sampler.normal(x.numel())).view(x.shape)
            # The last bits of a sum of doubles would tell its terms apart.
            return torch.round((x + sigma * noise) / grid) * grid

        return map_leaves(flooded, exact)

    def __repr__(self) -> str:
        return f"<Client of {self.interface}>"

    def _encrypt(self, name: str, port: Port, tensor: Any) -> Ciphertext:
        assert port.type is not None
        slots, state = self.interface.config.num_slots, port.type
        message = port.to_slots(port.admit(tensor, f"encrypt: input {name!r}"), slots)
        try:
            result = self._engine.encrypt_message(
                message, self.secret_key, depth=state.depth, scale=state.scale
            )
        except ParameterError as error:  # only samples give parameters less room than the bound
            raise ParameterError(
                f"encrypt: input {name!r} has a value of magnitude {abs(message).max():.3g}, "
                "which its bound allows but the parameters do not hold, as they were chosen for "
                "the samples. Compile with samples more like this input, or with none"
            ) from error
        result.packing = port.tag(slots)
        return result

    def _decrypt(self, result: Any, is_private: bool) -> Any:
        outputs = self.interface.outputs
        pairs = zip(match_leaves(outputs, result, "the result"), leaves(outputs), strict=True)
        tensors = iter([self._read(*item, port, is_private) for item, port in pairs])
        return map_leaves(lambda _: next(tensors), outputs)

    def _read(self, path: str, value: Any, port: Port, is_private: bool) -> torch.Tensor:
        self._engine._expect(path, value, Ciphertext)
        if (value.type, value.packing) != (port.type, port.tag(value.config.num_slots)):
            raise StateError(
                f"{path} is not what this interface's Program returns, so its layout is unknown. "
                "Decrypt the very result of run"
            )
        owner, own = value.key_id, self.secret_key.key_id
        if owner and own and owner != own:
            raise StateError(
                f"{path} is encrypted under secret key {owner}, and this Client has {own}. Each "
                "Client makes a new one: decrypt with the secret key that encrypted the input"
            )
        value = value.to(self.secret_key.device)
        tensor = port.from_slots(self._engine.decrypt_message(value, self.secret_key, is_real=True))
        slack = self.interface.error_bound or 0.0
        if port.range and (worst := port.farthest_outside(tensor.numpy(), slack)) is not None:
            finding = (
                f"{path} has the value {worst:.3g}, outside the {show_range(port.range)} that was "
                "compiled for, so it may be wrong. Compile with samples more like this input"
            )
            if not is_private or abs(worst) > 2 * max(map(abs, port.range)) + slack:
                raise StateError(finding)
            warnings.warn(finding, PrecisionWarning, stacklevel=2)
        return tensor
