"""For each operation that the engine takes, the native plan and the call that runs it."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ringloom.plugin import Decline, Domain, Kernel, Request, SwitchingKeyType, ntt_root
from ringloom_cpu import _native

Primes = tuple[int, ...]


@dataclass(frozen=True)
class Job:
    request: Request
    instruction_set: str

    def basis(self, primes: Primes | None = None) -> _native.Basis:
        """Return the tables of `primes`, by default the result's. Equal primes share tables."""
        config = self.request.config
        roots = [(q, ntt_root(q, config.N)) for q in primes or self.request.results[0].primes]
        return _native.basis(roots, config.N, config.dtype.itemsize, self.instruction_set)

    def automorphism(self, element: int) -> _native.Automorphism:
        return _native.automorphism(self.request.config.N, element)

    def turns(self, keys: Sequence[Any]) -> list[_native.Automorphism]:
        return [self.automorphism(key.galois_element(self.request.config)) for key in keys]

    def key_switch(self, x: int = 0, key: int = -1) -> _native.KeySwitch:
        """Return the plan for the operands at these positions."""
        operands, kept = self.request.operands, len(self.request.results[0].primes)
        return _native.key_switch(**self.mod_up(operands[x].primes, operands[key]), kept=kept)

    def mod_up(self, primes: Primes, key: SwitchingKeyType) -> dict[str, Any]:
        """Return the arguments of a native plan that switches a value on `primes` with this key."""
        special = key.special_primes_for(self.request.config, primes)
        return {
            "basis": self.basis(special + primes),
            "special": len(special),
            "digits": list(map(len, key.runs(primes))),
            "skipped": key.skipped_primes(self.request.config, primes),
        }


def answer(instruction_set: str, request: Request) -> Kernel | Decline:
    return KERNELS[request.operation.name](Job(request, instruction_set))


def allocate(
    shape: tuple[int, ...], dtype: torch.dtype, device: torch.device, secret: bool
) -> torch.Tensor:
    return torch.from_numpy(_native.empty(shape, dtype.itemsize, secret))


def _multiply(job: Job) -> Kernel:
    basis = job.basis()
    return lambda x, y, out: basis.sum_products((x,), (y,), out)


def _sum_products(job: Job) -> Kernel:
    basis, count = job.basis(), len(job.request.operands) // 2
    return lambda *tensors: basis.sum_products(tensors[:count], tensors[count:-1], tensors[-1])


def _sum_plaintext_products(job: Job) -> Kernel:
    kernel, count = _sum_products(job), len(job.request.operands) // 2

    missing = [len(job.request.results[0].axes) - len(x.axes) for x in job.request.operands[:count]]

    def spread(*tensors: Any) -> None:
        # A ciphertext with fewer batch axes takes the missing ones after its component axis.
        xs = [x[:, *[None] * n] if n else x for x, n in zip(tensors, missing, strict=False)]
        kernel(*xs, *tensors[count:])

    return spread


def _with_scalars(method: Callable[..., None]) -> Callable[[Job], Kernel]:
    return lambda job: functools.partial(method, job.basis(), job.request.attributes["scalars"])


def _automorphism(job: Job) -> Kernel:
    return functools.partial(job.automorphism(job.request.attributes["element"]).apply, job.basis())


def _convert(job: Job) -> Kernel:
    return _native.conversion(job.basis(job.request.operands[0].primes), job.basis()).apply


def _divide(job: Job) -> Kernel | Decline:
    x, kept = job.request.operands[0], job.request.results[0].primes
    if x.domain != Domain.NTT:
        return Decline("in the coefficient domain there is no NTT to fuse")
    start = x.primes.index(kept[0])
    return _native.division(job.basis(x.primes), start, start + len(kept)).apply


def _rotate(job: Job) -> Kernel:
    plan, (_, *keys) = job.key_switch(), job.request.operands
    automorphisms = job.turns(keys)
    return lambda x, *rest: plan.rotate(x, rest[: len(keys)], automorphisms, rest[len(keys) :])


def _rotation_digits(job: Job) -> Kernel:
    x = job.request.operands[0]
    any_key = SwitchingKeyType.of(job.request.config, x.depth)
    return _native.key_switch(**job.mod_up(x.primes, any_key), kept=len(x.primes)).rotation_digits


