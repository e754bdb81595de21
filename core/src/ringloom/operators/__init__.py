# Written by tools/generate.py. Change its source, and not this file.
"""Typed functions for the operators in `torch.ops.ringloom`.

The operators run RNS and CKKS arithmetic on bare tensors, and can be traced by `torch.compile`. A
polynomial is a tensor `[*axes, limb, N]` of residues, in the NTT domain unless an operator says
otherwise, and a ciphertext is `[component, *batch, limb, N]`. A tensor carries no primes, depth or
scale, so the caller passes the primes and keeps track of the rest. The arguments `basis`,
`special`, `primes`, `keep` and `scalars` are int64 or int32 tensors on the CPU, wherever the
operands are. `docs/operators.md` has an example.

To read the implementation, start with `schemas.py`, which lists the operators. `kernels.py`
registers and runs them, and `calls.py` gives types to their arguments.
"""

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
    """Return x + y, entry by entry, modulo each limb's prime.

    The operands have the same primes and the same domain, which the result keeps. Their leading
    axes broadcast.

    - `basis`: the prime of each limb of the polynomials, such as `config.primes_at(depth)`.
    """
    result: Tensor = torch.ops.ringloom.rns_add(x, y, basis)
    return result


def rns_add_(x: Tensor, y: Tensor, basis: Tensor) -> None:
    """Overwrite x with the result of `rns_add`, which must have the shape of x.

    - `basis`: the prime of each limb of the polynomials, such as `config.primes_at(depth)`.
    """
    torch.ops.ringloom.rns_add_(x, y, basis)


def rns_subtract(x: Tensor, y: Tensor, basis: Tensor) -> Tensor:
    """Return x - y, entry by entry, modulo each limb's prime.

    The operands have the same primes and the same domain, which the result keeps. Their leading
    axes broadcast.

    - `basis`: the prime of each limb of the polynomials, such as `config.primes_at(depth)`.
    """
    result: Tensor = torch.ops.ringloom.rns_subtract(x, y, basis)
    return result


def rns_subtract_(x: Tensor, y: Tensor, basis: Tensor) -> None:
    """Overwrite x with the result of `rns_subtract`, which must have the shape of x.

    - `basis`: the prime of each limb of the polynomials, such as `config.primes_at(depth)`.
    """
    torch.ops.ringloom.rns_subtract_(x, y, basis)


def rns_multiply(x: Tensor, y: Tensor, basis: Tensor) -> Tensor:
    """Return the product of the polynomials x and y, computed entry by entry in the NTT domain.

    The operands have the same primes, which the result keeps. Their leading axes broadcast.

    - `basis`: the prime of each limb of the polynomials, such as `config.primes_at(depth)`.
    """
    result: Tensor = torch.ops.ringloom.rns_multiply(x, y, basis)
    return result


def rns_multiply_(x: Tensor, y: Tensor, basis: Tensor) -> None:
    """Overwrite x with the result of `rns_multiply`, which must have the shape of x.

    - `basis`: the prime of each limb of the polynomials, such as `config.primes_at(depth)`.
    """
    torch.ops.ringloom.rns_multiply_(x, y, basis)


def rns_add_scalars(x: Tensor, basis: Tensor, scalars: Tensor) -> Tensor:
    """Return x with a constant added to each half of each limb.

    `scalars[i][0]` is added to the first N/2 entries of limb i, and `scalars[i][1]` to the last
    N/2. In the NTT domain, such pairs can express any complex constant. The result has the shape,
    primes and domain of x.

    - `basis`: the prime of each limb of the polynomials, such as `config.primes_at(depth)`.
    - `scalars`: `[limb, 2]`, with a residue for each half of each limb.
    """
    result: Tensor = torch.ops.ringloom.rns_add_scalars(x, basis, scalars)
    return result


def rns_add_scalars_(x: Tensor, basis: Tensor, scalars: Tensor) -> None:
    """Overwrite x with the result of `rns_add_scalars`, which must have the shape of x.

    - `basis`: the prime of each limb of the polynomials, such as `config.primes_at(depth)`.
    - `scalars`: `[limb, 2]`, with a residue for each half of each limb.
    """
    torch.ops.ringloom.rns_add_scalars_(x, basis, scalars)


