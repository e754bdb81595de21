"""The ten primitive operations on polynomials in the residue number system (RNS).

Every other operation on polynomials expands into these and the rearrangements in `row_views.py`, so
a backend that implements them can run every Program.

A polynomial is a tensor `[*axes, limb, N]`, whose limb i (also called row i) holds N residues
modulo its prime q_i. The residues of operands and results are in [0, q_i), and leading axes
broadcast as in NumPy. After the primitives come `rns.embedding`, which combines two of them, and
the checks and shorthands that other operations share.
"""

from dataclasses import replace

from ringloom.config import CkksConfig
from ringloom.config.primes import ntt_root
from ringloom.errors import StateError
from ringloom.ir import Builder, Ref
from ringloom.ir.operation import operation
from ringloom.ops.row_views import broadcast
from ringloom.values.types import Domain, IntegerType, PolyType, Primes

# A pair of residues for each limb: one for the first N/2 entries, and one for the last N/2.
Scalars = tuple[tuple[int, ...], ...]


@operation("rns.add", in_place=True)
def add(config: CkksConfig, x: PolyType, y: PolyType) -> PolyType:
    """Return x + y, entry by entry, modulo each limb's prime.

    The operands have the same primes and the same domain, which the result keeps. Their leading
    axes broadcast.
    """
    return pointwise_type(x, y)


@operation("rns.subtract", in_place=True)
def subtract(config: CkksConfig, x: PolyType, y: PolyType) -> PolyType:
    """Return x - y, entry by entry, modulo each limb's prime.

    The operands have the same primes and the same domain, which the result keeps. Their leading
    axes broadcast.
    """
    return pointwise_type(x, y)


@operation("rns.multiply", in_place=True)
def multiply(config: CkksConfig, x: PolyType, y: PolyType) -> PolyType:
    """Return the product of the polynomials x and y, computed entry by entry in the NTT domain.

    The operands have the same primes, which the result keeps. Their leading axes broadcast.
    """
    return pointwise_type(require_domain(x, Domain.NTT), y)


@operation("rns.add_scalars", in_place=True)
def add_scalars(config: CkksConfig, x: PolyType, *, scalars: Scalars) -> PolyType:
    """Return x with a constant added to each half of each limb.

    `scalars[i][0]` is added to the first N/2 entries of limb i, and `scalars[i][1]` to the last
    N/2. In the NTT domain, such pairs can express any complex constant. The result has the shape,
    primes and domain of x.
    """
    return require_row_scalars(x, scalars)


@operation("rns.multiply_scalars", in_place=True)
def multiply_scalars(config: CkksConfig, x: PolyType, *, scalars: Scalars) -> PolyType:
    """Return x with each half of each limb multiplied by a constant.

    `scalars[i][0]` multiplies the first N/2 entries of limb i, and `scalars[i][1]` the last N/2. In
    the NTT domain, such pairs can express any complex constant. The result has the shape, primes
    and domain of x.
    """
    return require_row_scalars(x, scalars)


@operation("rns.ntt", in_place=True)
def ntt(config: CkksConfig, x: PolyType) -> PolyType:
    """Return x, which is in the coefficient domain, transformed into the NTT domain.

    Entry k of the limb with prime q becomes the value of the polynomial at
    psi^(2 bitreverse(k) + 1), where psi is the primitive 2N-th root of unity `ntt_root(q, N)`.
    """
    return replace(require_domain(x, Domain.COEFFICIENT).poly, domain=Domain.NTT)


@operation("rns.inverse_ntt", in_place=True)
def inverse_ntt(config: CkksConfig, x: PolyType) -> PolyType:
    """Return x, which is in the NTT domain, transformed back into the coefficient domain."""
    return replace(require_domain(x, Domain.NTT).poly, domain=Domain.COEFFICIENT)


@operation("rns.automorphism")
def automorphism(config: CkksConfig, x: PolyType, *, element: int) -> PolyType:
    """Return the polynomial x(X^element), for an odd Galois element below 2N.

    Both x and the result are in the NTT domain, where this permutes the entries of each limb.
    """
    if element % 2 == 0 or not 0 < element < 2 * config.N:
        raise StateError(
            f"expected an odd element below 2N = {2 * config.N} and above 0, found {element}"
        )
    return require_domain(x, Domain.NTT).poly