def _rotate_with_digits(job: Job) -> Kernel:
    (automorphism,) = job.turns(job.request.operands[-1:])
    return functools.partial(job.key_switch().rotate_with_digits, automorphism)


def _multiply_relinearize_rescale(job: Job) -> Kernel:
    plan = job.key_switch()
    return lambda x, y, key, out: plan.multiply([x], [y], None, key, out)


def _multiply_add(job: Job) -> Kernel:
    plan, count = job.key_switch(x=1, key=0), len(job.request.operands) // 2 - 1
    return lambda key, addend, *xs: plan.multiply(xs[:count], xs[count:-1], addend, key, xs[-1])


def _combine(job: Job) -> Kernel:
    basis, attributes = job.basis(), job.request.attributes
    constant = attributes["constant"]
    weights = list(
        np.array(attributes["weights"], job.request.config.word).reshape(-1, len(constant), 2)
    )
    shifts, is_zero = any(map(any, constant)), not np.any(weights)

    def kernel(*tensors: Any) -> None:
        out = tensors[-1]
        if is_zero:  # as in the addend of 2 x^2 - 1, whose operand then need not be read
            out.zero_()
        else:
            basis.sum_products(tensors[:-1], weights, out)
        if shifts:
            basis.add_scalars(constant, first := out[0], first)

    return kernel


def _hoisted_sums(job: Job) -> Kernel:
    (x_type, _, *keys), terms = job.request.operands, job.request.attributes["terms"]
    any_key = SwitchingKeyType.of(job.request.config, x_type.depth)
    plan = _native.hoisting(**job.mod_up(x_type.primes, keys[-1] if keys else any_key))
    turns, count = job.turns(keys), len(keys)
    return lambda x, diagonals, *rest: plan.sums(
        x, diagonals, rest[:count], turns, terms, rest[count:]
    )


def _raised_rotate(job: Job) -> Kernel:
    _, x_type, key = job.request.operands
    plan = _native.hoisting(**job.mod_up(x_type.primes, key))
    return functools.partial(plan.rotate, job.turns([key])[0])


def _sample(job: Job) -> Kernel:
    basis = job.basis()
    start = job.request.operands[0].primes.index(job.request.results[0].primes[0])
    return lambda secret, uniform, noise, out: basis.sample(
        secret[start:], uniform, noise, None, [], out
    )


def _hide_digits(job: Job) -> Kernel:
    basis, key = job.basis(), job.request.results[0]
    factor = math.prod(key.special_primes)
    runs = key.runs(key.primes[len(key.special_primes) :])
    gadget = [[factor % q * (q in run) for q in key.primes] for run in runs]
    return lambda secret, uniform, noise, source, out: basis.sample(
        secret, uniform, noise, source, gadget, out
    )


def _encrypt(job: Job) -> Kernel:
    primes = job.request.operands[0].primes[:1] + job.request.results[0].primes
    return _native.division(job.basis(primes), 1, len(primes)).encrypt


KERNELS: dict[str, Callable[[Job], Kernel | Decline]] = {
    "rns.add": lambda job: job.basis().add,
    "rns.subtract": lambda job: job.basis().subtract,
    "rns.multiply": _multiply,
    "rns.add_scalars": _with_scalars(_native.Basis.add_scalars),
    "rns.multiply_scalars": _with_scalars(_native.Basis.multiply_scalars),
    "rns.ntt": lambda job: job.basis().ntt,
    "rns.inverse_ntt": lambda job: job.basis().inverse_ntt,
    "rns.automorphism": _automorphism,
    "rns.convert": _convert,
    "rns.reduce": lambda job: job.basis().reduce,
    "rns.sum_products": _sum_products,
    "rns.mixed_radix": lambda job: _native.mixed_radix(job.basis()).apply,
    "rns.mod_down": _divide,
    "ckks.multiply": lambda job: job.basis().tensor_product,
    "ckks.sum_plaintext_products": _sum_plaintext_products,
    "ckks.rescale": _divide,
    "ckks.relinearize": lambda job: job.key_switch().relinearize,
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
    "rlwe.sample": _sample,
    "rlwe.hide_digits": _hide_digits,
    "rlwe.encrypt": _encrypt,
}
