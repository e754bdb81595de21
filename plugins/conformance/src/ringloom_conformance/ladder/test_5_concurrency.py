"""Checks kernels under several thread counts, under concurrent calls, and on a CUDA side stream."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from ringloom.backend import Executable
from ringloom_conformance.harness import Harness, call_and_compare, require_results
from ringloom_conformance.rings import CONFIGS, with_prime_sizes
from ringloom_conformance.samples import Sample, sample
from ringloom_conformance.subject import Subject


def test_the_thread_count_changes_no_bit(harness: Harness) -> None:
    """N is large enough for every loop to use threads, and three threads split a loop unevenly."""
    config, before = with_prime_sizes(14, [50, 40, 55], [50, 50], (2, 1)), torch.get_num_threads()
    every = harness.cases(config, depths=[0])

    def on_each_count(subject: Subject, executable: Executable, given: Sample) -> None:
        try:
            for count in (1, 2, 3):
                torch.set_num_threads(count)
                call_and_compare(subject, executable, given, torch.clone)
        finally:
            torch.set_num_threads(before)

    harness.kernels_only.on("cpu").attempt((sample(config, case) for case in every), on_each_count)


def test_threads_may_share_a_kernel(harness: Harness) -> None:
    config = CONFIGS["narrow"]

    def together(subject: Subject, executable: Executable, given: Sample) -> None:
        samples = [given, sample(config, given.case, "edges")] * 3
        inputs = [[x.to(subject.device, copy=True) for x in s.operands] for s in samples]
        for results, each in zip(list(pool.map(executable.call, inputs)), samples, strict=True):
            require_results(subject, results, each)

    with ThreadPoolExecutor(3) as pool:
        harness.kernels_only.attempt(
            (sample(config, case) for case in harness.cases(config, depths=[0])), together
        )


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_kernels_run_on_the_current_stream(harness: Harness) -> None:
    """A side stream fills the operands late, so a kernel on any other stream would read zeros."""
    config = CONFIGS["fifty"]

    def on_a_side_stream(subject: Subject, executable: Executable, given: Sample) -> None:
        sources = [x.to(subject.device) for x in given.operands]
        operands = list(map(torch.zeros_like, sources))
        torch.cuda.synchronize(subject.device)
        with torch.cuda.stream(torch.cuda.Stream(subject.device)):  # type: ignore[no-untyped-call]
            torch.cuda._sleep(5_000_000)  # type: ignore[no-untyped-call]
            for operand, source in zip(operands, sources, strict=True):
                operand.copy_(source)
            require_results(subject, executable.call(operands), given)

    samples = (sample(config, case) for case in harness.cases(config, depths=[0]))
    harness.kernels_only.on("cuda").attempt(samples, on_a_side_stream)
