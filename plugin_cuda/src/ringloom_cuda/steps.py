"""Sequences of launches that several operations share, such as mod-up and the key switch.

Each class builds its tables when it is constructed, at link time, and launches when it is called.
`native/launches.hpp` documents the launches and their arguments.

View a row as a matrix whose lines, called runs, have 2^11 entries. An NTT has two passes: first
over the columns of that matrix, and then over the runs. The inverse NTT has them in the other
order. Up to N = 2^11 there is no pass over columns. A base conversion can include the inverse pass
over columns before it and the forward one after it, so the data between launches is often a
half-finished NTT.

A "run of primes" is something else: consecutive primes whose rows a base conversion converts
together, such as those of one digit. A variable named `runs` always refers to those groups.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ringloom.plugin import Request
from ringloom_cuda.runtime import Runtime
from ringloom_cuda.tables import RUN_BITS, Primes, Tables, digit_factors

# Where a launch runs: the arithmetic, the device's index and the stream's handle.
LaunchContext = tuple[int, int, int]

# The Galois element of the automorphism that changes nothing.
IDENTITY = 1


class RunTooLong(Exception):
    """A base conversion has too many source primes to be fused with the passes of an NTT."""


class LinkContext(Tables):
    """One operation that is being linked: its request, and a builder of its tables.

    `native` is the native module, and `has_columns` says whether this ring's NTT has a pass over
    columns.
    """

    def __init__(self, runtime: Runtime, request: Request) -> None:
        super().__init__(runtime, request.config, request.device)
        self.native: Any = runtime.native
        self.request = request
        self.degree = request.config.N
        self.has_columns = request.config.log_n > RUN_BITS
        self.result_primes: Primes = request.results[0].primes

    def inverse_element(self, element: int) -> int:
        """Return the inverse of a Galois element, which a launch needs to permute its result."""
        return pow(element, -1, 2 * self.degree)


def scratch(like: Tensor, axes: Sequence[int], rows: int) -> Tensor:
    """Return an uninitialised `[*axes, rows, N]` with the N, dtype and device of `like`."""
    return torch.empty((*axes, rows, like.shape[-1]), dtype=like.dtype, device=like.device)


def inverses(value: int, primes: Primes) -> list[int]:
    """Return the inverse of `value` modulo each prime."""
    return [pow(value, -1, q) for q in primes]


class Embedding:
    """Computes out = NTT(integers) + `factor` * addend, for integers of `words` int64 words."""

    def __init__(self, link: LinkContext, primes: Primes, words: int, factor: int = 1) -> None:
        self._native, self._roots, self._has_columns = link.native, link.roots(), link.has_columns
        self._rows = link.rows(primes, [factor] * len(primes))
        self._weights = link.word_weights(primes, words)

    def __call__(
        self, context: LaunchContext, integers: Tensor, addend: Tensor | None, out: Tensor
    ) -> None:
        residues = out if addend is None else torch.empty_like(out)
        self._native.reduce(context, self._rows, integers, self._weights, residues)
        if self._has_columns:
            self._native.ntt_columns(context, self._rows, self._roots, residues, False, residues)
        self._native.ntt_runs(
            context, self._rows, self._roots, residues, addend, IDENTITY, False, out
        )


class InverseRuns:
    """The inverse NTT's pass over runs, in one launch, on some rows of a polynomial over `primes`.

    `wanted` has the primes of those rows. The pass also divides by N and by `divisor`, modulo each
    prime.
    """

    def __init__(self, link: LinkContext, primes: Primes, wanted: Primes, divisor: int = 1) -> None:
        self._native, self._roots = link.native, link.roots()
        factors = inverses(link.degree * divisor, wanted)
        self._rows = link.rows(wanted, factors, list(map(primes.index, wanted)))

    def __call__(self, context: LaunchContext, x: Tensor, out: Tensor | None = None) -> Tensor:
        out = scratch(x, x.shape[:-2], self._rows.shape[0]) if out is None else out
        self._native.inverse_ntt_runs(context, self._rows, self._roots, x, out)
        return out


class Conversion:
    """Exact base conversions from each of several runs of primes to `targets`, in one launch.

    The operand has the rows of all the `runs` in order, and the result has a new first axis with
    one entry for each run. Each result is divided by `divisor` modulo each target. If `divisor` is
    None, each target instead receives the mixed-radix digit of its own prime.

    - With `from_ntt`, the operand is what `InverseRuns` returned. Otherwise it is coefficients.
    - With `to_ntt`, the result lacks only the NTT's pass over runs. Otherwise it is coefficients.
    - With `own_rows_from`, `targets[own_rows_from:]` must be the primes of all the `runs`. Each
      run's result then leaves the rows of that run's own primes unwritten.
    """

    def __init__(
        self,
        link: LinkContext,
        runs: tuple[Primes, ...],
        targets: Primes,
        divisor: int | None,
        *,
        from_ntt: bool,
        to_ntt: bool,
        own_rows_from: int | None = None,
    ) -> None:
        config, longest = link.request.config, max(map(len, runs))
        if to_ntt and longest > link.native.longest_run(config.log_n, config.dtype.itemsize):
            raise RunTooLong(f"the {longest} rows of a base conversion do not fit in shared memory")
        sources = tuple(q for run in runs for q in run)
        factors = [x for run in runs for x in digit_factors(run)]
        self._native, self._passes = link.native, (from_ntt, to_ntt)
        self._size = len(runs), len(targets)
        self._tables = (
            link.rows(targets),
            link.rows(sources, factors),
            link.runs(runs, own_rows_from),
            link.weights(runs, targets, divisor),
            link.roots(),
        )

    def __call__(self, context: LaunchContext, x: Tensor, out: Tensor | None = None) -> Tensor:
        runs, targets = self._size
        out = scratch(x, (runs, *x.shape[:-2]), targets) if out is None else out
        self._native.convert(context, *self._tables, x, *self._passes, out)
        return out


class Quotient:
    """Division by D, the product of the `dropped` primes, rounded to nearest. Two launches.

    It computes x / D + NTT(-[x mod D] / D) on the `kept` rows, and then an automorphism. Here
    [x mod D] is the centred remainder. The kept rows of x are in the NTT domain. The dropped rows
    are coefficients or, with `from_ntt`, what `InverseRuns` returned.
    """

    def __init__(self, link: LinkContext, dropped: Primes, kept: Primes, *, from_ntt: bool) -> None:
        divisor = math.prod(dropped)
        self._native, self._roots = link.native, link.roots()
        self._remainder = Conversion(
            link, (dropped,), kept, -divisor, from_ntt=from_ntt, to_ntt=True
        )
        self._rows = link.rows(kept, inverses(divisor, kept))

    def __call__(
        self,
        context: LaunchContext,
        dropped: Tensor,
        kept: Tensor,
        out: Tensor,
        inverse_element: int,
    ) -> None:
        remainder = self._remainder(context, dropped)[0]
        self._native.ntt_runs(
            context, self._rows, self._roots, remainder, kept, inverse_element, False, out
        )


class Division:
    """A mod-down or rescale in the NTT domain, from `primes` to `kept`. Three launches."""

    def __init__(self, link: LinkContext, primes: Primes, kept: Primes) -> None:
        dropped = tuple(q for q in primes if q not in kept)
        self._inverse_runs = InverseRuns(link, primes, dropped)
        self._quotient = Quotient(link, dropped, kept, from_ntt=True)
        self._kept_span = primes.index(kept[0]), len(kept)

    def __call__(self, context: LaunchContext, x: Tensor, out: Tensor) -> None:
        self._quotient(
            context, self._inverse_runs(context, x), x.narrow(-2, *self._kept_span), out, IDENTITY
        )


class ModUp:
    """Raises the key-switching digits of a polynomial over `primes` to the basis of a key.

    `basis` is the `special` primes that the key switch uses, followed by `primes`. On the rows of
    its own primes a digit equals the polynomial, so those rows are left unwritten and the key
    product reads the polynomial instead. `digits[i]` is the digit that leaves out row i of the
    basis, or -1 if none does.

    A short key switch skips some special primes, and divides the polynomial by them. The digits
    then differ from the polynomial on every row, so no row is left out.
    """

    def __init__(self, link: LinkContext, primes: Primes, key: Any) -> None:
        runs, self._skipped = key.runs(primes), key.skipped_primes(link.request.config, primes)
        self.special: Primes = key.special_primes_for(link.request.config, primes)
        self.basis: Primes = self.special + primes
        owners = [-1 if self._skipped else j for j, run in enumerate(runs) for _ in run]
        self.digits = [-1] * len(self.special) + owners
        own_rows_from = None if self._skipped else len(self.special)
        self._native, self._roots = link.native, link.roots()
        self._inverse_runs = InverseRuns(link, primes, primes, math.prod(self._skipped))
        self._conversion = Conversion(
            link, runs, self.basis, 1, from_ntt=True, to_ntt=True, own_rows_from=own_rows_from
        )
        self._rows = link.rows(self.basis, digits=self.digits)

    def rows_of(self, key: Tensor) -> Tensor:
        """Return a view of `key` without the skipped special primes, so it starts with `basis`."""
        return key[:, :, len(self._skipped) :] if self._skipped else key

    def __call__(self, context: LaunchContext, x: Tensor, *, finish: bool) -> Tensor:
        """Return the raised digits of x, as `[digit, *axes, limb, N]`.

        Without `finish` they lack the NTT's pass over runs, which the key product then does. That
        saves a launch if there is only one key.
        """
        raised = self._conversion(context, self._inverse_runs(context, x))
        if finish:
            self._native.ntt_runs(
                context, self._rows, self._roots, raised, None, IDENTITY, True, raised
            )
        return raised


class KeySwitch:
    """A hybrid key switch of a polynomial over `primes`, with the rescale if there is one.

    It divides by all the primes that the request's result lacks, whose rows are the dropped rows.
    Raising the digits takes two launches, or three if several keys share the digits. Each key then
    takes three: the key product on the dropped rows, their base conversion, and the key product on
    the kept rows.
    """

    def __init__(self, link: LinkContext, primes: Primes, key: Any) -> None:
        self._native, self._roots, kept = link.native, link.roots(), link.result_primes
        self._mod_up = mod_up = ModUp(link, primes, key)
        dropped = tuple(q for q in mod_up.basis if q not in kept)
        divisor, special = math.prod(dropped), math.prod(mod_up.special)

        def rows(wanted: Primes, last_divisor: int) -> Tensor:
            sources = list(map(mod_up.basis.index, wanted))
            digits = [mod_up.digits[source] for source in sources]
            factors, last_factors = [special] * len(wanted), inverses(last_divisor, wanted)
            return link.rows(wanted, factors, sources, digits, last_factors)

        self._dropped_rows, self._kept_rows = rows(dropped, link.degree), rows(kept, divisor)
        self._remainder = Conversion(link, (dropped,), kept, -divisor, from_ntt=True, to_ntt=True)

    def __call__(
        self,
        context: LaunchContext,
        x: Tensor,
        addends: Sequence[Tensor],
        keys: Sequence[Tensor],
        inverse_elements: Sequence[int],
        outs: Sequence[Tensor],
    ) -> None:
        """Set `outs[k]` to the `addends` plus the switch of x with `keys[k]`, permuted.

        `addends[c]` is added to component c, before any rescale. `inverse_elements[k]` is the
        inverse of the Galois element that permutes result k.
        """
        is_shared = len(keys) > 1
        raised = self._mod_up(context, x, finish=is_shared)
        key_product = self._native.key_product
        for key, inverse_element, out in zip(keys, inverse_elements, outs, strict=True):
            operands = self._roots, raised, is_shared, x, self._mod_up.rows_of(key), addends
            dropped = scratch(out, out.shape[:-2], self._dropped_rows.shape[0])
            key_product(context, self._dropped_rows, *operands, None, True, IDENTITY, dropped)
            remainder = self._remainder(context, dropped)[0]
            key_product(context, self._kept_rows, *operands, remainder, False, inverse_element, out)

    def relinearize(self, context: LaunchContext, x: Tensor, key: Tensor, out: Tensor) -> None:
        """Set `out` to (x0, x1) plus the switch of x2."""
        *addends, last = x.unbind()
        self(context, last, addends, [key], [IDENTITY], [out])
