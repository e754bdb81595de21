"""What a client must know of a compiled Program. It holds no weight."""

import functools
import hashlib
import json
import math
import reprlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from ringloom.config import CkksConfig
from ringloom.errors import ParameterError
from ringloom.ir.structure import leaves, match_leaves
from ringloom.ir.type_text import MAX_ENCRYPTED_BITS, format_type
from ringloom.values.messages import as_real_array
from ringloom.values.purpose import Purpose, Role
from ringloom.values.sparse import Floats, Indices
from ringloom.values.types import Axes, CiphertextType, SwitchingKeyType

Range = tuple[float, float]

MAX_PERIOD = 4 << MAX_ENCRYPTED_BITS
FLOODING_TAIL = 6  # deviations, which Gaussian noise passes with probability 2^-29
CHECK_MARGIN = 0.5  # by which noise may take a range check beyond the number of its terms
_STATISTICAL_BITS = 30
_SINGLE_ROUNDING = 2.0**-23  # by which a bound and a float32 that equals it may differ


class Layout:
    """Element i of the flattened tensor is at `positions[i]` of a vector of `period` entries.

    The other entries are zero. A vector shorter than a ciphertext repeats over its slots, and a
    longer one is cut into a batch of ciphertexts. Positions that are given as a range take no
    memory until they are used, so a small file cannot stand for a large allocation.
    """

    def __init__(self, period: int, positions: Indices | range) -> None:
        self.period, self.size = period, len(positions)
        self._given = positions

    @classmethod
    def in_order(cls, size: int, least_period: int = 1) -> "Layout":
        return cls(max(1 << (size - 1).bit_length(), least_period), range(size))

    @classmethod
    def holding(cls, positions: Indices, least_period: int = 1) -> "Layout":
        return cls(max(1 << int(positions.max()).bit_length(), least_period), positions)

    @classmethod
    def of_message(cls, shape: Axes, slots: int) -> "Layout | None":
        """Return the layout that `encrypt_message` gives a tensor, if it takes one so wide."""
        if not shape:
            return cls.in_order(1)
        if shape[-1] > slots:
            return None
        starts = slots * np.arange(math.prod(shape[:-1]))
        return cls.holding(np.add.outer(starts, np.arange(shape[-1])).ravel(), slots)

    @functools.cached_property
    def positions(self) -> Indices:
        return np.arange(self.size) if isinstance(self._given, range) else self._given

    @functools.cached_property
    def is_in_order(self) -> bool:
        return isinstance(self._given, range) or np.array_equal(self._given, np.arange(self.size))

    @property
    def last_position(self) -> int:
        return self.size - 1 if isinstance(self._given, range) else int(self._given.max())

    def ciphertexts(self, slots: int) -> int:
        return self.last_position // slots + 1

    def spread(self, elements: Floats) -> Floats:
        """Return `[..., period]` for `[..., element]`."""
        vector = np.zeros((*elements.shape[:-1], self.period))
        vector[..., self.positions] = elements
        return vector

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Layout):
            return NotImplemented
        return self.period == other.period and np.array_equal(self.positions, other.positions)

    def __hash__(self) -> int:
        return hash((self.period, self.size))

    def __repr__(self) -> str:
        return f"<Layout of {self.size} elements with period {self.period}>"


