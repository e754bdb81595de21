"""Sequences of launches that several operations share. Each holds its tables."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ringloom.plugin import Request
from ringloom_cuda.runtime import Runtime
from ringloom_cuda.tables import RUN_BITS, Primes, Tables, digit_factors

Context = tuple[int, int, int]  # the arithmetic, the device's index and the stream


class RunTooLong(Exception):
    """A base conversion has too many sources to be fused with the passes of an NTT."""


class Job(Tables):
    """One request, with the means to make its tables."""

    def __init__(self, runtime: Runtime, request: Request) -> None:
        super().__init__(runtime, request.config, request.device)
        self.native: Any = runtime.native
        self.request = request
        self.degree = request.config.N
        self.has_columns = request.config.log_n > RUN_BITS
        self.primes: Primes = request.results[0].primes

    def undo(self, element: int) -> int:
        """Return the inverse of an automorphism, which kernels need in order to store under it."""
        return pow(element, -1, 2 * self.degree)


def scratch(like: Tensor, axes: Sequence[int], rows: int) -> Tensor:
    return torch.empty((*axes, rows, like.shape[-1]), dtype=like.dtype, device=like.device)


def inverses(value: int, primes: Primes) -> list[int]:
    return [pow(value, -1, q) for q in primes]


class Embedding:
    """out = NTT(integers) + factor * addend."""

    def __init__(self, job: Job, primes: Primes, words: int, factor: int = 1) -> None:
        self._native, self._roots, self._has_columns = job.native, job.roots(), job.has_columns
        self._rows = job.rows(primes, [factor] * len(primes))
        self._weights = job.word_weights(primes, words)

    def __call__(self, at: Context, integers: Tensor, addend: Tensor | None, out: Tensor) -> None:
        residues = out if addend is None else torch.empty_like(out)
        self._native.reduce(at, self._rows, integers, self._weights, residues)
        if self._has_columns:
            self._native.ntt_columns(at, self._rows, self._roots, residues, False, residues)
        self._native.ntt_runs(at, self._rows, self._roots, residues, addend, 1, False, out)


class InverseRuns:
    """The first pass of the inverse NTT, and its 1/N, for some of a polynomial's `primes`.

    It also divides by `divisor`, modulo each prime.
    """

    def __init__(self, job: Job, primes: Primes, wanted: Primes, divisor: int = 1) -> None:
        self._native, self._roots = job.native, job.roots()
        factors = inverses(job.degree * divisor, wanted)
        self._rows = job.rows(wanted, factors, list(map(primes.index, wanted)))

    def __call__(self, at: Context, x: Tensor, out: Tensor | None = None) -> Tensor:
        out = scratch(x, x.shape[:-2], self._rows.shape[0]) if out is None else out
        self._native.inverse_ntt_runs(at, self._rows, self._roots, x, out)
        return out


class Conversion:
    """Each run of sources on the `targets` and over `divisor`, along a new first axis.

    With no divisor, each target gets the mixed-radix digit of its own prime. With `from_ntt`, the
    sources come from `InverseRuns`. With `to_ntt`, the results lack only the pass over runs.
    """

    def __init__(
        self,
        job: Job,
        runs: tuple[Primes, ...],
        targets: Primes,
        divisor: int | None,
        *,
        from_ntt: bool,
        to_ntt: bool,
        own_rows_from: int | None = None,
    ) -> None:
        config, longest = job.request.config, max(map(len, runs))
        if to_ntt and longest > job.native.longest_run(config.log_n, config.dtype.itemsize):
            raise RunTooLong(f"the {longest} primes of a digit do not fit in shared memory")
        sources = tuple(q for run in runs for q in run)
        factors = [x for run in runs for x in digit_factors(run)]
        self._native, self._passes = job.native, (from_ntt, to_ntt)
        self._size = len(runs), len(targets)
        self._tables = (
            job.rows(targets),
            job.rows(sources, factors),
            job.runs(runs, own_rows_from),
            job.weights(runs, targets, divisor),
            job.roots(),
        )

    def __call__(self, at: Context, x: Tensor, out: Tensor | None = None) -> Tensor:
        runs, targets = self._size
        out = scratch(x, (runs, *x.shape[:-2]), targets) if out is None else out
        self._native.convert(at, *self._tables, x, *self._passes, out)
        return out


class Quotient:
    """round(x / D) = x / D + NTT(-[x mod D] / D), where D is the product of the `dropped` primes.

    It takes the dropped rows as coefficients or, with `from_ntt`, from `InverseRuns`. Two launches.
    """

    def __init__(self, job: Job, dropped: Primes, kept: Primes, *, from_ntt: bool) -> None:
        divisor = math.prod(dropped)
        self._native, self._roots = job.native, job.roots()
        self._remainder = Conversion(
            job, (dropped,), kept, -divisor, from_ntt=from_ntt, to_ntt=True
        )
        self._rows = job.rows(kept, inverses(divisor, kept))

    def __call__(self, at: Context, dropped: Tensor, kept: Tensor, out: Tensor, undo: int) -> None:
        remainder = self._remainder(at, dropped)[0]
        self._native.ntt_runs(at, self._rows, self._roots, remainder, kept, undo, False, out)


class Division:
    """A polynomial in the NTT domain, divided by its primes outside `kept`. Three launches."""

    def __init__(self, job: Job, primes: Primes, kept: Primes) -> None:
        dropped = tuple(q for q in primes if q not in kept)
        self._start = InverseRuns(job, primes, dropped)
        self._quotient = Quotient(job, dropped, kept, from_ntt=True)
        self._kept = primes.index(kept[0]), len(kept)

    def __call__(self, at: Context, x: Tensor, out: Tensor) -> None:
        self._quotient(at, self._start(at, x), x.narrow(-2, *self._kept), out, 1)


class Raising:
    """The digits of a polynomial over Q, on Q and the `special` primes that its key switch uses.

    A digit's own rows are left out, as the key product reads them from the polynomial. `digits`
    says which digit each row of the `basis` belongs to, or -1 for a row that no digit leaves out.
    If the key switch skips special primes, the digits differ from the polynomial by that factor,
    and so they have all rows.
    """

    def __init__(self, job: Job, primes: Primes, key: Any) -> None:
        runs, self._skipped = key.runs(primes), key.skipped_primes(job.request.config, primes)
        self.special: Primes = key.special_primes_for(job.request.config, primes)
        self.basis: Primes = self.special + primes
        owners = [-1 if self._skipped else j for j, run in enumerate(runs) for _ in run]
        self.digits = [-1] * len(self.special) + owners
        own_rows_from = None if self._skipped else len(self.special)
        self._native, self._roots = job.native, job.roots()
        self._start = InverseRuns(job, primes, primes, math.prod(self._skipped))
        self._conversion = Conversion(
            job, runs, self.basis, 1, from_ntt=True, to_ntt=True, own_rows_from=own_rows_from
        )
        self._rows = job.rows(self.basis, digits=self.digits)

    def rows_of(self, key: Tensor) -> Tensor:
        """Return the view of a key whose first rows are those of the `basis`."""
        return key[:, :, len(self._skipped) :] if self._skipped else key

    def __call__(self, at: Context, x: Tensor, *, finish: bool) -> Tensor:
        """Digits for a single key are left unfinished, as the key product does their last pass."""
        raised = self._conversion(at, self._start(at, x))
        if finish:
            self._native.ntt_runs(at, self._rows, self._roots, raised, None, 1, True, raised)
        return raised


class KeySwitch:
    """Switches x from one secret to another, and divides by the primes that the result lacks.

    It takes two launches to raise the digits, and three for each key: the key product on the rows
    that are divided by, their conversion, and the key product on the rows that are kept.
    """

    def __init__(self, job: Job, primes: Primes, key: Any) -> None:
        self._native, self._roots, kept = job.native, job.roots(), job.primes
        self._raising = raising = Raising(job, primes, key)
        dropped = tuple(q for q in raising.basis if q not in kept)
        divisor, special = math.prod(dropped), math.prod(raising.special)

        def rows(wanted: Primes, last_divisor: int) -> Tensor:
            sources = list(map(raising.basis.index, wanted))
            digits = [raising.digits[source] for source in sources]
            factors, last_factors = [special] * len(wanted), inverses(last_divisor, wanted)
            return job.rows(wanted, factors, sources, digits, last_factors)

        self._dropped, self._kept = rows(dropped, job.degree), rows(kept, divisor)
        self._remainder = Conversion(job, (dropped,), kept, -divisor, from_ntt=True, to_ntt=True)

    def __call__(
        self,
        at: Context,
        x: Tensor,
        addends: Sequence[Tensor],
        keys: Sequence[Tensor],
        undos: Sequence[int],
        outs: Sequence[Tensor],
    ) -> None:
        is_shared = len(keys) > 1
        raised, product = self._raising(at, x, finish=is_shared), self._native.key_product
        for key, undo, out in zip(keys, undos, outs, strict=True):
            operands = self._roots, raised, is_shared, x, self._raising.rows_of(key), addends
            dropped = scratch(out, out.shape[:-2], self._dropped.shape[0])
            product(at, self._dropped, *operands, None, True, 1, dropped)
            product(at, self._kept, *operands, self._remainder(at, dropped)[0], False, undo, out)

    def relinearize(self, at: Context, x: Tensor, key: Tensor, out: Tensor) -> None:
        *addends, last = x.unbind()
        self(at, last, addends, [key], [1], [out])
