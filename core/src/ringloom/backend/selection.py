"""Offers each operation whole to the backends, and expands it only if all of them decline."""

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


@dataclass(frozen=True)
class Answer:
    backend: Backend | None
    kernel: Kernel | None
    refusals: tuple[str, ...]


@dataclass(frozen=True)
class Lowered:
    """A Program in which every node has a kernel, or is one that core itself runs."""

    config: CkksConfig
    inputs: list[Ref]
    materials: dict[str, Ref]
    steps: list[tuple[Node, Answer | None]]
    outputs: list[Ref]
    choices: tuple[Choice, ...]


def run_by_core(operation: Operation) -> bool:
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
        self._registry, self._device, self._workspace = registry, device, workspace
        # A GPU gains by each launch that it saves. A CPU would only pay for the copy.
        self.prefers_batches = device.type != "cpu"
        self._answers: dict[object, Answer] = {}
        self._steps: list[tuple[Node, Answer | None]] = []
        self._choices: list[Choice] = []

    def lower(self, program: Program) -> Lowered:
        """Return the steps that compute `program`, each with its kernel."""
        inputs = self.input("inputs", [ref.type for ref in program.input_refs])
        materials = {s: self.material(s, ref.type) for s, ref in program.materials.items()}
        sources = zip(
            [*program.input_refs, *program.materials.values()],
            [*inputs, *materials.values()],
            strict=True,
        )
        copies = {old.index: new for old, new in sources}
        outputs = copy_nodes(self, program.operations, copies, leaves(program.outputs))
        return Lowered(self.config, inputs, materials, self._steps, outputs, tuple(self._choices))

    def accept(self, node: Node) -> bool:
        """Add `node` to the steps if core or a backend runs it whole."""
        if any(map(is_encrypted_tensor, node.operands)):
            raise LinkError(f"{node.label} is on an encrypted tensor. Run fc.lower first")
        if run_by_core(node.operation):
            if node.implementation is not None:
                raise LinkError(f"{node.label} needs no kernel, so it takes no implementation")
            self._steps.append((node, None))
            return True
        key = (node.operation, node.operand_types, *node.attributes.values(), node.implementation)
        answer = self._answers.get(key) or self._answers.setdefault(key, self._offer(node))
        backend = answer.backend.name if answer.backend else None
        self._choices.append(Choice(node.name, backend, answer.refusals, node.source))
        if answer.backend:
            self._steps.append((node, answer))
            return True
        reasons = "; ".join(answer.refusals)
        if node.implementation is not None:
            raise LinkError(f"{node.label} is assigned to a backend that declines it ({reasons})")
        if node.operation.expansion is None:
            within = f", a part of {self.expanding[0].name}," if self.expanding else ""
            raise LinkError(
                f"no backend takes {node.label}{within} on {self._device} ({reasons}). Add a "
                "backend that has it, such as 'reference'"
            )
        return False

    def _offer(self, node: Node) -> Answer:
        results = tuple(ref.type for ref in node.results)
        place = self.config, self._device, self._workspace
        request = Request(node.operation, node.operand_types, results, node.attributes, *place)
        if node.implementation is None:
            backends = self._registry.serving(self._device)
        else:
            backends = (self._registry.assigned(node.implementation),)
        refusals: list[str] = []
        for backend in backends:
            answer = _ask(backend, request, node)
            if not isinstance(answer, Decline):
                return Answer(backend, answer, tuple(refusals))
            refusals.append(f"{backend.name}: {answer.reason}")
        return Answer(None, None, tuple(refusals))


def _may_skip_special_primes(node: Node) -> bool:
    if not node.config.has_short_key_switch or node.operation is basis.key_product:
        return False
    has_key = any(isinstance(operand, SwitchingKeyType) for operand in node.operand_types)
    return has_key or node.operation is key_switching.rotation_digits


def _ask(backend: Backend, request: Request, node: Node) -> Kernel | Decline:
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
        raise LinkError(f"backend {backend.name} failed on {node.label}: {error}") from error
    if not (callable(answer) or isinstance(answer, Decline)):
        raise LinkError(f"backend {backend.name} gave {answer!r} for {node.label}, not a kernel")
    return answer
