"""The kernel of each operation that the CPU engine implements.

`KERNELS`, at the end, maps an operation's name to a function that is called once, at link time.
That function builds a plan, which is a native object that holds the operation's tables, and returns
the kernel that runs the plan. The kernel receives the operands and then the tensors to fill with
the results, in the order of the operation's definition in `ringloom.ops`. The headers in
`plugin_cpu/native/` document the plans.
"""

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
class LinkContext:
    """One operation that is being linked: its request, and methods that build its plans."""

    request: Request
    instruction_set: str

    def basis(self, primes: Primes | None = None) -> _native.Basis:
        """Return the native basis of `primes`, by default those of the first result.

        Bases that have a prime in common share that prime's NTT tables.
        """
        config = self.request.config
        roots = [(q, ntt_root(q, config.N)) for q in primes or self.request.results[0].primes]
        return _native.basis(roots, config.N, config.dtype.itemsize, self.instruction_set)

    def automorphism(self, element: int) -> _native.Automorphism:
        return _native.automorphism(self.request.config.N, element)

    def automorphisms(self, keys: Sequence[Any]) -> list[_native.Automorphism]:
        """Return the automorphism that follows the key switch for each of these key types."""
        return [self.automorphism(key.galois_element(self.request.config)) for key in keys]

    def key_switch(self, x: int = 0, key: int = -1) -> _native.KeySwitch:
        """Return the plan of the operation's key switch.

        `x` is the index of an operand that has the primes of the switched polynomial, and `key` is
        the index of the key.
        """
        operands, kept = self.request.operands, len(self.request.results[0].primes)
        return _native.key_switch(
            **self.mod_up_arguments(operands[x].primes, operands[key]), kept=kept
        )

    def mod_up_arguments(self, primes: Primes, key: SwitchingKeyType) -> dict[str, Any]:
        """Return the arguments of a plan that switches a polynomial over `primes` with `key`."""
        special = key.special_primes_for(self.request.config, primes)
        return {
            "basis": self.basis(special + primes),
            "special": len(special),
            "digits": list(map(len, key.runs(primes))),
            "skipped": key.skipped_primes(self.request.config, primes),
        }


def answer(instruction_set: str, request: Request) -> Kernel | Decline:
    """Answer the linker's request for one operation with its kernel, or decline it."""
    return KERNELS[request.operation.name](LinkContext(request, instruction_set))


def allocate(
    shape: tuple[int, ...], dtype: torch.dtype, device: torch.device, secret: bool
) -> torch.Tensor:
    """Return an uninitialised tensor. It uses the engine's pool, unless it holds a `secret`."""
    return torch.from_numpy(_native.empty(shape, dtype.itemsize, secret))


def _multiply(link: LinkContext) -> Kernel:
    basis = link.basis()
    return lambda x, y, out: basis.sum_products((x,), (y,), out)


def _sum_products(link: LinkContext) -> Kernel:
    basis, count = link.basis(), len(link.request.operands) // 2
    return lambda *tensors: basis.sum_products(tensors[:count], tensors[count:-1], tensors[-1])


def _sum_plaintext_products(link: LinkContext) -> Kernel:
    kernel, count = _sum_products(link), len(link.request.operands) // 2
    rank = len(link.request.results[0].axes)
    missing = [rank - len(x.axes) for x in link.request.operands[:count]]

    def with_batch_axes(*tensors: Any) -> None:
        # A ciphertext with fewer batch axes gets the missing ones after its component axis.
        xs = [x[:, *[None] * n] if n else x for x, n in zip(tensors, missing, strict=False)]
        kernel(*xs, *tensors[count:])

    return with_batch_axes


def _with_scalars(method: Callable[..., None]) -> Callable[[LinkContext], Kernel]:
    """Return the entry of `KERNELS` for a method of `Basis` that takes the attribute `scalars`."""
    return lambda link: functools.partial(method, link.basis(), link.request.attributes["scalars"])


def _automorphism(link: LinkContext) -> Kernel:
    return functools.partial(
        link.automorphism(link.request.attributes["element"]).apply, link.basis()
    )


def _convert(link: LinkContext) -> Kernel:
    return _native.conversion(link.basis(link.request.operands[0].primes), link.basis()).apply


def _mod_down(link: LinkContext) -> Kernel | Decline:
    x, kept = link.request.operands[0], link.request.results[0].primes
    if x.domain != Domain.NTT:
        return Decline("in the coefficient domain there is no NTT to fuse")
    start = x.primes.index(kept[0])
    return _native.division(link.basis(x.primes), start, start + len(kept)).apply


def _rotate(link: LinkContext) -> Kernel:
    """Return a kernel that does one mod-up, and then a key switch and automorphism for each key."""
    plan = link.key_switch()
    _, *keys = link.request.operands
    automorphisms = link.automorphisms(keys)
    return lambda x, *rest: plan.rotate(x, rest[: len(keys)], automorphisms, rest[len(keys) :])


def _rotation_digits(link: LinkContext) -> Kernel:
    """Return a kernel for the mod-up of component 1, with the result's rows of Q divided by P."""
    x = link.request.operands[0]
    any_key = SwitchingKeyType.of(link.request.config, x.depth)
    return _native.key_switch(
        **link.mod_up_arguments(x.primes, any_key), kept=len(x.primes)
    ).rotation_digits


