"""The first layer of a CryptoContext: parameters, key generation, encryption and decryption.

The other layers subclass `Context`, and use its helpers to check arguments and to find keys.
"""

import weakref
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
import torch

from ringloom.circuits.lazy_evaluator import LazyEvaluator
from ringloom.compat import decryption
from ringloom.compat.exclusions import ExplainsMissingNames
from ringloom.compat.keywords import also_named
from ringloom.compat.options import PKESchemeFeature, member_of
from ringloom.compat.runtime import Runtime
from ringloom.compat.values import (
    Ciphertext,
    KeyPair,
    ParmType,
    Plaintext,
    PrivateKey,
    PublicKey,
    checked_argument,
)
from ringloom.config.arguments import as_integer
from ringloom.errors import MaterialError, ParameterError, StateError
from ringloom.values import encoding
from ringloom.values.keys import EvaluationKeys
from ringloom.values.messages import as_message

T = TypeVar("T")


class NeededKey(NamedTuple):
    """An evaluation key that a call needs: its Ringloom name, and the call that would make it."""

    name: str
    made_by: str


class Context(ExplainsMissingNames):
    """The base of both libraries' `CryptoContext`.

    `runtime` has the Ringloom parameters and Engine. `keys_by_tag` has the Ringloom evaluation
    keys, first by their tag and then by their name, such as `relinearization`. A tag is OpenFHE's
    word for the identifier of a secret key.

    OpenFHE keeps evaluation keys in tables that the whole process shares, whereas here they belong
    to a context. `live` holds weak references to the contexts of both libraries, so that OpenFHE's
    static calls can find those of `compat.openfhe`.
    """

    live: ClassVar["weakref.WeakSet[Context]"] = weakref.WeakSet()

    def __init__(
        self,
        options: Mapping[str, Any],
        device: torch.device | str = "cpu",
        workspace: Mapping[str, Any] | None = None,
    ) -> None:
        self.runtime = Runtime(options, device, workspace)
        # Almost every call needs these two, which never change.
        self._config, self._levels = self.runtime.config, self.runtime.levels
        # This refuses noise flooding without a noise estimate now, and not at the first Decrypt.
        decryption.flooding_deviation(options)
        self.keys_by_tag: dict[str, dict[str, Any]] = defaultdict(dict)
        self._evaluators: dict[str, LazyEvaluator] = {}
        self.live.add(self)

    def Enable(self, feature: Any) -> None:
        """Accept a feature or a mask of features, and refuse any that Ringloom lacks.

        The supported features are always on, so the call changes nothing.
        """
        mask = as_integer(feature, "the feature", 0, 255)
        for member in (member for member in PKESchemeFeature if member & mask):
            member_of(PKESchemeFeature)(member, "the feature")

    def GetRingDimension(self) -> int:
        return self._config.N

    def GetCyclotomicOrder(self) -> int:
        return 2 * self._config.N

    def GetBatchSize(self) -> int:
        return self.runtime.batch_size

    def GetMultiplicativeDepth(self) -> int:
        return self._config.max_depth

    def GetScalingTechnique(self) -> Any:
        return self.runtime.options["ScalingTechnique"]

    def GetCKKSDataType(self) -> Any:
        return self.runtime.options["CKKSDataType"]

    def KeyGen(self) -> KeyPair:
        secret = self.runtime.engine.create_secret_key(device=self.runtime.device)
        public = self.runtime.engine.create_public_key(secret)
        return KeyPair(PublicKey(self, public), PrivateKey(self, secret))

    def EvalMultKeyGen(self, privateKey: PrivateKey) -> None:
        secret = self._native_secret(privateKey)
        key = self.runtime.engine.create_relinearization_key(secret, device=self.runtime.device)
        self.add_keys([key])

    def MakeCKKSPackedPlaintext(
        self,
        value: Any,
        noiseScaleDeg: int = 1,
        level: int = 0,
        params: ParmType | None = None,
        slots: int = 0,
    ) -> Plaintext:
        """Return a plaintext of the list `value`, padded with zeros to `slots`.

        A `slots` of 0 stands for the batch size. The values are checked here, and encoded only when
        the plaintext is used.
        """
        if not isinstance(params, ParmType | None):
            raise ParameterError(f"params must be None or GetElementParams(), found {params!r}")
        message = self.runtime.as_data_type(as_message(self._config, value))
        count = self.runtime.as_slot_count(slots)
        if message.ndim != 1 or not 0 < len(message) <= count:
            raise ParameterError(
                f"expected a list of 1 to {count} values, found shape {list(message.shape)}"
            )
        degree = as_integer(noiseScaleDeg, "noiseScaleDeg", 1)
        level = self._levels.from_towers(as_integer(level, "level", 0), "level")
        state = self._levels.fresh(level, degree)
        depth = self._levels.depth(self._levels.within_depth(state, "MakeCKKSPackedPlaintext"))
        encoding.check_capacity(
            self._config, np.abs(message).max(), depth, self._config.scale_at(depth)
        )
        precision = self.runtime.options["ScalingModSize"] if self.runtime.is_real else None
        return Plaintext(self, message, state, count, precision)

    @also_named("publicKey plaintext", "privateKey plaintext")
    def Encrypt(self, key: PublicKey | PrivateKey, plaintext: Plaintext) -> Ciphertext:
        """Encrypt with a public or a private key. The two arguments may come in either order."""
        key, plaintext = _key_first("Encrypt", key, plaintext, (PublicKey, PrivateKey), Plaintext)
        depth = self._levels.depth(self._checked("Encrypt", plaintext, Plaintext).level_state)
        value = self.runtime.engine.encrypt_message(
            plaintext.tiled_message(), key.native, depth=depth, device=self.runtime.device
        )
        return Ciphertext(self, value, plaintext.level_state, plaintext.slot_count)

    @also_named("ciphertext privateKey")
    def Decrypt(self, privateKey: PrivateKey, ciphertext: Ciphertext) -> Plaintext:
        """Return the decrypted plaintext. The two arguments may come in either order.

        Keep the result private. Noise is added as in OpenFHE, but that does not make it safe to
        share.
        """
        key, x = _key_first("Decrypt", privateKey, ciphertext, PrivateKey, Ciphertext)
        secret = key.native.to(x.native.device)
        message = self.runtime.engine.decrypt_message(x.native, secret).numpy()
        # The message repeats over the ring's slots, and each repetition becomes a row.
        copies = message.reshape(-1, x.slot_count)
        values, precision = decryption.revealed_values(self._config, self.runtime.options, copies)
        return Plaintext(self, values, x.level_state, x.slot_count, precision)

    def __repr__(self) -> str:
        return f"<CryptoContext for {self._config}>"

    def add_keys(self, keys: Iterable[Any]) -> None:
        """Store Ringloom evaluation keys. Each replaces any with the same tag and name."""
        for key in keys:
            self.keys_by_tag[key.key_id][key.type.name] = key
            self._evaluators.pop(key.key_id, None)

    def remove_keys(self, keys: Iterable[Any]) -> None:
        """Forget these Ringloom evaluation keys, which the context must hold."""
        self._evaluators.clear()
        for key in keys:
            del self.keys_by_tag[key.key_id][key.type.name]

    def _checked(self, call: str, item: Any, kind: type[T]) -> T:
        """Return the argument `item` of `call`, if it is a `kind` that this context can use."""
        return checked_argument(self, call, item, kind)

    def _native_secret(self, key: PrivateKey) -> Any:
        """Return the Ringloom SecretKey in a caller's private key."""
        return self._checked("making keys", key, PrivateKey).native

    def _evaluator(self, x: Ciphertext, *needed: NeededKey) -> LazyEvaluator:
        """Return an Evaluator with the keys for x's secret key, which must include `needed`."""
        tag = x.GetKeyTag()
        for key in needed:
            if key.name not in self.keys_by_tag[tag]:
                raise MaterialError(
                    "an evaluation key is missing for this ciphertext's secret key. "
                    f"Call {key.made_by}"
                )
        if tag not in self._evaluators:
            keys = EvaluationKeys(self.keys_by_tag[tag].values(), config=self._config)
            self._evaluators[tag] = LazyEvaluator(self.runtime.engine, keys)
        return self._evaluators[tag]


def _key_first(call: str, x: Any, y: Any, key_kinds: Any, kind: type) -> tuple[Any, Any]:
    """Given a key and a value of `kind` in either order, return the key and then the value."""
    if isinstance(x, kind):
        x, y = y, x
    if not (isinstance(x, key_kinds) and isinstance(y, kind)):
        raise StateError(
            f"{call}: expected a {kind.__name__} and a PrivateKey (or, to encrypt, a PublicKey), "
            f"found {type(x).__name__} and {type(y).__name__}"
        )
    return x, y