def rns_multiply_scalars(x: Tensor, basis: Tensor, scalars: Tensor) -> Tensor:
    """Return x with each half of each limb multiplied by a constant.

    `scalars[i][0]` multiplies the first N/2 entries of limb i, and `scalars[i][1]` the last N/2. In
    the NTT domain, such pairs can express any complex constant. The result has the shape, primes
    and domain of x.

    - `basis`: the prime of each limb of the polynomials, such as `config.primes_at(depth)`.
    - `scalars`: `[limb, 2]`, with a residue for each half of each limb.
    """
    result: Tensor = torch.ops.ringloom.rns_multiply_scalars(x, basis, scalars)
    return result


def rns_multiply_scalars_(x: Tensor, basis: Tensor, scalars: Tensor) -> None:
    """Overwrite x with the result of `rns_multiply_scalars`, which must have the shape of x.

    - `basis`: the prime of each limb of the polynomials, such as `config.primes_at(depth)`.
    - `scalars`: `[limb, 2]`, with a residue for each half of each limb.
    """
    torch.ops.ringloom.rns_multiply_scalars_(x, basis, scalars)


def rns_ntt(x: Tensor, basis: Tensor) -> Tensor:
    """Return x, which is in the coefficient domain, transformed into the NTT domain.

    Entry k of the limb with prime q becomes the value of the polynomial at
    psi^(2 bitreverse(k) + 1), where psi is the primitive 2N-th root of unity `ntt_root(q, N)`.

    - `basis`: the prime of each limb of the polynomials, such as `config.primes_at(depth)`.
    """
    result: Tensor = torch.ops.ringloom.rns_ntt(x, basis)
    return result


def rns_ntt_(x: Tensor, basis: Tensor) -> None:
    """Overwrite x with the result of `rns_ntt`, which must have the shape of x.

    - `basis`: the prime of each limb of the polynomials, such as `config.primes_at(depth)`.
    """
    torch.ops.ringloom.rns_ntt_(x, basis)


def rns_inverse_ntt(x: Tensor, basis: Tensor) -> Tensor:
    """Return x, which is in the NTT domain, transformed back into the coefficient domain.

    - `basis`: the prime of each limb of the polynomials, such as `config.primes_at(depth)`.
    """
    result: Tensor = torch.ops.ringloom.rns_inverse_ntt(x, basis)
    return result


def rns_inverse_ntt_(x: Tensor, basis: Tensor) -> None:
    """Overwrite x with the result of `rns_inverse_ntt`, which must have the shape of x.

    - `basis`: the prime of each limb of the polynomials, such as `config.primes_at(depth)`.
    """
    torch.ops.ringloom.rns_inverse_ntt_(x, basis)


def rns_automorphism(x: Tensor, basis: Tensor, element: int) -> Tensor:
    """Return the polynomial x(X^element), for an odd Galois element below 2N.

    Both x and the result are in the NTT domain, where this permutes the entries of each limb.

    - `basis`: the prime of each limb of the polynomials, such as `config.primes_at(depth)`.
    """
    result: Tensor = torch.ops.ringloom.rns_automorphism(x, basis, element)
    return result


def rns_convert(x: Tensor, basis: Tensor, primes: Tensor) -> Tensor:
    """Return x converted exactly to the RNS basis `primes`, in the coefficient domain.

    Each coefficient of x is read as the integer in (-M/2, M/2) that has its residues, where M is
    the product of x's primes. The result holds that integer modulo each of `primes`, which may
    include primes of x.

    - `basis`: the prime of each limb of the polynomials, such as `config.primes_at(depth)`.
    - `primes`: the prime of each limb of the result.
    """
    result: Tensor = torch.ops.ringloom.rns_convert(x, basis, primes)
    return result


def rns_reduce(x: Tensor, primes: Tensor) -> Tensor:
    """Return the residues of the integer polynomial x modulo `primes`, in the coefficient domain.

    x is an int64 tensor `[*axes, word, N]` of any values. Each coefficient is the sum over k of its
    signed word k times 2^(62 k). The result is `[*axes, len(primes), N]`.

    - `primes`: the prime of each limb of the result.
    """
    result: Tensor = torch.ops.ringloom.rns_reduce(x, primes)
    return result


