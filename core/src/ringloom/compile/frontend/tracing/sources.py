"""Finds the source of each traced operation: the user's line, and the layer that is running.

A source is a text such as `model.py:12, in layer1.0.act (SiLU)`. A model is a torch module that the
captured function uses, and its layers are that module and all the modules inside it. A layer's
label, here `layer1.0.act (SiLU)`, is its path from `named_modules` and the name of its class.
"""

import functools
import inspect
import traceback
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FrameType, TracebackType
from typing import Any

from torch.nn import Module

from ringloom.eager.recording import user_line


class Sources:
    """Gives the source of each operation while `function` is captured.

    If the function refers to several models, each layer's path starts with the name of the variable
    that holds its model. The running layer is found by searching the call stack outwards. That
    search stops at `caller`, the code object that calls `function`, since a module further out is
    not part of a model.
    """

    def __init__(self, function: Callable[..., Any], caller: CodeType) -> None:
        self._caller = caller
        # Each module with its label, such as `layer1.0.act (SiLU)`, by the module's `id`. Holding
        # the module keeps that `id` from being reused.
        self._labels: dict[int, tuple[Module, str]] = {}
        models = _models_of(function)
        for variable, model in models.items():
            self._add_labels(model, variable if len(models) > 1 else "")

    def modules(self) -> list[Module]:
        """Return the layers of the function's models, and of any other module seen running."""
        return [module for module, _ in self._labels.values()]

    def current(self) -> str | None:
        """Return the source of the operation that is being traced."""
        return self._source(user_line(), _frames_from(inspect.currentframe()))

    def of_failure(self, failure: TracebackType | None) -> str | None:
        """Return the source at which the function raised the exception with this traceback."""
        frames = [frame for frame, _ in traceback.walk_tb(failure)]
        return self._source(user_line(failure) or user_line(), reversed(frames))

    def _source(self, line: str | None, frames: Iterable[FrameType]) -> str | None:
        """Join `line` with the label of the innermost module that is running in `frames`.

        `line` is the user's file and line, and `frames` go from the innermost call outwards. A
        running module has no label yet if it is in none of the known models. The outermost such
        module is then labelled as a further model, together with its layers.
        """
        running: list[Module] = []
        for frame in frames:
            if frame.f_code is self._caller:
                break
            module = _module_of(frame)
            if module is not None:
                running.append(module)
                if id(module) in self._labels:
                    break
        if not running:
            return line
        for module in reversed(running):
            if id(module) not in self._labels:
                self._add_labels(module, "")
        _, label = self._labels[id(running[0])]
        return f"{line}, in {label}" if line else label

    def _add_labels(self, model: Module, prefix: str) -> None:
        """Label each layer of `model` that has no label yet, as in `layer1.0.act (SiLU)`."""
        for path, module in model.named_modules(prefix=prefix):
            kind = type(module).__name__
            self._labels.setdefault(id(module), (module, f"{path} ({kind})" if path else kind))


def _frames_from(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _module_of(frame: FrameType) -> Module | None:
    """Return the module whose method runs in this frame, or None."""
    if frame.f_code.co_varnames[:1] != ("self",):
        return None
    owner = frame.f_locals.get("self")
    return owner if _is_initialized_module(owner) else None


def _is_initialized_module(value: Any) -> bool:
    """Tell whether `value` is a module on which `Module.__init__` has run, and set `_modules`."""
    return isinstance(value, Module) and "_modules" in vars(value)


def _models_of(function: Callable[..., Any]) -> dict[str, Module]:
    """Return the models that a function uses, by the names of their variables.

    For a module or a module's method, that is the module itself, under an empty name. For a plain
    function, they are the modules among the global and closure variables that the function names.
    """
    if isinstance(function, functools.partial):
        return _models_of(function.func)
    owner: Any = getattr(function, "__self__", function)
    if _is_initialized_module(owner):
        return {"": owner}
    if not inspect.isfunction(function):
        return {}
    code = function.__code__
    variables: dict[str, Any] = {name: function.__globals__.get(name) for name in code.co_names}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            variables[name] = cell.cell_contents
        except ValueError:  # The variable has no value yet.
            continue
    return {name: value for name, value in variables.items() if _is_initialized_module(value)}