def _rotate_with_digits(link: LinkContext) -> Kernel:
    (automorphism,) = link.automorphisms(link.request.operands[-1:])
    return functools.partial(link.key_switch().rotate_with_digits, automorphism)


def _multiply_relinearize_rescale(link: LinkContext) -> Kernel:
    plan = link.key_switch()
    return lambda x, y, key, out: plan.multiply([x], [y], None, key, out)


def _multiply_add(link: LinkContext) -> Kernel:
    """Return a kernel that sums ciphertext products and an addend, relinearizes and rescales."""
    plan, count = link.key_switch(x=1, key=0), len(link.request.operands) // 2 - 1
    return lambda key, addend, *xs: plan.multiply(xs[:count], xs[count:-1], addend, key, xs[-1])


def _combine(link: LinkContext) -> Kernel:
    """Return a kernel for a sum of operands times scalars, plus a constant on component 0."""
    basis, attributes = link.basis(), link.request.attributes
    constant = attributes["constant"]
    weights = list(
        np.array(attributes["weights"], link.request.config.word).reshape(-1, len(constant), 2)
    )
    has_constant = any(map(any, constant))
    weights_are_zero = not np.any(weights)

    def kernel(*tensors: Any) -> None:
        out = tensors[-1]
        # With all weights zero, as for the term -1 of 2 x^2 - 1, no operand needs to be read.
        if weights_are_zero:
            out.zero_()
        else:
            basis.sum_products(tensors[:-1], weights, out)
        if has_constant:
            first = out[0]
            basis.add_scalars(constant, first, first)

    return kernel


def _hoisted_sums(link: LinkContext) -> Kernel:
    """Return a kernel for a linear transform's sums of diagonals times baby steps, over QP."""
    x_type, _, *keys = link.request.operands
    terms = link.request.attributes["terms"]
    any_key = SwitchingKeyType.of(link.request.config, x_type.depth)
    plan = _native.hoisting(**link.mod_up_arguments(x_type.primes, keys[-1] if keys else any_key))
    automorphisms, count = link.automorphisms(keys), len(keys)
    return lambda x, diagonals, *rest: plan.sums(
        x, diagonals, rest[:count], automorphisms, terms, rest[count:]
    )


def _raised_rotate(link: LinkContext) -> Kernel:
    """Return a kernel for the automorphism of ((x0, 0) + the key product of x1), over QP."""
    _, x_type, key = link.request.operands
    plan = _native.hoisting(**link.mod_up_arguments(x_type.primes, key))
    return functools.partial(plan.rotate, link.automorphisms([key])[0])


def _sample(link: LinkContext) -> Kernel:
    """Return a kernel for the RLWE sample (NTT(noise) - uniform * secret, uniform)."""
    basis = link.basis()
    start = link.request.operands[0].primes.index(link.request.results[0].primes[0])
    return lambda secret, uniform, noise, out: basis.sample(
        secret[start:], uniform, noise, None, [], out
    )


def _hide_digits(link: LinkContext) -> Kernel:
    """Return a kernel that makes an evaluation key, which has one RLWE sample for each digit.

    `source` is the secret that the key switches from. P times `source` is added to the first
    polynomial of each sample, on the rows of that digit's primes.
    """
    basis, key = link.basis(), link.request.results[0]
    factor = math.prod(key.special_primes)
    runs = key.runs(key.primes[len(key.special_primes) :])
    gadget = [[factor % q * (q in run) for q in key.primes] for run in runs]
    return lambda secret, uniform, noise, source, out: basis.sample(
        secret, uniform, noise, source, gadget, out
    )


def _encrypt(link: LinkContext) -> Kernel:
    """Return a kernel for public-key encryption: round((mask * key + noise) / p) + (message, 0).

    p is the key's first prime, and `mask` is the encryption's small random polynomial.
    """
    primes = link.request.operands[0].primes[:1] + link.request.results[0].primes
    return _native.division(link.basis(primes), 1, len(primes)).encrypt


KERNELS: dict[str, Callable[[LinkContext], Kernel | Decline]] = {
    "rns.add": lambda link: link.basis().add,
    "rns.subtract": lambda link: link.basis().subtract,
    "rns.multiply": _multiply,
    "rns.add_scalars": _with_scalars(_native.Basis.add_scalars),
    "rns.multiply_scalars": _with_scalars(_native.Basis.multiply_scalars),
    "rns.ntt": lambda link: link.basis().ntt,
    "rns.inverse_ntt": lambda link: link.basis().inverse_ntt,
    "rns.automorphism": _automorphism,
    "rns.convert": _convert,
    "rns.reduce": lambda link: link.basis().reduce,
    "rns.sum_products": _sum_products,
    "rns.mixed_radix": lambda link: _native.mixed_radix(link.basis()).apply,
    "rns.mod_down": _mod_down,
    "ckks.multiply": lambda link: link.basis().tensor_product,
    "ckks.sum_plaintext_products": _sum_plaintext_products,
    "ckks.rescale": _mod_down,
    "ckks.relinearize": lambda link: link.key_switch().relinearize,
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
