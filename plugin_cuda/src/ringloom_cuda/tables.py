"""The tables that the launches take as arguments: roots, per-row numbers and weights.

They are built at link time, and equal tables on one device are shared. `native/launches.hpp` gives
their layouts. A "constant" is a factor x in the form that the arithmetic multiplies by. In doubles
that is the centred residue of x. In Montgomery arithmetic it is the centred residue of x R, where
the radix R is 2^32 or 2^64. A "run" of primes is a group whose rows a base conversion converts
together, such as the primes of one digit.
"""

import itertools
import math
import weakref
from collections.abc import Callable, Sequence

import torch

from ringloom.plugin import WORD_BITS, CkksConfig, ntt_root
from ringloom_cuda.runtime import Arithmetic, Runtime, Table

Primes = tuple[int, ...]

# The number of low index bits that the NTT's pass over runs handles. It must equal kRunBits in
# native/tile.cuh. Above N = 2^RUN_BITS, the NTT also has a pass over columns, and only a quarter of
# its roots are stored.
RUN_BITS = 11

# Every table that a kernel still uses. The key describes the contents, and ends with the
# parameters, the device and the arithmetic.
_tables_in_use: weakref.WeakValueDictionary[object, Table] = weakref.WeakValueDictionary()


class Tables:
    """A builder of tables for one parameter set on one device.

    `used` lists every table that it has returned, and keeps them alive.
    """

    def __init__(self, runtime: Runtime, config: CkksConfig, device: torch.device) -> None:
        self.arithmetic = runtime.arithmetic(config, device)
        self.used: list[Table] = []
        self._runtime, self._config, self._device = runtime, config, device
        self._radix = 1 << 8 * config.dtype.itemsize
        self._unit = 1 if self.arithmetic == Arithmetic.DOUBLES else self._radix

    def roots(self) -> torch.Tensor:
        """Return every prime's NTT roots and their inverses, in the layout of `native/tile.cuh`."""

        def powers(q: int, sign: int) -> torch.Tensor:
            root = pow(ntt_root(q, self._config.N), sign, q)
            data = self._runtime.native.root_powers(q, root, self._unit % q, self._config.log_n)
            residues = torch.frombuffer(data, dtype=torch.int64)
            if self._config.log_n > RUN_BITS:
                eighth = self._config.N // 8
                residues = torch.cat([residues[:eighth], residues[4 * eighth :: 4]])
            return self._words(residues - q * (residues > q // 2))

        def make() -> torch.Tensor:
            pairs = [torch.stack([powers(q, 1), powers(q, -1)]) for q in self._config.moduli]
            return torch.stack(pairs)

        return self._table(("roots",), make)

    def rows(
        self,
        primes: Primes,
        factors: Sequence[int] = (),
        sources: Sequence[int] = (),
        digits: Sequence[int] = (),
        last_factors: Sequence[int] = (),
    ) -> torch.Tensor:
        """Return a table with one `Row` of `native/tensor.hpp` for each prime.

        The other arguments have one entry for each prime, and fill the fields `factor`, `source`,
        `digit` and `last_factor`. By default both factors are 1, row i reads row i of the operands,
        and no row belongs to a digit.
        """

        def make() -> torch.Tensor:
            # The columns are the fields of `Row`: prime, inverse, r_squared, factor, roots, source,
            # digit and last_factor.
            table = _integers([[q, 0, self._radix**2 % q, 0, 0, 0, 0, 0] for q in primes])
            if self.arithmetic == Arithmetic.DOUBLES:
                table[:, 1] = table[:, 0].double().reciprocal().view(torch.int64)
            else:
                table[:, 1] = _integers([_centred(pow(q, -1, 1 << 64), 1 << 64) for q in primes])
            for column, values in ((3, factors), (7, last_factors)):
                constants = list(map(self._constant, values or [1] * len(primes), primes))
                table[:, column] = self._words(_integers(constants))
            table[:, 4] = _integers(list(map(self._config.moduli.index, primes)))
            table[:, 5] = _integers(list(sources or range(len(primes))))
            table[:, 6] = _integers(list(digits or [-1]))
            return table

        fields = factors, sources, digits, last_factors
        return self._table(("rows", primes, *map(tuple, fields)), make)

    def residues(self, scalars: tuple[tuple[int, ...], ...]) -> torch.Tensor:
        """Return `scalars` unchanged, as a table of words."""
        return self._table(("residues", scalars), lambda: _integers(scalars).to(self._config.dtype))

    def constants(self, primes: Primes, values: tuple[tuple[int, ...], ...]) -> torch.Tensor:
        """Return each `values[i]` as a row of constants modulo `primes[i % len(primes)]`."""

        def make() -> torch.Tensor:
            rows = zip(itertools.cycle(primes), values)
            return self._words(_integers([[self._constant(x, q) for x in row] for q, row in rows]))

        return self._table(("constants", primes, values), make)

    def word_weights(self, primes: Primes, words: int) -> torch.Tensor:
        """Return the table `weights` of the launch `reduce`, for integers of `words` words.

        That launch cuts each word at bits 21 and 42. A piece's weight is its place value.
        """
        weights = tuple(1 << WORD_BITS * k + bit for k in range(words) for bit in (0, 21, 42))
        return self.constants(primes, (weights,) * len(primes))

    def runs(self, runs: tuple[Primes, ...], own_rows_from: int | None) -> torch.Tensor:
        """Return the table `runs` of a base conversion: each run's sources and skipped targets.

        If `own_rows_from` is given, the targets from that index on must be the source primes, and
        each run skips the targets that are its own primes.
        """
        sizes = tuple(map(len, runs))
        entries = [
            (first, size, 0, 0)
            if own_rows_from is None
            else (first, size, own_rows_from + first, size)
            for first, size in zip(itertools.accumulate(sizes, initial=0), sizes, strict=False)
        ]
        return self._table(("runs", sizes, own_rows_from), lambda: _integers(entries))

    def weights(
        self, runs: tuple[Primes, ...], targets: Primes, factor: int | None
    ) -> torch.Tensor:
        """Return the weights of a base conversion of each run to `targets`, divided by `factor`.

        If `factor` is None, each target instead receives the mixed-radix digit of its own prime.
        """
        longest = max(map(len, runs))

        def of_target(run: Primes, q: int) -> list[int]:
            if factor is None:
                return [self._constant(prime == q, q) for prime in run]
            return self._digit_weights(run, q, pow(factor, -1, q))

        def of_run(run: Primes) -> list[list[int]]:
            to_digits = zip(run, digit_factors(run), strict=True)
            columns = [self._digit_weights(run[:i], q, -x) for i, (q, x) in enumerate(to_digits)]
            columns += [[]] * (longest - len(run))
            columns += [of_target(run, q) for q in targets]
            return [column + [0] * (longest - len(column)) for column in columns]

        return self._table(
            ("weights", runs, targets, factor),
            lambda: self._words(_integers(list(map(of_run, runs))).mT.contiguous()),
        )

    def _digit_weights(self, run: Primes, q: int, first: int) -> list[int]:
        """Return the constants `first` * W_i mod q, where W_i is the product of `run[:i]`."""
        weights = itertools.accumulate(run, lambda weight, prime: weight * prime % q, initial=first)
        return [self._constant(weight, q) for weight in itertools.islice(weights, len(run))]

    def _constant(self, value: int, q: int) -> int:
        """Return the centred integer that stands for `value` as a constant modulo q."""
        return _centred(value * self._unit, q)

    def _words(self, centred: torch.Tensor) -> torch.Tensor:
        """Return constants as they are stored: the bits of doubles, or words."""
        if self.arithmetic == Arithmetic.DOUBLES:
            return centred.double().view(torch.int64)
        return centred.to(self._config.dtype)

    def _table(self, name: tuple[object, ...], make: Callable[[], torch.Tensor]) -> torch.Tensor:
        """Return the table that `name` describes, calling `make` only if no kernel has one yet."""
        key = (*name, self._config, self._device, self.arithmetic)
        if (table := _tables_in_use.get(key)) is None:
            table = _tables_in_use[key] = Table(make(), self._device)
        self.used.append(table)
        return table.data


def digit_factors(run: Primes) -> list[int]:
    """Return 1 / W_i modulo `run[i]` for each i, where W_i is the product of `run[:i]`."""
    return [pow(math.prod(run[:i]), -1, q) for i, q in enumerate(run)]


def _centred(value: int, modulus: int) -> int:
    return (value + modulus // 2) % modulus - modulus // 2


def _integers(values: Sequence[object]) -> torch.Tensor:
    return torch.tensor(values, dtype=torch.int64, device="cpu")
