"""The interface of fideslib_py, the Python binding of FIDESlib, implemented on Ringloom.

Import this module in place of `fideslib_py`. `docs/migrating.md` lists the differences.
"""

import os
from collections.abc import Iterable, Sequence
from typing import Any

import torch

from ringloom.backend import OperationBackend
from ringloom.compat import files, options
from ringloom.compat.caches import Caches
from ringloom.compat.exclusions import RAW_POLYNOMIALS, not_supported
from ringloom.compat.keywords import also_named
from ringloom.compat.levels import LevelState
from ringloom.compat.rotations import conjugation_index, is_conjugation, is_identity, key_for_index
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
    """The options for `GenCryptoContext`: those of OpenFHE's `CCParamsCKKSRNS`, and the devices.

    The default device is GPU 0, or the CPU if there is no GPU.
    """

    def __init__(self) -> None:
        super().__init__()
        self._devices = [0] if torch.cuda.is_available() else []

    def SetDevices(self, devices: Iterable[int]) -> None:
        """Choose the GPUs by their numbers. An empty list means the CPU.

        With several devices, the limbs of each value are divided among them.
        """
        self._devices = _as_device_numbers(devices)

    def GetDevices(self) -> list[int]:
        return list(self._devices)

    def SetPlaintextAutoload(self, autoload: bool) -> None:
        """Do nothing, because a value always goes to the device when an operation needs it."""

    SetCiphertextAutoload = SetPlaintextAutoload


