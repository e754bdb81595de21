"""Capture, lowering, binding and linking, behind a function."""

import functools
import inspect
import pkgutil
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ringloom.backend import Executable, OperationBackend
from ringloom.compile.frontend.cache_key import Conditions, conditions_of, differences
from ringloom.compile.frontend.capture import (
    Description,
    Inputs,
    named_inputs,
    parameters_of,
    positional_names,
)
from ringloom.compile.frontend.front_ends import capture_call
from ringloom.compile.frontend.inputs import Input, Static, by_leaf
from ringloom.compile.goal import Goal
from ringloom.compile.lowering import goal_for, lower_to
from ringloom.compile.materials import prepare_material_bindings
from ringloom.compile.pipeline import Pass, as_compilation, as_pipeline, copy_of
from ringloom.compile.rewriting import has_encrypted_tensors
from ringloom.compile.stages import stage
from ringloom.config.arguments import as_integer, as_items
from ringloom.errors import MaterialError, ParameterError, SpecializationMiss, StateError, printable
from ringloom.ir import Compilation, Program
from ringloom.ir.structure import leaves, map_leaves
from ringloom.values.messages import as_array
from ringloom.values.purpose import OnMismatch
from ringloom.values.slots import Ciphertext
from ringloom.values.value import Value, common_owner

Source = Callable[..., Any] | Compilation | Program


@dataclass(frozen=True, eq=False)
class Specialization:
    compilation: Compilation
    executable: Executable


def compile(source: Source | None = None, **options: Any) -> Any:
    """Return `Compiled(source, **options)` or, with no source, a decorator that does."""
    return functools.partial(Compiled, **options) if source is None else Compiled(source, **options)


