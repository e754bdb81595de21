"""Operations that only rearrange rows. The executable runs them, so no backend needs to."""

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
    """The same tensor under another type."""
    if not isinstance(to, PolyType) or to.poly != x.poly:
        raise StateError(f"{x.describe()} does not have the layout of {to.describe()}")
    return to


@operation("layout.select")
def select(config: CkksConfig, x: PolyType, *, axis: int, index: int) -> PolyType:
    """A view of one position on a leading axis."""
    if not (0 <= axis < len(x.axes) and 0 <= index < x.axes[axis]):
        raise StateError(f"axes {list(x.axes)} have no position {index} on axis {axis}")
    return replace(x.poly, axes=x.axes[:axis] + x.axes[axis + 1 :])


@operation("layout.spread")
def spread(config: CkksConfig, x: PolyType, *, batch: tuple[int, ...]) -> PolyType:
    """A view that keeps the first axis and broadcasts the others to `batch`."""
    if not x.axes or broadcast(x.axes[1:], batch) != batch:
        raise StateError(f"axes {list(x.axes)} cannot spread over the batch {list(batch)}")
    return replace(x.poly, axes=bounded((x.axes[0], *batch)))


@operation("layout.rows")
def rows(config: CkksConfig, x: PolyType, *, primes: tuple[int, ...]) -> PolyType:
    """A view of consecutive rows."""
    row_span(x.primes, primes)
    return replace(x.poly, primes=primes)


@operation("layout.stack")
def stack(config: CkksConfig, *items: PolyType, axis: int) -> PolyType:
    """A copy of the operands along a new leading axis."""
    first = items[0].poly
    if any(item.poly != first for item in items) or not 0 <= axis <= len(first.axes):
        raise StateError(f"expected operands of one layout, with a place for axis {axis}")
    return replace(first, axes=bounded((*first.axes[:axis], len(items), *first.axes[axis:])))


@operation("layout.join")
def join(config: CkksConfig, *items: PolyType) -> PolyType:
    """A copy of the operands' rows, in turn."""
    primes = tuple(prime for item in items for prime in item.primes)
    joined = {replace(item.poly, primes=primes) for item in items}
    if len(joined) > 1 or len(set(primes)) < len(primes):
        raise StateError("expected operands with the same axes and domain, and distinct primes")
    return joined.pop()


@operation("layout.repeat")
def repeat(config: CkksConfig, x: DiagonalsType, *, index: int) -> PolyType:
    """A copy of one diagonal, with each entry repeated to fill its row."""
    if not 0 <= index < x.axes[0]:
        raise StateError(f"there are {x.axes[0]} diagonals, so none has index {index}")
    return PolyType((), x.primes, Domain.NTT)


@operation("layout.pick")
def pick(config: CkksConfig, x: DiagonalsType, *, indices: tuple[int, ...]) -> DiagonalsType:
    """A copy of some diagonals."""
    if not indices or not all(0 <= index < x.axes[0] for index in indices):
        raise StateError(f"there are {x.axes[0]} diagonals, so {indices} cannot be picked")
    return replace(x, axes=(len(indices),))


@operation("layout.narrow")
def narrow(config: CkksConfig, x: PolyType, *, axis: int, start: int, stop: int) -> PolyType:
    """A view of consecutive positions on a leading axis."""
    if not (0 <= axis < len(x.axes) and 0 <= start < stop <= x.axes[axis]):
        raise StateError(f"axes {list(x.axes)} have no run from {start} to {stop} on axis {axis}")
    return replace(x.poly, axes=(*x.axes[:axis], stop - start, *x.axes[axis + 1 :]))


@operation("layout.zeros")
def zeros(config: CkksConfig, *, like: ValueType) -> PolyType:
    if not isinstance(like, PolyType):
        raise StateError(f"expected a polynomial's type, found {like.describe()}")
    return like.poly


def row_span(primes: Primes, part: Primes) -> slice:
    start = primes.index(part[0]) if part and part[0] in primes else 0
    if not part or primes[start : start + len(part)] != part:
        raise StateError(f"expected a run of the operand's {len(primes)} primes, found {part}")
    return slice(start, start + len(part))


def broadcast(*axes: Axes) -> Axes:
    try:
        return bounded(np.broadcast_shapes(*set(axes)))
    except (ValueError, RuntimeError) as error:
        shown = " and ".join(str(list(item)) for item in dict.fromkeys(axes))
        raise StateError(f"batch shapes {shown} do not broadcast") from error


def bounded(axes: Axes) -> Axes:
    try:
        check_axes(axes)
    except ValueError as error:
        raise StateError(f"a value has {error}; found {list(axes)}") from None
    return axes


def parts(b: Builder, x: Ref, axis: int = 0) -> list[Ref]:
    return [select(b, x, axis=axis, index=index) for index in range(x.type.axes[axis])]


def on_rows(b: Builder, x: Ref, primes: Primes) -> Ref:
    return x if x.type.primes == primes else rows(b, x, primes=primes)


def on_batch(b: Builder, x: Ref, batch: Axes) -> Ref:
    return x if x.type.axes[1:] == batch else spread(b, x, batch=batch)
