"""The interface of fideslib_py. `docs/migrating.md` lists the differences."""

import os
from collections.abc import Iterable
from typing import Any

import torch

from ringloom.circuits.slot_sum import doubling_steps
from ringloom.compat import options
from ringloom.compat.arithmetic import chebyshev_coefficients
from ringloom.compat.bootstrapping import Bootstrapping
from ringloom.compat.values import Ciphertext, KeyPair, Plaintext, PrivateKey, PublicKey
from ringloom.config.arguments import as_integer, as_integers
from ringloom.distributed import ByLimb
from ringloom.errors import ParameterError
from ringloom.execution import Residency
from ringloom.execution.accounts import as_budget

__all__ = [
    "CCParams",
    "Ciphertext",
    "CryptoContext",
    "GenCryptoContext",
    "GetChebyshevCoefficients",
    "GetGPUMemoryPoolStats",
    "KeyPair",
    "Plaintext",
    "PrivateKey",
    "PublicKey",
    "accumulate_rotation_indices",
]
__all__ += list(options.ENUM_NAMES)
globals().update(options.ENUM_NAMES)

GetChebyshevCoefficients = chebyshev_coefficients


class CCParams(options.CCParams):
    """The devices are at first GPU 0, or the CPU where there is none."""

    def __init__(self) -> None:
        super().__init__()
        self._devices = [0] * torch.cuda.is_available()

    def SetDevices(self, devices: Iterable[int]) -> None:
        """Take GPU numbers. Several share each value by limb, and none means the CPU."""
        self._devices = [as_integer(n, "a device", 0) for n in as_integers(devices, "devices")]

    def GetDevices(self) -> list[int]:
        return list(self._devices)


class CryptoContext(Bootstrapping):
    """Each cache is a budget of the context's own Residency, in bytes or None."""

    def __init__(self, params: CCParams) -> None:
        if not isinstance(params, CCParams):
            raise ParameterError(f"expected CCParams, found {type(params).__name__}")
        self._devices = _devices_for(params._devices)
        sharding = {"sharding": ByLimb(self._devices)} if self._devices[1:] else {}
        super().__init__(params._options, self._devices[0], {"residency": Residency(), **sharding})
        self._key_budget: int | None = None

    GetChebyshevCoefficients = staticmethod(chebyshev_coefficients)

    def LoadContext(self, publicKey: PublicKey) -> None:
        """Keys are usable as soon as they are made. Under a budget, this sends them off to wait."""
        self._own("LoadContext", publicKey, PublicKey)
        if self._key_budget is not None:
            self.OffloadRotationKeys()

    def Synchronize(self) -> None:
        for device in (device for device in self._devices if device.type == "cuda"):
            torch.cuda.synchronize(device)

    def AccumulateSum(self, ciphertext: Ciphertext, slots: int, stride: int = 1) -> Ciphertext:
        """Slot i gets the sum of `slots` values, from i on and `stride` apart."""
        remedy = f"EvalRotateKeyGen with accumulate_rotation_indices({slots}, {stride})"
        return self._sum("AccumulateSum", ciphertext, slots, stride, remedy)

    def AccumulateSumInPlace(self, ciphertext: Ciphertext, slots: int, stride: int = 1) -> None:
        result = self.AccumulateSum(ciphertext, slots, stride)
        ciphertext._become(result)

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
        names = [self._rotation(index)[0] for index in as_integers(indexes, "the indexes")]
        return [keys[name] for keys in self._keys.values() for name in names if name in keys]

    def _pin(self, values: Any, pin: bool) -> None:
        (self._accounts().pin if pin else self._accounts().unpin)(values)


def GenCryptoContext(params: CCParams) -> CryptoContext:
    return CryptoContext(params)


def accumulate_rotation_indices(n: int, stride: int = 1) -> list[int]:
    """Return the rotations that `AccumulateSum(ciphertext, n, stride)` uses."""
    return sorted(step * as_integer(stride, "stride") for step in doubling_steps(n))


def GetGPUMemoryPoolStats(device: int = 0) -> dict[str, Any]:
    """Return one bucket of one-byte chunks: torch's allocations there, or on a CPU all caches'."""
    (place,) = _devices_for([as_integer(device, "device", 0)] * _uses_gpus())
    if place.type == "cuda":
        live, reserved = torch.cuda.memory_allocated(place), torch.cuda.memory_reserved(place)
    else:
        residencies = filter(None, (context._residency for context in CryptoContext.live))
        live = reserved = sum(a.resident_bytes for r in residencies for a in r._accounts.values())
    return {"buckets": [{"chunk_bytes": 1, "live_chunks": live}], "reserved_bytes": reserved}


def __getattr__(name: str) -> Any:
    raise options.not_supported(name)


def _forces_cpu() -> bool:
    if (choice := os.environ.get("RINGLOOM_DEVICE", "")) not in ("", "cpu", "cuda"):
        raise ParameterError(f"RINGLOOM_DEVICE must be cpu or cuda, found {choice!r}")
    return choice == "cpu"


def _uses_gpus() -> bool:
    return torch.cuda.is_available() and not _forces_cpu()


def _devices_for(numbers: list[int]) -> list[torch.device]:
    if _forces_cpu() or not numbers:
        return [torch.device("cpu")] * max(len(numbers), 1)
    if absent := [n for n in numbers if n >= torch.cuda.device_count()]:
        raise ParameterError(
            f"SetDevices asks for GPU {absent[0]}, and torch sees {torch.cuda.device_count()}. Set "
            "RINGLOOM_DEVICE=cpu to run this program unchanged, with a CPU shard for each device"
        )
    return [torch.device("cuda", number) for number in numbers]