def rns_sum_products(factors: Sequence[Tensor], basis: Tensor) -> Tensor:
    """Return x_0 y_0 + x_1 y_1 + ..., where `factors` lists all the x_i and then all the y_i.

    All are polynomials on the same primes in the NTT domain, as is the result. Their leading axes
    broadcast.

    - `basis`: the prime of each limb of the polynomials, such as `config.primes_at(depth)`.
    """
    result: Tensor = torch.ops.ringloom.rns_sum_products(factors, basis)
    return result


def rns_mod_up(x: Tensor, basis: Tensor, special: Tensor, digits: Sequence[int]) -> Tensor:
    """Return the digits of x, each extended to the primes `special` followed by all of x's primes.

    This is the first step of a key switch. Digit j is x modulo the next `digits[j]` of its primes,
    as a centred integer, and `digits` may cover more primes than x has. x is `[*axes, limb, N]` and
    the result is `[digit, *axes, limb, N]`, both in the NTT domain.

    - `basis`: the prime of each limb of the polynomials, such as `config.primes_at(depth)`.
    - `special`: the special primes of the key switch, `config.p_moduli`.
    - `digits`: the number of primes in each digit of the key switch, `config.digits`.
    """
    result: Tensor = torch.ops.ringloom.rns_mod_up(x, basis, special, digits)
    return result


def rns_key_product(
    raised: Tensor, key: Tensor, basis: Tensor, special: Tensor, digits: Sequence[int]
) -> Tensor:
    """Return the inner product of the digits `raised`, which come from a mod-up, with a key.

    This is the second step of a key switch: the sum over j of digit j times the key's pair of
    polynomials for digit j. `raised` is `[digit, *axes, limb, N]` and the result is
    `[2, *axes, limb, N]`, both modulo QP and in the NTT domain.

    - `raised`: the result of `rns_mod_up`, on the primes of `special` and then those of `basis`.
    - `key`: the data of the evaluation key, `[2, digit, limb, N]`. A key that was made for an
      earlier depth serves too.
    - `basis`: the prime of each limb of the polynomials, such as `config.primes_at(depth)`.
    - `special`: the special primes of the key switch, `config.p_moduli`.
    - `digits`: the number of primes in each digit of the key switch, `config.digits`.
    """
    result: Tensor = torch.ops.ringloom.rns_key_product(raised, key, basis, special, digits)
    return result


def rns_mod_down(x: Tensor, basis: Tensor, keep: Tensor) -> Tensor:
    """Return x divided by the product of its primes outside `keep`, rounded to nearest.

    `keep` lists consecutive primes of x. The result is on those primes, in the domain of x. This is
    the last step of a key switch, and also a rescale. The rounding is exact, so one division by
    both the special primes and a rescale's primes gives the same bits as the two divisions in turn.

    - `basis`: the prime of each limb of the polynomials, such as `config.primes_at(depth)`.
    - `keep`: the consecutive primes of `basis` that the result keeps. For a rescale, they are the
      first ones.
    """
    result: Tensor = torch.ops.ringloom.rns_mod_down(x, basis, keep)
    return result


def ckks_multiply(x: Tensor, y: Tensor, basis: Tensor) -> Tensor:
    """Return the three-component product (x0 y0, x0 y1 + x1 y0, x1 y1) of two ciphertexts.

    The operands (x0, x1) and (y0, y1) are at the same depth, which the result keeps. Its scale is
    the product of their scales. It is neither relinearized nor rescaled.

    - `basis`: the prime of each limb of the polynomials, such as `config.primes_at(depth)`.
    """
    result: Tensor = torch.ops.ringloom.ckks_multiply(x, y, basis)
    return result


def ckks_rescale(x: Tensor, basis: Tensor, keep: Tensor) -> Tensor:
    """Return the ciphertext x divided by its last group of primes, rounded to nearest.

    The result is one depth later, so it lacks those primes, and its scale is divided by their
    product.

    - `basis`: the prime of each limb of the polynomials, such as `config.primes_at(depth)`.
    - `keep`: the consecutive primes of `basis` that the result keeps. For a rescale, they are the
      first ones.
    """
    result: Tensor = torch.ops.ringloom.ckks_rescale(x, basis, keep)
    return result


