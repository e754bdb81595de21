"""Discovery and loading of the plugins in the entry-point group "ringloom".

Each plugin is loaded separately, at most once, so that a broken one cannot stop the others.
"""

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
    """The outcome of loading a plugin.

    - `READY`: it loaded.
    - `UNAVAILABLE`: it raised `Unavailable`, because the machine lacks something that it needs.
    - `INCOMPATIBLE`: it was written for another version of the plugin contract.
    - `BROKEN`: it failed in any other way.
    """

    READY = "ready"
    UNAVAILABLE = "unavailable"
    INCOMPATIBLE = "incompatible"
    BROKEN = "broken"


@dataclass(frozen=True)
class Plugin:
    """An installed plugin, and what it provides if it is ready.

    `name` is its entry point's name, and `package` the name and version of its distribution. If it
    is not ready, `reason` says why, and `cause` is the exception, if there was one.
    """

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
    """Import a plugin and call its hooks. An incompatible or broken one gives a warning."""
    package = f"{entry.dist.name} {entry.dist.version}" if entry.dist else entry.value
    plugin_in_state = functools.partial(Plugin, entry.name, package)
    try:
        module = entry.load()
        version = getattr(module, "CONTRACT_VERSION", None)
        if version == CONTRACT_VERSION:
            backends, runners, extensions = _call_hooks(module)
            return plugin_in_state(
                State.READY, backends=backends, runners=runners, extensions=extensions
            )
        reason = f"it has CONTRACT_VERSION {version!r}, and this Ringloom needs {CONTRACT_VERSION}"
        plugin = plugin_in_state(State.INCOMPATIBLE, reason)
    except Unavailable as error:
        return plugin_in_state(State.UNAVAILABLE, str(error), error)
    except (Exception, SystemExit) as error:
        plugin = plugin_in_state(State.BROKEN, f"{type(error).__name__}: {error}", error)
    message = f"the plugin {plugin.name} ({package}) is {plugin.state}: {plugin.reason}"
    warnings.warn(message, PluginWarning, stacklevel=2)
    return plugin


def _call_hooks(module: object) -> tuple[tuple[Any, ...], tuple[Any, ...], tuple[Any, ...]]:
    """Return the backends, runners and extensions that a plugin's module provides."""
    hooks = pluggy.PluginManager("ringloom")
    hooks.add_hookspecs(Hooks)
    hooks.register(module)
    hooks.check_pending()  # Without this check, pluggy would ignore a misspelt hook.
    provided = (
        _collect(hooks.hook.ringloom_backends, Backend),
        _collect(hooks.hook.ringloom_runners, Runner),
        _collect(hooks.hook.ringloom_extensions, Extension),
    )
    if not any(provided):
        raise TypeError("it registers nothing. Mark its hooks with @ringloom.plugin.hookimpl")
    return provided


def _collect(hook: pluggy.HookCaller, kind: type) -> tuple[Any, ...]:
    """Call `hook` and return the items that it lists, which must be instances of `kind`."""
    items = tuple(item for result in hook() for item in result)
    if not all(isinstance(item, kind) for item in items):
        raise TypeError(
            f"{hook.name} must return a list of {kind.__name__}, found items of the types "
            f"{[type(item).__name__ for item in items]}"
        )
    return items


# The IR calls this when it meets an unknown operation name, which a plugin may define.
operation.loaders.append(plugins)
