"""Finds the installed plugins and loads each on its own, so that none can stop another."""

import functools
import warnings
from dataclasses import dataclass
from enum import StrEnum
from importlib import metadata
from typing import Any

import pluggy

from ringloom.backend.contract import (
    CONTRACT_VERSION,
    Backend,
    Extension,
    Hooks,
    Runner,
    Unavailable,
)
from ringloom.errors import PluginWarning
from ringloom.ir import operation


class State(StrEnum):
    READY = "ready"
    UNAVAILABLE = "unavailable"
    INCOMPATIBLE = "incompatible"
    BROKEN = "broken"


@dataclass(frozen=True)
class Plugin:
    name: str
    package: str
    state: State
    reason: str = ""
    cause: BaseException | None = None
    backends: tuple[Backend, ...] = ()
    runners: tuple[Runner, ...] = ()
    extensions: tuple[Extension, ...] = ()


def plugins(name: str | None = None) -> list[Plugin]:
    """Load and return the plugins whose entry point is called `name`, or all of them."""
    return [_load(entry) for entry in _entry_points() if name in (None, entry.name)]


@functools.cache
def _entry_points() -> list[metadata.EntryPoint]:
    return sorted(metadata.entry_points(group="ringloom"), key=lambda entry: entry.name)


@functools.cache
def _load(entry: metadata.EntryPoint) -> Plugin:
    package = f"{entry.dist.name} {entry.dist.version}" if entry.dist else entry.value
    outcome = functools.partial(Plugin, entry.name, package)
    try:
        module = entry.load()
        version = getattr(module, "CONTRACT_VERSION", None)
        if version == CONTRACT_VERSION:
            return outcome(State.READY, "", None, *_call_hooks(module))
        reason = f"it has CONTRACT_VERSION {version!r}, and this Ringloom needs {CONTRACT_VERSION}"
        plugin = outcome(State.INCOMPATIBLE, reason)
    except Unavailable as error:
        return outcome(State.UNAVAILABLE, str(error), error)
    except (Exception, SystemExit) as error:
        plugin = outcome(State.BROKEN, f"{type(error).__name__}: {error}", error)
    message = f"the plugin {plugin.name} ({package}) is {plugin.state}: {plugin.reason}"
    warnings.warn(message, PluginWarning, stacklevel=2)
    return plugin


def _call_hooks(module: object) -> tuple[tuple[Any, ...], tuple[Any, ...], tuple[Any, ...]]:
    hooks = pluggy.PluginManager("ringloom")
    hooks.add_hookspecs(Hooks)
    hooks.register(module)
    hooks.check_pending()  # a misspelt hook would otherwise be ignored
    provided = (
        _collect(hooks.hook.ringloom_backends, Backend),
        _collect(hooks.hook.ringloom_runners, Runner),
        _collect(hooks.hook.ringloom_extensions, Extension),
    )
    if not any(provided):
        raise TypeError("it registers nothing. Mark its hooks with @ringloom.plugin.hookimpl")
    return provided


def _collect(hook: pluggy.HookCaller, kind: type) -> tuple[Any, ...]:
    items = tuple(item for result in hook() for item in result)
    if not all(isinstance(item, kind) for item in items):
        raise TypeError(f"{hook.name} must return a list of {kind.__name__}")
    return items


operation.loaders.append(plugins)
