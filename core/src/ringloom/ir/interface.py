"""What a client must know of a compiled Program. It holds no weight."""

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

FLOODING_TAIL = 6  # deviations, which Gaussian noise passes with probability 2^-29
CHECK_MARGIN = 0.5  # by which noise may take a range check beyond the number of its terms
MAX_PARTIES = 16
_STATISTICAL_BITS = 30


@dataclass(frozen=True, repr=False)
class Interface:
    """Parameters, layouts, ranges and needed keys. `outputs` has the structure of the results.

    `error_bound` is the forecast for each element of a result, and `noise_bound` its part that
    depends on the secret key. Both are None where an input has no range. With `covers_public_key`,
    they hold for inputs that were encrypted with the public key, whose noise is larger.

    A model of tables has `blocks`: the ways in which it can take their rows, smallest first.

    With several `parties`, the bounds are for their joint key. All its results are flooded, so
    `error_bound` then includes the flooding.
    """

    config: CkksConfig
    inputs: Mapping[str, Port]
    outputs: Any
    required_keys: tuple[SwitchingKeyType, ...] = ()
    error_bound: float | None = None
    noise_bound: float | None = None
    releases: int = 0
    covers_public_key: bool = False
    blocks: tuple[Block, ...] = ()
    parties: int = 1

    @property
    def result_size(self) -> int:
        """The number of elements in all results, with one row for a table."""
        return sum(math.prod(port.shape[port.is_table :]) for port in leaves(self.outputs))

    @property
    def block_rows(self) -> tuple[int, ...]:
        return tuple(block.rows for block in self.blocks)

    @functools.cached_property
    def fingerprint(self) -> str:
        """Identifies this Interface in requests and replies, as `docs/file-format.md` specifies."""
        facts: list[Any] = [
            self.config.fingerprint if self.config else None,
            [[name, self._facts(port)] for name, port in self.inputs.items()],
            [[path, self._facts(port)] for path, port in self._results()],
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
        return {name: Purpose(self.fingerprint, Role.INPUT, name) for name in self.inputs}

    @functools.cached_property
    def result_purposes(self) -> list[Purpose]:
        return [Purpose(self.fingerprint, Role.RESULT, path) for path, _ in self._results()]

    def _results(self) -> Iterator[tuple[str, Port]]:
        return match_leaves(self.outputs, self.outputs, "result")

    def _facts(self, port: Port) -> list[Any]:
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
        types = (*block.inputs.values(), *block.results)
        texts = [format_type(self.config, state) for state in types]
        return [block.rows, block.work, block.checks, texts]

    def __repr__(self) -> str:
        shapes = ", ".join(
            f"{reprlib.repr(name)}: {show_shape(port.shape)}" for name, port in self.inputs.items()
        )
        return f"<Interface({shapes}): {len(self.required_keys)} keys, {self.config}>"


def flooding_factor(releases: int, size: int) -> float:
    """Return the deviation of flooding noise over the bound on each of `size` elements' errors.

    It is that of Li, Micciancio, Schultz and Sorrell (2022), for the Euclidean norm of the error.
    """
    return math.sqrt(12 * releases * size * 2.0**_STATISTICAL_BITS)


def share_flooding_factor(releases: int, results: Iterable[Port], slots: int) -> float:
    """Return that factor for one party's decryption shares.

    A share exposes the real and the imaginary part of every slot, padding included.
    """
    ciphertexts = sum(port.layout.ciphertexts(slots) for port in results if port.layout)
    return flooding_factor(releases, 2 * slots * ciphertexts)


def _as_double(number: float | None) -> float | None:
    return None if number is None else float(number)
