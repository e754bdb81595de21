"""The interface of fideslib_py. `docs/migrating.md` lists the differences."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

import torch

from ringloom.backend import OperationBackend
from ringloom.compat import files, options
from ringloom.compat.caches import Caches
from ringloom.compat.exclusions import RAW_POLYNOMIALS, not_supported
from ringloom.compat.keywords import also_named
from ringloom.compat.levels import State
from ringloom.compat.serializing import BINARY, JSON, SerializeToFile
from ringloom.compat.series import SeriesPowers, chebyshev_coefficients
from ringloom.compat.sums import radix_steps
from ringloom.compat.values import Ciphertext, KeyPair, Plaintext, PrivateKey, PublicKey
from ringloom.config.arguments import as_integer, as_integers
from ringloom.distributed import ByLimb
from ringloom.eager import Engine
from ringloom.errors import NotSupportedError, ParameterError
from ringloom.execution import Residency
from ringloom.serialization.paths import PathLike
from ringloom.values.keys import EvaluationKeys

__all__ = [
    "BINARY",
    "JSON",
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
    "SerializeToFile",
    "SeriesPowers",
    "accumulate_rotation_indices",
    "convolution_rotation_indices",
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
        self._devices = _as_device_numbers(devices)

    def GetDevices(self) -> list[int]:
        return list(self._devices)

    def SetPlaintextAutoload(self, autoload: bool) -> None:
        """Each value goes to the device when an operation needs it, whichever way this is set."""

    SetCiphertextAutoload = SetPlaintextAutoload


class CryptoContext(Caches):
    def __init__(self, params: CCParams) -> None:
        if not isinstance(params, CCParams):
            raise ParameterError(f"expected CCParams, found {type(params).__name__}")
        self._devices = _devices_for(params._devices)
        workspace = _workspace(self._devices, Residency())
        super().__init__(params._options, self._devices[0], workspace)
        self._encodes_on_gpu = True

    GetChebyshevCoefficients = staticmethod(chebyshev_coefficients)

    def SetDevices(self, devices: Iterable[int]) -> None:
        """Move the keys to other devices. Ciphertexts that exist stay where they are."""
        if (places := _devices_for(_as_device_numbers(devices))) == self._devices:
            return
        backend = OperationBackend(workspace=_workspace(places, self._accounts()))
        self._devices, self._device = places, places[0]
        self._engine = Engine(self._config, backend=backend)
        self._evaluators.clear()
        for keys in self._keys.values():
            self._add_keys(self._moved(keys.values()))
        earlier, self._setups = self._setups, {}
        for slots, setup in earlier.items():
            moved = self._setups[slots] = self._setup_for(setup.level_budget, slots, setup.variant)
            moved.keys = {
                tag: EvaluationKeys(self._moved(keys)) for tag, keys in setup.keys.items()
            }
            moved.correction_factor = setup.correction_factor

    def _moved(self, keys: Iterable[Any]) -> list[Any]:
        """Return the keys whole on the first device. Their first use shares them out again."""
        return [key.with_data(key.data.to(self._device)) for key in keys]

    def SetAutoLoadPlaintexts(self, autoload: bool) -> None:
        """Each value goes to the device when an operation needs it, whichever way this is set."""

    SetAutoLoadCiphertexts = SetAutoLoadPlaintexts

    def SetGPUPlaintextEncoding(self, enabled: bool) -> None:
        """The setting is only kept. A plaintext is always finished on the context's device."""
        self._encodes_on_gpu = bool(enabled)

    def GetGPUPlaintextEncoding(self) -> bool:
        return self._encodes_on_gpu

    def MakeCKKSPackedPlaintext(
        self, value: Any, noiseScaleDeg: int = 1, level: int = 0, params: Any = None, slots: int = 0
    ) -> Plaintext:
        """The fourth argument is the slots, as in fideslib_py, or None, as in OpenFHE."""
        if params is not None:
            if slots:
                raise ParameterError("give the slots once: as the fourth argument, or by name")
            slots = params
        return super().MakeCKKSPackedPlaintext(value, noiseScaleDeg, level, None, slots)

    MakeCKKSPackedPlaintextF64 = MakeCKKSPackedPlaintext

    def DeserializeCiphertextFromFile(self, filename: PathLike, sertype: Any) -> Ciphertext:
        x = files.load_ciphertext(filename, self)
        return Ciphertext(self, x._value.to(self._device), x._state, x._slots)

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

    @also_named("ciphertext indices")
    def EvalFastRotation(
        self, ciphertext: Ciphertext, index: Any, m: Any = None, digits: Any = None
    ) -> Any:
        """Given a list of indexes and no digits, return a hoisted rotation for each."""
        if m is not None or digits is not None:
            return super().EvalFastRotation(ciphertext, index, m, digits)
        x, indexes = (
            self._own("EvalFastRotation", ciphertext, Ciphertext),
            as_integers(index, "indices"),
        )
        moving = [k for k in indexes if not (self._is_identity(k) or self._conjugates(k))]
        keys = self._evaluator(x, *map(self._key_for, moving)).keys
        values = iter(
            self._engine.rotate_many_with_keys(
                self._relinearized(x), [keys.rotation(-k) for k in moving]
            )
        )
        return [
            Ciphertext(self, next(values), x._state, x._slots)
            if k in moving
            else self.EvalRotate(x, k)
            for k in indexes
        ]

    def ConvolutionTransformInPlace(
        self,
        ciphertext: Ciphertext,
        gStep: int,
        bStep: int,
        pts: Sequence[Plaintext],
        indexes: Sequence[int],
        stride: int = 1,
        rowSize: int = 0,
    ) -> None:
        """Weigh the rotations by `indexes` with each of `gStep` groups of plaintexts, and sum.

        The sum of group j is first rotated by `stride * (gStep - j)`.
        """
        groups, size = as_integer(gStep, "gStep", 1), as_integer(bStep, "bStep", 1)
        if len(indexes) != size or len(pts) != groups * size or rowSize not in (0, len(pts)):
            raise ParameterError(
                f"expected {size} indexes and {groups * size} plaintexts, and a rowSize of that "
                f"many or 0; found {len(indexes)}, {len(pts)} and {rowSize}"
            )
        x = self._own("ConvolutionTransformInPlace", ciphertext, Ciphertext)
        turned, total = self.EvalFastRotation(self._counted_as_rescaled(x), indexes), None
        for start in range(0, len(pts), size):
            group = self._sum_of_products("ConvolutionTransform", turned, pts[start : start + size])
            total = self.EvalRotate(group if total is None else self.EvalAdd(total, group), stride)
        assert total is not None
        x._become(total)

    def EvalConjugate(self, ciphertext: Ciphertext) -> Ciphertext:
        return self.EvalRotate(ciphertext, self.GetCyclotomicOrder() - 1)

    def MultByMonomial(self, ciphertext: Ciphertext, power: int) -> Ciphertext:
        """Multiply by X^power, for a multiple of N/2. That multiplies each slot by a power of i."""
        x = self._own("MultByMonomial", ciphertext, Ciphertext)
        quarter_turns, rest = divmod(as_integer(power, "power"), self._config.num_slots)
        if rest:
            raise NotSupportedError(
                f"MultByMonomial is supported only for multiples of N/2. {RAW_POLYNOMIALS.reason}"
            )
        value = self._engine.multiply_scalar(x._value, (1, 1j, -1, -1j)[quarter_turns % 4], scale=1)
        return Ciphertext(self, value, x._state, x._slots)

    def MultByMonomialInPlace(self, ciphertext: Ciphertext, power: int) -> None:
        result = self.MultByMonomial(ciphertext, power)
        ciphertext._become(result)

    def SetLevel(self, ciphertext: Ciphertext, level: int) -> None:
        """Drop the ciphertext to a later level."""
        x = self._own("SetLevel", ciphertext, Ciphertext)
        later = self._levels.from_towers(as_integer(level, "level", x.GetLevel()), "level")
        state = self._levels.checked(State(later, x._state.degree), "SetLevel")
        value = self._evaluator(x).at_depth(x._value, self._levels.depth(state))
        x._become(Ciphertext(self, value, state, x._slots))

    EvalBootstrapSetup = also_named(
        "levelBudget dim1 slots correctionFactor precompute btsfirstboot"
    )(Caches.EvalBootstrapSetup)

    def EvalBootstrap(
        self,
        ciphertext: Ciphertext,
        numIterations: int = 1,
        precision: int = 0,
        prescaled: bool = False,
    ) -> Ciphertext:
        """With `prescaled`, the caller has divided the values by a power of two, which is undone.

        Its exponent is the correction factor, less the bits by which the first modulus exceeds
        the scale.
        """
        x = self._own("EvalBootstrap", ciphertext, Ciphertext)
        if prescaled:
            setup = self._setup_serving("EvalBootstrap", x, is_functional=False)
            headroom = self._options["FirstModSize"] - self._options["ScalingModSize"]
            if (bits := self._correction_factor_of(setup) - headroom) < 0:
                raise ParameterError(f"prescaled needs a correctionFactor of at least {headroom}")
            x = self.EvalMultNoCheck(x, 1 << bits)
        return super().EvalBootstrap(x, numIterations, precision)

    EvalBootstrapStCFirst = EvalBootstrap

    def EvalBootstrapInPlace(
        self,
        ciphertext: Ciphertext,
        numIterations: int = 1,
        precision: int = 0,
        prescaled: bool = False,
    ) -> None:
        result = self.EvalBootstrap(ciphertext, numIterations, precision, prescaled)
        ciphertext._become(result)


def GenCryptoContext(params: CCParams) -> CryptoContext:
    return CryptoContext(params)


@also_named("slots stride bstep")
def accumulate_rotation_indices(n: int, stride: int = 1, bstep: int = 4) -> list[int]:
    """Return the rotations that sum n terms, `bstep` at a time. `AccumulateSum` works with any."""
    radix = options.power_of_two(as_integer(bstep, "bstep", 2), "bstep")
    steps = radix_steps(as_integer(n, "slots", 1), radix)
    return sorted(step * as_integer(stride, "stride") for step in steps)


def convolution_rotation_indices(
    gStep: int, bStep: int, indexes: Iterable[int], stride: int = 1
) -> list[int]:
    """Return the rotations that `ConvolutionTransformInPlace` uses."""
    return sorted({*as_integers(indexes, "indexes"), as_integer(stride, "stride")} - {0})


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
    raise not_supported(name)


def _as_device_numbers(devices: Iterable[int]) -> list[int]:
    return [as_integer(number, "a device", 0) for number in as_integers(devices, "devices")]


def _workspace(devices: list[torch.device], residency: Residency) -> dict[str, Any]:
    sharding = {"sharding": ByLimb(devices)} if devices[1:] else {}
    return {"residency": residency, **sharding}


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
