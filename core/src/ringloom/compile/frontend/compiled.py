"""`fc.compile`, which captures, lowers, binds and links a function when it is first called."""

import functools
import inspect
import pkgutil
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ringloom.backend import Executable, OperationBackend
from ringloom.compile.frontend.cache_key import CacheKey, cache_key_of, differences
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
from ringloom.errors import (
    BudgetError,
    MaterialError,
    ParameterError,
    SpecializationMiss,
    StateError,
    printable,
)
from ringloom.ir import Compilation, Program
from ringloom.ir.structure import leaves, map_leaves
from ringloom.values.messages import as_array
from ringloom.values.purpose import OnMismatch
from ringloom.values.slots import Ciphertext
from ringloom.values.value import Value, common_key_id

Source = Callable[..., Any] | Compilation | Program

# Errors of these classes already start with "link: " when linking raises them, and with "run: "
# when running does, so `stage` must not add that prefix again.
_NAMED_BY_LINK = (BudgetError, MaterialError, StateError)
_NAMED_BY_RUN = (ParameterError, StateError)


@dataclass(frozen=True, eq=False)
class Specialization:
    """A compiled function's Program for one kind of arguments, ready to run.

    `compilation` is the lowered Program with its keys and weights bound, and `executable` is that
    Program linked to a backend. `Compiled.prepare` returns one.
    """

    compilation: Compilation
    executable: Executable


def compile(source: Source | None = None, **options: Any) -> Any:
    """Return a callable that compiles `source` on first use, and runs it on ciphertexts.

    The result is `Compiled(source, **options)`, and `Compiled` describes the arguments. Without a
    `source`, this returns a decorator, so both `@fc.compile` and `@fc.compile(keys=keys)` work.
    """
    return functools.partial(Compiled, **options) if source is None else Compiled(source, **options)


