"""For each operation that the engine takes, its launches. Tables are made before the closure."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ringloom.plugin import Decline, Domain, SwitchingKeyType
from ringloom_cuda.steps import (
    Context,
    Conversion,
    Division,
    Embedding,
    InverseRuns,
    Job,
    KeySwitch,
    Quotient,
    Raising,
    inverses,
    scratch,
)
from ringloom_cuda.tables import Primes

Launches = Callable[..., object]  # launches(context, *operands, *results)


def _add(subtract: bool, job: Job) -> Launches:
    rows = job.rows(job.primes)
    return lambda at, x, y, out: job.native.add(at, rows, x, y, subtract, out)


def _scalars(multiply: bool, job: Job) -> Launches:
    rows, values = job.rows(job.primes), job.request.attributes["scalars"]
    scalars = job.constants(job.primes, values) if multiply else job.residues(values)
    return lambda at, x, out: job.native.apply_scalars(at, rows, x, scalars, multiply, out)


def _ntt(job: Job) -> Launches:
    rows, roots = job.rows(job.primes), job.roots()

    def launches(at: Context, x: Tensor, out: Tensor) -> None:
        if job.has_columns:
            job.native.ntt_columns(at, rows, roots, x, False, out)
        job.native.ntt_runs(at, rows, roots, out if job.has_columns else x, None, 1, False, out)

    return launches


def _inverse_ntt(job: Job) -> Launches:
    start, rows, roots = InverseRuns(job, job.primes, job.primes), job.rows(job.primes), job.roots()

    def launches(at: Context, x: Tensor, out: Tensor) -> None:
        start(at, x, out)
        if job.has_columns:
            job.native.ntt_columns(at, rows, roots, out, True, out)

    return launches


def _automorphism(job: Job) -> Launches:
    rows, element = job.rows(job.primes), job.request.attributes["element"]
    return lambda at, x, out: job.native.automorphism(at, rows, x, element, out)


def _convert(job: Job, to_digits: bool = False) -> Launches:
    runs, divisor = (job.request.operands[0].primes,), None if to_digits else 1
    conversion = Conversion(job, runs, job.primes, divisor, from_ntt=False, to_ntt=False)
    return lambda at, x, out: conversion(at, x, out[None])


def _reduce(job: Job) -> Launches:
    rows = job.rows(job.primes)
    weights = job.word_weights(job.primes, job.request.operands[0].words)
    return lambda at, x, out: job.native.reduce(at, rows, x, weights, out)


def _sum_products(job: Job) -> Launches:
    rows, count = job.rows(job.primes), len(job.request.operands) // 2
    return lambda at, *xs: job.native.sum_products(at, rows, xs[:count], xs[count:-1], None, xs[-1])


def _sum_plaintext_products(job: Job) -> Launches:
    launches, count = _sum_products(job), len(job.request.operands) // 2
    return lambda at, *xs: launches(at, *(_spread(x, xs[-1]) for x in xs[:count]), *xs[count:])


def _multiply(job: Job) -> Launches:
    rows = job.rows(job.request.operands[0].primes)
    return lambda at, x, y, out: job.native.tensor_product(at, rows, [x], [y], None, out)


def _sum_tensor_products(job: Job) -> Launches:
    rows, addends = job.rows(job.primes), job.request.attributes["addends"]

    def launches(at: Context, *tensors: Tensor) -> None:
        addend, factors = tensors[0] if addends else None, tensors[addends:-1]
        job.native.tensor_product(at, rows, *_halves(factors), addend, tensors[-1])

    return launches


def _divide(job: Job) -> Launches | Decline:
    x = job.request.operands[0]
    if x.domain != Domain.NTT:
        return Decline("in the coefficient domain there is no NTT to fuse")
    return Division(job, x.primes, job.primes)


def _relinearize(job: Job) -> Launches:
    x_type, *_, key_type = job.request.operands
    return KeySwitch(job, x_type.primes, key_type).relinearize


def _multiply_relinearize_rescale(job: Job) -> Launches:
    multiply, relinearize = _multiply(job), _relinearize(job)

    def launches(at: Context, x: Tensor, y: Tensor, key: Tensor, out: Tensor) -> None:
        product = scratch(out, (3, *out.shape[1:-2]), x.shape[-2])
        multiply(at, x, y, product)
        relinearize(at, product, key, out)

    return launches


def _rotate(job: Job) -> Launches:
    x_type, *keys = job.request.operands
    key_switch = KeySwitch(job, x_type.primes, keys[-1])
    undos = [job.undo(key.galois_element(job.request.config)) for key in keys]

    def launches(at: Context, x: Tensor, *rest: Tensor) -> None:
        (x0, x1), (keys, outs) = x.unbind(), _halves(rest)
        key_switch(at, x1, [x0], keys, undos, outs)

    return launches


def _rotation_digits(job: Job) -> Launches:
    primes, config = job.request.operands[0].primes, job.request.config
    any_key = SwitchingKeyType.of(config, job.request.operands[0].depth)
    special, modulus = math.prod(any_key.special_primes_for(config, primes)), math.prod(primes)
    # This is 1 modulo the special primes and P modulo Q, so it divides only the rows of Q.
    divisor = 1 + special * ((special - 1) * pow(special, -1, modulus) % modulus)
    runs, skipped = any_key.runs(primes), math.prod(any_key.skipped_primes(config, primes))
    conversion = Conversion(job, runs, job.primes, divisor, from_ntt=True, to_ntt=True)
    start = InverseRuns(job, primes, primes, skipped)
    rows, roots = job.rows(job.primes), job.roots()
    return lambda at, x, out: job.native.ntt_runs(
        at, rows, roots, conversion(at, start(at, x[1]), out), None, 1, False, out
    )


def _rotate_with_digits(job: Job) -> Launches:
    """The digits' rows of Q are divided by P already, so the key product there needs no factor."""
    key_type, roots, config = job.request.operands[-1], job.roots(), job.request.config
    special = key_type.special_primes_for(config, job.primes)
    skipped = len(key_type.skipped_primes(config, job.primes))
    undo = job.undo(key_type.galois_element(config))
    dropped_rows = job.rows(special, last_factors=inverses(job.degree, special))
    kept_rows = job.rows(job.primes, sources=range(len(special), len(special) + len(job.primes)))
    remainder = Conversion(
        job, (special,), job.primes, -math.prod(special), from_ntt=True, to_ntt=True
    )

    def launches(at: Context, x: Tensor, digits: Tensor, key: Tensor, out: Tensor) -> None:
        operands = roots, digits, True, None, key[:, :, skipped:], [x[0]]
        dropped = scratch(out, out.shape[:-2], len(special))
        job.native.key_product(at, dropped_rows, *operands, None, True, 1, dropped)
        job.native.key_product(
            at, kept_rows, *operands, remainder(at, dropped)[0], False, undo, out
        )

    return launches


