"""A count of the work in an operation, known without running it or making a key.

The unit is the time of one product and sum of residues in a base conversion. The weights are
those of the CPU engine, and are meant for comparing operations on one machine.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from ringloom.config import CkksConfig
from ringloom.config.chain import split_digits
from ringloom.ir import Node
from ringloom.ir.expander import Expander
from ringloom.ir.operation import Operation
from ringloom.ops import basis, hoisting, rns
from ringloom.values.types import PolyType, ValueType

_NTT_LEVEL = 1.25  # for each of its log2(N) levels
_KEY_ROW = 5.0  # a product by a row that comes from memory
_WEIGHT_ROW = 2.5  # a product by a diagonal, which serves both components
_PASS = 1.0  # any other visit to a row, as most are fused with a neighbour


def work_of(
    config: CkksConfig,
    operation: Operation,
    operands: Sequence[ValueType],
    attributes: Mapping[str, Any],
) -> float:
    items = tuple(operation.normalize(config, attributes).items())
    return _cached_work(config, operation, tuple(operands), items)


@functools.lru_cache(maxsize=4096)
def _cached_work(
    config: CkksConfig,
    operation: Operation,
    operands: tuple[ValueType, ...],
    attributes: tuple[tuple[str, Any], ...],
) -> float:
    counter = _Counter(config)
    counter.emit(operation, counter.input("operands", list(operands)), dict(attributes))
    return counter.work


class _Counter(Expander):
    """Expands each operation until the work of its parts is known, and adds that work up."""

    work = 0.0

    def accept(self, node: Node) -> bool:
        work = direct_work(node)
        if work is not None:
            self.work += work
        return work is not None


def direct_work(node: Node) -> float | None:
    """Return the work of a node, or None for a composite whose work is that of its parts."""
    has_polynomial = node.results and isinstance(node.results[0].type, PolyType)
    if not has_polynomial or node.name.startswith("layout."):
        return 0.0
    rows = _rows(node)
    return None if rows is None else rows * node.config.N


def _rows(node: Node) -> float | None:
    """Return `direct_work` for one coefficient."""
    operation, result = node.operation, node.results[0].type
    ntt = _NTT_LEVEL * node.config.log_n
    x: Any = node.operands[0].type if node.operands else None
    polynomials, rows = math.prod(result.axes), len(result.primes)
    if operation is basis.mod_up:
        return int(math.prod(x.axes)) * _mod_up(ntt, x.primes, rows, node.attributes["digits"])
    if operation is basis.key_product:
        return polynomials * int(x.axes[0]) * rows * _KEY_ROW
    if operation is basis.mod_down:
        return polynomials * (ntt * len(x.primes) + _conversion(len(x.primes) - rows, rows))
    if operation is hoisting.hoisted_sums:
        keys = [key.type for key in node.operands[2:]]
        work = len(node.attributes["terms"]) * 2 * rows * _WEIGHT_ROW
        if keys:
            work += _mod_up(ntt, x.primes, rows, keys[0].digits)
            work += len(keys) * 2 * len(keys[0].runs(x.primes)) * rows * _KEY_ROW
        return polynomials / 2 * work
    if operation in (rns.ntt, rns.inverse_ntt):
        return polynomials * rows * ntt
    if operation is rns.convert:
        return polynomials * _conversion(len(x.primes), rows)
    return None if operation.expansion else polynomials * rows * _PASS


def _mod_up(ntt: float, primes: tuple[int, ...], rows: int, digits: tuple[int, ...]) -> float:
    sizes = [len(digit) for digit in split_digits(primes, digits)]
    return sum(ntt * rows + _conversion(size, rows - size) for size in sizes)


def _conversion(sources: int, targets: int) -> float:
    return sources * targets + sources**2 / 2