class Compiled:
    """A callable that runs a function on ciphertexts, and compiles it when necessary.

    The first call captures and lowers `source`, binds the keys, and links the result. That gives a
    `Specialization`, which is cached. A later call reuses it if the arguments have the same shapes,
    depths, scales, devices and static values, and otherwise compiles another.

    - `source` is a PyTorch function or module, a function that calls an Engine or an Evaluator, a
      `Compilation` or a `Program`.
    - `inputs` describes a PyTorch function's arguments, as for `capture`. Without it, a ciphertext
      from `encrypt_message` counts as a tensor of all its slots, a tensor is a public input, and
      anything else is static. No input's range is known then, so activations cannot be compiled.
    - `config` has the CKKS parameters. By default they are those of the arguments.
    - `keys` has the evaluation keys, in any form that `prepare_material_bindings` accepts. If any
      are missing, the call raises a `MaterialError` that lists them.
    - `backend` is the `OperationBackend` to link with.
    - `pipeline` replaces the default passes, and `precision_bits` is the goal for the error, both
      as for `lower`.
    - `on_miss` says what a call does if no specialization fits: `"compile"` makes one, and
      `"error"` raises a `SpecializationMiss`, so that only `prepare` compiles.
    - `cache_size` is the number of specializations to keep. The least recently used one is evicted.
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
        self._keys: Any = keys
        if not isinstance(keys, Mapping | Value):
            # An iterator could be read only once, and each specialization needs the keys.
            self._keys = [] if keys is None else as_items(keys, "keys")
        self._goal = goal_for(config, precision_bits, 0)
        self._backend = backend or OperationBackend()
        self._pipeline = None if pipeline is None else as_pipeline(pipeline)
        self._compiles_on_miss = on_miss == "compile"
        self._cache_size = as_integer(cache_size, "cache_size", 1)
        self._cache: OrderedDict[CacheKey, Specialization] = OrderedDict()
        self._lock = threading.RLock()

    @property
    def specializations(self) -> tuple[Specialization, ...]:
        """The cached specializations, from the least recently used to the most recently used."""
        with self._lock:
            return tuple(self._cache.values())

    def prepare(self, /, *args: Any, **kwargs: Any) -> Specialization:
        """Return the specialization for these arguments, and compile it if it is not cached.

        The arguments are those of a call, but nothing is run. This compiles even with
        `on_miss="error"`.
        """
        return self._specialization(self._arguments_by_name(args, kwargs), may_compile=True)

    def clear(self) -> None:
        """Empty the cache of specializations, so that the next call captures `source` again.

        Call this after changing a weight or a constant, since a specialization holds copies of
        them.
        """
        with self._lock:
            self._cache.clear()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run the specialization for these arguments, and return its encrypted results."""
        arguments = self._arguments_by_name(args, kwargs)
        executable = self._specialization(arguments, self._compiles_on_miss).executable
        with stage("run", already_named=_NAMED_BY_RUN):
            return executable.run(*self._operands(arguments, executable))

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """Pass `instance` as the first argument, so that `@fc.compile` can decorate a method."""
        return self if instance is None else functools.partial(self, instance)

    def __getstate__(self) -> dict[str, Any]:
        """Return the state to pickle, in which each specialization is only its Executable.

        Unpickling links each Executable again, and `__setstate__` restores the rest.
        """
        with self._lock:
            cache = {cache_key: item.executable for cache_key, item in self._cache.items()}
        left_out = ("_lock", "_signature", "__wrapped__", *functools.WRAPPER_ASSIGNMENTS)
        state = {name: item for name, item in vars(self).items() if name not in left_out}
        return state | {"_cache": cache, "_source": _picklable_source(self._source)}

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
            (cache_key, Specialization(executable.linked_from.compilation, executable))
            for cache_key, executable in state["_cache"].items()
        )

    def _arguments_by_name(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Check a call's arguments, and return them by name, in the order of the parameters.

        An argument that `inputs` describes as static may be left out, and then has the described
        value.
        """
        source, described = self._source, self._described or {}
        if isinstance(source, Compilation):
            order = expected = list(source.program.inputs)
        else:
            order = positional_names(self._signature, len(args))
            expected = [name for name, tree in described.items() if not isinstance(tree, Static)]
        given = dict(zip(order, args, strict=False))
        has_too_many = isinstance(source, Compilation) and len(args) + len(kwargs) > len(order)
        repeated = given.keys() & kwargs.keys()
        missing = set(expected) - given.keys() - kwargs.keys()
        if has_too_many or repeated or missing:
            raise StateError(
                f"expected the inputs {expected or order} once each, found {len(args)} by position "
                f"and {list(kwargs)} by name"
            )
        defaults = {name: x.value for name, x in described.items() if isinstance(x, Static)}
        given = defaults | given | kwargs
        for name in expected:
            given[name] = _checked_argument(name, described.get(name), given[name])
        declared = self._signature.parameters if self._signature else ()
        return {
            name: given[name]
            for name in (*(n for n in declared if n in given), *order, *given)
            if name in given
        }

    def _argument_parts(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Return the arguments with lists, tuples and dicts split into parts such as `state.0`."""
        described = self._described or {}
        parts: dict[str, Any] = {}
        for name, argument in arguments.items():
            parts |= by_leaf(name, described.get(name), argument)
        return parts

    def _operands(self, arguments: dict[str, Any], executable: Executable) -> list[Any]:
        """Return the parts of the arguments that are the executable's inputs, in its order."""
        parts = self._argument_parts(arguments)
        return [parts[name] for name in executable.program.inputs]

    def _specialization(self, arguments: dict[str, Any], may_compile: bool) -> Specialization:
        """Return the cached specialization. On a miss, compile it if allowed, or else raise."""
        cache_key = cache_key_of(arguments)
        with self._lock:
            if cache_key not in self._cache:
                if not may_compile:
                    with stage("specialization"):
                        raise self._miss_error(cache_key)
                self._cache[cache_key] = self._specialize(arguments)
                if len(self._cache) > self._cache_size:
                    self._cache.popitem(last=False)
            self._cache.move_to_end(cache_key)
            return self._cache[cache_key]

    def _miss_error(self, cache_key: CacheKey) -> SpecializationMiss:
        """Return the error for a cache miss, which says how the nearest cached call differs."""
        nearest = min((differences(old, cache_key) for old in self._cache), key=len, default=None)
        found = (
            f"compared with the nearest cached call, {'; '.join(nearest[:8])}"
            if nearest
            else "the cache has none yet"
        )
        return SpecializationMiss(
            f"no Program is prepared for these arguments: {found}. Call prepare with these "
            "arguments first"
        )

    def _specialize(self, arguments: dict[str, Any]) -> Specialization:
        """Capture, lower, bind and link the source for these arguments.

        A source that is already lowered is not lowered again, unless a `pipeline` was given.
        """
        values = [x for tree in arguments.values() for x in leaves(tree) if isinstance(x, Value)]
        if isinstance(self._source, Compilation):
            compilation = copy_of(self._source)
        else:
            compilation = capture_call(self._source, arguments, self._described)
        is_lowered = compilation.interface and not has_encrypted_tensors(compilation.program)
        serves_a_client = True
        if self._pipeline is not None or not is_lowered:
            goal = self._goal_for(self._argument_parts(arguments), values)
            serves_a_client = bool(is_lowered) or not goal.states
            compilation = lower_to(compilation, goal, self._pipeline)
        compilation.device = values[0].device if values else compilation.device
        with stage("material preparation", compilation):
            if missing := prepare_material_bindings(compilation, keys=self._keys):
                described = compilation.program.material_descriptions
                listed = "".join(f"\n  {symbol!r}: {described[symbol]}" for symbol in missing)
                raise MaterialError(f"`keys` leaves these materials unresolved:{listed}")
        with stage("link", compilation, already_named=_NAMED_BY_LINK):
            executable = self._backend.link(compilation)
        if not serves_a_client:
            # The inputs were not encrypted by a Client for this Program. So the executable, like an
            # Engine, does not check which input or result each ciphertext was made for.
            executable = replace(executable, on_mismatch=OnMismatch.IGNORE)
        with stage("run", compilation, already_named=_NAMED_BY_RUN):
            executable.check_inputs(self._operands(arguments, executable))
        return Specialization(compilation, executable)

    def _goal_for(self, arguments: dict[str, Any], values: list[Value[Any]]) -> Goal:
        """Return the goal of lowering, completed with the CKKS parameters and ciphertext types.

        `values` are all the CKKS values among the arguments. If none of the ciphertexts was packed
        by a Client, the Program is compiled for the depths and scales that they have.
        """
        ciphertexts = {name: x for name, x in arguments.items() if isinstance(x, Ciphertext)}
        is_packed = any(x.packing for x in ciphertexts.values())
        states = {} if is_packed else {name: x.type for name, x in ciphertexts.items()}
        config = self._goal.config or (values[0].config if values else None)
        if config:
            common_key_id(config, values, "fc.compile")
        return replace(self._goal, config=config, states=states)


def _checked_argument(argument: str, description: Description | None, value: Any) -> Any:
    """Check the `value` of the argument named `argument` against its description.

    Return the value with each public tensor in it converted to an array.
    """
    parts = iter(by_leaf(argument, description, value).items())

    def checked(item: Any) -> Any:
        name, part = next(parts)
        if not isinstance(item, Input):
            return part
        if not item.type.encrypted:
            return as_array(part, f"input {printable(name)}")
        if not isinstance(part, Ciphertext):
            found = type(part).__name__
            raise StateError(f"input {name!r} is described as encrypted, found {found}")
        return part

    return map_leaves(checked, description)


@dataclass(frozen=True)
class _Decorated:
    """The pickled form of a function that is decorated with `@fc.compile`.

    pickle stores a function by its name, but this function's name refers to the `Compiled` that
    wraps it. So `name` stores that name as `module:qualname`, and `function` looks up the
    `Compiled` and unwraps it.
    """

    name: str

    def function(self) -> Any:
        return pkgutil.resolve_name(self.name).__wrapped__


def _picklable_source(source: Any) -> Any:
    """Return a `_Decorated` for a function under `@fc.compile`, and any other source as it is."""
    if not inspect.isfunction(source):
        return source
    name = f"{source.__module__}:{source.__qualname__}"
    try:
        named = pkgutil.resolve_name(name)
    except (ValueError, AttributeError, ImportError):
        return source  # It is a lambda or a local function, which only some picklers accept.
    is_decorated = isinstance(named, Compiled) and getattr(named, "__wrapped__", None) is source
    return _Decorated(name) if is_decorated else source
