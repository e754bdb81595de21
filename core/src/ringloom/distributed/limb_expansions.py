"""Expansions of key switches into the largest operations that a shard can do on its own limbs.

The standard expansions would have to go all the way down to primitives before they could be split
by limb, which would lose the backends' fused kernels. The expansions here give the same bits. A key
switch then takes two exchanges between shards: one of the polynomial that is decomposed into
digits, and one of the rows whose primes are divided out.

Each function in `_EXPANSIONS` takes a Builder, and then the operands and attributes of the
operation that it replaces.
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
    """An expander that uses this module's expansions in place of the standard ones."""

    def expansion_of(self, node: Node) -> Expansion | None:
        # Two cases keep their standard expansion. One is `rotate_many` with several keys, which
        # then share one mod-up. The other is `hoisted_sums` with no key, which has no key switch.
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
    """Emit a relinearization. With `keep`, also rescale to those primes, in the same division."""
    *addends, last = row_views.parts(b, x)
    total = _key_product(b, last, key, addends, _special_modulus(b, x, key), element=1)
    return basis.mod_down_and_permute(b, total, keep or x.type.primes, element=1)


def _multiply_relinearize_rescale(b: Builder, x: Ref, y: Ref, key: Ref) -> Ref:
    return _relinearize(b, _multiply(b, x, y), key, b.config.primes_at(x.type.depth + 1))


def _multiply_add(b: Builder, key: Ref, addend: Ref, *factors: Ref, depth: int) -> Ref:
    product = basis.sum_tensor_products(b, addend, *factors, addends=1)
    return _relinearize(b, product, key, b.config.primes_at(depth + 1))


def _rotate(b: Builder, x: Ref, key: Ref) -> Ref:
    """Emit a key switch of `x` and then the key's automorphism, as a rotation does."""
    x0, x1 = row_views.parts(b, x)
    total = _key_product(b, x1, key, [x0], _special_modulus(b, x, key), element=1)
    return basis.mod_down_and_permute(b, total, x.type.primes, key.type.galois_element(b.config))


def _raised_rotate(b: Builder, x0: Ref, x1: Ref, key: Ref) -> Ref:
    return _key_product(b, x1, key, [x0], 1, key.type.galois_element(b.config))


def _hoisted_sums(
    b: Builder, x: Ref, diagonals: Ref, *keys: Ref, terms: hoisting.Terms
) -> Sequence[Ref]:
    raised = key_switching.raise_digits(b, row_views.parts(b, x)[1], keys[0])
    attributes = {
        "elements": [key.type.galois_element(b.config) for key in keys],
        "terms": terms,
        "factor": _special_modulus(b, x, keys[0]),
    }
    parts = [_key_rows(b, key, x.type.primes) for key in keys]
    return b.emit(row_subsets.hoisted_rows, [diagonals, raised, *parts, x], attributes)


def _key_product(
    b: Builder, x: Ref, key: Ref, addends: list[Ref], factor: int, element: int
) -> Ref:
    """Emit a key switch of the polynomial `x` up to, but without, the division by P.

    The result has two components over QP. `factor` times `addends[i]` is added to component i, and
    then the automorphism with the Galois element `element` is applied, where 1 is the identity.
    """
    digits = tuple(map(len, key.type.runs(x.type.primes)))
    x = key_switching.divide_by_skipped_primes(
        b, x, key.type.skipped_primes(b.config, x.type.primes)
    )
    operands = rns.inverse_ntt(b, x), _key_rows(b, key, x.type.primes), *addends
    return row_subsets.switch_rows(b, *operands, digits=digits, factor=factor, element=element)


def _special_modulus(b: Builder, x: Ref, key: Ref) -> int:
    """Return P: the product of the special primes that a key switch of `x` by `key` uses."""
    return math.prod(key.type.special_primes_for(b.config, x.type.primes))


def _key_rows(b: Builder, key: Ref, primes: Primes) -> Ref:
    """Emit a view of the digits and rows of `key` that a polynomial modulo `primes` needs."""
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
