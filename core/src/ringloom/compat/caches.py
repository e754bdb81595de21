"""fideslib_py's caches of keys, plaintexts and ciphertexts."""

from collections.abc import Iterable
from typing import Any

from ringloom.compat.bootstrapping import Bootstrapping
from ringloom.compat.values import Ciphertext, Plaintext, PublicKey
from ringloom.config.arguments import as_integers
from ringloom.memory_budgets.accounts import as_budget


class Caches(Bootstrapping):
    """Each cache is a budget of the context's own Residency, in bytes or None."""

    _key_budget: int | None = None

    def LoadContext(self, publicKey: PublicKey) -> None:
        """Keys are usable as soon as they are made. Under a budget, this sends them off to wait."""
        self._own("LoadContext", publicKey, PublicKey)
        if self._key_budget is not None:
            self.OffloadRotationKeys()

    def LoadPlaintext(self, plaintext: Plaintext) -> None:
        """Encode the plaintext for its own level, on the device."""
        self._own("LoadPlaintext", plaintext, Plaintext).Encode()
        self._accounts().reload(plaintext._value)

    def LoadCiphertext(self, ciphertext: Ciphertext) -> None:
        self._own("LoadCiphertext", ciphertext, Ciphertext).Reload()

    def UnloadCiphertext(self, ciphertext: Ciphertext) -> None:
        self._own("UnloadCiphertext", ciphertext, Ciphertext).Offload()

    def SetRotationKeyCache(self, nbytes: int | None) -> None:
        """A bootstrap's keys count too. The key for products stays in memory, outside this."""
        self._key_budget = budget = as_budget(nbytes, "the rotation key cache")
        self._accounts().keys.budget = (
            None if budget is None else budget + self._product_key_bytes()
        )

    def GetRotationKeyCache(self) -> int | None:
        return self._key_budget

    def GetRotationKeyCacheResidentBytes(self) -> int:
        return self._accounts().keys.resident_bytes - self._product_key_bytes()

    def IsRotationKeyResident(self, index: int) -> bool:
        return any(map(self._accounts().is_resident, self._rotation_keys([index])))

    def PinRotationKey(self, index: int, pin: bool = True) -> None:
        self._pin(self._rotation_keys([index]), pin)

    def OffloadRotationKeys(self, indexes: Iterable[int] | None = None) -> None:
        if indexes is None:
            self._accounts().keys.offload()
        else:
            self._accounts().offload(self._rotation_keys(indexes))

    def SetPlaintextCache(self, nbytes: int | None) -> None:
        self._accounts().plaintexts.budget = nbytes

    def GetPlaintextCache(self) -> int | None:
        return self._accounts().plaintexts.budget

    def GetPlaintextCacheResidentBytes(self) -> int:
        return self._accounts().plaintexts.resident_bytes

    def PinPlaintext(self, plaintext: Plaintext, pin: bool = True) -> None:
        self._own("PinPlaintext", plaintext, Plaintext)._pinned = bool(pin)
        self._pin(list(filter(None, [plaintext._value])), pin)

    def OffloadPlaintexts(self) -> None:
        self._accounts().plaintexts.offload()

    def SetCiphertextCache(self, nbytes: int | None) -> None:
        self._accounts().ciphertexts.budget = nbytes

    def GetCiphertextCache(self) -> int | None:
        return self._accounts().ciphertexts.budget

    def GetCiphertextCacheResidentBytes(self) -> int:
        return self._accounts().ciphertexts.resident_bytes

    def PinCiphertext(self, ciphertext: Ciphertext, pin: bool = True) -> None:
        self._own("PinCiphertext", ciphertext, Ciphertext)._pinned = bool(pin)
        self._pin(ciphertext._value, pin)

    def OffloadCiphertexts(self) -> None:
        self._accounts().ciphertexts.offload()

    def TrimGPUMemoryPool(self) -> None:
        self._accounts().trim()

    ClearAuxiliaryPolyPool = TrimGPUMemoryPool  # there is only the one pool

    def _add_keys(self, keys: Iterable[Any]) -> None:
        for key in keys:
            if key.type.name == "relinearization":
                self._accounts().pin(key)
            super()._add_keys([key])
        self.SetRotationKeyCache(self._key_budget)

    def _product_key_bytes(self) -> int:
        found = (keys.get("relinearization") for keys in self._keys.values())
        return sum(key.nbytes for key in found if key)

    def _rotation_keys(self, indexes: Iterable[int]) -> list[Any]:
        names = [self._key_for(index)[0] for index in as_integers(indexes, "the indexes")]
        return [keys[name] for keys in self._keys.values() for name in names if name in keys]

    def _pin(self, values: Any, pin: bool) -> None:
        (self._accounts().pin if pin else self._accounts().unpin)(values)
