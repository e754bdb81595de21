"""For each operation that the engine takes, its launches. Tables are made before the closure."""

import functools
import math
from collections.abc import Callable

import torch
from torch import Tensor

from ringloom.plugin import Backend, Decline, Domain, Kernel, Request, native_details
from ringloom_cuda.runtime import Runtime
from ringloom_cuda.steps import Context, Division, Embedding, Job, KeySwitch, Raising, scratch
from ringloom_cuda.tables import digit_factors

Launches = Callable[..., object]  # launches(context, *operands, *results)


def make_backend(runtime: Runtime) -> Backend:
    kernels = dict.fromkeys(LAUNCHES, functools.partial(_answer, runtime))
    details = native_details(runtime.native)
    return Backend(
        "cuda", runtime.device_type, kernels, details=details, trim=torch.cuda.empty_cache
    )


def _answer(runtime: Runtime, request: Request) -> Kernel | Decline:
    device, index = request.device, request.device.index or 0
    if problem := runtime.native.device_problem(index):
        return Decline(problem)
    job = Job(runtime, request)
    launches = LAUNCHES[request.operation.name](job)
    if isinstance(launches, Decline):
        return launches
    arithmetic, streams = int(job.arithmetic), set()

    def kernel(*tensors: Tensor) -> None:
        with runtime.selected(device):
            stream = runtime.stream(device)
            if stream not in streams:
                runtime.share(job.used, device)
                streams.add(stream)
            launches((arithmetic, index, stream), *tensors)

    return kernel


def _add(subtract: bool, job: Job) -> Launches:
    rows = job.rows(job.primes)
    return lambda at, x, y, out: job.native.add(at, rows, x, y, subtract, out)


def _scalars(multiply: bool, job: Job) -> Launches:
    rows, values = job.rows(job.primes), job.request.attributes["scalars"]
    scalars = job.constants(job.primes, values) if multiply else job.residues(values)
    return lambda at, x, out: job.native.apply_scalars(at, rows, x, scalars, multiply, out)


def _ntt(job: Job) -> Launches:
    rows, roots = job.rows(job.primes), job.roots()
    return lambda at, x, out: job.native.ntt(at, rows, roots, x, out, None, 1, False, out)


def _inverse_ntt(job: Job) -> Launches:
    rows, roots = job.rows(job.primes, [pow(job.degree, -1, q) for q in job.primes]), job.roots()
    return lambda at, x, out: job.native.inverse_ntt(at, rows, roots, x, out)


def _automorphism(job: Job) -> Launches:
    rows, element = job.rows(job.primes), job.request.attributes["element"]
    return lambda at, x, out: job.native.automorphism(at, rows, x, element, out)


def _convert(job: Job, to_digits: bool = False) -> Launches:
    run = job.request.operands[0].primes
    sources, factors = job.rows(run), job.constants(run, tuple((x, x) for x in digit_factors(run)))
    weights = job.weights((run,), job.primes, None if to_digits else 1)
    tables = job.rows(job.primes), sources, job.runs((run,)), weights

    def launches(at: Context, x: Tensor, out: Tensor) -> None:
        divided = scratch(x, x.shape[:-2], len(run))
        job.native.apply_scalars(at, sources, x, factors, True, divided)
        job.native.convert(at, *tables, divided, out[None])

    return launches


def _reduce(job: Job) -> Launches:
    rows = job.rows(job.primes)
    weights = job.word_weights(job.primes, job.request.operands[0].words)
    return lambda at, x, out: job.native.reduce(at, rows, x, weights, out)


def _sum_products(job: Job) -> Launches:
    rows, count = job.rows(job.primes), len(job.request.operands) // 2
    return lambda at, *xs: job.native.sum_products(at, rows, xs[:count], xs[count:-1], xs[-1])


def _sum_plaintext_products(job: Job) -> Launches:
    launches, count = _sum_products(job), len(job.request.operands) // 2
    return lambda at, *xs: launches(at, *(_spread(x, xs[-1]) for x in xs[:count]), *xs[count:])


def _multiply(job: Job) -> Launches:
    rows = job.rows(job.request.operands[0].primes)
    return lambda at, x, y, out: job.native.tensor_product(at, rows, x, y, out)


def _divide(job: Job) -> Launches | Decline:
    x = job.request.operands[0]
    if x.domain != Domain.NTT:
        return Decline("in the coefficient domain there is no NTT to fuse")
    return Division(job, x.primes, job.primes)


def _multiply_relinearize_rescale(job: Job) -> Launches:
    multiply, key_switch = _multiply(job), KeySwitch(job)

    def launches(at: Context, x: Tensor, y: Tensor, key: Tensor, out: Tensor) -> None:
        product = scratch(out, (3, *out.shape[1:-2]), x.shape[-2])
        multiply(at, x, y, product)
        key_switch.relinearize(at, product, key, out)

    return launches


