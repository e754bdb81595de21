"""Turns a sample into the arguments of a `torch.ops.ringloom` operator."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ringloom.operators.schemas import OPERATORS, TABLES, Kind, Operator
from ringloom_conformance.samples import Case, Sample


def operators_for(case: Case) -> list[Operator]:
    """Return the operators that run this case's operation in its first operand's domain."""
    return [
        operator
        for operator in OPERATORS.values()
        if operator.operation.name == case.operation
        and getattr(case.operands[0], "domain", operator.domain) == operator.domain
    ]


def arguments(operator: Operator, given: Sample, operands: Sequence[Tensor]) -> list[Any]:
    """Return the positional arguments with which `operator` computes the sample on `operands`."""
    config, first, rest = given.config, given.case.operands[0], list(operands)
    steps = [t.step for t in given.case.operands if hasattr(t, "step")]
    # These are the values of all the non-tensor arguments that an operator may have.
    settings = {
        "basis": getattr(first, "primes", ())[len(config.p_moduli) * operator.raised :],
        "special": config.p_moduli,
        "digits": config.digits,
        "keep": config.primes_at(first.depth + 1) if operator.rescales else (),
        "steps": steps,
        "step": steps and steps[0],
        **given.case.attributes,
    }

    def value(name: str, kind: Kind) -> Any:
        if name in operator.operation.operand_kinds:
            return rest if kind is Kind.TENSORS else rest.pop(0)
        return (
            torch.tensor(settings[name], dtype=config.dtype) if name in TABLES else settings[name]
        )

    return [value(name, kind) for name, kind in operator.arguments.items()]
