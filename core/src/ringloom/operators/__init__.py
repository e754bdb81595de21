# Written by tools/generate.py. Change its source, and not this file.
"""`torch.ops.ringloom`, with types. `docs/operators.md` describes the tables."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ringloom.operators.kernels import served_by

__all__ = [
    "ckks_conjugate",
    "ckks_multiply",
    "ckks_multiply_relinearize_rescale",
    "ckks_relinearize",
    "ckks_rescale",
    "ckks_rotate",
    "ckks_rotate_many",
    "rns_add",
    "rns_add_",
    "rns_add_scalars",
    "rns_add_scalars_",
    "rns_automorphism",
    "rns_convert",
    "rns_inverse_ntt",
    "rns_inverse_ntt_",
    "rns_key_product",
    "rns_mod_down",
    "rns_mod_up",
    "rns_multiply",
    "rns_multiply_",
    "rns_multiply_scalars",
    "rns_multiply_scalars_",
    "rns_ntt",
    "rns_ntt_",
    "rns_reduce",
    "rns_subtract",
    "rns_subtract_",
    "rns_sum_products",
    "served_by",
]


def rns_add(x: Tensor, y: Tensor, basis: Tensor) -> Tensor:
    """x + y."""
    result: Tensor = torch.ops.ringloom.rns_add(x, y, basis)
    return result


def rns_add_(x: Tensor, y: Tensor, basis: Tensor) -> None:
    """`rns_add`, with the result in x."""
    torch.ops.ringloom.rns_add_(x, y, basis)


def rns_subtract(x: Tensor, y: Tensor, basis: Tensor) -> Tensor:
    """x - y."""
    result: Tensor = torch.ops.ringloom.rns_subtract(x, y, basis)
    return result


def rns_subtract_(x: Tensor, y: Tensor, basis: Tensor) -> None:
    """`rns_subtract`, with the result in x."""
    torch.ops.ringloom.rns_subtract_(x, y, basis)


def rns_multiply(x: Tensor, y: Tensor, basis: Tensor) -> Tensor:
    """x * y, entry by entry, in the NTT domain."""
    result: Tensor = torch.ops.ringloom.rns_multiply(x, y, basis)
    return result


def rns_multiply_(x: Tensor, y: Tensor, basis: Tensor) -> None:
    """`rns_multiply`, with the result in x."""
    torch.ops.ringloom.rns_multiply_(x, y, basis)


def rns_add_scalars(x: Tensor, basis: Tensor, scalars: Tensor) -> Tensor:
    """Adds `scalars[i][0]` to the first half of row i, and `scalars[i][1]` to its second half."""
    result: Tensor = torch.ops.ringloom.rns_add_scalars(x, basis, scalars)
    return result


def rns_add_scalars_(x: Tensor, basis: Tensor, scalars: Tensor) -> None:
    """`rns_add_scalars`, with the result in x."""
    torch.ops.ringloom.rns_add_scalars_(x, basis, scalars)


def rns_multiply_scalars(x: Tensor, basis: Tensor, scalars: Tensor) -> Tensor:
    """Multiplies the first half of row i by `scalars[i][0]`, and its second by `scalars[i][1]`."""
    result: Tensor = torch.ops.ringloom.rns_multiply_scalars(x, basis, scalars)
    return result


def rns_multiply_scalars_(x: Tensor, basis: Tensor, scalars: Tensor) -> None:
    """`rns_multiply_scalars`, with the result in x."""
    torch.ops.ringloom.rns_multiply_scalars_(x, basis, scalars)


def rns_ntt(x: Tensor, basis: Tensor) -> Tensor:
    """Entry k becomes x(psi^(2 bitreverse(k) + 1)), with psi = `ntt_root(q, N)`."""
    result: Tensor = torch.ops.ringloom.rns_ntt(x, basis)
    return result


def rns_ntt_(x: Tensor, basis: Tensor) -> None:
    """`rns_ntt`, with the result in x."""
    torch.ops.ringloom.rns_ntt_(x, basis)


def rns_inverse_ntt(x: Tensor, basis: Tensor) -> Tensor:
    """Undoes `rns.ntt`."""
    result: Tensor = torch.ops.ringloom.rns_inverse_ntt(x, basis)
    return result


def rns_inverse_ntt_(x: Tensor, basis: Tensor) -> None:
    """`rns_inverse_ntt`, with the result in x."""
    torch.ops.ringloom.rns_inverse_ntt_(x, basis)


def rns_automorphism(x: Tensor, basis: Tensor, element: int) -> Tensor:
    """x(X^element), which in the NTT domain permutes each row."""
    result: Tensor = torch.ops.ringloom.rns_automorphism(x, basis, element)
    return result


def rns_convert(x: Tensor, basis: Tensor, primes: Tensor) -> Tensor:
    """Exact base conversion: the residues on `primes` of the integer in (-M/2, M/2) that x holds.

    M is the product of x's primes, which may also be among `primes`.
    """
    result: Tensor = torch.ops.ringloom.rns_convert(x, basis, primes)
    return result


def rns_reduce(x: Tensor, primes: Tensor) -> Tensor:
    """The residues on `primes` of the sum of word k times 2^(62 k), for any int64 words."""
    result: Tensor = torch.ops.ringloom.rns_reduce(x, primes)
    return result


def rns_sum_products(factors: Sequence[Tensor], basis: Tensor) -> Tensor:
    """x_0 y_0 + x_1 y_1 + ..., given all the x and then all the y."""
    result: Tensor = torch.ops.ringloom.rns_sum_products(factors, basis)
    return result


def rns_mod_up(x: Tensor, basis: Tensor, special: Tensor, digits: Sequence[int]) -> Tensor:
    """Each digit of x, a run of `digits[j]` rows, converted to `special` and all of x's primes.

    The digits form a new first axis.
    """
    result: Tensor = torch.ops.ringloom.rns_mod_up(x, basis, special, digits)
    return result


def rns_key_product(
    raised: Tensor, key: Tensor, basis: Tensor, special: Tensor, digits: Sequence[int]
) -> Tensor:
    """The sum over j of raised digit j times the key's digit j, as `[2, *axes, limb, N]`."""
    result: Tensor = torch.ops.ringloom.rns_key_product(raised, key, basis, special, digits)
    return result