def _multiply_add(job: Job) -> Launches:
    key_type, addend_type, *_ = job.request.operands
    key_switch, rows = KeySwitch(job, addend_type.primes, key_type), job.rows(addend_type.primes)

    def launches(at: Context, key: Tensor, addend: Tensor, *rest: Tensor) -> None:
        product = scratch(addend, (3, *addend.shape[1:-2]), addend.shape[-2])
        job.native.tensor_product(at, rows, *_halves(rest[:-1]), addend, product)
        key_switch.relinearize(at, product, key, rest[-1])

    return launches


def _combine(job: Job) -> Launches:
    """An operand whose weight is zero is not read."""
    rows, constant = job.rows(job.primes), job.residues(job.request.attributes["constant"])
    scalars, size = job.request.attributes["weights"], len(job.primes)
    is_used = [any(map(any, scalars[at : at + size])) for at in range(0, len(scalars), size)]
    weights = list(itertools.compress(job.residues(scalars).view(-1, size, 2), is_used))
    return lambda at, *xs: job.native.sum_products(
        at, rows, list(itertools.compress(xs, is_used)), weights, constant, xs[-1]
    )


def _hoisted_sums(job: Job) -> Launches:
    (x_type, _, *keys), config = job.request.operands, job.request.config
    raising, count = Raising(job, x_type.primes, keys[0]) if keys else None, len(keys)
    factors = [math.prod(config.special_primes_for(x_type.primes))] * len(job.primes)
    rows = job.rows(job.primes, factors, digits=raising.digits if raising else ())
    elements, choices = [key.galois_element(config) for key in keys], _choices(job, count)

    def launches(at: Context, x: Tensor, diagonals: Tensor, *rest: Tensor) -> None:
        raised = raising(at, x[1], finish=True) if raising else None
        key_rows = list(map(raising.rows_of, rest[:count])) if raising else []
        babies = key_rows, elements, diagonals, choices
        job.native.hoisted_sums(at, rows, raised, x, *babies, rest[count:])

    return launches


def _hoisted_rows(job: Job) -> Launches:
    rows, elements = job.rows(job.primes, _factors(job)), job.request.attributes["elements"]
    count, results = len(elements), len(job.request.results)
    choices = _choices(job, count)

    def launches(at: Context, diagonals: Tensor, raised: Tensor, *rest: Tensor) -> None:
        x = rest[count] if len(rest) > count + results else None
        babies = rest[:count], elements, diagonals, choices
        job.native.hoisted_sums(at, rows, raised, x, *babies, rest[-results:])

    return launches


def _choices(job: Job, keys: int) -> list[list[int]]:
    """Return each baby step's diagonal in each sum. The last baby step is x itself."""
    choices = [[-1] * len(job.request.results) for _ in range(keys + 1)]
    for diagonal, (number, key) in enumerate(job.request.attributes["terms"]):
        choices[key][number] = diagonal
    return choices


