"""Backends that are the reference but for one planted fault, and two that decline."""

import math

import torch

import ringloom_reference
from ringloom.plugin import Backend, Decline

RIGHT = ringloom_reference.ringloom_backends()[0].kernels


def rounds_down(request):
    """Converts from [0, M), so that a mod-down would floor."""
    source, right = request.operands[0].primes, RIGHT["rns.convert"](request)
    half, targets = math.prod(source) // 2, request.results[0].primes

    def column(values):
        return torch.tensor(list(values))[:, None]

    def kernel(x, out):
        right((x - column(half % q for q in source)) % column(source), out)
        out.copy_((out + column(half % q for q in targets)) % column(targets))

    return kernel


def around(name):
    """Makes `fault(right_kernel, *tensors)` the answer to each request for this operation."""
    return lambda fault: {name: lambda request: lambda *xs: fault(RIGHT[name](request), *xs)}


@around("rns.subtract")
def changes_an_operand(right, x, y, out):
    right(x, y, out)
    if out is not y:
        y[..., 0, 0] = 0


@around("rns.multiply")
def wrong_last_row(right, x, y, out):
    right(x, y, out)
    if out.shape[-2] > 1:
        out[..., -1, :] = out[..., -2, :]


@around("rns.automorphism")
def ignores_strides(right, x, out):
    room = x.untyped_storage().nbytes() // x.itemsize - x.storage_offset()
    right(x.as_strided(x.shape, out.stride()) if room >= x.numel() else x, out)


@around("rns.add")
def clears_its_result_first(right, x, y, out):
    right(x, y, out.zero_())


@around("rns.reduce")
def writes_past_its_result(right, x, out):
    right(x, out)
    out.as_strided([out.numel() + 1], [1])[-1] = 0


@around("rns.add_scalars")
def skips_zeros(right, x, out):
    right(x, result := torch.empty_like(out))
    out.copy_(torch.where(x == 0, out, result))


def raises(request):
    raise KeyError("no table")


FAULTS = {
    "rounds_down": {"rns.convert": rounds_down},
    "changes_an_operand": changes_an_operand,
    "wrong_last_row": wrong_last_row,
    "ignores_strides": ignores_strides,
    "clears_its_result_first": clears_its_result_first,
    "writes_past_its_result": writes_past_its_result,
    "skips_zeros": skips_zeros,
    "raises": {"rns.ntt": raises},
}


def planted():
    return [Backend(name, "cpu", kernels) for name, kernels in FAULTS.items()]


def picky():
    def add(request):
        return (
            Decline("only int64") if request.config.word == "int32" else RIGHT["rns.add"](request)
        )

    return [Backend("picky", "cpu", {"rns.add": add})]


def idle():
    return [Backend("idle", "cpu", {"rns.add": lambda request: Decline("never")})]
