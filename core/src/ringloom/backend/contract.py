"""The types through which a plugin offers backends, runners and operations to Ringloom.

Plugins import them from `ringloom.plugin`. `docs/plugin-contract.md` specifies the tensor formats
and the operations.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import pluggy
import torch

from ringloom.backend.executable import Executable
from ringloom.config import CkksConfig
from ringloom.errors import LinkError, RingloomError
from ringloom.ir.operation import Operation

CONTRACT_VERSION = 1

hookimpl = pluggy.HookimplMarker("ringloom")
"""The decorator that marks a function in a plugin's entry-point module as a hook.

The hooks are `ringloom_backends`, `ringloom_runners` and `ringloom_extensions`. They take no
arguments, and return a list of `Backend`, `Runner` and `Extension` objects respectively.
"""

_hookspec = pluggy.HookspecMarker("ringloom")

Kernel = Callable[..., object]
"""The type of a function that computes one operation, called as `kernel(*operands, *results)`.

All the arguments are tensors. The kernel fills the results, which arrive contiguous and
uninitialised, and changes nothing else. If the operation is marked `in_place`, the result may
instead be the same tensor as an operand. The kernel's return value is ignored, and several threads
may call the kernel at once.
"""

Allocator = Callable[[tuple[int, ...], torch.dtype, torch.device, bool], torch.Tensor]
"""The type of `allocate(shape, dtype, device, secret)`, which returns an uninitialised tensor.

If `secret` is true, the tensor will hold secret data, so its memory must stay out of any pool.
"""


class Unavailable(RingloomError):
    """The error that a plugin's hook raises when the machine lacks something, such as a GPU.

    Ringloom then leaves the plugin out without a warning. `reason` says what is missing. `details`
    maps labels to further text, and `ringloom backends` prints both.
    """

    def __init__(self, reason: str, details: Mapping[str, str] | None = None) -> None:
        super().__init__(reason)
        self.details = details or {}


@dataclass(frozen=True)
class Request:
    """A request for a kernel, which linking passes to the functions in `Backend.kernels`.

    Ringloom has already checked the types and attributes against the operation's rule. No tensors
    exist yet, so this is the time to build tables that depend only on the types.

    - `operation` is the operation to compute. Its `name` is the key in `Backend.kernels`.
    - `operands` and `results` are the types of the tensors that the kernel will get, in order.
    - `attributes` has the operation's constant arguments by name, such as a Galois `element`.
    - `config` is the CKKS parameter set.
    - `device` is where the kernel will run.
    - `workspace` has the live objects that the user gave to the OperationBackend or the
      Compilation.
    """

    operation: Operation
    operands: tuple[Any, ...]
    results: tuple[Any, ...]
    attributes: Mapping[str, Any]
    config: CkksConfig
    device: torch.device
    workspace: Mapping[str, Any]


@dataclass(frozen=True)
class Decline:
    """What a function in `Backend.kernels` returns when it has no kernel for a Request.

    Linking then asks the next backend. If all decline, it expands the operation into simpler ones,
    or raises a LinkError if the operation has no expansion. `reason` appears in the executable's
    manifest and in link errors.
    """

    reason: str


def allocate_with_torch(
    shape: tuple[int, ...], dtype: torch.dtype, device: torch.device, secret: bool
) -> torch.Tensor:
    """Allocate with `torch.empty`. This is the default Allocator, and keeps no pool of its own."""
    return torch.empty(shape, dtype=dtype, device=device)


def _nothing_to_trim() -> None:
    pass


@dataclass(frozen=True, eq=False)
class Backend:
    """A set of kernels for one type of device. A plugin's `ringloom_backends` hook returns these.

    - `name` is what users pass to `OperationBackend` to choose this backend.
    - `device_type` is torch's name for the type of device, such as "cpu" or "cuda".
    - `kernels` maps an operation's name to a function that takes a `Request` and returns a `Kernel`
      or a `Decline`. Linking calls that function, and each run calls the kernel.
    - `priority` orders the installed backends when the user names none. The highest is asked first.
    - `fallback` marks a backend of last resort. It is used only when the user names it, or when no
      ordinary backend has all the primitive operations for the device.
    - `allocate(shape, dtype, device, secret)` returns an uninitialised tensor for a result. If
      `secret` is true, the memory must stay out of any pool that the backend keeps.
    - `details` maps labels to text that `ringloom backends` prints, such as build options.
    - `trim()` gives the memory that `allocate` has pooled back to the system.
    - `short_key_switch` declares that the kernels support key switches that use only some of the
      special primes, as `SwitchingKeyType.skipped_primes` describes. If it is false and the
      parameters use such key switches, the backend is not offered whole key switches, but only the
      simpler operations into which they expand.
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
    """Return the `details` for a Backend whose kernels are in the compiled extension `module`.

    They are the dict from `module.build_manifest()`, with the module's path added. Raise a
    LinkError if that dict's "contract version" differs from `CONTRACT_VERSION`, as it does for a
    stale build.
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
    """A way to run a whole executable, such as by a CUDA graph.

    A plugin's `ringloom_runners` hook returns these.

    - `name` is what users list in `OperationBackend`. A runner applies only when it is listed.
    - `wrap(executable)` is called at the end of linking, and returns the Executable to use instead.
      Usually that is `dataclasses.replace(executable, call=...)`.
    - `capture(function, example_inputs, warmup)` is optional. It records an eager function or an
      Executable, and returns an object that replays it. `CudaGraphProgram.capture` calls the
      `capture` of the runner named "cudagraph".
    """

    name: str
    wrap: Callable[[Executable], Executable]
    capture: Callable[[Any, Sequence[Any], int], Any] | None = None


@dataclass(frozen=True, eq=False)
class Extension:
    """New operations and compiler passes. A plugin's `ringloom_extensions` hook returns these.

    `operations` are defined with the `operation` decorator. Their names start with the plugin's
    name, as in `acme.double`. `passes` maps names to compiler passes, which a Pipeline (a sequence
    of passes) can then list by those names.
    """

    operations: Sequence[Operation] = ()
    passes: Mapping[str, Callable[..., Any]] = field(default_factory=dict)


class Hooks:
    """The pluggy specifications of the hooks that a plugin may implement.

    A plugin's entry point is a module with a `CONTRACT_VERSION` and at least one of these
    functions. Ringloom checks the version before it calls a hook, so native code should be loaded
    inside the hooks.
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
