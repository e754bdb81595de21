"""Runs samples on all the backends and runners under test, and collects their faults.

A sample is an operation with operands and expected results, and a subject is one backend or runner.
All the subjects get the same samples, so the slow reference computes each result once.
"""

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
from ringloom_conformance.subject import ContractViolation, Subject, require_equal

# A function from `--cases`, which takes the parameters, a depth and the batch shape.
MoreCases = Callable[[CkksConfig, int, Axes], Iterable[Case]]
Check = Callable[[Subject, Executable, Sample], object]
"""A function that runs a sample in some way, and raises `ContractViolation` on a fault."""


def call_and_compare(
    subject: Subject, executable: Executable, given: Sample, layout: Layout
) -> None:
    """Run a sample with its operands in `layout`, and check the results and the operands."""
    operands = [layout(x.to(subject.device)) for x in given.operands]
    require_results(subject, executable.call(operands), given)
    require_equal(operands, given.operands, "it changed an operand: operand")


def require_results(subject: Subject, results: Sequence[Tensor], given: Sample) -> None:
    """Raise if a result is wrong or on another device, or if a kernel wrote outside it."""
    subject.check_margins()
    if any(result.device != subject.device for result in results):
        devices = ", ".join(str(result.device) for result in results)
        raise ContractViolation(f"the results must be on {subject.device}, found {devices}")
    require_equal(results, given.expected, "result")


@dataclass
class Harness:
    """The subjects of one run of the suite, with the methods by which tests run samples on them.

    `more_cases` are the functions from `--cases`. With `with_expansions`, a sample also runs on a
    subject that has kernels only for parts of the operation's expansion, and none for the whole.
    """

    subjects: Sequence[Subject]
    more_cases: Sequence[MoreCases] = ()
    with_expansions: bool = True

    @property
    def kernels_only(self) -> "Harness":
        """A harness that runs a case only on subjects with one kernel for the whole operation.

        The parts of an expansion have cases of their own.
        """
        return replace(self, with_expansions=False)

    @property
    def backends(self) -> "Harness":
        """A harness with only the backends, for tests that a runner could not take part in."""
        return replace(self, subjects=[s for s in self.subjects if isinstance(s.tested, Backend)])

    def on(self, device_type: str) -> "Harness":
        """Return a harness with only the subjects on this type of device."""
        return replace(self, subjects=[s for s in self.subjects if s.device.type == device_type])

    def cases(
        self, config: CkksConfig, batch: Axes = (), depths: Sequence[int] | None = None
    ) -> Iterator[Case]:
        """Yield the suite's cases and those from `--cases`, at each of `depths`.

        By default those are the first, the middle and the last depth.
        """
        yield from cases.cases(config, batch, depths)
        for more, depth in itertools.product(self.more_cases, depths or cases.depths(config)):
            yield from more(config, depth, batch)

    def compare(self, samples: Iterable[Sample], layout: Layout = torch.clone) -> None:
        """Run each sample, and require the expected bits and unchanged operands."""
        self.attempt(samples, functools.partial(call_and_compare, layout=layout))

    def attempt(self, samples: Iterable[Sample], check: Check) -> None:
        """Call `check` on each sample and subject, and then fail the test if any of them failed.

        The test fails only after every sample has run, so that one wrong operation hides no other.
        """
        faults: list[str] = []
        ran = sum(
            self._attempt(subject, given, check, faults)
            for given in samples
            for subject in self.subjects
        )
        fail_or_skip(faults, ran)

    def _attempt(self, subject: Subject, given: Sample, check: Check, faults: list[str]) -> bool:
        """Link and check one sample, and add any fault to `faults`. Return whether it ran."""
        config = given.config
        found: list[str] = []
        ran: Executable | None = None
        sizes = sorted({q.bit_length() for q in config.moduli})
        where = f"{given.case}, N = {config.N}, primes of {sizes} bits"
        with collecting_faults(subject, where, found):
            linked = subject.link(config, given.case)
            if linked and (self.with_expansions or subject.ran_own_kernel(linked)):
                ran = linked
                check(subject, linked, given)
        faults += [f"{subject.name}: {fault}" for fault in found]
        subject.note(given.case.operation, ran, found)
        return bool(ran)


def fail_or_skip(faults: list[str], ran: int) -> None:
    """Fail the current test if there are faults, or skip it if `ran`, a count of samples, is 0."""
    if faults:
        more = f"\nand {len(faults) - 1} more" if len(faults) > 1 else ""
        pytest.fail(f"{faults[0]}{more}", pytrace=False)
    if not ran:
        pytest.skip("no backend or runner under test runs any of this test's cases")


@contextlib.contextmanager
def collecting_faults(subject: Subject, where: str, found: list[str]) -> Iterator[None]:
    """Catch any exception in the block, and add its text to `found`, prefixed with `where`.

    On a GPU it also waits for the device, so that asynchronous errors are caught here too.
    """
    try:
        yield
        if subject.device.type == "cuda":
            torch.cuda.synchronize(subject.device)
    except ContractViolation as error:
        found.append(f"{where}: {error}")
    except Exception as error:
        found.append(f"{where}: {type(error).__name__}: {error}")
