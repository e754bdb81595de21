"""A cache of executables that each run one operation, as eager calls need."""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import torch

from ringloom.backend.executable import Executable
from ringloom.config import CkksConfig
from ringloom.ir import Builder, Compilation
from ringloom.ir.operation import Operation
from ringloom.values.types import ValueType

CACHED_OPERATIONS = 1024


def one_operation(
    config: CkksConfig,
    operation: Operation,
    types: Sequence[ValueType],
    attributes: Mapping[str, Any],
    device: torch.device,
) -> Compilation:
    """Return a Compilation that applies `operation` to inputs of these types."""
    builder = Builder(config)
    results = builder.emit(operation, builder.input("operands", list(types)), attributes)
    return Compilation(builder.finish(results), device=device)


class OperationCache:
    """A cache of at most `size` one-operation executables, which evicts the least recently used.

    On a miss it calls `link(compilation, *options)`.
    """

    def __init__(self, link: Callable[..., Executable], size: int = CACHED_OPERATIONS) -> None:
        self._cached_link = functools.lru_cache(size)(functools.partial(_link_operation, link))

    def executable(
        self,
        config: CkksConfig,
        operation: Operation,
        types: tuple[ValueType, ...],
        attributes: Mapping[str, Any],
        device: torch.device,
        *options: Hashable,
    ) -> Executable:
        """Return the executable for `operation` on operands of these types.

        `options` are passed on to `link`, and are part of the cache key.
        """
        items = tuple(operation.normalize(config, attributes).items()) if attributes else ()
        return self._cached_link(config, operation, types, items, device, options)


def _link_operation(
    link: Callable[..., Executable],
    config: CkksConfig,
    operation: Operation,
    types: tuple[ValueType, ...],
    attributes: tuple[tuple[str, Any], ...],
    device: torch.device,
    options: tuple[Hashable, ...],
) -> Executable:
    return link(one_operation(config, operation, types, dict(attributes), device), *options)
