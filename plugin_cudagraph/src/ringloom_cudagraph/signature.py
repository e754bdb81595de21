"""The fixed input storage of a graph, and the exact signature that guards it."""

from collections.abc import Sequence
from typing import Any

import torch

from ringloom.plugin import CaptureError, StateError, Value, leaves, map_leaves, match_leaves

_CONSTANTS = (bool, int, float, complex, str, bytes, type(None))


def tensor_of(leaf: Any) -> torch.Tensor | None:
    return leaf.data if isinstance(leaf, Value) else leaf if torch.is_tensor(leaf) else None


def borrowed(leaf: Any) -> Any:
    """Return a new value over the same storage, as an in-place call may change a value's state."""
    return leaf.with_data(leaf.data) if isinstance(leaf, Value) else leaf


def cloned(leaf: Any) -> Any:
    if (data := tensor_of(leaf)) is None:
        return leaf
    data = data.clone(memory_format=torch.contiguous_format)
    return leaf.with_data(data) if isinstance(leaf, Value) else data


class Inputs:
    """A leaf is a value or a tensor, whose data may change, or a constant, which may not."""

    def __init__(self, examples: Sequence[Any]) -> None:
        if not isinstance(examples, list | tuple):
            raise CaptureError("example_inputs must be a tuple or list, such as (ciphertext,)")
        for leaf in leaves(examples):
            if not isinstance(leaf, (Value, torch.Tensor, *_CONSTANTS)):
                raise CaptureError(
                    f"an input must be a value, a tensor, a number or a string, found "
                    f"{type(leaf).__name__}. Bind other objects with functools.partial"
                )
        devices = {x.device for x in map(tensor_of, leaves(examples)) if x is not None}
        if len(devices) != 1 or next(iter(devices)).type != "cuda":
            found = " and ".join(sorted(map(str, devices))) or "no ciphertext or tensor"
            raise CaptureError(
                f"the inputs must be on one GPU, found {found}. Move them with .to()"
            )
        (self.device,) = devices
        self._fixed = map_leaves(cloned, tuple(examples))
        self.tensors = [x for x in map(tensor_of, leaves(self._fixed)) if x is not None]

    def arguments(self) -> Any:
        return map_leaves(borrowed, self._fixed)

    def checked(self, inputs: Sequence[Any]) -> list[torch.Tensor]:
        """Return the tensors of `inputs`, if every one of them matches the signature."""
        found = list(match_leaves(self._fixed, inputs, "replay: inputs"))
        for (path, leaf), fixed in zip(found, leaves(self._fixed), strict=True):
            if (actual := _signature(leaf)) != (expected := _signature(fixed)):
                raise StateError(
                    f"{path} must be {_describe(expected)}, found {_describe(actual)}. A graph "
                    "serves exactly the state that it was captured with"
                )
        return [x for x in (tensor_of(leaf) for _, leaf in found) if x is not None]

    def stage(self, tensors: Sequence[torch.Tensor]) -> None:
        for fixed, data in zip(self.tensors, tensors, strict=True):
            fixed.copy_(data)
            data.record_stream(torch.cuda.current_stream(data.device))


def _signature(leaf: Any) -> tuple[Any, ...]:
    if (data := tensor_of(leaf)) is None:
        return (repr(leaf)[:200] if isinstance(leaf, _CONSTANTS) else type(leaf).__name__, leaf)
    layout = f"{data.dtype} {list(data.shape)} on {data.device}"
    return (layout, leaf.type, leaf.config, leaf.key_id) if isinstance(leaf, Value) else (layout,)


def _describe(signature: tuple[Any, ...]) -> str:
    if len(signature) < 4:
        return str(signature[0])
    layout, value_type, config, key_id = signature
    owner = f", of secret key {key_id}" if key_id else ""
    return f"{value_type.describe()} ({layout}, with parameters {config}{owner})"
