"""Expands key switches into the largest steps that each shard can do on its own rows.

The usual expansions would end in primitives, and so lose the kernels that fuse them. These give the
same bits, with one exchange for the digits and one for the rows that are divided by.
"""

import math
from collections.abc import Sequence

from ringloom.ir import Builder, Node, Ref
from ringloom.ir.expander import SelectiveExpander
from ringloom.ir.operation import Expansion, Operation
from ringloom.ops import (
    basis,
    ckks,
    hoisting,
    key_switching,
    polynomial,
    rns,
    row_subsets,
    row_views,
)
from ringloom.values.types import Primes, RotationKeyType


class LimbExpander(SelectiveExpander):
    def expansion_of(self, node: Node) -> Expansion | None:
        # The usual expansion shares the digits between several keys, and needs none for no key.
        keys = sum(isinstance(ref.type, RotationKeyType) for ref in node.operands)
        shares_digits = node.operation is key_switching.rotate_many and keys > 1
        if shares_digits or (node.operation is hoisting.hoisted_sums and not keys):
            return node.operation.expansion
        return _EXPANSIONS.get(node.operation, node.operation.expansion)


def _multiply(b: Builder, x: Ref, y: Ref) -> Ref:
    batch = row_views.broadcast(x.type.batch, y.type.batch)
    factors = (row_views.on_batch(b, factor, batch) for factor in (x, y))
    return basis.sum_tensor_products(b, *factors, addends=0)


def _relinearize(b: Builder, x: Ref, key: Ref, keep: Primes | None = None) -> Ref:
    *addends, last = row_views.parts(b, x)
    total = _switched(b, last, key, addends, _divisor(b, x, key), element=1)
    return basis.divided_under(b, total, keep or x.type.primes, element=1)


def _multiply_relinearize_rescale(b: Builder, x: Ref, y: Ref, key: Ref) -> Ref:
    return _relinearize(b, _multiply(b, x, y), key, b.config.primes_at(x.type.depth + 1))


def _multiply_add(b: Builder, key: Ref, addend: Ref, *factors: Ref, depth: int) -> Ref:
    product = basis.sum_tensor_products(b, addend, *factors, addends=1)
    return _relinearize(b, product, key, b.config.primes_at(depth + 1))


def _rotate(b: Builder, x: Ref, key: Ref) -> Ref:
    x0, x1 = row_views.parts(b, x)
    total = _switched(b, x1, key, [x0], _divisor(b, x, key), element=1)
    return basis.divided_under(b, total, x.type.primes, key.type.galois_element(b.config))


def _raised_rotate(b: Builder, x0: Ref, x1: Ref, key: Ref) -> Ref:
    return _switched(b, x1, key, [x0], 1, key.type.galois_element(b.config))


def _hoisted_sums(
    b: Builder, x: Ref, diagonals: Ref, *keys: Ref, terms: hoisting.Terms
) -> Sequence[Ref]:
    raised = key_switching.raise_digits(b, row_views.parts(b, x)[1], keys[0])
    attributes = {
        "elements": [key.type.galois_element(b.config) for key in keys],
        "terms": terms,
        "factor": _divisor(b, x, keys[0]),
    }
    parts = [_key_for(b, key, x.type.primes) for key in keys]
    return b.emit(row_subsets.hoisted_rows, [diagonals, raised, *parts, x], attributes)


def _switched(b: Builder, x: Ref, key: Ref, addends: list[Ref], factor: int, element: int) -> Ref:
    digits = tuple(map(len, key.type.runs(x.type.primes)))
    x = key_switching.over_skipped_primes(b, x, key.type.skipped_primes(b.config, x.type.primes))
    operands = rns.inverse_ntt(b, x), _key_for(b, key, x.type.primes), *addends
    return row_subsets.switch_rows(b, *operands, digits=digits, factor=factor, element=element)


def _divisor(b: Builder, x: Ref, key: Ref) -> int:
    """Return P: the product of the special primes with which x is switched."""
    return math.prod(key.type.special_primes_for(b.config, x.type.primes))


def _key_for(b: Builder, key: Ref, primes: Primes) -> Ref:
    """Return the digits and rows of a key that a polynomial on these primes of Q meets."""
    rows = row_views.on_rows(b, key, key.type.special_primes_for(b.config, primes) + primes)
    return row_views.narrow(b, rows, axis=1, start=0, stop=len(key.type.runs(primes)))


_EXPANSIONS: dict[Operation, Expansion] = {
    ckks.multiply: _multiply,
    key_switching.relinearize: _relinearize,
    key_switching.multiply_relinearize_rescale: _multiply_relinearize_rescale,
    key_switching.rotate: _rotate,
    key_switching.rotate_many: _rotate,
    key_switching.conjugate: _rotate,
    key_switching.switch_key: _rotate,
    polynomial.multiply_add: _multiply_add,
    hoisting.raised_rotate: _raised_rotate,
    hoisting.hoisted_sums: _hoisted_sums,
}
