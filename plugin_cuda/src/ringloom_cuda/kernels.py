"""The GPU launches of each operation for which the CUDA engine has a kernel.

`LAUNCHES`, at the end, maps an operation's name to a function that is called once, at link time.
That function builds the constant tables. It returns a closure that allocates any scratch tensors
and launches the GPU kernels, or a `Decline` if it does not support the request. The closure
receives a `LaunchContext`, and then the operands and the results, in the order of the operation's
definition in `ringloom.ops`. A function with no docstring launches the operation that `LAUNCHES`
maps to it, exactly as `ringloom.ops` defines that operation.

`native/launches.hpp` documents the arguments of each `link.native` call. `steps.py` explains the
two meanings of "run": a part of a row in an NTT, and a group of primes in a base conversion.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ringloom.plugin import Decline, Domain, SwitchingKeyType
from ringloom_cuda.steps import (
    IDENTITY,
    Conversion,
    Division,
    Embedding,
    InverseRuns,
    KeySwitch,
    LaunchContext,
    LinkContext,
    ModUp,
    Quotient,
    inverses,
    scratch,
)
from ringloom_cuda.tables import Primes

# The closure that launches one operation, as `launches(context, *operands, *results)`.
Launches = Callable[..., object]


def _add(subtract: bool, link: LinkContext) -> Launches:
    rows = link.rows(link.result_primes)
    return lambda context, x, y, out: link.native.add(context, rows, x, y, subtract, out)


def _scalars(multiply: bool, link: LinkContext) -> Launches:
    rows, values = link.rows(link.result_primes), link.request.attributes["scalars"]
    scalars = link.constants(link.result_primes, values) if multiply else link.residues(values)
    return lambda context, x, out: link.native.apply_scalars(
        context, rows, x, scalars, multiply, out
    )


def _ntt(link: LinkContext) -> Launches:
    rows, roots = link.rows(link.result_primes), link.roots()

    def launches(context: LaunchContext, x: Tensor, out: Tensor) -> None:
        if link.has_columns:
            link.native.ntt_columns(context, rows, roots, x, False, out)
            x = out
        link.native.ntt_runs(context, rows, roots, x, None, IDENTITY, False, out)

    return launches


def _inverse_ntt(link: LinkContext) -> Launches:
    begin_inverse_ntt = InverseRuns(link, link.result_primes, link.result_primes)
    rows = link.rows(link.result_primes)
    roots = link.roots()

    def launches(context: LaunchContext, x: Tensor, out: Tensor) -> None:
        begin_inverse_ntt(context, x, out)
        if link.has_columns:
            link.native.ntt_columns(context, rows, roots, out, True, out)

    return launches


def _automorphism(link: LinkContext) -> Launches:
    rows, element = link.rows(link.result_primes), link.request.attributes["element"]
    return lambda context, x, out: link.native.automorphism(context, rows, x, element, out)


def _convert(link: LinkContext, to_digits: bool = False) -> Launches:
    """Launch a base conversion or, with `to_digits`, find the mixed-radix digits."""
    runs = (link.request.operands[0].primes,)
    divisor = None if to_digits else 1
    conversion = Conversion(link, runs, link.result_primes, divisor, from_ntt=False, to_ntt=False)
    return lambda context, x, out: conversion(context, x, out[None])


def _reduce(link: LinkContext) -> Launches:
    rows = link.rows(link.result_primes)
    weights = link.word_weights(link.result_primes, link.request.operands[0].words)
    return lambda context, x, out: link.native.reduce(context, rows, x, weights, out)


def _sum_products(link: LinkContext) -> Launches:
    rows, count = link.rows(link.result_primes), len(link.request.operands) // 2
    return lambda context, *xs: link.native.sum_products(
        context, rows, xs[:count], xs[count:-1], None, xs[-1]
    )


def _sum_plaintext_products(link: LinkContext) -> Launches:
    launches, count = _sum_products(link), len(link.request.operands) // 2
    return lambda context, *xs: launches(
        context, *(_with_batch_axes(x, xs[-1]) for x in xs[:count]), *xs[count:]
    )


def _multiply(link: LinkContext) -> Launches:
    rows = link.rows(link.request.operands[0].primes)
    return lambda context, x, y, out: link.native.tensor_product(context, rows, [x], [y], None, out)


def _sum_tensor_products(link: LinkContext) -> Launches:
    rows, addends = link.rows(link.result_primes), link.request.attributes["addends"]

    def launches(context: LaunchContext, *tensors: Tensor) -> None:
        addend = tensors[0] if addends else None
        factors = tensors[addends:-1]
        link.native.tensor_product(context, rows, *_halves(factors), addend, tensors[-1])

    return launches


def _mod_down(link: LinkContext) -> Launches | Decline:
    """Launch a mod-down or a rescale."""
    x = link.request.operands[0]
    if x.domain != Domain.NTT:
        return Decline("in the coefficient domain there is no NTT to fuse")
    return Division(link, x.primes, link.result_primes)


def _relinearize(link: LinkContext) -> Launches:
    x_type, *_, key_type = link.request.operands
    return KeySwitch(link, x_type.primes, key_type).relinearize


def _multiply_relinearize_rescale(link: LinkContext) -> Launches:
    multiply, relinearize = _multiply(link), _relinearize(link)

    def launches(context: LaunchContext, x: Tensor, y: Tensor, key: Tensor, out: Tensor) -> None:
        product = scratch(out, (3, *out.shape[1:-2]), x.shape[-2])
        multiply(context, x, y, product)
        relinearize(context, product, key, out)

    return launches


def _rotate(link: LinkContext) -> Launches:
    """Launch one key switch and automorphism for each key, all from the same raised digits."""
    x_type, *keys = link.request.operands
    key_switch = KeySwitch(link, x_type.primes, keys[-1])
    inverse_elements = [
        link.inverse_element(key.galois_element(link.request.config)) for key in keys
    ]

    def launches(context: LaunchContext, x: Tensor, *rest: Tensor) -> None:
        x0, x1 = x.unbind()
        keys, outs = _halves(rest)
        key_switch(context, x1, [x0], keys, inverse_elements, outs)

    return launches


def _rotation_digits(link: LinkContext) -> Launches:
    """Launch the mod-up of component 1. In the raised digits, each row of Q is divided by P."""
    primes, config = link.request.operands[0].primes, link.request.config
    any_key = SwitchingKeyType.of(config, link.request.operands[0].depth)
    special_product = math.prod(any_key.special_primes_for(config, primes))
    modulus = math.prod(primes)
    # This divisor is 1 modulo the special primes and P modulo Q, so it divides only the rows of Q.
    divisor = 1 + special_product * (
        (special_product - 1) * pow(special_product, -1, modulus) % modulus
    )
    runs, skipped_product = any_key.runs(primes), math.prod(any_key.skipped_primes(config, primes))
    conversion = Conversion(link, runs, link.result_primes, divisor, from_ntt=True, to_ntt=True)
    begin_inverse_ntt = InverseRuns(link, primes, primes, skipped_product)
    rows, roots = link.rows(link.result_primes), link.roots()

    def launches(context: LaunchContext, x: Tensor, out: Tensor) -> None:
        conversion(context, begin_inverse_ntt(context, x[1]), out)
        link.native.ntt_runs(context, rows, roots, out, None, IDENTITY, False, out)

    return launches


def _rotate_with_digits(link: LinkContext) -> Launches:
    """Launch a rotation from the digits that `_rotation_digits` made.

    The digits' rows of Q are divided by P already, so the key product on those rows is not divided
    again.
    """
    key_type, roots, config = link.request.operands[-1], link.roots(), link.request.config
    special_primes = key_type.special_primes_for(config, link.result_primes)
    skipped_count = len(key_type.skipped_primes(config, link.result_primes))
    inverse_element = link.inverse_element(key_type.galois_element(config))
    dropped_rows = link.rows(special_primes, last_factors=inverses(link.degree, special_primes))
    kept_rows = link.rows(
        link.result_primes,
        sources=range(len(special_primes), len(special_primes) + len(link.result_primes)),
    )
    remainder = Conversion(
        link,
        (special_primes,),
        link.result_primes,
        -math.prod(special_primes),
        from_ntt=True,
        to_ntt=True,
    )

    def launches(
        context: LaunchContext, x: Tensor, digits: Tensor, key: Tensor, out: Tensor
    ) -> None:
        operands = roots, digits, True, None, key[:, :, skipped_count:], [x[0]]
        dropped = scratch(out, out.shape[:-2], len(special_primes))
        link.native.key_product(context, dropped_rows, *operands, None, True, IDENTITY, dropped)
        correction = remainder(context, dropped)[0]
        link.native.key_product(
            context, kept_rows, *operands, correction, False, inverse_element, out
        )

    return launches


def _multiply_add(link: LinkContext) -> Launches:
    """Launch an addend plus a sum of ciphertext products, relinearized and rescaled once."""
    key_type, addend_type, *_ = link.request.operands
    key_switch, rows = KeySwitch(link, addend_type.primes, key_type), link.rows(addend_type.primes)

    def launches(context: LaunchContext, key: Tensor, addend: Tensor, *rest: Tensor) -> None:
        product = scratch(addend, (3, *addend.shape[1:-2]), addend.shape[-2])
        link.native.tensor_product(context, rows, *_halves(rest[:-1]), addend, product)
        key_switch.relinearize(context, product, key, rest[-1])

    return launches


def _combine(link: LinkContext) -> Launches:
    """Launch a sum of operands times per-row weights, plus a constant on component 0.

    An operand whose weights are all zero is not read.
    """
    rows = link.rows(link.result_primes)
    constant = link.residues(link.request.attributes["constant"])
    scalars, size = link.request.attributes["weights"], len(link.result_primes)
    is_used = [
        any(map(any, scalars[start : start + size])) for start in range(0, len(scalars), size)
    ]
    weights = list(itertools.compress(link.residues(scalars).view(-1, size, 2), is_used))
    return lambda context, *xs: link.native.sum_products(
        context, rows, list(itertools.compress(xs, is_used)), weights, constant, xs[-1]
    )


def _hoisted_sums(link: LinkContext) -> Launches:
    """Launch the inner sums of a linear transform, after the mod-up if there are keys.

    An inner sum adds up diagonals times baby steps, which are rotations of x with no mod-down.
    """
    x_type, _, *keys = link.request.operands
    config, count = link.request.config, len(keys)
    mod_up = ModUp(link, x_type.primes, keys[0]) if keys else None
    factors = [math.prod(config.special_primes_for(x_type.primes))] * len(link.result_primes)
    rows = link.rows(link.result_primes, factors, digits=mod_up.digits if mod_up else ())
    elements = [key.galois_element(config) for key in keys]
    choices = _diagonal_choices(link, count)

    def launches(context: LaunchContext, x: Tensor, diagonals: Tensor, *rest: Tensor) -> None:
        raised = mod_up(context, x[1], finish=True) if mod_up else None
        key_rows = list(map(mod_up.rows_of, rest[:count])) if mod_up else []
        baby_steps = key_rows, elements, diagonals, choices
        link.native.hoisted_sums(context, rows, raised, x, *baby_steps, rest[count:])

    return launches


def _hoisted_rows(link: LinkContext) -> Launches:
    """Launch the sums of `_hoisted_sums` on a subset of the rows, given the raised digits."""
    rows = link.rows(link.result_primes, _factors(link))
    elements = link.request.attributes["elements"]
    count, results = len(elements), len(link.request.results)
    choices = _diagonal_choices(link, count)

    def launches(context: LaunchContext, diagonals: Tensor, raised: Tensor, *rest: Tensor) -> None:
        # `rest` has the keys, then x unless the subset has no row of Q, and then the results.
        x = rest[count] if len(rest) > count + results else None
        baby_steps = rest[:count], elements, diagonals, choices
        link.native.hoisted_sums(context, rows, raised, x, *baby_steps, rest[-results:])

    return launches


def _diagonal_choices(link: LinkContext, key_count: int) -> list[list[int]]:
    """Return, as `[baby step][sum]`, the index of the diagonal that multiplies that baby step.

    The index is -1 where the sum lacks the baby step. There is one baby step for each key, and a
    last one for the unrotated x, which the attribute `terms` names as key -1.
    """
    choices = [[-1] * len(link.request.results) for _ in range(key_count + 1)]
    for diagonal, (number, key) in enumerate(link.request.attributes["terms"]):
        choices[key][number] = diagonal
    return choices


def _raised_rotate(link: LinkContext) -> Launches:
    """Launch a rotation over QP, with no mod-down.

    It adds (x0, 0) to the key product of x1, and then applies the automorphism to the sum.
    """
    _, x_type, key_type = link.request.operands
    mod_up, roots = ModUp(link, x_type.primes, key_type), link.roots()
    rows = link.rows(link.result_primes, digits=mod_up.digits)
    inverse_element = link.inverse_element(key_type.galois_element(link.request.config))

    def launches(context: LaunchContext, x0: Tensor, x1: Tensor, key: Tensor, out: Tensor) -> None:
        raised, key = mod_up(context, x1, finish=False), mod_up.rows_of(key)
        link.native.key_product(
            context, rows, roots, raised, False, x1, key, [x0], None, False, inverse_element, out
        )

    return launches


def _extend(link: LinkContext) -> Launches:
    """Launch a mod-up of x, which is in the coefficient domain.

    Each digit is extended to the result's primes, which need not be all of QP, and is returned in
    the NTT domain.
    """
    conversion = _digits_of_coefficients(link)
    rows = link.rows(link.result_primes)
    roots = link.roots()

    def launches(context: LaunchContext, x: Tensor, out: Tensor) -> None:
        conversion(context, x, out)
        link.native.ntt_runs(context, rows, roots, out, None, IDENTITY, False, out)

    return launches


def _switch_rows(link: LinkContext) -> Launches:
    """Launch a key switch with no mod-down, on a subset of the rows, of x given as coefficients.

    That is the mod-up, the key product plus any addends, and then an automorphism.
    """
    conversion, rows = _digits_of_coefficients(link), link.rows(link.result_primes, _factors(link))
    roots, inverse_element = link.roots(), link.inverse_element(link.request.attributes["element"])

    def launches(context: LaunchContext, x: Tensor, key: Tensor, *rest: Tensor) -> None:
        operands = conversion(context, x), False, None, key, rest[:-1]
        link.native.key_product(
            context, rows, roots, *operands, None, False, inverse_element, rest[-1]
        )

    return launches


def _divide_out(link: LinkContext) -> Launches:
    """Launch a mod-down that computes only some rows of its result, and then an automorphism."""
    quotient = Quotient(link, link.request.operands[0].primes, link.result_primes, from_ntt=False)
    return functools.partial(
        quotient, inverse_element=link.inverse_element(link.request.attributes["element"])
    )


def _digits_of_coefficients(link: LinkContext) -> Conversion:
    """Return the base conversion of each digit of the first operand, which holds coefficients."""
    primes: Primes = link.request.operands[0].primes
    ends = itertools.accumulate(link.request.attributes["digits"], initial=0)
    runs = tuple(primes[start:stop] for start, stop in itertools.pairwise(ends))
    return Conversion(link, runs, link.result_primes, 1, from_ntt=False, to_ntt=True)


def _factors(link: LinkContext) -> list[int]:
    """Return the operation's attribute `factor` once for each row of the result.

    The factor is P. It multiplies the operands that have no special primes, so that the later
    division by P leaves them as they were.
    """
    return [link.request.attributes["factor"]] * len(link.result_primes)


def _sample(link: LinkContext) -> Launches:
    """Launch the RLWE sample (NTT(noise) - uniform * secret, uniform)."""
    secret_type, _, noise_type, *_ = link.request.operands
    rows, start = link.rows(link.result_primes), secret_type.primes.index(link.result_primes[0])
    embed = Embedding(link, link.result_primes, noise_type.words, -1)

    def launches(
        context: LaunchContext, secret: Tensor, uniform: Tensor, noise: Tensor, out: Tensor
    ) -> None:
        link.native.sum_products(context, rows, [uniform], [secret[start:]], None, out[1])
        embed(context, noise, out[1], out[0])
        out[1].copy_(uniform)

    return launches


def _hide_digits(link: LinkContext) -> Launches:
    """Launch the making of an evaluation key that switches from the secret `source`.

    Each digit of the key is an RLWE sample, with P * `source` added to its first polynomial on the
    rows of that digit's primes.
    """
    key, rows, sample = link.request.results[0], link.rows(link.result_primes), _sample(link)
    factor, runs = math.prod(key.special_primes), key.runs(key.primes[len(key.special_primes) :])
    values = tuple((factor * (q in run),) * 2 for run in runs for q in link.result_primes)
    gadget = link.constants(link.result_primes, values).view(len(runs), -1, 2)

    def launches(context: LaunchContext, *tensors: Tensor) -> None:
        *operands, source, out = tensors
        sample(context, *operands, out)
        hidden = torch.empty_like(out[0])
        link.native.apply_scalars(context, rows, source, gadget, True, hidden)
        link.native.add(context, rows, out[0], hidden, False, out[0])

    return launches


def _encrypt(link: LinkContext) -> Launches:
    """Launch the public-key encryption round((mask * key + noise) / p) + (message, 0).

    `mask` is the ephemeral secret, and p is the first prime of the public key, a special prime.
    """
    primes = link.request.operands[0].primes[:1] + link.result_primes
    rows = link.rows(primes)
    divide = Division(link, primes, link.result_primes)
    embed = Embedding(link, primes, 1)
    add_message = Embedding(link, link.result_primes, link.request.operands[-1].words)

    def launches(context: LaunchContext, *tensors: Tensor) -> None:
        key, mask, noise, message, out = tensors
        # `zero` becomes an encryption of zero, which still has the row of p.
        masks, zero = (scratch(out, x.shape[:-2], len(primes)) for x in (mask, noise))
        embed(context, mask, None, masks)
        link.native.sum_products(context, rows, [_with_batch_axes(key, zero)], [masks], None, zero)
        embed(context, noise, zero, zero)
        divide(context, zero, out)
        add_message(context, message, out[0], out[0])

    return launches


def _halves(tensors: Sequence[Tensor]) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
    return tensors[: len(tensors) // 2], tensors[len(tensors) // 2 :]


def _with_batch_axes(x: Tensor, like: Tensor) -> Tensor:
    """Insert axes of length 1 after x's component axis, until it has as many axes as `like`."""
    return x if x.ndim == like.ndim else x[:, *[None] * (like.ndim - x.ndim)]


