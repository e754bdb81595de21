"""`Interface`, which tells a client how to use a compiled Program, and the size of flooding noise.

An Interface has a `Port` for each input and result, which gives its shape, range and slot layout. A
model of tables takes any number of rows, and processes them in blocks (see `blocks.py`).

A decrypted result contains noise that can reveal the secret key. Before a result is shown to
others, which is called a release, much larger Gaussian noise is added to hide it. That is flooding.
"""

import functools
import hashlib
import json
import math
import reprlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ringloom.config import CkksConfig
from ringloom.ir.blocks import Block
from ringloom.ir.port import Port, show_shape
from ringloom.ir.structure import leaves, match_leaves
from ringloom.ir.type_text import format_type
from ringloom.values.purpose import Purpose, Role
from ringloom.values.types import SwitchingKeyType

# Error forecasts allow for flooding noise of up to 6 standard deviations. Gaussian noise exceeds
# that with probability 2^-29.
FLOODING_TAIL = 6
# A range check (see `Port.checks`) is a sum of terms that should each be at most 1. It fails if the
# sum exceeds the number of terms by more than this margin, which allows for noise.
CHECK_MARGIN = 0.5
MAX_PARTIES = 16  # At most this many parties may share a joint secret key.
_STATISTICAL_BITS = 30  # Flooding leaves an attacker an advantage of about 2^-30.


@dataclass(frozen=True, repr=False)
class Interface:
    """All that a client needs to know of a compiled Program. It contains no weights.

    `fc.lower` creates it as `compilation.interface`. A `Client` uses it to make the keys, encrypt
    the inputs and decrypt the results.
    """

    config: CkksConfig
    """The CKKS parameters that the Program runs under."""

    inputs: Mapping[str, Port]
    """A description of each input by name, with its `shape`, `range` and `columns` (names)."""

    outputs: Any
    """A description of each result, as in `inputs`, nested in the containers that a run returns."""

    required_keys: tuple[SwitchingKeyType, ...] = ()
    """The types of the evaluation keys that the Program needs."""

    error_bound: float | None = None
    """The forecast of the largest error in an element of a result.

    It is None if an input has no known range. With several `parties` every result is flooded with
    noise, and the bound includes that noise.
    """

    noise_bound: float | None = None
    """The part of `error_bound` that depends on the secret key, which flooding noise must hide.

    It is None if an input has no known range.
    """

    releases: int = 0
    """How many results `Client.release` may flood for publication under one secret key."""

    covers_public_key: bool = False
    """Whether `error_bound` and `noise_bound` also hold for inputs from an `Encryptor`.

    An Encryptor uses the public key, which adds more noise than the secret key does.
    """

    blocks: tuple[Block, ...] = ()
    """For a model of tables, the sizes of block in which it can process rows, smallest first."""

    parties: int = 1
    """The number of parties that share a joint secret key, or 1 for an ordinary key.

    With several parties, `error_bound` and `noise_bound` are forecast for their joint key.
    """

    @property
    def result_size(self) -> int:
        """The total number of elements in all the results. A table counts as one row."""
        ports = leaves(self.outputs)
        return sum(math.prod(port.shape[1:] if port.is_table else port.shape) for port in ports)

    @property
    def block_rows(self) -> tuple[int, ...]:
        """The numbers of rows that a model of tables can process in one block, in rising order.

        It is empty for a model with fixed shapes.
        """
        return tuple(block.rows for block in self.blocks)

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of this Interface in 16 hexadecimal digits.

        Encrypted inputs and results carry it, so that a ciphertext for another model is noticed.
        """
        # `docs/file-format.md` specifies this hash. Optional fields enter it only if they are in
        # use, so that an Interface without them keeps its fingerprint across Ringloom's versions.
        facts: list[Any] = [
            self.config.fingerprint if self.config else None,
            [[name, self._port_facts(port)] for name, port in self.inputs.items()],
            [[path, self._port_facts(port)] for path, port in self._results()],
            sorted(format_type(self.config, key) for key in self.required_keys),
            [_as_double(self.error_bound), _as_double(self.noise_bound), self.releases],
        ]
        if self.covers_public_key or self.blocks:
            facts.append([self.covers_public_key, [self._block_facts(x) for x in self.blocks]])
        if self.parties > 1:
            facts.append(self.parties)
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]

    @functools.cached_property
    def input_purposes(self) -> dict[str, Purpose]:
        """For each input's name, the `Purpose` that labels a ciphertext as that input."""
        return {name: Purpose(self.fingerprint, Role.INPUT, name) for name in self.inputs}

    @functools.cached_property
    def result_purposes(self) -> list[Purpose]:
        """For each result in order, the `Purpose` that labels a ciphertext as that result."""
        return [Purpose(self.fingerprint, Role.RESULT, path) for path, _ in self._results()]

    def _results(self) -> Iterator[tuple[str, Port]]:
        """Yield each result's path, such as `result[0]`, and its Port."""
        return match_leaves(self.outputs, self.outputs, "result")

    def _port_facts(self, port: Port) -> list[Any]:
        """Return the JSON values that stand for `port` in the fingerprint."""
        layout, positions = port.layout, None
        if layout and not layout.is_in_order:
            positions = hashlib.sha256(layout.positions.astype("<u4").tobytes()).hexdigest()
        facts: list[Any] = [
            port.shape,
            port.range and [float(end) for end in port.range],
            port.type and format_type(self.config, port.type),
            layout and layout.period,
            positions,
        ]
        if port.checks or port.columns or port.ranges:
            facts.append(port.checks)
        if port.columns or port.ranges:
            ranges = port.ranges and [
                port.ranges.low.shape,
                hashlib.sha256(port.ranges.to_bytes()).hexdigest(),
                port.ranges.advisory,
            ]
            facts += [port.columns, ranges]
        return facts

    def _block_facts(self, block: Block) -> list[Any]:
        """Return the JSON values that stand for `block` in the fingerprint."""
        types = (*block.inputs.values(), *block.results)
        texts = [format_type(self.config, state) for state in types]
        return [block.rows, block.work, block.checks, texts]

    def __repr__(self) -> str:
        shapes = ", ".join(
            f"{reprlib.repr(name)}: {show_shape(port.shape)}" for name, port in self.inputs.items()
        )
        return f"<Interface({shapes}): {len(self.required_keys)} keys, {self.config}>"


def flooding_factor(releases: int, size: int) -> float:
    """Return the standard deviation of the flooding noise, as a multiple of `noise_bound`.

    That much noise is enough for `releases` results of `size` elements each. The rule is that of
    Li, Micciancio, Schultz and Sorrell (2022), applied to the Euclidean norm of the error.
    """
    return math.sqrt(12 * releases * size * 2.0**_STATISTICAL_BITS)


def share_flooding_factor(releases: int, results: Iterable[Port], slots: int) -> float:
    """Return the `flooding_factor` for one party's decryption shares under a joint key.

    A share exposes the real and the imaginary part of every slot of `results`, padding included, so
    all of those count as elements.
    """
    ciphertexts = sum(port.layout.ciphertexts(slots) for port in results if port.layout)
    return flooding_factor(releases, 2 * slots * ciphertexts)


def _as_double(number: float | None) -> float | None:
    return None if number is None else float(number)