def _rotate(job: Job) -> Launches:
    key_switch, (_, *keys) = KeySwitch(job), job.request.operands
    undos = [pow(key.galois_element(job.request.config), -1, 2 * job.degree) for key in keys]

    def launches(at: Context, x: Tensor, *rest: Tensor) -> None:
        x0, x1 = x.unbind()
        raised = key_switch.raise_digits(at, x1)
        for key, out, undo in zip(rest[: len(keys)], rest[len(keys) :], undos, strict=True):
            key_switch.switch(at, raised, x1, key, [x0], out, undo)

    return launches


def _multiply_add(job: Job) -> Launches:
    key_switch, rows = KeySwitch(job, x=1, key=0), job.rows(job.request.operands[1].primes)
    count = len(job.request.operands) // 2 - 1

    def launches(at: Context, key: Tensor, addend: Tensor, *rest: Tensor) -> None:
        xs, ys, out = rest[:count], rest[count:-1], rest[-1]
        product = scratch(out, (3, *out.shape[1:-2]), addend.shape[-2])
        for part, pairs in zip(product, ([(0, 0)], [(0, 1), (1, 0)], [(1, 1)]), strict=True):
            left, right = [x[i] for i, _ in pairs for x in xs], [y[j] for _, j in pairs for y in ys]
            job.native.sum_products(at, rows, left, right, part)
        job.native.add(at, rows, product[:2], addend, False, product[:2])
        key_switch.relinearize(at, product, key, out)

    return launches


def _combine(job: Job) -> Launches:
    rows, constant = job.rows(job.primes), job.residues(job.request.attributes["constant"])
    weights = job.residues(job.request.attributes["weights"]).view(-1, len(job.primes), 2).unbind()

    def launches(at: Context, *xs: Tensor) -> None:
        job.native.sum_products(at, rows, xs[:-1], weights, xs[-1])
        job.native.apply_scalars(at, rows, xs[-1][0], constant, False, xs[-1][0])

    return launches


def _hoisted_sums(job: Job) -> Launches:
    (x_type, _, *keys), config = job.request.operands, job.request.config
    factor, count = math.prod(config.p_moduli), len(keys)
    raising = Raising(job, x_type.primes, keys[0], factor) if keys else None
    rows = raising.rows if raising else job.rows(job.primes, [factor] * len(job.primes))
    elements = [key.galois_element(config) for key in keys]
    choices = [[-1] * len(job.request.results) for _ in range(count + 1)]
    for diagonal, (number, key) in enumerate(job.request.attributes["terms"]):
        choices[key][number] = diagonal

    def launches(at: Context, x: Tensor, diagonals: Tensor, *rest: Tensor) -> None:
        raised = raising.raise_digits(at, x[1]) if raising else None
        babies = rest[:count], elements, diagonals, choices
        job.native.hoisted_sums(at, rows, raised, x[0], x[1], *babies, rest[count:])

    return launches


def _raised_rotate(job: Job) -> Launches:
    _, x_type, key_type = job.request.operands
    raising, elements = (
        Raising(job, x_type.primes, key_type, 1),
        [key_type.galois_element(job.request.config)],
    )
    return lambda at, x0, x1, key, out: job.native.hoisted_sums(
        at, raising.rows, raising.raise_digits(at, x1), x0, x1, [key], elements, None, [[0]], [out]
    )


def _sample(job: Job) -> Launches:
    secret_type, _, noise_type, *_ = job.request.operands
    rows, start = job.rows(job.primes), secret_type.primes.index(job.primes[0])
    embed = Embedding(job, job.primes, noise_type.words, -1)

    def launches(at: Context, secret: Tensor, uniform: Tensor, noise: Tensor, out: Tensor) -> None:
        job.native.sum_products(at, rows, [uniform], [secret[start:]], out[1])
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
        job.native.sum_products(at, rows, [_spread(key, zero)], [masks], zero)
        embed(at, noise, zero, zero)
        divide(at, zero, out)
        add_message(at, message, out[0], out[0])

    return launches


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
    "ckks.relinearize": lambda job: KeySwitch(job).relinearize,
    "ckks.multiply_relinearize_rescale": _multiply_relinearize_rescale,
    "rns.multiply_add": _multiply_add,
    "rns.combine": _combine,
    "rns.hoisted_sums": _hoisted_sums,
    "rns.raised_rotate": _raised_rotate,
    "ckks.switch_key": _rotate,
    "ckks.rotate": _rotate,
    "ckks.rotate_many": _rotate,
    "ckks.conjugate": _rotate,
    "rlwe.sample": _sample,
    "rlwe.hide_digits": _hide_digits,
    "rlwe.encrypt": _encrypt,
}
