"""One backend or runner under test, and the record of what it took, declined and got wrong."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from ringloom import CkksConfig
from ringloom.backend import Executable, OperationBackend
from ringloom.backend.registry import find
from ringloom.errors import LinkError
from ringloom.plugin import Backend, Decline, Kernel, Request, Runner
from ringloom_conformance.samples import Case, link

_MARGIN = 64  # words on each side of a result, which keep its alignment
_POISON = -0x5A5A5A5B  # no residue


class Wrong(Exception):
    """The subject broke the contract."""


@dataclass
class Record:
    """`checked` counts the right results of the operation's kernel, and `wrong` explains others.

    `indirect` has the faults of cases that ran no such kernel, with the kernels they may have run.
    """

    checked: int = 0
    refusals: set[str] = field(default_factory=set)
    wrong: list[str] = field(default_factory=list)
    indirect: list[tuple[str, set[str]]] = field(default_factory=list)


class Subject:
    """What a backend on the CPU declines, the reference runs. A runner wraps `beneath`."""

    def __init__(
        self, tested: Backend | Runner, device: torch.device, beneath: Sequence[Backend]
    ) -> None:
        self.tested, self.name, self.device = tested, tested.name, device
        self.records: dict[str, Record] = {}
        self.asked: set[str] = set()
        self._margins: list[Tensor] = []
        if isinstance(tested, Runner):
            self.backend = OperationBackend([tested, *beneath])
            return
        kernels = {name: functools.partial(self._ask, ask) for name, ask in tested.kernels.items()}
        watched = replace(
            tested, kernels=kernels, allocate=functools.partial(self._guarded, tested)
        )
        self.backend = OperationBackend([watched, *[find("reference")] * (device.type == "cpu")])

    @property
    def is_wrong(self) -> bool:
        return any(record.wrong or record.indirect for record in self.records.values())

    def record(self, operation: str) -> Record:
        return self.records.setdefault(operation, Record())

    def note(self, operation: str, ran: Executable | None, faults: list[str]) -> None:
        record = self.record(operation)
        if ran and self.took_whole(ran):
            record.checked += not faults
            record.wrong += faults
        elif faults:
            parts = {c.operation for c in ran.manifest.choices} if ran else self.asked
            record.indirect += [(fault, parts) for fault in faults]

    def faults(self, operation: str) -> list[str]:
        """Return an operation's faults, but for those that a wrong part of it explains."""
        record, blamed = self.records[operation], {n for n, r in self.records.items() if r.wrong}
        return record.wrong or [fault for fault, parts in record.indirect if not parts & blamed]

    def link(self, config: CkksConfig, case: Case) -> Executable | None:
        """Return the case's executable, if the subject has a part in it."""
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
        """Tell whether the backend failed to answer, and did not just decline."""
        return str(error).startswith(f"backend {self.name} ")

    def took_whole(self, executable: Executable) -> bool:
        wanted = executable.program.operations[-1].name, self.name
        whole = any((c.operation, c.backend) == wanted for c in executable.manifest.choices)
        return whole or isinstance(self.tested, Runner)

    def check_margins(self) -> None:
        margins, self._margins = self._margins, []
        if any((margin != _POISON).any() for margin in margins):
            raise Wrong("it wrote outside its result")

    def _ask(
        self, ask: Callable[[Request], Kernel | Decline], request: Request
    ) -> Kernel | Decline:
        self.asked.add(request.operation.name)
        record = self.record(request.operation.name)
        try:
            answer = ask(request)
        except Exception as error:
            record.wrong.append(f"it raised {error!r} when it was asked for a kernel")
            raise
        if isinstance(answer, Decline):
            record.refusals.add(answer.reason)
        return answer

    def _guarded(
        self,
        tested: Backend,
        shape: tuple[int, ...],
        dtype: torch.dtype,
        device: torch.device,
        secret: bool,
    ) -> Tensor:
        """Fill the result and its margins, so that a pooled right answer cannot pass for new."""
        room = tested.allocate((math.prod(shape) + 2 * _MARGIN,), dtype, device, secret)
        room.fill_(_POISON)
        self._margins += [room[:_MARGIN], room[-_MARGIN:]]
        return room[_MARGIN:-_MARGIN].view(shape)


def require_equal(found: Iterable[Tensor], expected: Iterable[Tensor], what: str) -> None:
    for number, (given, wanted) in enumerate(zip(found, expected, strict=True), 1):
        if (given.shape, given.dtype) != (wanted.shape, wanted.dtype):
            raise Wrong(f"{what} {number} is {given.dtype} of shape {list(given.shape)}")
        if not torch.equal(given := given.cpu(), wanted):
            differs = given != wanted
            at = differs.nonzero()[0].tolist()
            raise Wrong(
                f"{what} {number} has {given[*at]} for {wanted[*at]} at {at}, and differs in "
                f"{differs.sum()} of {differs.numel()} entries"
            )
