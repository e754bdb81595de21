"""Checks batched and strided operands, and results that overwrite an operand."""

import itertools

import pytest

from ringloom.backend import Executable
from ringloom.plugin import Backend, Decline, Request
from ringloom.values.types import Axes
from ringloom_conformance.harness import Harness
from ringloom_conformance.rings import CONFIGS
from ringloom_conformance.samples import Sample, expanded, sample, scattered, with_equal_items
from ringloom_conformance.subject import Subject, require_equal

each_word = pytest.mark.parametrize("name", ["fifty", "mixed", "int32"])


@pytest.mark.parametrize("batch", [(1,), (2, 5)], ids=["one", "two_axes"])
@each_word
def test_batched_and_strided_operands(harness: Harness, name: str, batch: Axes) -> None:
    config = CONFIGS[name]
    harness.kernels_only.compare(
        (sample(config, case) for case in harness.cases(config, batch)), scattered
    )


@pytest.mark.parametrize("name", ["fifty", "int32"])
def test_strides_of_zero(harness: Harness, name: str) -> None:
    config = CONFIGS[name]
    samples = (with_equal_items(sample(config, case)) for case in harness.cases(config, (3,)))
    harness.kernels_only.compare(samples, expanded)


@each_word
def test_a_result_in_place_of_an_operand(harness: Harness, name: str) -> None:
    config = CONFIGS[name]
    every = itertools.chain(harness.cases(config), harness.cases(config, (2,)))
    harness.backends.kernels_only.attempt(
        (sample(config, case) for case in every if case.in_place), _overwrite
    )


def _overwrite(subject: Subject, executable: Executable, given: Sample) -> None:
    """Run the kernel in place, once on each operand that has the result's shape.

    If there are several such operands, one more run has a single tensor as all of them and as the
    result.
    """
    node, config = executable.program.operations[-1], given.config
    assert isinstance(subject.tested, Backend)
    types = node.operand_types, (node.results[0].type,)
    request = Request(node.operation, *types, node.attributes, config, subject.device, {})
    kernel = subject.tested.kernels[node.name](request)
    assert not isinstance(kernel, Decline), "it declined a case that it had accepted when linking"
    same_shape_at = [
        at for at, x in enumerate(given.operands) if x.shape == given.expected[0].shape
    ]
    for aliased_at in {*((at,) for at in same_shape_at), tuple(same_shape_at)} - {()}:
        values = [
            given.operands[aliased_at[0] if at in aliased_at else at] for at in range(len(types[0]))
        ]
        operands = [x.to(subject.device, copy=True) for x in values]
        result = operands[aliased_at[0]]
        kernel(*(result if at in aliased_at else x for at, x in enumerate(operands)), result)
        require_equal([result], Sample(config, given.case, values).expected, "in place, result")