def _raised_rotate(job: Job) -> Launches:
    _, x_type, key_type = job.request.operands
    raising, roots = Raising(job, x_type.primes, key_type), job.roots()
    rows = job.rows(job.primes, digits=raising.digits)
    undo = job.undo(key_type.galois_element(job.request.config))

    def launches(at: Context, x0: Tensor, x1: Tensor, key: Tensor, out: Tensor) -> None:
        raised, key = raising(at, x1, finish=False), raising.rows_of(key)
        job.native.key_product(
            at, rows, roots, raised, False, x1, key, [x0], None, False, undo, out
        )

    return launches


def _extend(job: Job) -> Launches:
    conversion, rows, roots = _digits_of_coefficients(job), job.rows(job.primes), job.roots()
    return lambda at, x, out: job.native.ntt_runs(
        at, rows, roots, conversion(at, x, out), None, 1, False, out
    )


def _switch_rows(job: Job) -> Launches:
    conversion, rows = _digits_of_coefficients(job), job.rows(job.primes, _factors(job))
    roots, undo = job.roots(), job.undo(job.request.attributes["element"])

    def launches(at: Context, x: Tensor, key: Tensor, *rest: Tensor) -> None:
        operands = conversion(at, x), False, None, key, rest[:-1]
        job.native.key_product(at, rows, roots, *operands, None, False, undo, rest[-1])

    return launches


def _divide_out(job: Job) -> Launches:
    quotient = Quotient(job, job.request.operands[0].primes, job.primes, from_ntt=False)
    return functools.partial(quotient, undo=job.undo(job.request.attributes["element"]))


def _digits_of_coefficients(job: Job) -> Conversion:
    primes: Primes = job.request.operands[0].primes
    ends = itertools.accumulate(job.request.attributes["digits"], initial=0)
    runs = tuple(primes[start:stop] for start, stop in itertools.pairwise(ends))
    return Conversion(job, runs, job.primes, 1, from_ntt=False, to_ntt=True)


def _factors(job: Job) -> list[int]:
    return [job.request.attributes["factor"]] * len(job.primes)


def _sample(job: Job) -> Launches:
    secret_type, _, noise_type, *_ = job.request.operands
    rows, start = job.rows(job.primes), secret_type.primes.index(job.primes[0])
    embed = Embedding(job, job.primes, noise_type.words, -1)

    def launches(at: Context, secret: Tensor, uniform: Tensor, noise: Tensor, out: Tensor) -> None:
        job.native.sum_products(at, rows, [uniform], [secret[start:]], None, out[1])
        embed(at, noise, out[1], out[0])
        out[1].copy_(uniform)

    return launches


def _hide_digits(job: Job) -> Launches:
    key, rows, sample = job.request.results[0], job.rows(job.primes), _sample(job)
    factor, runs = math.prod(key.special_primes), key.runs(key.primes[len(key.special_primes) :])
    values = tuple((factor * (q in run),) * 2 for run in runs for q in job.primes)
    gadget = job.constants(job.primes, values).view(len(runs), -1, 2)

    def launches(at: Context, *tensors: Tensor) -> None:
        *operands, source, out = tensors
        sample(at, *operands, out)
        hidden = torch.empty_like(out[0])
        job.native.apply_scalars(at, rows, source, gadget, True, hidden)
        job.native.add(at, rows, out[0], hidden, False, out[0])

    return launches


def _encrypt(job: Job) -> Launches:
    primes = job.request.operands[0].primes[:1] + job.primes
    rows, divide, embed = (
        job.rows(primes),
        Division(job, primes, job.primes),
        Embedding(job, primes, 1),
    )
    add_message = Embedding(job, job.primes, job.request.operands[-1].words)

    def launches(at: Context, *tensors: Tensor) -> None:
        key, mask, noise, message, out = tensors
        masks, zero = (scratch(out, x.shape[:-2], len(primes)) for x in (mask, noise))
        embed(at, mask, None, masks)
        job.native.sum_products(at, rows, [_spread(key, zero)], [masks], None, zero)
        embed(at, noise, zero, zero)
        divide(at, zero, out)
        add_message(at, message, out[0], out[0])

    return launches


def _halves(tensors: Sequence[Tensor]) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
    return tensors[: len(tensors) // 2], tensors[len(tensors) // 2 :]


def _spread(x: Tensor, like: Tensor) -> Tensor:
    """Give a pair of components the batch axes that it lacks."""
    return x if x.ndim == like.ndim else x[:, *[None] * (like.ndim - x.ndim)]


LAUNCHES: dict[str, Callable[[Job], Launches | Decline]] = {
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
    "rns.mod_down": _divide,
    "ckks.multiply": _multiply,
    "ckks.sum_plaintext_products": _sum_plaintext_products,
    "ckks.rescale": _divide,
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
