"""The calls of fideslib_py that limit the memory of keys, plaintexts and ciphertexts."""

from collections.abc import Iterable
from typing import Any

from ringloom.compat.bootstrapping import Bootstrapping
from ringloom.compat.rotations import key_for_index
from ringloom.compat.values import Ciphertext, Plaintext, PublicKey
from ringloom.config.arguments import as_integers
from ringloom.execution import Residency
from ringloom.memory_budgets.accounts import as_budget


class Caches(Bootstrapping):
    """The layer of FIDESlib's CryptoContext with the caches of keys, plaintexts and ciphertexts.

    Each cache is one budget of the context's Residency, which evicts values from the device to stay
    within it, and reloads them when they are used. A budget is a number of bytes, or None for no
    limit. A pinned value is never evicted.
    """

    # The budget that `SetRotationKeyCache` was given, which leaves out the relinearization keys.
    _key_budget: int | None = None

    def LoadContext(self, publicKey: PublicKey) -> None:
        """Evict the rotation keys until they are needed, if their cache has a budget.

        FIDESlib needs this call to send keys to the GPU. Here a key is usable once it is made.
        """
        self._checked("LoadContext", publicKey, PublicKey)
        if self._key_budget is not None:
            self.OffloadRotationKeys()

    def LoadPlaintext(self, plaintext: Plaintext) -> None:
        """Encode the plaintext for its own level, on the device."""
        self._checked("LoadPlaintext", plaintext, Plaintext).Encode()
        self._residency.reload(plaintext.native)

    def LoadCiphertext(self, ciphertext: Ciphertext) -> None:
        self._checked("LoadCiphertext", ciphertext, Ciphertext).Reload()

    def UnloadCiphertext(self, ciphertext: Ciphertext) -> None:
        self._checked("UnloadCiphertext", ciphertext, Ciphertext).Offload()

    def SetRotationKeyCache(self, nbytes: int | None) -> None:
        """Set the budget for rotation, conjugation and bootstrap keys.

        The relinearization key always stays in memory, and does not count toward the budget.
        """
        self._key_budget = budget = as_budget(nbytes, "the rotation key cache")
        if budget is not None:
            # The Residency counts the relinearization keys too, and fideslib_py's cache does not.
            budget += self._relinearization_key_bytes()
        self._residency.keys.budget = budget

    def GetRotationKeyCache(self) -> int | None:
        return self._key_budget

    def GetRotationKeyCacheResidentBytes(self) -> int:
        return self._residency.keys.resident_bytes - self._relinearization_key_bytes()

    def IsRotationKeyResident(self, index: int) -> bool:
        return any(map(self._residency.is_resident, self._rotation_keys([index])))

    def PinRotationKey(self, index: int, pin: bool = True) -> None:
        self._pin(self._rotation_keys([index]), pin)

    def OffloadRotationKeys(self, indexes: Iterable[int] | None = None) -> None:
        if indexes is None:
            self._residency.keys.offload()
        else:
            self._residency.offload(self._rotation_keys(indexes))

    def SetPlaintextCache(self, nbytes: int | None) -> None:
        self._residency.plaintexts.budget = nbytes

    def GetPlaintextCache(self) -> int | None:
        return self._residency.plaintexts.budget

    def GetPlaintextCacheResidentBytes(self) -> int:
        return self._residency.plaintexts.resident_bytes

    def PinPlaintext(self, plaintext: Plaintext, pin: bool = True) -> None:
        self._checked("PinPlaintext", plaintext, Plaintext).is_pinned = bool(pin)
        self._pin([] if plaintext.native is None else [plaintext.native], pin)

    def OffloadPlaintexts(self) -> None:
        self._residency.plaintexts.offload()

    def SetCiphertextCache(self, nbytes: int | None) -> None:
        self._residency.ciphertexts.budget = nbytes

    def GetCiphertextCache(self) -> int | None:
        return self._residency.ciphertexts.budget

    def GetCiphertextCacheResidentBytes(self) -> int:
        return self._residency.ciphertexts.resident_bytes

    def PinCiphertext(self, ciphertext: Ciphertext, pin: bool = True) -> None:
        self._checked("PinCiphertext", ciphertext, Ciphertext).is_pinned = bool(pin)
        self._pin(ciphertext.native, pin)

    def OffloadCiphertexts(self) -> None:
        self._residency.ciphertexts.offload()

    def TrimGPUMemoryPool(self) -> None:
        self._residency.trim()

    # FIDESlib has a second memory pool for this call to clear, and Ringloom has only one.
    ClearAuxiliaryPolyPool = TrimGPUMemoryPool

    def add_keys(self, keys: Iterable[Any]) -> None:
        """Store the keys. A relinearization key is pinned, and its size is added to the budget."""
        for key in keys:
            if key.type.name == "relinearization":
                self._residency.pin(key)
            super().add_keys([key])
        self.SetRotationKeyCache(self._key_budget)

    def _relinearization_key_bytes(self) -> int:
        found = (keys.get("relinearization") for keys in self.keys_by_tag.values())
        return sum(key.nbytes for key in found if key)

    def _rotation_keys(self, indexes: Iterable[int]) -> list[Any]:
        """Return the keys that exist for these rotation indexes, of all secret keys."""
        names = [
            key_for_index(self._config, index).name for index in as_integers(indexes, "the indexes")
        ]
        return [keys[name] for keys in self.keys_by_tag.values() for name in names if name in keys]

    def _pin(self, values: Any, pin: bool) -> None:
        if pin:
            self._residency.pin(values)
        else:
            self._residency.unpin(values)

    @property
    def _residency(self) -> Residency:
        return self.runtime.require_residency()
