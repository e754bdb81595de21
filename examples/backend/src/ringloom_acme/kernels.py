"""Each function answers a request, once at link time, with the kernel that then runs."""

import torch
from torch import Tensor

from ringloom.plugin import Decline, Kernel, Request


def moduli(request: Request) -> Tensor:
    """Return the prime of each row of the result, as a column."""
    return torch.tensor(request.results[0].primes, dtype=request.config.dtype)[:, None]


def add(request: Request) -> Kernel:
    q = moduli(request)

    def kernel(x: Tensor, y: Tensor, out: Tensor) -> None:
        total = x - q + y  # in [-q, q), where x + y could overflow an int32
        torch.where(total < 0, total + q, total, out=out)

    return kernel


def sum_batch(request: Request) -> Kernel | Decline:
    """Reduces once, where the expansion does so after every addition."""
    (x_type,), q = request.operands, moduli(request)
    axis = 1 + request.attributes["axis"] % len(x_type.batch)
    if x_type.axes[axis] * max(x_type.primes) > torch.iinfo(q.dtype).max:
        return Decline("the sum could overflow a word")

    def kernel(x: Tensor, out: Tensor) -> None:
        torch.sum(x, axis, dtype=out.dtype, out=out)
        out %= q

    return kernel


def double(request: Request) -> Kernel:
    kernel = add(request)
    return lambda x, out: kernel(x, x, out)
