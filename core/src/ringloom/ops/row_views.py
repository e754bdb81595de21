"""The `layout.*` operations, which slice, stack and broadcast polynomials without arithmetic.

A polynomial is a tensor `[*axes, limb, N]`, and a row is one limb. The executable runs these
operations itself, with torch, so no backend has to implement them. Each docstring says whether the
result is a view of its operand or a copy. Except in `cast` and `pick`, the result's type is just
`PolyType`, with no depth or scale, even if the operand is a ciphertext.
"""

from dataclasses import replace

import numpy as np

from ringloom.config import CkksConfig
from ringloom.errors import StateError
from ringloom.ir import Builder, Ref
from ringloom.ir.operation import operation
from ringloom.ir.type_text import check_axes
from ringloom.values.types import Axes, DiagonalsType, Domain, PolyType, Primes, ValueType


@operation("layout.cast")
def cast(config: CkksConfig, x: PolyType, *, to: ValueType) -> ValueType:
    """Return the tensor x itself under the type `to`, which has the same axes, primes and domain.

    This is how a `PolyType` becomes a ciphertext's type, or a ciphertext gets another scale.
    """
    if not isinstance(to, PolyType) or to.poly != x.poly:
        raise StateError(
            f"{x.describe()} does not have the layout of {to.describe()}: a cast must keep the "
            "axes, primes and domain"
        )
    return to


@operation("layout.select")
def select(config: CkksConfig, x: PolyType, *, axis: int, index: int) -> PolyType:
    """Return a view of x at position `index` of the leading axis `axis`, without that axis."""
    if not (0 <= axis < len(x.axes) and 0 <= index < x.axes[axis]):
        raise StateError(f"axes {list(x.axes)} have no position {index} on axis {axis}")
    return replace(x.poly, axes=x.axes[:axis] + x.axes[axis + 1 :])


@operation("layout.spread")
def spread(config: CkksConfig, x: PolyType, *, batch: tuple[int, ...]) -> PolyType:
    """Return a view of x that keeps the first axis and broadcasts the others to the shape `batch`.

    The first axis of a ciphertext counts its components, so this broadcasts the ciphertext's batch.
    """
    if not x.axes or broadcast(x.axes[1:], batch) != batch:
        raise StateError(
            f"expected a first axis, and then axes that broadcast to the batch {list(batch)}; "
            f"found {list(x.axes)}"
        )
    return replace(x.poly, axes=checked_axes((x.axes[0], *batch)))


@operation("layout.rows")
def rows(config: CkksConfig, x: PolyType, *, primes: tuple[int, ...]) -> PolyType:
    """Return a view of the limbs of x that belong to `primes`, which must be consecutive in x."""
    row_span(x.primes, primes)
    return replace(x.poly, primes=primes)


@operation("layout.stack")
def stack(config: CkksConfig, *items: PolyType, axis: int) -> PolyType:
    """Return a copy of the operands, stacked along a new leading axis at position `axis`."""
    first = items[0].poly
    for item in items:
        if item.poly != first:
            raise StateError(
                "expected operands that all have the same axes, primes and domain, found "
                f"{first} and {item.poly}"
            )
    if not 0 <= axis <= len(first.axes):
        raise StateError(f"the new axis must be at position 0 to {len(first.axes)}, found {axis}")
    return replace(first, axes=checked_axes((*first.axes[:axis], len(items), *first.axes[axis:])))


@operation("layout.join")
def join(config: CkksConfig, *items: PolyType) -> PolyType:
    """Return a copy of the operands, concatenated along the limb axis in the order given."""
    primes = tuple(prime for item in items for prime in item.primes)
    joined = {replace(item.poly, primes=primes) for item in items}
    if len(joined) > 1:
        found = ", ".join(f"{list(item.axes)} in the {item.domain} domain" for item in items)
        raise StateError(f"expected operands with the same axes and domain, found {found}")
    if len(set(primes)) < len(primes):
        raise StateError(f"expected operands on distinct primes, found {primes}")
    return joined.pop()