LAUNCHES: dict[str, Callable[[LinkContext], Launches | Decline]] = {
    "rns.add": functools.partial(_add, False),
    "rns.subtract": functools.partial(_add, True),
    "rns.multiply": _sum_products,
    "rns.add_scalars": functools.partial(_scalars, False),
    "rns.multiply_scalars": functools.partial(_scalars, True),
    "rns.ntt": _ntt,
    "rns.inverse_ntt": _inverse_ntt,
    "rns.automorphism": _automorphism,
    "rns.convert": _convert,
    "rns.reduce": _reduce,
    "rns.sum_products": _sum_products,
    "rns.mixed_radix": functools.partial(_convert, to_digits=True),
    "rns.mod_down": _mod_down,
    "ckks.multiply": _multiply,
    "ckks.sum_plaintext_products": _sum_plaintext_products,
    "ckks.rescale": _mod_down,
    "ckks.relinearize": _relinearize,
    "ckks.multiply_relinearize_rescale": _multiply_relinearize_rescale,
    "rns.multiply_add": _multiply_add,
    "rns.combine": _combine,
    "rns.hoisted_sums": _hoisted_sums,
    "rns.raised_rotate": _raised_rotate,
    "ckks.switch_key": _rotate,
    "ckks.rotate": _rotate,
    "ckks.rotate_many": _rotate,
    "ckks.rotation_digits": _rotation_digits,
    "ckks.rotate_with_digits": _rotate_with_digits,
    "ckks.conjugate": _rotate,
    "rns.sum_tensor_products": _sum_tensor_products,
    "rns.extend": _extend,
    "rns.switch_rows": _switch_rows,
    "rns.divide_out": _divide_out,
    "rns.hoisted_rows": _hoisted_rows,
    "rlwe.sample": _sample,
    "rlwe.hide_digits": _hide_digits,
    "rlwe.encrypt": _encrypt,
}
