"""Captures a function for the arguments of one call."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from ringloom.compile.frontend.cache_key import is_public_tensor
from ringloom.compile.frontend.capture import Description, capture, parameters_of
from ringloom.compile.frontend.eager_capture import capture_eager
from ringloom.compile.frontend.inputs import Input, Static, by_leaf
from ringloom.compile.stages import stage
from ringloom.errors import CaptureError, StateError
from ringloom.ir import Compilation
from ringloom.ir.structure import leaves, map_leaves
from ringloom.values.messages import as_array
from ringloom.values.slots import Ciphertext
from ringloom.values.storage import Resident
from ringloom.values.types import MessageType, TensorType
from ringloom.values.value import Value


def capture_call(
    function: Callable[..., Any],
    arguments: Mapping[str, Any],
    described: Mapping[str, Description] | None,
) -> Compilation:
    """A function that is given no `inputs` may call an Engine, or else be written in PyTorch."""
    if described is not None:
        inputs = {
            name: _with_statics(name, described.get(name), value)
            for name, value in arguments.items()
        }
        return capture(function, inputs=inputs)
    if isinstance(function, torch.nn.Module) or parameters_of(function) is None:
        return _as_tensors(function, arguments)
    try:
        return _as_engine_calls(function, arguments)
    except (TypeError, AttributeError, ValueError) as error:
        if isinstance(error, StateError) or getattr(error, "stage", None):
            raise
        # A Ciphertext has no operators, and torch does not take one.
        try:
            return _as_tensors(function, arguments)
        except CaptureError as refusal:
            if "Traced" in str(refusal):  # an Engine was handed a tensor, so the first error counts
                with stage("capture"):
                    raise CaptureError(f"{type(error).__name__}: {error}") from error
            raise


def _with_statics(name: str, description: Description | None, argument: Any) -> Any:
    """Return the description, with this call's value for each part that is no tensor input."""
    parts = iter(by_leaf(name, description, argument).values())

    def described(item: Any) -> Input | Static:
        part = next(parts)
        return item if isinstance(item, Input) else Static(part)

    return map_leaves(described, description)


def _as_engine_calls(function: Callable[..., Any], arguments: Mapping[str, Any]) -> Compilation:
    values = [x for tree in arguments.values() for x in leaves(tree) if isinstance(x, Value)]

    def as_input(leaf: Any) -> Any:
        if not (values and is_public_tensor(leaf)):
            return leaf
        array = as_array(leaf, "a tensor argument")
        kind = MessageType(array.shape, np.iscomplexobj(array))
        return Value(values[0].config, kind, Resident(torch.tensor(array, device="cpu")))

    given = {name: map_leaves(as_input, tree) for name, tree in arguments.items()}
    return capture_eager(function, arguments=given)


def _as_tensors(function: Callable[..., Any], arguments: Mapping[str, Any]) -> Compilation:
    with stage("capture"):
        inputs = {name: _described(name, value) for name, value in arguments.items()}
    return capture(function, inputs=inputs)


def _described(name: str, value: Any) -> Input | Static:
    if isinstance(value, Ciphertext) and not value.packing:
        return Input(TensorType((*value.batch_shape, value.config.num_slots), True), None)
    if is_public_tensor(value):
        return Input(TensorType(tuple(value.shape), False), None)
    if any(isinstance(leaf, Value) or is_public_tensor(leaf) for leaf in leaves(value)):
        raise CaptureError(
            f"argument {name!r} must be one tensor, or one ciphertext from encrypt_message. For a "
            "Client's ciphertext, give fc.compile the `inputs` that its interface came from"
        )
    return Static(value)