@operation("layout.repeat")
def repeat(config: CkksConfig, x: DiagonalsType, *, index: int) -> PolyType:
    """Return a copy of the encoded diagonal `index`, as a full polynomial in the NTT domain.

    If a diagonal's slots repeat, its limbs consist of runs of equal entries, and only one entry of
    each run is stored. This operation repeats each stored entry, so that every limb has N entries.
    """
    if not 0 <= index < x.axes[0]:
        raise StateError(f"there are {x.axes[0]} diagonals, so none has index {index}")
    return PolyType((), x.primes, Domain.NTT)


@operation("layout.pick")
def pick(config: CkksConfig, x: DiagonalsType, *, indices: tuple[int, ...]) -> DiagonalsType:
    """Return a copy of the encoded diagonals at `indices`, in that order."""
    if not indices or not all(0 <= index < x.axes[0] for index in indices):
        raise StateError(f"expected one or more indices from 0 to {x.axes[0] - 1}, found {indices}")
    return replace(x, axes=(len(indices),))


@operation("layout.narrow")
def narrow(config: CkksConfig, x: PolyType, *, axis: int, start: int, stop: int) -> PolyType:
    """Return a view of x at the positions `range(start, stop)` of the leading axis `axis`."""
    if not (0 <= axis < len(x.axes) and 0 <= start < stop <= x.axes[axis]):
        raise StateError(
            f"expected a non-empty range within one of the axes {list(x.axes)}, found "
            f"range({start}, {stop}) on axis {axis}"
        )
    return replace(x.poly, axes=(*x.axes[:axis], stop - start, *x.axes[axis + 1 :]))


@operation("layout.zeros")
def zeros(config: CkksConfig, *, like: ValueType) -> PolyType:
    """Return a new tensor of zeros, with the axes, primes and domain of the type `like`."""
    if not isinstance(like, PolyType):
        raise StateError(f"expected a polynomial's type, found {like.describe()}")
    return like.poly


def row_span(primes: Primes, part: Primes) -> slice:
    """Return the slice of `primes` that equals `part`, or raise a StateError if there is none."""
    start = primes.index(part[0]) if part and part[0] in primes else 0
    if not part or primes[start : start + len(part)] != part:
        raise StateError(
            f"expected a run of consecutive primes among the operand's {primes}, found {part}"
        )
    return slice(start, start + len(part))


def broadcast(*axes: Axes) -> Axes:
    """Return the shape to which these leading axes broadcast, by NumPy's rules."""
    try:
        shape = np.broadcast_shapes(*set(axes))
    except (ValueError, RuntimeError) as error:
        shown = " and ".join(str(list(item)) for item in dict.fromkeys(axes))
        raise StateError(f"batch shapes {shown} do not broadcast") from error
    return checked_axes(shape)


def checked_axes(axes: Axes) -> Axes:
    """Return `axes`, after checking them against the limits on the size of one value."""
    try:
        check_axes(axes)
    except ValueError as error:
        raise StateError(f"{error}; found {list(axes)}") from None
    return axes


def parts(b: Builder, x: Ref, axis: int = 0) -> list[Ref]:
    """Emit a view of x at each position of `axis`. A ciphertext's components lie on axis 0."""
    return [select(b, x, axis=axis, index=index) for index in range(x.type.axes[axis])]


def on_rows(b: Builder, x: Ref, primes: Primes) -> Ref:
    """Emit a view of the limbs of x that belong to `primes`, or return x if it has no others."""
    return x if x.type.primes == primes else rows(b, x, primes=primes)


def on_batch(b: Builder, x: Ref, batch: Axes) -> Ref:
    """Emit x with its axes after the first broadcast to `batch`, or return x if they equal it."""
    return x if x.type.axes[1:] == batch else spread(b, x, batch=batch)