def rns_mod_down(x: Tensor, basis: Tensor, keep: Tensor) -> Tensor:
    """x divided by the product of its primes outside the run `keep`, rounded to nearest.

    The rounding is exact, so one division by P and a rescale's primes equals the two in turn.
    """
    result: Tensor = torch.ops.ringloom.rns_mod_down(x, basis, keep)
    return result


def ckks_multiply(x: Tensor, y: Tensor, basis: Tensor) -> Tensor:
    """(x0 y0, x0 y1 + x1 y0, x1 y1). The scales multiply."""
    result: Tensor = torch.ops.ringloom.ckks_multiply(x, y, basis)
    return result


def ckks_rescale(x: Tensor, basis: Tensor, keep: Tensor) -> Tensor:
    """Divides x and its scale by the last group of primes, rounding to nearest."""
    result: Tensor = torch.ops.ringloom.ckks_rescale(x, basis, keep)
    return result


def ckks_relinearize(
    x: Tensor, key: Tensor, basis: Tensor, special: Tensor, digits: Sequence[int]
) -> Tensor:
    """(x0, x1) + switch(x2), where switch is mod-up, key product and mod-down."""
    result: Tensor = torch.ops.ringloom.ckks_relinearize(x, key, basis, special, digits)
    return result


def ckks_multiply_relinearize_rescale(
    x: Tensor,
    y: Tensor,
    key: Tensor,
    basis: Tensor,
    special: Tensor,
    digits: Sequence[int],
    keep: Tensor,
) -> Tensor:
    """The three steps in turn. A backend may merge the two divisions, as the bits are equal."""
    result: Tensor = torch.ops.ringloom.ckks_multiply_relinearize_rescale(
        x, y, key, basis, special, digits, keep
    )
    return result


def ckks_rotate(
    x: Tensor, key: Tensor, basis: Tensor, special: Tensor, digits: Sequence[int], step: int
) -> Tensor:
    """The automorphism of (x0, 0) + switch(x1) that gives `torch.roll(slots, key.step)`."""
    result: Tensor = torch.ops.ringloom.ckks_rotate(x, key, basis, special, digits, step)
    return result


def ckks_rotate_many(
    x: Tensor,
    keys: Sequence[Tensor],
    basis: Tensor,
    special: Tensor,
    digits: Sequence[int],
    steps: Sequence[int],
) -> list[Tensor]:
    """`ckks.rotate` with each key, bit for bit, sharing one mod-up."""
    result: list[Tensor] = torch.ops.ringloom.ckks_rotate_many(
        x, keys, basis, special, digits, steps
    )
    return result


def ckks_conjugate(
    x: Tensor, key: Tensor, basis: Tensor, special: Tensor, digits: Sequence[int]
) -> Tensor:
    """As `ckks.rotate`, with the automorphism X -> 1/X."""
    result: Tensor = torch.ops.ringloom.ckks_conjugate(x, key, basis, special, digits)
    return result
