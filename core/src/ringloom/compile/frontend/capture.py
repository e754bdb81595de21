"""`fc.capture`, which traces a PyTorch function or module into a Program of tensor operations.

The function runs on `Traced` tensors, which have no data and record each operator that is applied
to them. This module prepares those arguments and collects the results, and `tracing/` handles the
operators. A table is an input with any number of rows.
"""

import contextlib
import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.nn.parameter import is_lazy

from ringloom.compile.declared import DECLARED_KEY, SAMPLES_KEY, Declared
from ringloom.compile.frontend import rows
from ringloom.compile.frontend.eager_capture import bind_by_name
from ringloom.compile.frontend.inputs import Input, Static, by_leaf
from ringloom.compile.frontend.tracing.calls import TracedCalls
from ringloom.compile.frontend.tracing.compiling_flag import compiling_flag_raised
from ringloom.compile.frontend.tracing.masks import infinity_refusal
from ringloom.compile.frontend.tracing.sources import Sources
from ringloom.compile.frontend.tracing.trace import Trace
from ringloom.compile.frontend.tracing.traced import Traced
from ringloom.compile.stages import stage
from ringloom.errors import CaptureError
from ringloom.ir import Compilation, Ref
from ringloom.ir.features import Columns
from ringloom.ir.structure import leaves, map_leaves
from ringloom.values.default_device import on_host
from ringloom.values.types import TensorType

# What the caller says about one argument, and about all the arguments of a function.
Description = Input | Static | tuple[Any, ...] | list[Any] | dict[Any, Any]
Inputs = Sequence[Description] | Mapping[str, Description]


def capture(function: Callable[..., Any], *, inputs: Inputs) -> Compilation:
    """Trace a PyTorch function or `nn.Module`, and return a Compilation to pass to `lower`.

    The function runs on tensors that have no data, and each operator that it applies becomes a
    tensor operation in the Program. The function must return tensors that depend on an encrypted
    input, or lists, tuples and dicts of them. Anything that cannot be recorded, such as a branch on
    an input's value, raises a `CaptureError` that names the source line.

    `inputs` describes the arguments with `encrypted`, `message` and `static`, as a list in their
    order or as a mapping by parameter name. At least one must be encrypted. An argument that is a
    tuple, list or dict is described by the same structure of descriptions. Every other tensor that
    the function uses, such as a weight, is copied into the Compilation, so later changes to it have
    no effect.

    If the model has one input, its attribute `feature_names_in_` names the entries on that input's
    last axis. If it has one result, `result_names_` does the same for the result. Either attribute
    is ignored if the number of names is not the length of the axis.
    """
    with stage("capture"), on_host():
        described = _with_feature_names(function, named_inputs(function, inputs))
        tensors = tensor_inputs(described)
        if not any(item.type.encrypted for item in tensors.values()):
            raise CaptureError("no input is encrypted. Describe one with fc.encrypted(shape)")
        ports = {name: item.port for name, item in tensors.items() if item.ranges or item.columns}
        declared = Declared(ports)
        if declared.tables:
            # A table is captured for one row. A second capture, for several rows, shows whether
            # the function treats each row by itself.
            several = _trace_function(function, map_leaves(_with_trial_rows, described))
            declared = replace(declared, row_shapes=rows.row_shapes(several))
        compilation = _trace_function(function, described)
        if declared.tables:
            rows.check_rows(compilation, several, tensors)
        if len(leaves(compilation.program.outputs)) == 1:
            declared = replace(declared, result_columns=_column_names(function, "result_names_"))
        compilation.workspace |= _sample_entries(tensors)
        if declared != Declared():
            compilation.workspace[DECLARED_KEY] = declared
        return compilation


def parameters_of(function: Callable[..., Any]) -> inspect.Signature | None:
    """Return the signature of a function or of a module's `forward`, or None if it has none.

    torch's built-in functions have none.
    """
    if not callable(function):
        raise CaptureError(f"expected a function or an nn.Module, found {type(function).__name__}")
    try:
        return inspect.signature(_forward(function))
    except ValueError:
        return None


def positional_names(signature: inspect.Signature | None, count: int) -> list[str]:
    """Return the names of the first `count` positional arguments.

    An argument that no parameter names, as with `*args`, is called `input.N` for its position N.
    """
    declared = signature.parameters.values() if signature else ()
    names = [p.name for p in declared if p.kind <= p.POSITIONAL_OR_KEYWORD][:count]
    return names + [f"input.{number}" for number in range(len(names), count)]


