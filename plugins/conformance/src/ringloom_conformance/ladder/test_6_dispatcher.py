"""Checks `torch.ops.ringloom` on the backend: the results, the in-place forms, the fake kernels.

A fake kernel is what torch calls on tensors without data, to learn the shapes of the results.
"""

import pytest
import torch
from torch import Tensor
from torch._subclasses import FakeTensorMode
from torch.utils._pytree import tree_map_only

from ringloom import operators
from ringloom.backend import Executable
from ringloom_conformance.dispatching import arguments, operators_for
from ringloom_conformance.harness import Harness, require_results
from ringloom_conformance.rings import CONFIGS
from ringloom_conformance.samples import Sample, sample
from ringloom_conformance.subject import ContractViolation, Subject


@pytest.mark.parametrize("name", ["fifty", "mixed", "int32"])
def test_every_operator(harness: Harness, name: str) -> None:
    config = CONFIGS[name]
    served = (case for case in harness.cases(config, (2,)) if operators_for(case))
    harness.backends.attempt((sample(config, case) for case in served), _dispatch)


def _dispatch(subject: Subject, executable: Executable, given: Sample) -> None:
    """Run the sample through each operator of its operation, and through their fake kernels."""
    for operator in operators_for(given.case):
        function = getattr(torch.ops.ringloom, operator.name)
        operands = [x.to(subject.device, copy=True) for x in given.operands]
        values = arguments(operator, given, operands)
        with FakeTensorMode() as mode:
            fakes = _as_list(function(*tree_map_only(Tensor, mode.from_tensor, values)))
        with operators.served_by(subject.backend):
            results = _as_list(function(*values))
        require_results(subject, operands[:1] if operator.mutates else results, given)
        if list(map(_layout, fakes)) != list(map(_layout, results)):
            raise ContractViolation(
                f"the (shape, dtype, device, is contiguous) of {operator.name}'s results is "
                f"{list(map(_layout, results))}, but its fake kernel gives "
                f"{list(map(_layout, fakes))}"
            )


def _as_list(results: Tensor | list[Tensor] | None) -> list[Tensor]:
    return [results] if isinstance(results, Tensor) else results or []


def _layout(x: Tensor) -> tuple[object, ...]:
    return x.shape, x.dtype, x.device, x.is_contiguous()
