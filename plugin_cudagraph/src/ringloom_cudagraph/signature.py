"""The fixed input tensors of a CUDA graph, and the check that new inputs fit them.

A graph reads from fixed addresses, so each replay first copies its inputs into those tensors.
Everything about an input but its data, such as its shape, depth and scale, is frozen into the
graph, and is called its signature. A "leaf" is one item within the nested lists, tuples and dicts
of the inputs or outputs.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from ringloom.plugin import CaptureError, StateError, Value, leaves, map_leaves, match_leaves

# The types of the leaves that have no tensor. Such a leaf must be equal in every replay.
_CONSTANT_TYPES = (bool, int, float, complex, str, bytes, type(None))


def tensor_of(leaf: Any) -> torch.Tensor | None:
    """Return the data of a value, a tensor itself, or None for any other leaf."""
    if isinstance(leaf, Value):
        return leaf.data
    return leaf if torch.is_tensor(leaf) else None


def borrowed(leaf: Any) -> Any:
    """Return a leaf that shares the storage of `leaf`.

    A value becomes a new object on the same tensor, because an in-place call may change a value's
    depth or scale. Any other leaf is returned as it is.
    """
    return leaf.with_data(leaf.data) if isinstance(leaf, Value) else leaf


def cloned(leaf: Any) -> Any:
    """Return a value or a tensor with a contiguous copy of its data, or any other leaf as it is."""
    if (data := tensor_of(leaf)) is None:
        return leaf
    data = data.clone(memory_format=torch.contiguous_format)
    return leaf.with_data(data) if isinstance(leaf, Value) else data


class Inputs:
    """The fixed inputs of a graph, which start as copies of the `examples`.

    The data of a value or a tensor may change from replay to replay. Any other leaf, such as a
    number or a string, must stay equal. `tensors` lists the fixed tensors in the leaves' order.
    """

    def __init__(self, examples: Sequence[Any]) -> None:
        if not isinstance(examples, list | tuple):
            raise CaptureError(
                "example_inputs must be a tuple or list, such as (ciphertext,), found "
                f"{type(examples).__name__}"
            )
        for leaf in leaves(examples):
            if not isinstance(leaf, (Value, torch.Tensor, *_CONSTANT_TYPES)):
                raise CaptureError(
                    "an input must be a ciphertext, plaintext, key, tensor, number, string, bytes "
                    f"or None, found {type(leaf).__name__}. Bind other objects with "
                    "functools.partial"
                )
        devices = {x.device for x in map(tensor_of, leaves(examples)) if x is not None}
        if not devices:
            raise CaptureError(
                "the inputs must include a value or a tensor on one GPU, found none. Pass the "
                "calculation's ciphertexts in example_inputs"
            )
        if len(devices) > 1 or next(iter(devices)).type != "cuda":
            found = " and ".join(sorted(map(str, devices)))
            raise CaptureError(
                f"the inputs must be on one GPU, found {found}. Move them with .to()"
            )
        (self.device,) = devices
        self._fixed_inputs = map_leaves(cloned, tuple(examples))
        self.tensors = [x for x in map(tensor_of, leaves(self._fixed_inputs)) if x is not None]

    def arguments(self) -> Any:
        """Return the arguments for one run of the calculation, which share the fixed tensors."""
        return map_leaves(borrowed, self._fixed_inputs)

    def checked(self, inputs: Sequence[Any]) -> list[torch.Tensor]:
        """Return the tensors of `inputs`, or raise a `StateError` if a leaf's signature differs."""
        found = list(match_leaves(self._fixed_inputs, inputs, "replay: inputs"))
        for (path, leaf), fixed in zip(found, leaves(self._fixed_inputs), strict=True):
            if (actual := _signature(leaf)) != (expected := _signature(fixed)):
                raise StateError(
                    f"{path} must be {expected.describe()}, found {actual.describe()}. A graph "
                    "accepts only inputs like the examples that it was captured with"
                )
        return [x for x in (tensor_of(leaf) for _, leaf in found) if x is not None]

    def copy_in(self, tensors: Sequence[torch.Tensor]) -> None:
        """Copy tensors that `checked` returned into the fixed ones, on the current stream."""
        for fixed, data in zip(self.tensors, tensors, strict=True):
            fixed.copy_(data)
            data.record_stream(torch.cuda.current_stream(data.device))


class _Signature(NamedTuple):
    """What must stay equal in one leaf from replay to replay.

    `summary` is a tensor's dtype, shape and device, or the text of any other leaf. `constant` is
    the leaf itself, if it has no tensor. The remaining fields are a value's type, its parameters
    and the id of its secret key.
    """

    summary: str
    constant: Any = None
    value_type: Any = None
    config: Any = None
    key_id: Any = None

    def describe(self) -> str:
        if self.value_type is None:
            return self.summary
        owner = f", of secret key {self.key_id}" if self.key_id else ""
        details = f"{self.summary}, with parameters {self.config}{owner}"
        return f"{self.value_type.describe()} ({details})"


def _signature(leaf: Any) -> _Signature:
    if (data := tensor_of(leaf)) is None:
        text = repr(leaf)[:200] if isinstance(leaf, _CONSTANT_TYPES) else type(leaf).__name__
        return _Signature(text, leaf)
    layout = f"{data.dtype} {list(data.shape)} on {data.device}"
    if isinstance(leaf, Value):
        return _Signature(layout, None, leaf.type, leaf.config, leaf.key_id)
    return _Signature(layout)