def ckks_relinearize(
    x: Tensor, key: Tensor, basis: Tensor, special: Tensor, digits: Sequence[int]
) -> Tensor:
    """Return the two-component ciphertext (x0, x1) + switch(x2), for a product x = (x0, x1, x2).

    switch is the key switch with the relinearization key: mod-up, key product and mod-down. The
    result has the depth and the scale of x.

    - `key`: the data of the evaluation key, `[2, digit, limb, N]`. A key that was made for an
      earlier depth serves too.
    - `basis`: the prime of each limb of the polynomials, such as `config.primes_at(depth)`.
    - `special`: the special primes of the key switch, `config.p_moduli`.
    - `digits`: the number of primes in each digit of the key switch, `config.digits`.
    """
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
    """Return the product of the ciphertexts x and y, relinearized and then rescaled.

    The result has two components and is one depth later. Its scale is the product of the operands'
    scales, divided by the primes that the rescale removes. A backend may merge the key switch's
    division with the rescale's, since that gives the same bits.

    - `key`: the data of the evaluation key, `[2, digit, limb, N]`. A key that was made for an
      earlier depth serves too.
    - `basis`: the prime of each limb of the polynomials, such as `config.primes_at(depth)`.
    - `special`: the special primes of the key switch, `config.p_moduli`.
    - `digits`: the number of primes in each digit of the key switch, `config.digits`.
    - `keep`: the consecutive primes of `basis` that the result keeps. For a rescale, they are the
      first ones.
    """
    result: Tensor = torch.ops.ringloom.ckks_multiply_relinearize_rescale(
        x, y, key, basis, special, digits, keep
    )
    return result


def ckks_rotate(
    x: Tensor, key: Tensor, basis: Tensor, special: Tensor, digits: Sequence[int], step: int
) -> Tensor:
    """Return the ciphertext x with its slots rotated by the key's step, as `torch.roll` would.

    For x = (x0, x1), it applies the automorphism X -> X^(5^-step) to (x0, 0) + switch(x1), where
    switch is the key switch with `key`. The result has the depth and the scale of x.

    - `key`: the data of the evaluation key, `[2, digit, limb, N]`. A key that was made for an
      earlier depth serves too.
    - `basis`: the prime of each limb of the polynomials, such as `config.primes_at(depth)`.
    - `special`: the special primes of the key switch, `config.p_moduli`.
    - `digits`: the number of primes in each digit of the key switch, `config.digits`.
    - `step`: the rotation step that `key` was made for.
    """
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
    """Return a list with one rotation of the ciphertext x for each key.

    The rotations are hoisted, which means that they share one mod-up of x. Each has the same bits
    as a single rotation with its key.

    - `keys`: the data of each rotation key, `[2, digit, limb, N]`.
    - `basis`: the prime of each limb of the polynomials, such as `config.primes_at(depth)`.
    - `special`: the special primes of the key switch, `config.p_moduli`.
    - `digits`: the number of primes in each digit of the key switch, `config.digits`.
    - `steps`: the rotation step that each key was made for.
    """
    result: list[Tensor] = torch.ops.ringloom.ckks_rotate_many(
        x, keys, basis, special, digits, steps
    )
    return result


def ckks_conjugate(
    x: Tensor, key: Tensor, basis: Tensor, special: Tensor, digits: Sequence[int]
) -> Tensor:
    """Return the ciphertext x with every slot replaced by its complex conjugate.

    For x = (x0, x1), it applies the automorphism X -> 1/X to (x0, 0) + switch(x1), where switch is
    the key switch with `key`. The result has the depth and the scale of x.

    - `key`: the data of the evaluation key, `[2, digit, limb, N]`. A key that was made for an
      earlier depth serves too.
    - `basis`: the prime of each limb of the polynomials, such as `config.primes_at(depth)`.
    - `special`: the special primes of the key switch, `config.p_moduli`.
    - `digits`: the number of primes in each digit of the key switch, `config.digits`.
    """
    result: Tensor = torch.ops.ringloom.ckks_conjugate(x, key, basis, special, digits)
    return result