class CryptoContext(Caches):
    """The context of fideslib_py, which makes keys and has all the operations.

    Get one from `GenCryptoContext`. Its methods have the same names and arguments as in
    fideslib_py, and `docs/migrating.md` lists where they behave differently.
    """

    def __init__(self, params: CCParams) -> None:
        if not isinstance(params, CCParams):
            raise ParameterError(f"expected CCParams, found {type(params).__name__}")
        self._devices = _devices_for(params.GetDevices())
        workspace = _workspace(self._devices, Residency())
        super().__init__(params.option_values(), self._devices[0], workspace)
        self._encodes_on_gpu = True

    GetChebyshevCoefficients = staticmethod(chebyshev_coefficients)

    def SetDevices(self, devices: Iterable[int]) -> None:
        """Move the context and its keys to other devices. Existing ciphertexts are not moved."""
        if (chosen := _devices_for(_as_device_numbers(devices))) == self._devices:
            return
        backend = OperationBackend(workspace=_workspace(chosen, self._residency))
        self._devices, self.runtime.device = chosen, chosen[0]
        self.runtime.engine = Engine(self._config, backend=backend)
        self._evaluators.clear()
        for keys in self.keys_by_tag.values():
            self.add_keys(self._on_first_device(keys.values()))
        earlier, self.bootstrap_setups = self.bootstrap_setups, {}
        for slots, setup in earlier.items():
            moved = self.bootstrap_setups[slots] = self.matching_setup(
                setup.level_budget, slots, setup.variant
            )
            moved.keys = {
                tag: EvaluationKeys(self._on_first_device(keys)) for tag, keys in setup.keys.items()
            }
            moved.correction_factor = setup.correction_factor

    def _on_first_device(self, keys: Iterable[Any]) -> list[Any]:
        """Return the keys, each whole on the first device. They are sharded again when used."""
        return [key.with_data(key.data.to(self.runtime.device)) for key in keys]

    def SetAutoLoadPlaintexts(self, autoload: bool) -> None:
        """Do nothing, because a value always goes to the device when an operation needs it."""

    SetAutoLoadCiphertexts = SetAutoLoadPlaintexts

    def SetGPUPlaintextEncoding(self, enabled: bool) -> None:
        """Store the setting for its getter, with no other effect.

        An encoding's reductions and NTTs always run on the context's device.
        """
        self._encodes_on_gpu = bool(enabled)

    def GetGPUPlaintextEncoding(self) -> bool:
        return self._encodes_on_gpu

    def MakeCKKSPackedPlaintext(
        self, value: Any, noiseScaleDeg: int = 1, level: int = 0, params: Any = None, slots: int = 0
    ) -> Plaintext:
        """Return a plaintext of the list `value`.

        The fourth argument is either the number of slots, as in fideslib_py, or None, as in
        OpenFHE.
        """
        if params is not None:
            if slots:
                raise ParameterError(
                    "give the slots once, as the fourth argument or as `slots`; found "
                    f"{params!r} and {slots!r}"
                )
            slots = params
        return super().MakeCKKSPackedPlaintext(value, noiseScaleDeg, level, None, slots)

    MakeCKKSPackedPlaintextF64 = MakeCKKSPackedPlaintext

    def DeserializeCiphertextFromFile(self, filename: PathLike, sertype: Any) -> Ciphertext:
        x = files.load_ciphertext(filename, self)
        return Ciphertext(self, x.native.to(self.runtime.device), x.level_state, x.slot_count)

    def Synchronize(self) -> None:
        for device in (device for device in self._devices if device.type == "cuda"):
            torch.cuda.synchronize(device)

    def AccumulateSum(self, ciphertext: Ciphertext, slots: int, stride: int = 1) -> Ciphertext:
        """Return a ciphertext whose slot i sums `slots` values, from i on and `stride` apart."""
        remedy = f"EvalRotateKeyGen with accumulate_rotation_indices({slots}, {stride})"
        return self._sum("AccumulateSum", ciphertext, slots, stride, remedy)

    def AccumulateSumInPlace(self, ciphertext: Ciphertext, slots: int, stride: int = 1) -> None:
        result = self.AccumulateSum(ciphertext, slots, stride)
        ciphertext.overwrite_with(result)

    @also_named("ciphertext indices")
    def EvalFastRotation(
        self, ciphertext: Ciphertext, index: Any, m: Any = None, digits: Any = None
    ) -> Any:
        """Given a list of indexes and no digits, return a list with a hoisted rotation for each.

        Given one index and digits, this is OpenFHE's call of the same name.
        """
        if m is not None or digits is not None:
            return super().EvalFastRotation(ciphertext, index, m, digits)
        x = self._checked("EvalFastRotation", ciphertext, Ciphertext)
        indexes = as_integers(index, "indices")
        hoisted = [
            k
            for k in indexes
            if not (is_identity(self._config, k) or is_conjugation(self._config, k))
        ]
        keys = self._evaluator(x, *(key_for_index(self._config, k) for k in hoisted)).keys
        values = iter(
            self.runtime.engine.rotate_many_with_keys(
                self._relinearized(x), [keys.rotation(-k) for k in hoisted]
            )
        )
        return [
            Ciphertext(self, next(values), x.level_state, x.slot_count)
            if k in hoisted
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
        """Overwrite the ciphertext with a baby-step giant-step linear transform of it.

        `indexes` are the `bStep` baby-step rotations, and `pts` is `gStep` groups of `bStep`
        plaintexts. Group j, counted from 0, multiplies each rotation by its plaintext and sums the
        products. That sum is rotated by `stride * (gStep - j)`, and all groups are added up.
        """
        groups, size = as_integer(gStep, "gStep", 1), as_integer(bStep, "bStep", 1)
        if len(indexes) != size:
            raise ParameterError(f"expected {size} indexes, as bStep says; found {len(indexes)}")
        if len(pts) != groups * size:
            raise ParameterError(
                f"expected {groups * size} plaintexts, which is gStep times bStep; found {len(pts)}"
            )
        if rowSize not in (0, len(pts)):
            raise ParameterError(
                f"rowSize must be 0 or the number of plaintexts, {len(pts)}; found {rowSize}"
            )
        x = self._checked("ConvolutionTransformInPlace", ciphertext, Ciphertext)
        rotated = self.EvalFastRotation(self._counted_as_rescaled(x), indexes)
        # The giant steps follow Horner's rule, so they all use the one key for `stride`.
        total = None
        for start in range(0, len(pts), size):
            group = self.sum_of_products("ConvolutionTransform", rotated, pts[start : start + size])
            total = self.EvalRotate(group if total is None else self.EvalAdd(total, group), stride)
        assert total is not None
        x.overwrite_with(total)

    def EvalConjugate(self, ciphertext: Ciphertext) -> Ciphertext:
        return self.EvalRotate(ciphertext, conjugation_index(self._config))

    def MultByMonomial(self, ciphertext: Ciphertext, power: int) -> Ciphertext:
        """Multiply by X^power, where `power` must be k N/2. That multiplies each slot by i^k."""
        x = self._checked("MultByMonomial", ciphertext, Ciphertext)
        quarter_turns, rest = divmod(as_integer(power, "power"), self._config.num_slots)
        if rest:
            raise NotSupportedError(
                f"MultByMonomial takes only multiples of N/2 = {self._config.num_slots}, so the "
                f"power {power} is not supported. {RAW_POLYNOMIALS.reason}"
            )
        value = self.runtime.engine.multiply_scalar(
            x.native, (1, 1j, -1, -1j)[quarter_turns % 4], scale=1
        )
        return Ciphertext(self, value, x.level_state, x.slot_count)

    def MultByMonomialInPlace(self, ciphertext: Ciphertext, power: int) -> None:
        result = self.MultByMonomial(ciphertext, power)
        ciphertext.overwrite_with(result)

    def SetLevel(self, ciphertext: Ciphertext, level: int) -> None:
        """Drop the ciphertext to a later level."""
        x = self._checked("SetLevel", ciphertext, Ciphertext)
        later = self._levels.from_towers(as_integer(level, "level", x.GetLevel()), "level")
        state = self._levels.within_depth(LevelState(later, x.level_state.degree), "SetLevel")
        value = self._evaluator(x).at_depth(x.native, self._levels.depth(state))
        x.overwrite_with(Ciphertext(self, value, state, x.slot_count))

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
        """Return the ciphertext with its levels restored, as OpenFHE's call does.

        With `prescaled`, the caller has already divided the values by 2^b, and this call multiplies
        them back. Here b is the correction factor, less `FirstModSize - ScalingModSize`.
        """
        x = self._checked("EvalBootstrap", ciphertext, Ciphertext)
        if prescaled:
            setup = self._setup_serving("EvalBootstrap", x, is_functional=False)
            headroom = self.runtime.options["FirstModSize"] - self.runtime.options["ScalingModSize"]
            if (bits := self._correction_factor_of(setup) - headroom) < 0:
                raise ParameterError(
                    f"prescaled needs a correctionFactor of at least {headroom}, which is "
                    f"FirstModSize - ScalingModSize; found {bits + headroom}"
                )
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
        ciphertext.overwrite_with(result)


def GenCryptoContext(params: CCParams) -> CryptoContext:
    """Return a new CryptoContext with the options and devices in `params`."""
    return CryptoContext(params)


@also_named("slots stride bstep")
def accumulate_rotation_indices(n: int, stride: int = 1, bstep: int = 4) -> list[int]:
    """Return the rotation indexes whose keys `AccumulateSum` needs for `n` terms, `stride` apart.

    `bstep` is the radix of FIDESlib's sum, a power of two. Ringloom's `AccumulateSum` works with
    the keys of any radix.
    """
    radix = options.power_of_two(as_integer(bstep, "bstep", 2), "bstep")
    steps = radix_steps(as_integer(n, "slots", 1), radix)
    return sorted(step * as_integer(stride, "stride") for step in steps)


def convolution_rotation_indices(
    gStep: int, bStep: int, indexes: Iterable[int], stride: int = 1
) -> list[int]:
    """Return the rotation indexes whose keys `ConvolutionTransformInPlace` needs."""
    return sorted({*as_integers(indexes, "indexes"), as_integer(stride, "stride")} - {0})


def GetGPUMemoryPoolStats(device: int = 0) -> dict[str, Any]:
    """Return the memory in use on the GPU `device`, in the form of FIDESlib's pool statistics.

    There is one bucket with chunks of one byte, so its `live_chunks` is the bytes that torch has
    allocated. Without a GPU, `live_chunks` is the bytes in the caches of all contexts.
    """
    number = as_integer(device, "device", 0)
    (chosen,) = _devices_for([number] if _uses_gpus() else [])
    if chosen.type == "cuda":
        live, reserved = torch.cuda.memory_allocated(chosen), torch.cuda.memory_reserved(chosen)
    else:
        residencies = filter(None, (context.runtime.residency for context in CryptoContext.live))
        live = reserved = sum(
            account.resident_bytes
            for residency in residencies
            for account in (residency.keys, residency.plaintexts, residency.ciphertexts)
        )
    return {"buckets": [{"chunk_bytes": 1, "live_chunks": live}], "reserved_bytes": reserved}


def __getattr__(name: str) -> Any:
    raise not_supported(name)


def _as_device_numbers(devices: Iterable[int]) -> list[int]:
    return [as_integer(number, "a device", 0) for number in as_integers(devices, "devices")]


def _workspace(devices: list[torch.device], residency: Residency) -> dict[str, Any]:
    """Return the backend's workspace: the memory budgets and, for several devices, a sharding."""
    sharding = {"sharding": ByLimb(devices)} if len(devices) > 1 else {}
    return {"residency": residency, **sharding}


def _forces_cpu() -> bool:
    """Tell whether the environment variable RINGLOOM_DEVICE replaces every GPU by the CPU."""
    if (choice := os.environ.get("RINGLOOM_DEVICE", "")) not in ("", "cpu", "cuda"):
        raise ParameterError(f"RINGLOOM_DEVICE must be cpu or cuda, found {choice!r}")
    return choice == "cpu"


def _uses_gpus() -> bool:
    return torch.cuda.is_available() and not _forces_cpu()


def _devices_for(numbers: list[int]) -> list[torch.device]:
    """Return the torch device for each GPU number, or the CPU alone for an empty list.

    With RINGLOOM_DEVICE=cpu, the device for every number is the CPU.
    """
    if _forces_cpu() or not numbers:
        return [torch.device("cpu")] * max(len(numbers), 1)
    if absent := [n for n in numbers if n >= torch.cuda.device_count()]:
        raise ParameterError(
            f"there is no GPU {absent[0]}, as torch sees {torch.cuda.device_count()} GPUs. Set "
            "RINGLOOM_DEVICE=cpu to run this program unchanged, with a CPU shard for each device"
        )
    return [torch.device("cuda", number) for number in numbers]
