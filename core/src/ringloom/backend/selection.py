"""Kernel selection, which finds a backend for each operation of a Program.

Each operation is offered whole to the backends, in order of preference. If all of them decline, it
is replaced by its expansion into simpler operations, which are offered in turn. A backend thus
fuses operations simply by accepting a composite one.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from ringloom.backend.contract import Backend, Decline, Kernel, Request
from ringloom.backend.host import runs_on_host
from ringloom.backend.manifest import Choice
from ringloom.backend.rearranging import COPIES, VIEWS
from ringloom.backend.registry import Registry
from ringloom.config import CkksConfig
from ringloom.errors import LinkError
from ringloom.ir import Node, Program, Ref
from ringloom.ir.expander import Expander
from ringloom.ir.extraction import copy_nodes
from ringloom.ir.graph import is_encrypted_tensor
from ringloom.ir.operation import Operation
from ringloom.ir.structure import leaves
from ringloom.ops import basis, key_switching
from ringloom.values.types import SwitchingKeyType


class BackendError(LinkError):
    """A backend raised an exception or gave an invalid answer when asked for a kernel.

    This is a fault in the plugin, unlike a `Decline`. `backend_name` names the backend.
    """

    def __init__(self, message: str, backend_name: str | None = None) -> None:
        super().__init__(message)
        self.backend_name = backend_name


@dataclass(frozen=True)
class KernelChoice:
    """The outcome of offering one operation to the backends.

    `backend` is the first one that accepted, and `kernel` is what it returned. Both are None if all
    declined. `refusals` has the name and the reason of each backend that declined.
    """

    backend: Backend | None
    kernel: Kernel | None
    refusals: tuple[str, ...]


@dataclass(frozen=True)
class Selection:
    """A Program after kernel selection, in which every node can be run as it stands.

    Each of `steps` is a node with its kernel, or with None if Ringloom runs the node itself.
    `inputs` and `outputs` are flat lists, and `choices` is the record for the Manifest.
    """

    config: CkksConfig
    inputs: list[Ref]
    materials: dict[str, Ref]
    steps: list[tuple[Node, KernelChoice | None]]
    outputs: list[Ref]
    choices: tuple[Choice, ...]


def run_by_core(operation: Operation) -> bool:
    """Tell whether Ringloom runs `operation` itself, so that it needs no backend's kernel.

    That holds for layout operations, for work on the host, and for exchanges between shards.
    """
    rearranges = operation in VIEWS or operation in COPIES
    return rearranges or runs_on_host(operation) or operation.communicates


class Selector(Expander):
    """Gives each emitted node a kernel, and expands the nodes that every backend declines."""

    error_type = LinkError

    def __init__(
        self,
        config: CkksConfig,
        registry: Registry,
        device: torch.device,
        workspace: Mapping[str, Any],
    ) -> None:
        super().__init__(config)
        self._registry = registry
        self._device = device
        self._workspace = workspace
        # Some expansions can stack their operands into a batch. On a GPU that saves kernel
        # launches, and on a CPU it would only add the cost of the copy.
        self.prefers_batches = device.type != "cpu"
        self._kernel_choices: dict[object, KernelChoice] = {}
        self._steps: list[tuple[Node, KernelChoice | None]] = []
        self._manifest_choices: list[Choice] = []

    def select_kernels(self, program: Program) -> Selection:
        """Return the steps that compute `program`, each with its kernel. Call this once."""
        inputs = self.input("inputs", [ref.type for ref in program.input_refs])
        materials = {s: self.material(s, ref.type) for s, ref in program.materials.items()}
        sources = zip(
            [*program.input_refs, *program.materials.values()],
            [*inputs, *materials.values()],
            strict=True,
        )
        copies = {old.index: new for old, new in sources}
        outputs = copy_nodes(self, program.operations, copies, leaves(program.outputs))
        return Selection(
            self.config, inputs, materials, self._steps, outputs, tuple(self._manifest_choices)
        )

    def accept(self, node: Node) -> bool:
        """Add `node` to the steps and return True, or return False to have it expanded.

        `node.implementation` names the backend that the node is assigned to, if any. Raise a
        LinkError if that backend declines it, or if all decline a node that has no expansion.
        """
        if any(map(is_encrypted_tensor, node.operands)):
            raise LinkError(
                f"{node.label} takes an encrypted tensor, which is not yet lowered to ciphertexts. "
                "Run fc.lower first"
            )
        if run_by_core(node.operation):
            if node.implementation is not None:
                raise LinkError(
                    f"{node.label} needs no kernel, so it takes no implementation. Remove its "
                    "assignment to a backend"
                )
            self._steps.append((node, None))
            return True
        key = (node.operation, node.operand_types, *node.attributes.values(), node.implementation)
        chosen = self._kernel_choices.get(key)
        if chosen is None:
            chosen = self._kernel_choices[key] = self._ask_backends(node)
        backend = chosen.backend.name if chosen.backend else None
        self._manifest_choices.append(Choice(node.name, backend, chosen.refusals, node.source))
        if chosen.backend:
            self._steps.append((node, chosen))
            return True
        reasons = "; ".join(chosen.refusals)
        if node.implementation is not None:
            raise LinkError(f"{node.label} is assigned to a backend that declines it ({reasons})")
        if node.operation.expansion is None:
            within = f", a part of {self.expanding[0].name}," if self.expanding else ""
            raise LinkError(
                f"no backend takes {node.label}{within} on {self._device} ({reasons}). Add a "
                "backend that has it, such as 'reference'"
            )
        return False

    def _ask_backends(self, node: Node) -> KernelChoice:
        """Offer `node` to the device's backends in turn, or only to its assigned backend."""
        results = tuple(ref.type for ref in node.results)
        request = Request(
            operation=node.operation,
            operands=node.operand_types,
            results=results,
            attributes=node.attributes,
            config=self.config,
            device=self._device,
            workspace=self._workspace,
        )
        if node.implementation is None:
            backends = self._registry.serving(self._device)
        else:
            backends = (self._registry.assigned(node.implementation),)
        refusals: list[str] = []
        for backend in backends:
            answer = _ask(backend, request, node)
            if not isinstance(answer, Decline):
                return KernelChoice(backend, answer, tuple(refusals))
            refusals.append(f"{backend.name}: {answer.reason}")
        return KernelChoice(None, None, tuple(refusals))


def _may_skip_special_primes(node: Node) -> bool:
    """Tell whether a kernel for `node` must support key switches with only some special primes.

    A kernel for `rns.key_product` need not, because its operand always has all the special primes.
    """
    if not node.config.has_short_key_switch or node.operation is basis.key_product:
        return False
    has_key = any(isinstance(operand, SwitchingKeyType) for operand in node.operand_types)
    return has_key or node.operation is key_switching.rotation_digits


def _ask(backend: Backend, request: Request, node: Node) -> Kernel | Decline:
    """Return one backend's kernel for `request`, or its reason to decline."""
    if backend.device_type != request.device.type:
        return Decline(f"runs on {backend.device_type}, not on {request.device}")
    if node.name not in backend.kernels:
        return Decline("no such kernel")
    if not backend.short_key_switch and _may_skip_special_primes(node):
        return Decline("it does not declare short_key_switch, which these parameters use")
    try:
        answer = backend.kernels[node.name](request)
    except (MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        message = f"backend {backend.name} failed on {node.label}: {error}"
        raise BackendError(message, backend.name) from error
    if not (callable(answer) or isinstance(answer, Decline)):
        message = (
            f"backend {backend.name} gave {answer!r} for {node.label}, not a kernel or a Decline"
        )
        raise BackendError(message, backend.name)
    return answer