@dataclass(frozen=True)
class Port:
    """An input or a result: its logical shape, its range if known and, if encrypted, its slots.

    With `checks`, a result has one more ciphertext: the sum of that many terms, each of which is at
    most 1 unless an activation's or a bootstrap's input has left its interval.
    """

    shape: Axes
    range: Range | None
    layout: Layout | None = None
    type: CiphertextType | None = None
    checks: int = 0
    _tags: dict[int, str | None] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    def admit(self, value: Any, name: str) -> Floats:
        """Return `value` as an array, if it has this shape and lies in this range."""
        array = as_real_array(value, name, functools.partial(self._check_shape, name))
        if (worst := self.farthest_outside(array)) is not None:
            raise ParameterError(
                f"{name} was compiled for values in {show_range(self.range)}, found {worst:.9g}. "
                "Scale it, or compile with a larger bound"
            )
        return array

    def farthest_outside(self, array: Floats, slack: float = 0.0) -> float | None:
        if self.range is None:
            return None
        low, high = self.range
        excess = np.maximum(low - array, array - high).ravel()
        allowed = slack + _SINGLE_ROUNDING * max(-low, high)
        return float(array.flat[excess.argmax()]) if excess.max() > allowed else None

    def to_slots(self, array: Floats, slots: int) -> Floats:
        """Return the message, `[*batch, slots]`, that holds a tensor."""
        assert self.layout is not None
        vector = np.tile(self.layout.spread(array.ravel()), max(slots // self.layout.period, 1))
        return vector[: self.layout.ciphertexts(slots) * slots].reshape(*self.batch(slots), slots)

    def from_slots(self, message: torch.Tensor) -> torch.Tensor:
        assert self.layout is not None
        return message.flatten()[torch.tensor(self.layout.positions)].view(self.shape)

    def batch(self, slots: int) -> Axes:
        assert self.layout is not None
        if self.type or not self.tag(slots):
            return self.type.batch if self.type else self.shape[:-1]
        return (count,) if (count := self.layout.ciphertexts(slots)) > 1 else ()

    def tag(self, slots: int) -> str | None:
        """Identify the packing, unless it is that of `encrypt_message`."""
        if slots not in self._tags:  # every run asks
            plain = not self.checks and self.layout in (None, Layout.of_message(self.shape, slots))
            self._tags[slots] = None if plain else self._digest()
        return self._tags[slots]

    def _check_shape(self, name: str, shape: Axes) -> None:
        if shape != self.shape:
            raise ParameterError(
                f"{name} was compiled for shape {list(self.shape)}, found {list(shape)}. "
                "Reshape it, or compile for that shape"
            )

    def _digest(self) -> str:
        assert self.layout is not None
        facts = repr((self.shape, self.range, self.layout.period)).encode()
        return hashlib.sha256(facts + self.layout.positions.astype("<i8").tobytes()).hexdigest()[
            :16
        ]


@dataclass(frozen=True, repr=False)
class Interface:
    """Parameters, layouts, ranges and needed keys. `outputs` has the structure of the results.

    `error_bound` is the forecast for each element of a result, and `noise_bound` its part that
    depends on the secret key. Both are None where an input has no range.
    """

    config: CkksConfig
    inputs: Mapping[str, Port]
    outputs: Any
    required_keys: tuple[SwitchingKeyType, ...] = ()
    error_bound: float | None = None
    noise_bound: float | None = None
    releases: int = 0

    @property
    def result_size(self) -> int:
        return sum(math.prod(port.shape) for port in leaves(self.outputs))

    @functools.cached_property
    def fingerprint(self) -> str:
        """Identifies this Interface in requests and replies, as `docs/file-format.md` specifies."""
        facts = [
            self.config.fingerprint if self.config else None,
            [[name, self._facts(port)] for name, port in self.inputs.items()],
            [[path, self._facts(port)] for path, port in self._results()],
            sorted(format_type(self.config, key) for key in self.required_keys),
            [_as_double(self.error_bound), _as_double(self.noise_bound), self.releases],
        ]
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]

    @functools.cached_property
    def _input_purposes(self) -> dict[str, Purpose]:
        return {name: Purpose(self.fingerprint, Role.INPUT, name) for name in self.inputs}

    @functools.cached_property
    def _result_purposes(self) -> list[Purpose]:
        return [Purpose(self.fingerprint, Role.RESULT, path) for path, _ in self._results()]

    def _results(self) -> Iterator[tuple[str, Port]]:
        return match_leaves(self.outputs, self.outputs, "result")

    def _facts(self, port: Port) -> list[Any]:
        layout, positions = port.layout, None
        if layout and not layout.is_in_order:
            positions = hashlib.sha256(layout.positions.astype("<u4").tobytes()).hexdigest()
        return [
            port.shape,
            port.range and [float(end) for end in port.range],
            port.type and format_type(self.config, port.type),
            layout and layout.period,
            positions,
            *([port.checks] if port.checks else []),
        ]

    def __repr__(self) -> str:
        shapes = ", ".join(f"{reprlib.repr(n)}: {list(p.shape)}" for n, p in self.inputs.items())
        return f"<Interface({shapes}): {len(self.required_keys)} keys, {self.config}>"


def flooding_factor(releases: int, size: int) -> float:
    """Return the deviation of flooding noise over the bound on each of `size` elements' errors.

    It is that of Li, Micciancio, Schultz and Sorrell (2022), for the Euclidean norm of the error.
    """
    return math.sqrt(12 * releases * size * 2.0**_STATISTICAL_BITS)


def show_range(ends: Range | None) -> str:
    return "any range" if ends is None else f"[{ends[0]:.6g}, {ends[1]:.6g}]"


def _as_double(number: float | None) -> float | None:
    return None if number is None else float(number)
