"""The part of a CryptoContext that makes keys, and goes into and out of ciphertexts."""

import weakref
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch

from ringloom.backend import OperationBackend
from ringloom.circuits.lazy_evaluator import LazyEvaluator
from ringloom.compat import decryption, parameters
from ringloom.compat.exclusions import ExplainsMissingNames
from ringloom.compat.keywords import also_named
from ringloom.compat.levels import Levels, State
from ringloom.compat.options import CKKSDataType, PKESchemeFeature, member_of, power_of_two
from ringloom.compat.values import Ciphertext, KeyPair, ParmType, Plaintext, PrivateKey, PublicKey
from ringloom.config.arguments import as_integer
from ringloom.eager import Engine
from ringloom.errors import MaterialError, NotSupportedError, ParameterError, StateError
from ringloom.execution import Residency
from ringloom.values import encoding
from ringloom.values.keys import EvaluationKeys
from ringloom.values.messages import as_message

T = TypeVar("T")


class Context(ExplainsMissingNames):
    """Evaluation keys belong to the context, by the tag of their secret key."""

    live: ClassVar["weakref.WeakSet[Context]"] = weakref.WeakSet()

    def __init__(
        self,
        options: Mapping[str, Any],
        device: torch.device | str = "cpu",
        workspace: Mapping[str, Any] | None = None,
    ) -> None:
        self._options, self._device = dict(options), torch.device(device)
        self._config = config = parameters.config_for(options)
        self._engine = Engine(config, backend=OperationBackend(workspace=workspace))
        self._residency: Residency | None = (workspace or {}).get("residency")
        self._levels = Levels(
            options["ScalingTechnique"], config.max_depth, parameters.composite_degree(options)
        )
        decryption.flooding_deviation(options)  # which refuses options that lack the estimate
        self._is_real = options["CKKSDataType"] is CKKSDataType.REAL
        self._keys: dict[str, dict[str, Any]] = defaultdict(dict)
        self._evaluators: dict[str, LazyEvaluator] = {}
        self.live.add(self)

    def Enable(self, feature: Any) -> None:
        """Every feature of CKKS is always on. One that is missing is refused."""
        mask = as_integer(feature, "the feature", 0, 255)
        for member in (member for member in PKESchemeFeature if member & mask):
            member_of(PKESchemeFeature)(member, "the feature")

    def GetRingDimension(self) -> int:
        return self._config.N

    def GetCyclotomicOrder(self) -> int:
        return 2 * self._config.N

    def GetBatchSize(self) -> int:
        return int(self._options["BatchSize"] or self._config.num_slots)

    def GetMultiplicativeDepth(self) -> int:
        return self._config.max_depth

    def GetScalingTechnique(self) -> Any:
        return self._options["ScalingTechnique"]

    def GetCKKSDataType(self) -> Any:
        return self._options["CKKSDataType"]

    def KeyGen(self) -> KeyPair:
        secret = self._engine.create_secret_key(device=self._device)
        return KeyPair(
            PublicKey(self, self._engine.create_public_key(secret)), PrivateKey(self, secret)
        )

    def EvalMultKeyGen(self, privateKey: PrivateKey) -> None:
        secret = self._secret(privateKey)
        self._add_keys([self._engine.create_relinearization_key(secret, device=self._device)])

    def MakeCKKSPackedPlaintext(
        self,
        value: Any,
        noiseScaleDeg: int = 1,
        level: int = 0,
        params: ParmType | None = None,
        slots: int = 0,
    ) -> Plaintext:
        if not isinstance(params, ParmType | None):
            raise ParameterError(f"params must be None or GetElementParams(), found {params!r}")
        message, count = self._admitted(as_message(self._config, value)), self._as_slots(slots)
        if message.ndim != 1 or not 0 < len(message) <= count:
            raise ParameterError(
                f"expected a list of 1 to {count} values, found shape {list(message.shape)}"
            )
        degree = as_integer(noiseScaleDeg, "noiseScaleDeg", 1)
        level = self._levels.from_towers(as_integer(level, "level", 0), "level")
        state = self._levels.fresh(level, degree)
        depth = self._levels.depth(self._levels.checked(state, "MakeCKKSPackedPlaintext"))
        encoding.check_capacity(
            self._config, np.abs(message).max(), depth, self._config.scale_at(depth)
        )
        return Plaintext(
            self, message, state, count, self._options["ScalingModSize"] if self._is_real else None
        )

    @also_named("publicKey plaintext", "privateKey plaintext")
    def Encrypt(self, key: PublicKey | PrivateKey, plaintext: Plaintext) -> Ciphertext:
        """The two arguments may come in either order."""
        key, plaintext = _in_order("Encrypt", key, plaintext, (PublicKey, PrivateKey), Plaintext)
        depth = self._levels.depth(self._own("Encrypt", plaintext, Plaintext)._state)
        value = self._engine.encrypt_message(
            plaintext._message(), key._value, depth=depth, device=self._device
        )
        return Ciphertext(self, value, plaintext._state, plaintext._slots)

    @also_named("ciphertext privateKey")
    def Decrypt(self, privateKey: PrivateKey, ciphertext: Ciphertext) -> Plaintext:
        """The two arguments may come in either order. Keep the result private."""
        key, x = _in_order("Decrypt", privateKey, ciphertext, PrivateKey, Ciphertext)
        secret = key._value.to(x._value.device)
        copies = self._engine.decrypt_message(x._value, secret).numpy().reshape(-1, x._slots)
        values, precision = decryption.revealed_values(self._config, self._options, copies)
        return Plaintext(self, values, x._state, x._slots, precision)

    def __repr__(self) -> str:
        return f"<CryptoContext for {self._config}>"

    def _admitted(self, values: Any) -> Any:
        if self._is_real and np.iscomplexobj(values) and np.any(np.imag(values)):
            raise ParameterError("imaginary parts need SetCKKSDataType(COMPLEX)")
        return np.real(values) if self._is_real else values

    def _as_slots(self, slots: int) -> int:
        if (count := power_of_two(slots, "slots") or self.GetBatchSize()) > self._config.num_slots:
            raise ParameterError(f"the ring has {self._config.num_slots} slots, not {count}")
        return count

    def _own(self, call: str, item: Any, kind: type[T]) -> T:
        if not isinstance(item, kind):
            raise StateError(f"{call}: expected a {kind.__name__}, found {type(item).__name__}")
        other: Context = getattr(item, "_context", self)
        if (other._config, other._levels, other._is_real) != (
            self._config,
            self._levels,
            self._is_real,
        ):
            raise StateError(f"{call}: the {kind.__name__} is from a context with other parameters")
        return item

    def _secret(self, key: PrivateKey) -> Any:
        return self._own("making keys", key, PrivateKey)._value

    def _add_keys(self, keys: Iterable[Any]) -> None:
        for key in keys:
            self._keys[key.key_id][key.type.name] = key
            self._evaluators.pop(key.key_id, None)

    def _evaluator(self, x: Ciphertext, *needs: tuple[str, str]) -> LazyEvaluator:
        """`needs` pairs the name of each key that the call takes with the call that makes it."""
        tag = x.GetKeyTag()
        for name, remedy in needs:
            if name not in self._keys[tag]:
                raise MaterialError(
                    f"a key is missing for this ciphertext's secret key. Call {remedy}"
                )
        if tag not in self._evaluators:
            keys = EvaluationKeys(self._keys[tag].values(), config=self._config)
            self._evaluators[tag] = LazyEvaluator(self._engine, keys)
        return self._evaluators[tag]

    def _copy(self, x: Ciphertext, state: State) -> Ciphertext:
        return Ciphertext(
            self, self._engine.drop_to_depth(x._value, x._value.depth), state, x._slots
        )

    def _accounts(self) -> Residency:
        if self._residency is None:
            raise NotSupportedError("offloading is in ringloom.compat.fideslib, and not in openfhe")
        return self._residency

    def _kept(self, value: T, pinned: bool) -> T:
        if pinned:
            self._accounts().pin(value)
        return value


def _in_order(call: str, x: Any, y: Any, first: Any, second: type) -> tuple[Any, Any]:
    x, y = (y, x) if isinstance(x, second) else (x, y)
    if not (isinstance(x, first) and isinstance(y, second)):
        raise StateError(
            f"{call}: expected its key and a {second.__name__}, found {type(x).__name__} and "
            f"{type(y).__name__}"
        )
    return x, y
