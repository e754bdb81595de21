"""The `LinearTransform` circuit: a public matrix times an encrypted vector."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from ringloom.circuits.evaluator import Evaluator
from ringloom.config import CkksConfig
from ringloom.config.arguments import as_integer
from ringloom.eager.dispatch import Dispatcher
from ringloom.errors import ParameterError, StateError
from ringloom.ops import ckks, hoisting
from ringloom.ops.diagonals import Diagonals, cheapest_steps, stacked_diagonals
from ringloom.ops.linear_transform import linear_transform, transform_steps
from ringloom.values.messages import as_message
from ringloom.values.slots import Ciphertext
from ringloom.values.storage import Resident, active_recorder
from ringloom.values.types import MessageType, RotationKeyType, reduced_step
from ringloom.values.value import Value

_CACHED_ENCODINGS = 2


class LinearTransform:
    """A circuit that multiplies the slots of a ciphertext by a public matrix, using one depth.

    Make one with `from_matrix` or `from_diagonals`, and call it as `transform(evaluator, x)`. It
    computes the sum over k of `diagonals[k] * torch.roll(x, k)`, by the baby-step giant-step
    method. `required_keys` lists its rotation keys, and `config` is its CKKS parameters.

    The diagonals are encoded during a call, to suit the depth, scale and device of `x`. The two
    most recently used encodings are cached.
    """

    def __init__(self, diagonals: Diagonals, config: CkksConfig, depth: int) -> None:
        """Take `diagonals`, which maps each rotation step to one period of its diagonal.

        All periods must have the same length, a power of two. `depth` is as for `from_matrix`.
        """
        self.config = config
        nonzero = {k: d for k, d in diagonals.items() if d.any()} or {0: np.zeros(1)}
        self._steps = cheapest_steps(sorted(nonzero))
        rows = stacked_diagonals(nonzero, self._steps)
        # Only the shortest period that all the diagonals share is stored and encoded.
        while rows.shape[1] > 1 and (np.hsplit(rows, 2)[0] == np.hsplit(rows, 2)[1]).all():
            rows = np.hsplit(rows, 2)[0].copy()
        message_type = MessageType(rows.shape, np.iscomplexobj(rows))
        self._message = Value(config, message_type, Resident(torch.from_numpy(rows)))
        self._encoded = functools.lru_cache(_CACHED_ENCODINGS)(
            functools.partial(_encode, self._message)
        )
        rotations = sorted(transform_steps(config, self._steps))
        self.required_keys = tuple(RotationKeyType.of(config, depth, step) for step in rotations)

    @classmethod
    def from_matrix(
        cls, matrix: Any, config: Any, *, periodic: bool = False, depth: int = 0
    ) -> "LinearTransform":
        """Return the transform that computes `matrix @ x`.

        `matrix` is real or complex, with at most as many rows and columns as `config` has slots.
        The transform reads x from the first slots, and leaves zeros after its result.

        With `periodic`, the number of columns must be a power of two, and x must repeat with that
        period over all slots. The result is padded with zeros to a power of two, and repeats too.
        An n by n matrix then needs n diagonals rather than up to 2n - 1, and only one period of
        each is stored.

        `depth` is the earliest depth at which the transform will run. A later depth gives smaller
        keys.
        """
        config = CkksConfig.parse(config)
        entries, slots = as_message(config, matrix), config.num_slots
        if entries.ndim != 2 or not entries.size or len(entries) > slots:
            raise ParameterError(
                f"expected a matrix with 1 to {slots} rows and columns, found shape "
                f"{list(entries.shape)}"
            )
        rows, columns = entries.shape
        diagonals: Diagonals = {}
        if periodic:
            _require_period(columns, "the number of columns")
            padded = np.pad(entries, ((0, (1 << (rows - 1).bit_length()) - rows), (0, 0)))
            slot = np.arange(max(padded.shape))
            diagonals = {
                k: padded[slot % len(padded), (slot - k) % columns] for k in range(columns)
            }
        else:
            for k in (k for k in range(1 - columns, rows) if entries.diagonal(-k).any()):
                target = diagonals.setdefault(
                    reduced_step(config, k), np.zeros(slots, entries.dtype)
                )
                target[max(k, 0) :][: len(entries.diagonal(-k))] += entries.diagonal(-k)
        return cls(diagonals, config, as_integer(depth, "depth", 0, config.max_depth))

    @classmethod
    def from_diagonals(
        cls, diagonals: Mapping[int, Any], config: Any, *, periodic: bool = False, depth: int = 0
    ) -> "LinearTransform":
        """Return the transform that computes the sum over k of `diagonals[k] * torch.roll(x, k)`.

        `diagonals` maps each rotation step k to a vector, or to one number for all slots. A short
        vector is padded with zeros. With `periodic` it is repeated instead, and its length must be
        a power of two. `config` and `depth` are as for `from_matrix`.
        """
        config = CkksConfig.parse(config)
        if not isinstance(diagonals, Mapping):
            raise ParameterError(
                "expected a mapping from each rotation step to its diagonal, found "
                f"{type(diagonals).__name__}"
            )
        given = [(reduced_step(config, k), as_message(config, d)) for k, d in diagonals.items()]
        if any(diagonal.ndim > 1 for _, diagonal in given):
            raise ParameterError("each diagonal must be a number or a vector, with no batch axis")
        length = max((d.size for _, d in given), default=1) if periodic else config.num_slots
        merged: Diagonals = {}
        for step, diagonal in given:
            if periodic or not diagonal.ndim:
                _require_period(diagonal.size, "a diagonal's length")
                diagonal = np.tile(diagonal, length // diagonal.size)
            merged[step] = merged.get(step, 0) + np.pad(diagonal, (0, length - len(diagonal)))
        return cls(merged, config, as_integer(depth, "depth", 0, config.max_depth))

    def __call__(self, evaluator: Evaluator, x: Ciphertext) -> Ciphertext:
        """Return the transformed `x`, one depth later. `evaluator` must hold `required_keys`."""
        require_config(self.config, evaluator)
        x = evaluator.finish_product("LinearTransform", x)
        try:
            ckks.require_depth_left(self.config, x.type)
        except StateError as error:
            raise StateError(f"LinearTransform: {error}") from None
        scale, dispatcher = self.config.scale_at(x.depth + 1), evaluator.engine.dispatcher
        keys = [evaluator.keys.rotation(key.step) for key in self.required_keys]
        # With the diagonals at this scale, the rescaled product has the next depth's usual scale.
        diagonal_scale = scale * math.prod(self.config.group_at(x.depth)) / x.scale
        if active_recorder.get():
            # During capture the encoding becomes an operation of the Program, and is not cached.
            state = {"depth": x.depth, "scale": diagonal_scale}
            diagonals = dispatcher.apply(hoisting.encode_diagonals, self._message, **state)
        else:
            diagonals = self._encoded(dispatcher, x.depth, diagonal_scale, x.device)
        result: Ciphertext = dispatcher.apply(
            linear_transform, x, diagonals, *keys, steps=self._steps, scale=scale
        )
        return result

    def __repr__(self) -> str:
        return f"<LinearTransform: {len(self._steps)} diagonals, {len(self.required_keys)} keys>"


def require_config(config: CkksConfig, evaluator: Evaluator) -> None:
    """Raise a StateError unless `evaluator` is an Evaluator for the parameters `config`."""
    if not isinstance(evaluator, Evaluator) or evaluator.config != config:
        raise StateError(f"expected an Evaluator for {config}, found {evaluator!r}")


def _encode(
    message: Value[MessageType], dispatcher: Dispatcher, depth: int, scale: float, device: Any
) -> Any:
    """Return the stacked diagonals in `message`, encoded at this depth and scale on `device`."""
    state = {"depth": depth, "scale": scale}
    return dispatcher.constant(hoisting.encode_diagonals, message, state, device)


def _require_period(size: int, name: str) -> None:
    if size.bit_count() != 1:
        raise ParameterError(f"with periodic=True, {name} must be a power of two; found {size}")
