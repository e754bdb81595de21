"""Sequences of launches that several operations share. Each holds its tables."""

import math
from typing import Any

import torch
from torch import Tensor

from ringloom.plugin import Request
from ringloom_cuda.runtime import Runtime
from ringloom_cuda.tables import Primes, Tables, digit_factors

Context = tuple[int, int, int]  # the arithmetic, the device's index and the stream


class Job(Tables):
    """One request, with the means to make its tables."""

    def __init__(self, runtime: Runtime, request: Request) -> None:
        super().__init__(runtime, request.config, request.device)
        self.native: Any = runtime.native
        self.request = request
        self.degree = request.config.N
        self.primes: Primes = request.results[0].primes


def scratch(like: Tensor, axes: tuple[int, ...], rows: int) -> Tensor:
    return torch.empty((*axes, rows, like.shape[-1]), dtype=like.dtype, device=like.device)


class Embedding:
    """out = NTT(integers) + factor * addend. Three launches."""

    def __init__(self, job: Job, primes: Primes, words: int, factor: int = 1) -> None:
        self._native, self._roots = job.native, job.roots()
        self._rows = job.rows(primes, [factor] * len(primes))
        self._weights = job.word_weights(primes, words)

    def __call__(self, at: Context, integers: Tensor, addend: Tensor | None, out: Tensor) -> None:
        residues = out if addend is None else torch.empty_like(out)
        self._native.reduce(at, self._rows, integers, self._weights, residues)
        self._native.ntt(at, self._rows, self._roots, residues, residues, addend, 1, False, out)


class Extension:
    """Each run of some NTT rows, on the `targets` and over `divisor`, as coefficients.

    Three launches. The inverse NTT's last step also divides by N and by the digit's weight.
    """

    def __init__(
        self,
        job: Job,
        primes: Primes,
        runs: tuple[Primes, ...],
        targets: Primes,
        digits: list[int],
        divisor: int,
    ) -> None:
        sources = tuple(q for run in runs for q in run)
        factors = [x for run in runs for x in digit_factors(run)]
        factors = [x * pow(job.degree, -1, q) for x, q in zip(factors, sources, strict=True)]
        self._native, self._roots = job.native, job.roots()
        self._sources = job.rows(sources, factors, list(map(primes.index, sources)))
        self._targets = job.rows(targets, digits=digits)
        self._runs, self._weights = job.runs(runs), job.weights(runs, targets, divisor)

    def __call__(self, at: Context, x: Tensor) -> Tensor:
        coefficients = scratch(x, x.shape[:-2], self._sources.shape[0])
        out = scratch(x, (self._runs.shape[0], *x.shape[:-2]), self._targets.shape[0])
        self._native.inverse_ntt(at, self._sources, self._roots, x, coefficients)
        tables = self._targets, self._sources, self._runs, self._weights
        self._native.convert(at, *tables, coefficients, out)
        return out


class Division:
    """round(x / D) = x / D + NTT(-[x mod D] / D), where D is the product of the dropped primes.

    Five launches. The last adds x / D, and stores its result under an automorphism.
    """

    def __init__(self, job: Job, primes: Primes, kept: Primes) -> None:
        dropped = tuple(q for q in primes if q not in kept)
        divisor = math.prod(dropped)
        self._native, self._roots = job.native, job.roots()
        self._remainder = Extension(job, primes, (dropped,), kept, [], -divisor)
        self._rows = job.rows(kept, [pow(divisor, -1, q) for q in kept])
        self._kept = primes.index(kept[0]), len(kept)

    def __call__(self, at: Context, x: Tensor, out: Tensor, undo: int = 1) -> None:
        rest, kept = self._remainder(at, x)[0], x.narrow(-2, *self._kept)
        self._native.ntt(at, self._rows, self._roots, rest, rest, kept, undo, False, out)


class Raising:
    """The digits of a polynomial over Q, on QP. Five launches. `rows` has `factor` as its own."""

    def __init__(self, job: Job, primes: Primes, key: Any, factor: int) -> None:
        runs, self.basis = key.runs(primes), key.special_primes + primes
        digits = [-1] * len(key.special_primes) + [j for j, run in enumerate(runs) for _ in run]
        self._native, self._roots = job.native, job.roots()
        self._extension = Extension(job, primes, runs, self.basis, digits, 1)
        self.rows = job.rows(self.basis, [factor] * len(self.basis), digits=digits)

    def raise_digits(self, at: Context, x: Tensor) -> Tensor:
        raised = self._extension(at, x)
        self._native.ntt(at, self.rows, self._roots, raised, raised, None, 1, True, raised)
        return raised


class KeySwitch(Raising):
    """Six more launches switch the digits with one key. `x` and `key` are operands' positions."""

    def __init__(self, job: Job, x: int = 0, key: int = -1) -> None:
        key_type = job.request.operands[key]
        super().__init__(
            job, job.request.operands[x].primes, key_type, math.prod(key_type.special_primes)
        )
        self._special = len(key_type.special_primes)
        self._division = Division(job, self.basis, job.primes)

    def switch(
        self,
        at: Context,
        raised: Tensor,
        x: Tensor,
        key: Tensor,
        addends: list[Tensor],
        out: Tensor,
        undo: int = 1,
    ) -> None:
        total = scratch(out, out.shape[:-2], raised.shape[-2])
        self._native.key_product(at, self.rows, raised, x, key, addends, self._special, total)
        self._division(at, total, out, undo)

    def relinearize(self, at: Context, x: Tensor, key: Tensor, out: Tensor) -> None:
        *addends, last = x.unbind()
        self.switch(at, self.raise_digits(at, last), last, key, addends, out)