class Compiled:
    """Calls a function, module, Compilation or Program on ciphertexts, preparing it as needed.

    There is one specialization for each combination of shapes, states, devices and other arguments,
    and the `cache_size` last used are kept. With `on_miss="error"`, only `prepare` adds one.
    """

    def __init__(
        self,
        source: Source,
        *,
        inputs: Inputs | None = None,
        config: Any = None,
        keys: Any = None,
        backend: OperationBackend | None = None,
        pipeline: Iterable[Pass | str] | None = None,
        on_miss: str = "compile",
        precision_bits: float = 12,
        cache_size: int = 32,
    ) -> None:
        if on_miss not in ("compile", "error"):
            raise ParameterError(f"on_miss must be 'compile' or 'error', found {on_miss!r}")
        if not isinstance(backend, OperationBackend | None):
            raise ParameterError(f"backend must be an OperationBackend, found {backend!r}")
        self._source: Callable[..., Any] | Compilation
        self._described: dict[str, Description] | None = None
        if callable(source):
            functools.update_wrapper(self, source, updated=())
            self._source, self._signature = source, parameters_of(source)
            self._described = None if inputs is None else named_inputs(source, inputs)
        elif inputs is None:
            self._source, self._signature = copy_of(as_compilation(source)), None
        else:
            raise ParameterError("a Program has its own inputs, so leave `inputs` out")
        whole = isinstance(keys, Mapping | Value)
        self._keys = keys if whole else [] if keys is None else as_items(keys, "keys")
        self._goal, self._backend = (
            goal_for(config, precision_bits, 0),
            backend or OperationBackend(),
        )
        self._pipeline = None if pipeline is None else as_pipeline(pipeline)
        self._compiles_on_miss = on_miss == "compile"
        self._cache_size = as_integer(cache_size, "cache_size", 1)
        self._cache: OrderedDict[Conditions, Specialization] = OrderedDict()
        self._lock = threading.RLock()

    @property
    def specializations(self) -> tuple[Specialization, ...]:
        """From the least recently used to the most."""
        with self._lock:
            return tuple(self._cache.values())

    def prepare(self, /, *args: Any, **kwargs: Any) -> Specialization:
        """Make the specialization for these arguments, or return it, without running it."""
        return self._specialization(self._named(args, kwargs), True)

    def clear(self) -> None:
        """Forget all specializations, so that changed weights and constants are captured anew."""
        with self._lock:
            self._cache.clear()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        arguments = self._named(args, kwargs)
        executable = self._specialization(arguments, self._compiles_on_miss).executable
        with stage("run"):
            return executable.run(*self._operands(arguments, executable))

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    def __getstate__(self) -> dict[str, Any]:
        """A specialization travels as its Executable, which is linked again on arrival."""
        with self._lock:
            cache = {conditions: item.executable for conditions, item in self._cache.items()}
        left_out = ("_lock", "_signature", "__wrapped__", *functools.WRAPPER_ASSIGNMENTS)
        state = {name: item for name, item in vars(self).items() if name not in left_out}
        return state | {"_cache": cache, "_source": _picklable(self._source)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if isinstance(self._source, _Decorated):
            self._source = self._source.function()
        self._signature = None
        if callable(self._source):
            functools.update_wrapper(self, self._source, updated=())
            self._signature = parameters_of(self._source)
        self._lock = threading.RLock()
        self._cache = OrderedDict(
            (conditions, Specialization(executable.linked_from.compilation, executable))
            for conditions, executable in state["_cache"].items()
        )

    def _named(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        source, described = self._source, self._described or {}
        if isinstance(source, Compilation):
            order = expected = list(source.program.inputs)
        else:
            order = positional_names(self._signature, len(args))
            expected = [name for name, tree in described.items() if not isinstance(tree, Static)]
        given = dict(zip(order, args, strict=False))
        surplus = isinstance(source, Compilation) and len(args) + len(kwargs) > len(order)
        if surplus or given.keys() & kwargs.keys() or set(expected) - given.keys() - kwargs.keys():
            raise StateError(
                f"expected the inputs {expected or order} once each, found {len(args)} by position "
                f"and {list(kwargs)} by name"
            )
        given = {n: x.value for n, x in described.items() if isinstance(x, Static)} | given | kwargs
        for name in expected:
            given[name] = _admitted(name, described.get(name), given[name])
        declared = self._signature.parameters if self._signature else ()
        return {
            name: given[name]
            for name in (*(n for n in declared if n in given), *order, *given)
            if name in given
        }

    def _by_leaf(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Return the arguments under the names of the Program's inputs."""
        described = self._described or {}
        parts: dict[str, Any] = {}
        for name, argument in arguments.items():
            parts |= by_leaf(name, described.get(name), argument)
        return parts

    def _operands(self, arguments: dict[str, Any], executable: Executable) -> list[Any]:
        parts = self._by_leaf(arguments)
        return [parts[name] for name in executable.program.inputs]

    def _specialization(self, arguments: dict[str, Any], may_compile: bool) -> Specialization:
        conditions = conditions_of(arguments)
        with self._lock:
            if conditions not in self._cache:
                if not may_compile:
                    with stage("specialization"):
                        raise self._miss(conditions)
                self._cache[conditions] = self._specialize(arguments)
                if len(self._cache) > self._cache_size:
                    self._cache.popitem(last=False)
            self._cache.move_to_end(conditions)
            return self._cache[conditions]

    def _miss(self, conditions: Conditions) -> SpecializationMiss:
        nearest = min((differences(old, conditions) for old in self._cache), key=len, default=None)
        found = f"against the nearest, {'; '.join(nearest[:8])}" if nearest else "there is none yet"
        return SpecializationMiss(
            f"none is prepared for these arguments: {found}. Call prepare with them first"
        )

    def _specialize(self, arguments: dict[str, Any]) -> Specialization:
        values = [x for tree in arguments.values() for x in leaves(tree) if isinstance(x, Value)]
        if isinstance(self._source, Compilation):
            compilation = copy_of(self._source)
        else:
            compilation = capture_call(self._source, arguments, self._described)
        is_lowered = compilation.interface and not has_encrypted_tensors(compilation.program)
        serves_a_client = True
        if self._pipeline is not None or not is_lowered:
            goal = self._goal_for(self._by_leaf(arguments), values)
            serves_a_client = bool(is_lowered) or not goal.states
            compilation = lower_to(compilation, goal, self._pipeline)
        compilation.device = values[0].device if values else compilation.device
        with stage("material preparation", compilation):
            if missing := prepare_material_bindings(compilation, keys=self._keys):
                described = compilation.program.material_descriptions
                listed = "".join(f"\n  {symbol!r}: {described[symbol]}" for symbol in missing)
                raise MaterialError(f"`keys` leaves these materials unresolved:{listed}")
        with stage("link", compilation):
            executable = self._backend.link(compilation)
        if not serves_a_client:  # any ciphertext is a valid input, as it is for an Engine
            executable = replace(executable, on_mismatch=OnMismatch.IGNORE)
        with stage("run", compilation):
            executable.check_inputs(self._operands(arguments, executable))
        return Specialization(compilation, executable)

    def _goal_for(self, arguments: dict[str, Any], values: list[Value[Any]]) -> Goal:
        ciphertexts = {name: x for name, x in arguments.items() if isinstance(x, Ciphertext)}
        plain = not any(x.packing for x in ciphertexts.values())
        states = {name: x.type for name, x in ciphertexts.items()} if plain else {}
        config = self._goal.config or (values[0].config if values else None)
        if config:
            common_owner(config, values, "fc.compile")
        return replace(self._goal, config=config, states=states)


def _admitted(argument: str, description: Description | None, value: Any) -> Any:
    """Check a value against its description, and return it with arrays for its public tensors."""
    parts = iter(by_leaf(argument, description, value).items())

    def admitted(item: Any) -> Any:
        name, part = next(parts)
        if not isinstance(item, Input):
            return part
        if not item.type.encrypted:
            return as_array(part, f"input {printable(name)}")
        if not isinstance(part, Ciphertext):
            found = type(part).__name__
            raise StateError(f"input {name!r} is described as encrypted, found {found}")
        return part

    return map_leaves(admitted, description)


@dataclass(frozen=True)
class _Decorated:
    """Refers to a function under `@fc.compile`, whose own name leads to the Compiled."""

    name: str

    def function(self) -> Any:
        return pkgutil.resolve_name(self.name)._source


def _picklable(source: Any) -> Any:
    if not inspect.isfunction(source):
        return source
    name = f"{source.__module__}:{source.__qualname__}"
    try:
        named = pkgutil.resolve_name(name)
    except (ValueError, AttributeError, ImportError):
        return source  # a lambda or a local function, which only some picklers take
    return _Decorated(name) if isinstance(named, Compiled) and named._source is source else source