@operation("rns.convert")
def convert(config: CkksConfig, x: PolyType, *, primes: tuple[int, ...]) -> PolyType:
    """Return x converted exactly to the RNS basis `primes`, in the coefficient domain.

    Each coefficient of x is read as the integer in (-M/2, M/2) that has its residues, where M is
    the product of x's primes. The result holds that integer modulo each of `primes`, which may
    include primes of x.
    """
    return replace(
        require_domain(x, Domain.COEFFICIENT).poly, primes=require_known_primes(config, primes)
    )


@operation("rns.reduce")
def reduce(config: CkksConfig, x: IntegerType, *, primes: tuple[int, ...]) -> PolyType:
    """Return the residues of the integer polynomial x modulo `primes`, in the coefficient domain.

    x is an int64 tensor `[*axes, word, N]` of any values. Each coefficient is the sum over k of its
    signed word k times 2^(62 k). The result is `[*axes, len(primes), N]`.
    """
    return PolyType(x.axes, require_known_primes(config, primes), Domain.COEFFICIENT)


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
    """Return the integer polynomial x modulo `primes`, in the NTT domain.

    This is `rns.reduce` followed by `rns.ntt`.
    """
    return PolyType(x.axes, require_known_primes(config, primes), Domain.NTT)


@embedding.expands
def _(b: Builder, x: Ref, *, primes: Primes) -> Ref:
    return ntt(b, reduce(b, x, primes=primes))


def pointwise_type(*operands: PolyType) -> PolyType:
    """Return the type of an entrywise result, for operands with equal primes and domains."""
    first = operands[0]
    for other in operands:
        if other.primes != first.primes:
            raise StateError(
                f"expected operands on the same primes, found {first.primes} and {other.primes}"
            )
        if other.domain != first.domain:
            raise StateError(
                f"expected operands in the same domain, found the {first.domain} domain and the "
                f"{other.domain} domain"
            )
    return replace(first.poly, axes=broadcast(*(operand.axes for operand in operands)))


def require_domain(x: PolyType, domain: Domain) -> PolyType:
    if x.domain != domain:
        raise StateError(f"expected the {domain} domain, found the {x.domain} domain")
    return x


def require_known_primes(config: CkksConfig, primes: Primes) -> Primes:
    """Return `primes`, after checking that they are one or more distinct primes of `config`."""
    if not primes or len(set(primes) & set(config.moduli)) < len(primes):
        raise StateError(f"expected one or more distinct primes of {config}, found {primes}")
    return primes


def constant(config: CkksConfig, primes: Primes, real: int, imaginary: int = 0) -> Scalars:
    """Return the `Scalars` that stand for the complex integer `real` + i `imaginary`.

    They are the NTT of the polynomial `real` + `imaginary` X^(N/2), which has that number in every
    slot. In the NTT domain, X^(N/2) equals psi^(N/2) on the first half of a limb and -psi^(N/2) on
    the second half, where psi is the root of unity that `rns.ntt` uses.
    """
    units = [pow(ntt_root(q, config.N), config.N // 2, q) if imaginary else 0 for q in primes]
    return tuple(
        ((real + imaginary * unit) % q, (real - imaginary * unit) % q)
        for q, unit in zip(primes, units, strict=True)
    )


def times(b: Builder, x: Ref, factor: int) -> Ref:
    """Emit x multiplied by the integer `factor`."""
    return multiply_scalars(b, x, scalars=constant(b.config, x.type.primes, factor))


def apply_automorphism(b: Builder, x: Ref, element: int) -> Ref:
    """Emit x(X^element), or return x itself if `element` is 1."""
    return x if element == 1 else automorphism(b, x, element=element)


def require_row_scalars(x: PolyType, scalars: Scalars) -> PolyType:
    """Return `x.poly`, after checking that `scalars` has two residues for each prime of x."""
    if len(scalars) != len(x.primes):
        raise StateError(
            f"expected two residues for each of {len(x.primes)} rows, found {len(scalars)} pairs"
        )
    for pair, q in zip(scalars, x.primes, strict=True):
        if len(pair) != 2 or min(pair) < 0 or max(pair) >= q:
            raise StateError(f"expected two residues in [0, {q}), found {pair}")
    return x.poly
