"""An estimate of the work in an operation, from its types alone, without running it.

One unit of work is the time of one modular multiply-add in a base conversion. The costs below are
those of the CPU engine, and are meant for comparing operations on one machine. An operation with no
formula of its own is expanded if it has an expansion, and the work of its parts is added up.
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

# Each cost is the work for one residue.
_NTT_STAGE = 1.25  # One of the log2(N) butterfly stages of an NTT.
_KEY_PRODUCT = 5.0  # A product with a key, which has to be read from main memory.
_DIAGONAL_PRODUCT = 2.5  # A product with a diagonal, which is read once for both components.
_OTHER_PRIMITIVE = 1.0  # Most other primitives are fused with a neighbouring step.


def work_of(
    config: CkksConfig,
    operation: Operation,
    operands: Sequence[ValueType],
    attributes: Mapping[str, Any],
) -> float:
    """Return the estimated work of `operation` on operands of these types."""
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
    """A Builder that sums `direct_work`, and expands the operations for which that is None."""

    work = 0.0

    def accept(self, node: Node) -> bool:
        work = direct_work(node)
        if work is not None:
            self.work += work
        return work is not None


def direct_work(node: Node) -> float | None:
    """Return the work of `node`, or None if it must be expanded and its parts counted instead.

    The `layout.*` operations, and those whose result is not a polynomial, count as no work.
    """
    has_polynomial = node.results and isinstance(node.results[0].type, PolyType)
    if not has_polynomial or node.name.startswith("layout."):
        return 0.0
    work = _work_per_coefficient(node)
    return None if work is None else work * node.config.N


def _work_per_coefficient(node: Node) -> float | None:
    """Return `direct_work(node)` divided by the ring's degree N."""
    operation, result = node.operation, node.results[0].type
    ntt = _NTT_STAGE * node.config.log_n
    x: Any = node.operands[0].type if node.operands else None
    polynomials, rows = math.prod(result.axes), len(result.primes)
    if operation is basis.mod_up:
        return int(math.prod(x.axes)) * _mod_up_work(ntt, x.primes, rows, node.attributes["digits"])
    if operation is basis.key_product:
        return polynomials * int(x.axes[0]) * rows * _KEY_PRODUCT
    if operation is basis.mod_down:
        return polynomials * (ntt * len(x.primes) + _conversion_work(len(x.primes) - rows, rows))
    if operation is hoisting.hoisted_sums:
        keys = [key.type for key in node.operands[2:]]
        work = len(node.attributes["terms"]) * 2 * rows * _DIAGONAL_PRODUCT
        if keys:
            work += _mod_up_work(ntt, x.primes, rows, keys[0].digits)
            work += len(keys) * 2 * len(keys[0].runs(x.primes)) * rows * _KEY_PRODUCT
        return polynomials / 2 * work
    if operation in (rns.ntt, rns.inverse_ntt):
        return polynomials * rows * ntt
    if operation is rns.convert:
        return polynomials * _conversion_work(len(x.primes), rows)
    return None if operation.expansion else polynomials * rows * _OTHER_PRIMITIVE


def _mod_up_work(ntt: float, primes: tuple[int, ...], rows: int, digits: tuple[int, ...]) -> float:
    """Return the work per coefficient of a mod-up from the limbs of `primes` to `rows` limbs.

    `ntt` is the work per coefficient of one limb's NTT.
    """
    sizes = [len(digit) for digit in split_digits(primes, digits)]
    return sum(ntt * rows + _conversion_work(size, rows - size) for size in sizes)


def _conversion_work(sources: int, targets: int) -> float:
    """Return the work per coefficient of an exact base conversion.

    `sources` and `targets` are the numbers of limbs before and after it. The square term is for the
    mixed-radix digits that make the conversion exact.
    """
    return sources * targets + sources**2 / 2
