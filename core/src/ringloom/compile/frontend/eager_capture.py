"""`fc.capture_eager`, which records a function's Engine calls as a Program of CKKS operations."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from ringloom.compile.frontend.recording import Recording
from ringloom.compile.stages import stage
from ringloom.errors import CaptureError
from ringloom.ir import Compilation, Ref
from ringloom.ir.structure import leaves, map_leaves
from ringloom.values.storage import recorded_by
from ringloom.values.value import Value


def capture_eager(
    function: Callable[..., Any],
    *,
    arguments: Mapping[str, Any],
    material_names: Mapping[str, Value[Any]] | None = None,
) -> Compilation:
    """Record the Engine, Evaluator and circuit calls of a function, and return a Compilation.

    The function is called once as `function(**arguments)`, on placeholders with no data, so no
    arithmetic runs. The function must return ciphertexts, or lists, tuples and dicts of them. The
    Compilation has CKKS operations, so it can be linked without `lower`.

    `arguments` maps parameter names to examples. A ciphertext, plaintext or key, or a list, tuple
    or dict of them, becomes an input of the Program, with the example's depth, scale and shape. The
    inputs follow the order of the function's parameters. Any other argument is fixed in the
    Program.

    A key, plaintext or ciphertext that the function takes from elsewhere becomes a material: a
    constant of the Program that is bound to that value under a name, called its symbol. To choose
    symbols, pass `material_names` as `{symbol: value}`. All other materials get default symbols.
    """
    with stage("capture_eager"):
        return _record(function, arguments, _checked_material_names(material_names))


def _record(
    function: Callable[..., Any], arguments: Mapping[str, Any], names: Mapping[str, Value[Any]]
) -> Compilation:
    """Do the work of `capture_eager`. `names` is its `material_names`, already checked."""
    call = bind_by_name(function, arguments)
    inputs = {name: arguments[name] for name in _in_parameter_order(call, arguments)}
    inputs = {name: tree for name, tree in inputs.items() if _is_input(name, tree)}
    examples = [x for tree in inputs.values() for x in leaves(tree) if not x.type.on_host]
    if not examples:
        raise CaptureError(
            "no argument is a ciphertext or plaintext. Pass an example of each input in `arguments`"
        )
    if len(devices := {value.device for value in examples}) > 1:
        raise CaptureError(
            f"the arguments are on several devices, {devices}. Move them to one with .to()"
        )
    recording = Recording(examples[0].config, examples[0].device, names)
    symbolic = {name: _declare_input(recording, name, tree) for name, tree in inputs.items()}
    call = bind_by_name(function, {**arguments, **symbolic})
    with recorded_by(recording):
        result = function(*call.args, **call.kwargs)
    program = recording.builder.finish(map_leaves(lambda x: _output_ref(recording, x), result))
    if unused := recording.unused_names:
        raise CaptureError(
            f"`material_names` has {unused}, whose values the function never took from outside its "
            "arguments. Give the same objects that the function uses, not copies of them"
        )
    return Compilation(program, recording.bindings, device=examples[0].device)


def bind_by_name(
    function: Callable[..., Any], arguments: Mapping[str, Any]
) -> inspect.BoundArguments:
    """Bind named arguments to a function's parameters, including the positional-only ones."""
    if not isinstance(arguments, Mapping):
        raise CaptureError(
            f"`arguments` must map parameter names to values, found {type(arguments).__name__}"
        )
    try:
        signature, named = inspect.signature(function), dict(arguments)
        by_position = [p for p in signature.parameters.values() if p.kind is p.POSITIONAL_ONLY]
        positional = [named.pop(p.name) for p in by_position if p.name in named]
        return signature.bind(*positional, **named)
    except (TypeError, ValueError) as error:
        raise CaptureError(f"cannot call {function!r} with {list(arguments)}: {error}") from error


def _in_parameter_order(call: inspect.BoundArguments, arguments: Mapping[str, Any]) -> list[str]:
    """Return the arguments' names in the order of the parameters, followed by any others."""
    declared = [name for name in call.signature.parameters if name in arguments]
    return list(dict.fromkeys([*declared, *arguments]))


def _is_input(name: str, tree: Any) -> bool:
    """Tell whether an argument consists of CKKS values, and so becomes an input of the Program."""
    kinds = {isinstance(leaf, Value) for leaf in leaves(tree)}
    if len(kinds) > 1:
        raise CaptureError(
            f"argument {name!r} mixes CKKS values with other objects. Pass them as "
            "separate arguments"
        )
    return True in kinds


def _checked_material_names(
    material_names: Mapping[str, Value[Any]] | None,
) -> Mapping[str, Value[Any]]:
    names = {} if material_names is None else material_names
    if not isinstance(names, Mapping) or not all(
        symbol and isinstance(symbol, str) and isinstance(value, Value)
        for symbol, value in names.items()
    ):
        raise CaptureError("`material_names` must map symbols to keys, plaintexts or ciphertexts")
    if len(set(map(id, names.values()))) < len(names):
        raise CaptureError(
            "`material_names` gives one value several symbols. Keep only one of them"
        )
    return names


def _declare_input(recording: Recording, name: str, tree: Any) -> Any:
    """Add an argument to the Program's inputs, and return placeholders in the same structure."""
    examples = leaves(tree)
    for value in examples:
        recording.check_compatible(value)
    refs = recording.builder.input(name, map_leaves(lambda value: value.type, tree))
    key_ids = (value.key_id for value in examples)
    return map_leaves(lambda ref: recording.placeholder(ref, next(key_ids)), refs)


def _output_ref(recording: Recording, value: Any) -> Ref:
    """Return the Program's value for one result of the function."""
    if not isinstance(value, Value):
        raise CaptureError(
            "the function must return ciphertexts, or lists, tuples and dicts of "
            f"them; found {type(value).__name__}"
        )
    return recording.ref(value)
