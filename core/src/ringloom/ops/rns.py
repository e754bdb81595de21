"""The ten primitives. A backend that has these can run every Program.

Residues are in [0, q) on entry and on exit. Leading axes broadcast as in NumPy.
"""

from dataclasses import replace

from ringloom.config import CkksConfig
from ringloom.config.primes import ntt_root
from ringloom.errors import StateError
from ringloom.ir import Builder, Ref
from ringloom.ir.operation import operation
from ringloom.ops.row_views import broadcast
from ringloom.values.types import Domain, IntegerType, PolyType, Primes

Scalars = tuple[tuple[int, ...], ...]


@operation("rns.add", in_place=True)
def add(config: CkksConfig, x: PolyType, y: PolyType) -> PolyType:
    """x + y."""
    return pointwise(x, y)


@operation("rns.subtract", in_place=True)
def subtract(config: CkksConfig, x: PolyType, y: PolyType) -> PolyType:
    """x - y."""
    return pointwise(x, y)


@operation("rns.multiply", in_place=True)
def multiply(config: CkksConfig, x: PolyType, y: PolyType) -> PolyType:
    """x * y, entry by entry, in the NTT domain."""
    return pointwise(require_domain(x, Domain.NTT), y)


@operation("rns.add_scalars", in_place=True)
def add_scalars(config: CkksConfig, x: PolyType, *, scalars: Scalars) -> PolyType:
    """Adds `scalars[i][0]` to the first half of row i, and `scalars[i][1]` to its second half."""
    return with_scalars(x, scalars)


@operation("rns.multiply_scalars", in_place=True)
def multiply_scalars(config: CkksConfig, x: PolyType, *, scalars: Scalars) -> PolyType:
    """Multiplies the first half of row i by `scalars[i][0]`, and its second by `scalars[i][1]`."""
    return with_scalars(x, scalars)


@operation("rns.ntt", in_place=True)
def ntt(config: CkksConfig, x: PolyType) -> PolyType:
    """Entry k becomes x(psi^(2 bitreverse(k) + 1)), with psi = `ntt_root(q, N)`."""
    return replace(require_domain(x, Domain.COEFFICIENT).poly, domain=Domain.NTT)


@operation("rns.inverse_ntt", in_place=True)
def inverse_ntt(config: CkksConfig, x: PolyType) -> PolyType:
    """Undoes `rns.ntt`."""
    return replace(require_domain(x, Domain.NTT).poly, domain=Domain.COEFFICIENT)


@operation("rns.automorphism")
def automorphism(config: CkksConfig, x: PolyType, *, element: int) -> PolyType:
    """x(X^element), which in the NTT domain permutes each row."""
    if element % 2 == 0 or not 0 < element < 2 * config.N:
        raise StateError(f"expected an odd element below 2N = {2 * config.N}, found {element}")
    return require_domain(x, Domain.NTT).poly


@operation("rns.convert")
def convert(config: CkksConfig, x: PolyType, *, primes: tuple[int, ...]) -> PolyType:
    """Exact base conversion: the residues on `primes` of the integer in (-M/2, M/2) that x holds.

    M is the product of x's primes, which may also be among `primes`.
    """
    return replace(require_domain(x, Domain.COEFFICIENT).poly, primes=known(config, primes))


@operation("rns.reduce")
def reduce(config: CkksConfig, x: IntegerType, *, primes: tuple[int, ...]) -> PolyType:
    """The residues on `primes` of the sum of word k times 2^(62 k), for any int64 words."""
    return PolyType(x.axes, known(config, primes), Domain.COEFFICIENT)


PRIMITIVES = (
    add,
    subtract,
    multiply,
    add_scalars,
    multiply_scalars,
    ntt,
    inverse_ntt,
    automorphism,
    convert,
    reduce,
)


@operation("rns.embedding")
def embedding(config: CkksConfig, x: IntegerType, *, primes: tuple[int, ...]) -> PolyType:
    """`rns.reduce` and then `rns.ntt`."""
    return PolyType(x.axes, known(config, primes), Domain.NTT)


@embedding.expands
def _(b: Builder, x: Ref, *, primes: Primes) -> Ref:
    return ntt(b, reduce(b, x, primes=primes))


def pointwise(*operands: PolyType) -> PolyType:
    first = operands[0]
    for other in operands:
        if (other.primes, other.domain) != (first.primes, first.domain):
            raise StateError(
                f"expected the same primes and domain, found {len(first.primes)} rows in the "
                f"{first.domain} domain and {len(other.primes)} in the {other.domain} domain"
            )
    return replace(first.poly, axes=broadcast(*(operand.axes for operand in operands)))


def require_domain(x: PolyType, domain: Domain) -> PolyType:
    if x.domain != domain:
        raise StateError(f"expected the {domain} domain, found the {x.domain} domain")
    return x


def known(config: CkksConfig, primes: Primes) -> Primes:
    if not primes or len(set(primes) & set(config.moduli)) < len(primes):
        raise StateError(f"expected distinct primes of {config}, found {primes}")
    return primes


def constant(config: CkksConfig, primes: Primes, real: int, imaginary: int = 0) -> Scalars:
    """Return the row scalars of real + imaginary X^(N/2), whose slots all hold that number.

    In the NTT domain X^(N/2) is psi^(N/2) on the first half of a row, and its negative after.
    """
    units = [pow(ntt_root(q, config.N), config.N // 2, q) if imaginary else 0 for q in primes]
    return tuple(
        ((real + imaginary * unit) % q, (real - imaginary * unit) % q)
        for q, unit in zip(primes, units, strict=True)
    )


def times(b: Builder, x: Ref, factor: int) -> Ref:
    return multiply_scalars(b, x, scalars=constant(b.config, x.type.primes, factor))


def permuted(b: Builder, x: Ref, element: int) -> Ref:
    return x if element == 1 else automorphism(b, x, element=element)


def with_scalars(x: PolyType, scalars: Scalars) -> PolyType:
    if len(scalars) != len(x.primes) or not all(
        len(pair) == 2 and min(pair) >= 0 and max(pair) < q
        for pair, q in zip(scalars, x.primes, strict=True)
    ):
        raise StateError(f"expected two residues in [0, q) for each of {len(x.primes)} rows")
    return x.poly
