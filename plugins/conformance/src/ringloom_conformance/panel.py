"""Puts samples to all the subjects of a run, which then share the cost of the reference."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import pytest
import torch
from torch import Tensor

from ringloom import CkksConfig
from ringloom.backend import Executable
from ringloom.plugin import Backend
from ringloom.values.types import Axes
from ringloom_conformance import cases
from ringloom_conformance.samples import Case, Layout, Sample
from ringloom_conformance.subject import Subject, Wrong, require_equal

MoreCases = Callable[[CkksConfig, int, Axes], Iterable[Case]]
Trial = Callable[[Subject, Executable, Sample], object]
"""Runs a sample in some way, and raises `Wrong` if the subject fails."""


def plain_call(subject: Subject, executable: Executable, given: Sample, layout: Layout) -> None:
    operands = [layout(x.to(subject.device)) for x in given.operands]
    require_results(subject, executable.call(operands), given)
    require_equal(operands, given.operands, "it changed an operand: operand")


def require_results(subject: Subject, results: Sequence[Tensor], given: Sample) -> None:
    subject.check_margins()
    if any(result.device != subject.device for result in results):
        raise Wrong(f"a result is not on {subject.device}")
    require_equal(results, given.expected, "result")


@dataclass
class Panel:
    subjects: Sequence[Subject]
    more_cases: Sequence[MoreCases] = ()
    with_expansions: bool = True

    @property
    def kernels_only(self) -> "Panel":
        """Leave out the cases that a subject expands, whose parts have cases of their own."""
        return replace(self, with_expansions=False)

    @property
    def backends(self) -> "Panel":
        """Leave out the runners, which only linked Programs use."""
        return replace(self, subjects=[s for s in self.subjects if isinstance(s.tested, Backend)])

    def on(self, device_type: str) -> "Panel":
        return replace(self, subjects=[s for s in self.subjects if s.device.type == device_type])

    def cases(
        self, config: CkksConfig, batch: Axes = (), depths: Sequence[int] | None = None
    ) -> Iterator[Case]:
        """Yield the suite's cases and the caller's, by default at three depths."""
        yield from cases.cases(config, batch, depths)
        for more, depth in itertools.product(self.more_cases, depths or cases.depths(config)):
            yield from more(config, depth, batch)

    def compare(self, samples: Iterable[Sample], layout: Layout = torch.clone) -> None:
        """Require the expected bits, and operands that are left as they were."""
        self.attempt(samples, functools.partial(plain_call, layout=layout))

    def attempt(self, samples: Iterable[Sample], trial: Trial) -> None:
        """Try every sample before failing, so that one wrong operation hides no other."""
        faults: list[str] = []
        ran = sum(
            self._attempt(subject, given, trial, faults)
            for given in samples
            for subject in self.subjects
        )
        conclude(faults, ran)

    def _attempt(self, subject: Subject, given: Sample, trial: Trial, faults: list[str]) -> bool:
        config, found, ran = given.config, list[str](), None
        sizes = sorted({q.bit_length() for q in config.moduli})
        with judged(subject, f"{given.case}, N = {config.N}, primes of {sizes} bits", found):
            linked = subject.link(config, given.case)
            if linked and (self.with_expansions or subject.took_whole(linked)):
                trial(subject, ran := linked, given)
        faults += [f"{subject.name}: {fault}" for fault in found]
        subject.note(given.case.operation, ran, found)
        return bool(ran)


def conclude(faults: list[str], ran: int) -> None:
    if faults:
        more = f"\nand {len(faults) - 1} more" * (len(faults) > 1)
        pytest.fail(f"{faults[0]}{more}", pytrace=False)
    if not ran:
        pytest.skip("the backend takes none of these operations")


@contextlib.contextmanager
def judged(subject: Subject, where: str, found: list[str]) -> Iterator[None]:
    """Add what goes wrong inside to `found`. A GPU's late errors surface here too."""
    try:
        yield
        if subject.device.type == "cuda":
            torch.cuda.synchronize(subject.device)
    except Exception as error:
        cause = error if isinstance(error, Wrong) else f"{type(error).__name__}: {error}"
        found.append(f"{where}: {cause}")
