"""What a plugin gives to Ringloom. `docs/plugin-contract.md` specifies the data."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import TYPE_CHECKING, Any

import pluggy
import torch

from ringloom.config import CkksConfig
from ringloom.errors import LinkError, RingloomError
from ringloom.ir.operation import Operation

if TYPE_CHECKING:
    from ringloom.backend.executable import Executable

CONTRACT_VERSION = 1

hookimpl = pluggy.HookimplMarker("ringloom")
_hookspec = pluggy.HookspecMarker("ringloom")

Kernel = Callable[..., object]
"""`kernel(*operands, *results)` fills the result tensors, and changes nothing else."""

Allocator = Callable[[tuple[int, ...], torch.dtype, torch.device, bool], torch.Tensor]
"""`allocate(shape, dtype, device, secret)`. A backend keeps no pool of memory for secrets."""


class Unavailable(RingloomError):
    """Raised by a hook when this machine lacks what the plugin needs. It causes no warning.

    `details` are shown to users, as those of a `Backend` are.
    """

    def __init__(self, reason: str, details: Mapping[str, str] | None = None) -> None:
        super().__init__(reason)
        self.details = details or {}


@dataclass(frozen=True)
class Request:
    """One operation with the types of its operands and results, which core has validated."""

    operation: Operation
    operands: tuple[Any, ...]
    results: tuple[Any, ...]
    attributes: Mapping[str, Any]
    config: CkksConfig
    device: torch.device
    workspace: Mapping[str, Any]


@dataclass(frozen=True)
class Decline:
    """Why a backend has no kernel for a request."""

    reason: str


def allocate_with_torch(
    shape: tuple[int, ...], dtype: torch.dtype, device: torch.device, secret: bool
) -> torch.Tensor:
    return torch.empty(shape, dtype=dtype, device=device)


def _nothing_to_trim() -> None:
    pass


@dataclass(frozen=True, eq=False)
class Backend:
    """Kernels for one type of device. `kernels` answers a Request for each operation it names.

    A higher `priority` is asked first. A `fallback` backend is used only when it is named, or
    when no other backend has all the primitives for the device. `details` are shown to users.
    `trim` gives the memory that `allocate` keeps for reuse back to the system.

    `short_key_switch` says that the kernels follow `SwitchingKeyType.skipped_primes`. Without it,
    a backend gets only the parts of a key switch under parameters that skip any.
    """

    name: str
    device_type: str
    kernels: Mapping[str, Callable[[Request], Kernel | Decline]]
    priority: int = 50
    fallback: bool = False
    allocate: Allocator = allocate_with_torch
    details: Mapping[str, str] = field(default_factory=dict)
    trim: Callable[[], object] = _nothing_to_trim
    short_key_switch: bool = False


def native_details(module: ModuleType) -> dict[str, str]:
    """Return a native module's `build_manifest()` and its path, for `Backend.details`.

    A module that was left from a build for another contract is refused.
    """
    manifest: dict[str, str] = module.build_manifest()
    if (version := manifest.get("contract version")) != str(CONTRACT_VERSION):
        raise LinkError(
            f"{module.__file__} was built for contract version {version}, and this Ringloom needs "
            f"{CONTRACT_VERSION}. Install the plugin again"
        )
    return {**manifest, "loaded from": str(module.__file__)}


@dataclass(frozen=True, eq=False)
class Runner:
    """Wraps a linked executable, when its name is given to `OperationBackend`.

    A runner that can also take an eager callable has `capture(function, example_inputs, warmup)`.
    """

    name: str
    wrap: Callable[[Executable], Executable]
    capture: Callable[[Any, Sequence[Any], int], Any] | None = None


@dataclass(frozen=True, eq=False)
class Extension:
    """A plugin's own operations, each named `plugin.operation`, and its passes."""

    operations: Sequence[Operation] = ()
    passes: Mapping[str, Callable[..., Any]] = field(default_factory=dict)


class Hooks:
    """A plugin's entry point is a module with `CONTRACT_VERSION` and some of these functions.

    Native code is loaded inside them, after the version has been checked.
    """

    @_hookspec
    def ringloom_backends(self) -> None:
        """Return a list of `Backend`."""

    @_hookspec
    def ringloom_runners(self) -> None:
        """Return a list of `Runner`."""

    @_hookspec
    def ringloom_extensions(self) -> None:
        """Return a list of `Extension`."""