def named_inputs(function: Callable[..., Any], inputs: Inputs) -> dict[str, Description]:
    """Check `inputs`, and return the descriptions by name, in the order of the parameters."""
    if isinstance(inputs, Mapping):
        signature = parameters_of(function)
        declared = [name for name in (signature.parameters if signature else ()) if name in inputs]
        named = {name: inputs[name] for name in (*declared, *inputs)}
    elif isinstance(inputs, list | tuple):
        named = dict(
            zip(positional_names(parameters_of(function), len(inputs)), inputs, strict=True)
        )
    else:
        raise CaptureError(
            "`inputs` must be a list or a mapping, such as [fc.encrypted((1, 64))], found "
            f"{type(inputs).__name__}"
        )
    for name, item in ((name, item) for name, tree in named.items() for item in leaves(tree)):
        if not isinstance(item, Input | Static):
            raise CaptureError(
                f"input {name!r} must be fc.encrypted(...), fc.message(...) or fc.static(...), "
                f"found {type(item).__name__}"
            )
    return named


def tensor_inputs(described: Mapping[str, Description]) -> dict[str, Input]:
    """Return the description of each of the Program's inputs, by its name.

    Static arguments are left out, and each tensor in a tuple, list or dict is a separate input.
    """
    tensors: dict[str, Input] = {}
    for argument, tree in described.items():
        for name, item in by_leaf(argument, tree, tree).items():
            if isinstance(item, Input):
                tensors[name] = item
    return tensors


def _trace_function(function: Callable[..., Any], described: dict[str, Description]) -> Compilation:
    """Run the function once on traced tensors, and return the Program that it recorded."""
    state = _weights_of(function)
    names = {data.untyped_storage().data_ptr(): name for name, data in state}
    trace = Trace(names, Sources(function, _run.__code__))
    dtype = _input_dtype(state, trace.sources)
    has_public_input = not all(item.type.encrypted for item in tensor_inputs(described).values())
    with torch.inference_mode(False), torch.no_grad():
        arguments = {n: _traced_argument(trace, n, item, dtype) for n, item in described.items()}
        with _restoring_counters(function), compiling_flag_raised(has_public_input):
            result = _run(function, arguments, trace)
    outputs = map_leaves(lambda value: _output_ref(trace, value), result)
    trace.is_open = False
    return Compilation(trace.builder.finish(outputs), trace.bindings)


def _with_trial_rows(item: Input | Static) -> Input | Static:
    """Return a table's description with `TRIAL_ROWS` rows, and any other description as it is."""
    if not (isinstance(item, Input) and item.is_table):
        return item
    return replace(item, type=TensorType((rows.TRIAL_ROWS, *item.type.axes[1:]), True))


def _with_feature_names(
    function: Callable[..., Any], described: dict[str, Description]
) -> dict[str, Description]:
    """Return the descriptions, with the model's `feature_names_in_` as its only input's columns.

    A model that was fitted on a DataFrame needs its columns in that frame's order.
    """
    names = _column_names(function, "feature_names_in_")
    if not names or len(described) != 1:
        return described
    ((argument, item),) = described.items()
    fits = isinstance(item, Input) and item.type.axes[-1:] == (len(names),)
    return {argument: item.with_columns(names)} if isinstance(item, Input) and fits else described


def _column_names(function: Callable[..., Any], attribute: str) -> Columns | None:
    """Return the names that a model has in this attribute, or None if it has none."""
    names = getattr(function, attribute, None)
    return None if names is None else tuple(map(str, names))


def _forward(function: Callable[..., Any]) -> Callable[..., Any]:
    return function.forward if isinstance(function, torch.nn.Module) else function


def _weights_of(function: Callable[..., Any]) -> list[tuple[str, torch.Tensor]]:
    """Return the named parameters and buffers of a module, or of a bound method's module.

    Lazy and sparse ones are left out, since they have no ordinary storage.
    """
    module = getattr(function, "__self__", function)
    if not isinstance(module, torch.nn.Module):
        return []
    state = itertools.chain(module.named_parameters(), module.named_buffers())
    return [
        (name, data) for name, data in state if not is_lazy(data) and data.layout == torch.strided
    ]


