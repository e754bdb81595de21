"""A subject, which is one backend or runner under test, and the record of how it did.

A runner has no kernels of its own. It wraps an executable that backends have linked, for example to
replay it as a CUDA graph.
"""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from ringloom import CkksConfig
from ringloom.backend import Executable, OperationBackend
from ringloom.backend.registry import find
from ringloom.backend.selection import BackendError
from ringloom.errors import LinkError
from ringloom.plugin import Backend, Decline, Kernel, Request, Runner
from ringloom_conformance.samples import Case, link

# Each result has a margin of this many guard words on each side. The size keeps a result aligned.
_MARGIN = 64
# Results and guard words start out with this value, which no residue can have.
_POISON = -0x5A5A5A5B


class ContractViolation(Exception):
    """The backend or runner under test broke the plugin contract."""


@dataclass
class OperationRecord:
    """How a subject did on one operation.

    - `checked` counts the cases that the subject's kernel for the operation got right.
    - `wrong` describes each fault of that kernel.
    - `refusals` has the subject's reasons for declining the operation, and the text of any
      `LinkError` that was not its fault.
    - `indirect` has the faults of cases that did not run the kernel, as when the operation was
      expanded. Each comes with the operations whose kernels may be to blame.
    """

    checked: int = 0
    refusals: set[str] = field(default_factory=set)
    wrong: list[str] = field(default_factory=list)
    indirect: list[tuple[str, set[str]]] = field(default_factory=list)


class Subject:
    """A backend or runner under test, with a record for each operation.

    `backend` is what the tests link with. If `tested` is a backend, its refusals are recorded, and
    its results lie between guard words, which reveal a write out of bounds. On the CPU, the
    reference backend runs the operations that it declines. If `tested` is a runner, it runs on top
    of the backends in `wrapped`, or of the installed backends if that is empty.

    `asked` has the names of all the operations that the tested backend has been offered.
    """

    def __init__(
        self, tested: Backend | Runner, device: torch.device, wrapped: Sequence[Backend]
    ) -> None:
        self.tested, self.name, self.device = tested, tested.name, device
        self.records: dict[str, OperationRecord] = {}
        self.asked: set[str] = set()
        self._margins: list[Tensor] = []
        if isinstance(tested, Runner):
            self.backend = OperationBackend([tested, *wrapped])
            return
        kernels = {
            name: functools.partial(self._request_kernel, make_kernel)
            for name, make_kernel in tested.kernels.items()
        }
        watched = replace(
            tested, kernels=kernels, allocate=functools.partial(self._allocate_with_margins, tested)
        )
        fallbacks = [find("reference")] if device.type == "cpu" else []
        self.backend = OperationBackend([watched, *fallbacks])

    @property
    def is_wrong(self) -> bool:
        return any(record.wrong or record.indirect for record in self.records.values())

    def record(self, operation: str) -> OperationRecord:
        """Return the record of an operation, creating it if needed."""
        return self.records.setdefault(operation, OperationRecord())

    def note(self, operation: str, ran: Executable | None, faults: list[str]) -> None:
        """Record the outcome of one case. `ran` is the case's executable, if it was run."""
        record = self.record(operation)
        if ran and self.ran_own_kernel(ran):
            record.checked += not faults
            record.wrong += faults
        elif faults:
            parts = {c.operation for c in ran.manifest.choices} if ran else self.asked
            record.indirect += [(fault, parts) for fault in faults]

    def faults(self, operation: str) -> list[str]:
        """Return the faults to report for an operation.

        These are the faults of the operation's own kernel, if there are any. Otherwise they are the
        faults of its expansion, except those that involve a kernel already known to be wrong.
        """
        record = self.records[operation]
        blamed = {name for name, other in self.records.items() if other.wrong}
        return record.wrong or [fault for fault, parts in record.indirect if not parts & blamed]

    def link(self, config: CkksConfig, case: Case) -> Executable | None:
        """Link a case, and return its executable.

        Return None if the subject runs no part of the case, or if linking fails through no fault of
        the subject.
        """
        self.record(case.operation)
        try:
            executable = link(self.backend, config, case, self.device)
        except LinkError as error:
            if self.caused(error):
                raise
            self.record(case.operation).refusals.add(str(error))
            return None
        manifest = executable.manifest
        return executable if self.name in (*manifest.backends, *manifest.runners) else None

    def caused(self, error: LinkError) -> bool:
        """Return whether `error` is a fault of the tested backend. Declining is not a fault."""
        return isinstance(error, BackendError) and error.backend_name == self.name

    def ran_own_kernel(self, executable: Executable) -> bool:
        """Return whether one kernel of the subject runs a case's whole operation.

        For a runner, which has no kernels, this is always true.
        """
        wanted = executable.program.operations[-1].name, self.name
        whole = any((c.operation, c.backend) == wanted for c in executable.manifest.choices)
        return whole or isinstance(self.tested, Runner)

    def check_margins(self) -> None:
        """Raise if a kernel changed the guard words of a result allocated since the last check."""
        margins, self._margins = self._margins, []
        if any((margin != _POISON).any() for margin in margins):
            raise ContractViolation("it wrote outside its result")

    def _request_kernel(
        self, make_kernel: Callable[[Request], Kernel | Decline], request: Request
    ) -> Kernel | Decline:
        """Pass the linker's request on to the backend, and record a refusal or an exception."""
        self.asked.add(request.operation.name)
        record = self.record(request.operation.name)
        try:
            answer = make_kernel(request)
        except Exception as error:
            record.wrong.append(f"it raised {error!r} when it was asked for a kernel")
            raise
        if isinstance(answer, Decline):
            record.refusals.add(answer.reason)
        return answer

    def _allocate_with_margins(
        self,
        tested: Backend,
        shape: tuple[int, ...],
        dtype: torch.dtype,
        device: torch.device,
        secret: bool,
    ) -> Tensor:
        """Allocate a result between guard words, and fill it all with `_POISON`.

        Without the filling, a pooled buffer could still hold the right answer of an earlier run.
        """
        padded = tested.allocate((math.prod(shape) + 2 * _MARGIN,), dtype, device, secret)
        padded.fill_(_POISON)
        self._margins += [padded[:_MARGIN], padded[-_MARGIN:]]
        return padded[_MARGIN:-_MARGIN].view(shape)


def require_equal(found: Iterable[Tensor], expected: Iterable[Tensor], what: str) -> None:
    """Raise at the first tensor that differs from the expected one. `what` starts the message."""
    for number, (given, wanted) in enumerate(zip(found, expected, strict=True), 1):
        if (given.shape, given.dtype) != (wanted.shape, wanted.dtype):
            raise ContractViolation(
                f"{what} {number} is {given.dtype} of shape {list(given.shape)}, but should be "
                f"{wanted.dtype} of shape {list(wanted.shape)}"
            )
        if not torch.equal(given := given.cpu(), wanted):
            differs = given != wanted
            at = differs.nonzero()[0].tolist()
            raise ContractViolation(
                f"{what} {number} has {given[*at]} instead of {wanted[*at]} at {at}, and differs "
                f"in {differs.sum()} of {differs.numel()} entries"
            )
