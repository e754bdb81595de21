"""Chooses how `fc.compile` captures a function: as PyTorch code, or as Engine calls."""

import traceback
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from ringloom.compile.frontend.cache_key import is_public_tensor
from ringloom.compile.frontend.capture import Description, capture, parameters_of
from ringloom.compile.frontend.eager_capture import capture_eager
from ringloom.compile.frontend.inputs import Input, Static, by_leaf
from ringloom.compile.frontend.tracing.traced import Traced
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
    """Capture `function` for the `arguments` of one call, which are given by name.

    `described` has the `inputs` that `fc.compile` was given, or is None. The function is captured
    as PyTorch code if it has such descriptions, is a module, or is built into torch. Any other
    function is first captured as Engine calls. If that raises an error that is typical of PyTorch
    code running on ciphertexts, the function is captured again as PyTorch code.
    """
    if described is not None:
        inputs = {
            name: _with_statics(name, described.get(name), value)
            for name, value in arguments.items()
        }
        return capture(function, inputs=inputs)
    if isinstance(function, torch.nn.Module) or parameters_of(function) is None:
        return _capture_as_tensors(function, arguments)
    try:
        return _capture_as_engine_calls(function, arguments)
    except (TypeError, AttributeError, ValueError) as error:
        if isinstance(error, StateError) or getattr(error, "stage", None):
            raise
        # PyTorch code fails like this, since a Ciphertext has no arithmetic operators and torch's
        # functions do not accept one. So capture the function again, with tensors.
        try:
            return _capture_as_tensors(function, arguments)
        except CaptureError as refusal:
            if _expected_a_ciphertext(refusal.__cause__):
                # The function is Engine code after all, so its first error is the real one.
                with stage("capture"):
                    raise CaptureError(f"{type(error).__name__}: {error}") from error
            raise


def _expected_a_ciphertext(failure: BaseException | None) -> bool:
    """Tell whether a function that was run on traced tensors failed because it needs ciphertexts.

    `failure` is the exception that the function raised. There are two signs: the function asked a
    traced tensor for an attribute of a Ciphertext, such as `depth`, or the exception came out of
    a call to a part of Ringloom other than the compiler, such as an Engine or an Evaluator.
    """
    if failure is None:
        return False
    if isinstance(failure, AttributeError) and isinstance(failure.obj, Traced):
        return hasattr(Ciphertext, failure.name or "")
    # The outermost frame is capture's own call of the function.
    frames = [frame for frame, _ in traceback.walk_tb(failure.__traceback__)][1:]
    for frame in frames:
        module_path = str(frame.f_globals.get("__name__")).split(".")
        if module_path[0] == "ringloom":
            return module_path[1:2] != ["compile"]
    return False


def _with_statics(name: str, description: Description | None, argument: Any) -> Any:
    """Return an argument's description, with this call's values in its static parts.

    An argument with no description is static as a whole.
    """
    parts = iter(by_leaf(name, description, argument).values())

    def described(item: Any) -> Input | Static:
        part = next(parts)
        return item if isinstance(item, Input) else Static(part)

    return map_leaves(described, description)


def _capture_as_engine_calls(
    function: Callable[..., Any], arguments: Mapping[str, Any]
) -> Compilation:
    """Capture with `capture_eager`. Tensor arguments become messages that arrive at run time."""
    values = [x for tree in arguments.values() for x in leaves(tree) if isinstance(x, Value)]

    def as_input(leaf: Any) -> Any:
        if not (values and is_public_tensor(leaf)):
            return leaf
        array = as_array(leaf, "a tensor argument")
        kind = MessageType(array.shape, np.iscomplexobj(array))
        return Value(values[0].config, kind, Resident(torch.tensor(array, device="cpu")))

    given = {name: map_leaves(as_input, tree) for name, tree in arguments.items()}
    return capture_eager(function, arguments=given)


def _capture_as_tensors(function: Callable[..., Any], arguments: Mapping[str, Any]) -> Compilation:
    """Capture as PyTorch code, with descriptions that are inferred from the arguments."""
    with stage("capture"):
        inputs = {name: _infer_description(name, value) for name, value in arguments.items()}
    return capture(function, inputs=inputs)


def _infer_description(name: str, value: Any) -> Input | Static:
    """Describe an argument as an encrypted tensor of all its slots, a public tensor, or static."""
    if isinstance(value, Ciphertext) and not value.packing:
        return Input(TensorType((*value.batch_shape, value.config.num_slots), True), None)
    if is_public_tensor(value):
        return Input(TensorType(tuple(value.shape), False), None)
    if any(isinstance(leaf, Value) or is_public_tensor(leaf) for leaf in leaves(value)):
        raise CaptureError(
            f"argument {name!r} must be one tensor, or one ciphertext from encrypt_message. For a "
            "ciphertext from a Client, or a list, tuple or dict, give fc.compile the `inputs` that "
            "describe the function's arguments"
        )
    return Static(value)