def _input_dtype(state: list[tuple[str, torch.Tensor]], sources: Sources) -> torch.dtype:
    """Guess the dtype for the traced inputs: that of the model's weights, or else float64.

    A recurrent layer rejects an input of another dtype, so its weights count even if the function
    only refers to the layer, as a lambda does.
    """
    weights = [data for _, data in state]
    for module in sources.modules():
        if isinstance(module, torch.nn.RNNBase):
            weights += module.parameters()
    return next((data.dtype for data in weights if data.is_floating_point()), torch.float64)


@contextlib.contextmanager
def _restoring_counters(function: Callable[..., Any]) -> Iterator[None]:
    """Restore a module's scalar buffers if the capture inside this context is refused.

    A batch norm in training mode increments its count of batches before capture can refuse it.
    """
    buffers = function.buffers() if isinstance(function, torch.nn.Module) else ()
    counters = [(data, data.clone()) for data in buffers if not is_lazy(data) and not data.ndim]
    try:
        yield
    except CaptureError:
        # A buffer that was made in inference mode can be written only in that mode.
        with torch.inference_mode():
            for data, before in counters:
                data.copy_(before)
        raise


def _traced_argument(trace: Trace, name: str, tree: Description, dtype: torch.dtype) -> Any:
    """Return one argument's traced tensors and static values, nested as its description is."""
    names = iter(by_leaf(name, tree, tree))
    return map_leaves(lambda item: _traced_input(trace, next(names), item, dtype), tree)


def _traced_input(trace: Trace, name: str, item: Input | Static, dtype: torch.dtype) -> Any:
    """Return a static value as it is, or declare an input and return its traced tensor."""
    if isinstance(item, Static):
        return item.value
    ref = trace.builder.input(name, item.type)
    if not item.type.encrypted:
        trace.masks.note_public_input(ref)
    if item.range:
        ref = trace.emit("within", ref, low=item.range[0], high=item.range[1])
    traced = Traced.of(trace, ref, dtype)
    if not item.type.encrypted:
        traced.contents = item.contents
    return traced


def _run(function: Callable[..., Any], arguments: dict[str, Any], trace: Trace) -> Any:
    """Call the function while tracing, and return its result.

    Any exception, except for running out of memory, becomes a `CaptureError` that names the
    user's source line.
    """
    if list(arguments) == positional_names(parameters_of(function), len(arguments)):
        args, kwargs = tuple(arguments.values()), {}
    else:
        call = bind_by_name(_forward(function), arguments)
        args, kwargs = call.args, call.kwargs
    calls = TracedCalls(trace)
    try:
        with calls:
            result = function(*args, **kwargs)
        return calls.clear_tensors.with_stand_ins(result)
    except (MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        location = str(trace.sources.of_failure(error.__traceback__))
        cause = error if isinstance(error, CaptureError) else f"{type(error).__name__}: {error}"
        has_location = error is trace.builder_error and location == trace.builder.source
        message = str(cause) if has_location else f"{cause} (at {location})"
        raise CaptureError(_escape_controls(message)) from error
    finally:
        calls.clear_tensors.restore()


def _escape_controls(text: str) -> str:
    """Escape control characters, which Python's and torch's errors copy from a user's names."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _output_ref(trace: Trace, value: Any) -> Ref:
    """Check one result of the function, and return the Program's value for it."""
    if not isinstance(value, Traced) or not value.ref_in(trace).type.encrypted:
        found = "a tensor in the clear" if torch.is_tensor(value) else type(value).__name__
        raise CaptureError(
            "the function must return tensors that depend on an encrypted input, or lists, tuples "
            f"and dicts of them; found {found}"
        )
    if trace.masks.is_infinite(value.ref_in(trace)):
        raise infinity_refusal()
    return value.ref_in(trace)


def _sample_entries(tensors: Mapping[str, Input]) -> dict[str, Any]:
    """Return the entry of a Compilation's workspace that holds the inputs' samples, if any."""
    samples = {name: item.samples for name, item in tensors.items() if item.samples is not None}
    if len(counts := {len(stack) for stack in samples.values()}) > 1:
        raise CaptureError(f"each input needs the same number of samples, found {sorted(counts)}")
    return {SAMPLES_KEY: samples} if samples else {}
