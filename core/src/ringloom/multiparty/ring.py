"""Arithmetic on RNS polynomials that are not ciphertexts or keys, as the protocols need.

Each formula becomes a small Program of existing operations, so it runs on any backend.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import torch

from ringloom.backend import OperationBackend
from ringloom.backend.linker import link_plainly
from ringloom.config import CkksConfig
from ringloom.config.arguments import as_device
from ringloom.eager import Engine
from ringloom.eager.random_operands import integer_operand
from ringloom.ir import Builder, Compilation, Ref
from ringloom.ops import rns, row_views
from ringloom.values.storage import Resident
from ringloom.values.types import IntegerType, PolyType
from ringloom.values.value import Value, wrap

Polynomial = Value[PolyType]


class Ring:
    """Computes with the polynomials of `config`, on one backend and device."""

    def __init__(
        self, config: CkksConfig, backend: OperationBackend | None, device: torch.device | str
    ) -> None:
        self.config, self.device = config, as_device(device)
        self.engine = Engine(config, backend=backend)

    def compute(self, formula: Callable[..., Ref], *operands: Value[Any], **attributes: Any) -> Any:
        """Return the value of `formula` on `operands`.

        `formula(builder, *refs, **attributes)` emits the operations, with one Ref for each operand.
        The Program is linked without memory budgets or sharding, so that a secret is never written
        to a spill file or sent to another process.
        """
        builder, backend = Builder(self.config), self.engine.backend
        inputs = builder.input("operands", [operand.type for operand in operands])
        result = formula(builder, *inputs, **attributes)
        compilation = Compilation(builder.finish([result]), device=self.device)
        executable = link_plainly(backend.registry, backend.workspace, compilation)
        (data,) = executable.call([operand.data.to(self.device) for operand in operands])
        return wrap(self.config, result.type, Resident(data), None)

    def sum(self, polynomials: Iterable[Polynomial]) -> Polynomial:
        """Return the sum. The terms are taken one by one, so they need not all be in memory."""
        return functools.reduce(functools.partial(self.compute, rns.add), polynomials)

    def key_from(self, first: Polynomial, second: Polynomial, key_type: PolyType) -> Any:
        """Return the key of `key_type` that has these two components."""

        def stacked(b: Builder, *components: Ref) -> Ref:
            return row_views.cast(b, row_views.stack(b, *components, axis=0), to=key_type)

        key = self.compute(stacked, first, second)
        key.seeds = second.seeds
        return key

    def small_integers(self, words: torch.Tensor) -> Value[IntegerType]:
        """Wrap a Sampler's integers, of shape `[*axes, 1, N]`, as a secret operand of `compute`."""
        return integer_operand(self.config, words, words.device)


def component_type(pair: PolyType) -> PolyType:
    """Return the type of one component of a key or a ciphertext."""
    return PolyType(pair.axes[1:], pair.primes, pair.domain)


def first_component(b: Builder, pair: Ref) -> Ref:
    """Emit the selection of the first component of a key or a ciphertext."""
    return row_views.select(b, pair, axis=0, index=0)
