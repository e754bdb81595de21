"""The backends and runners that an OperationBackend may use, in order of preference."""

import functools
from dataclasses import dataclass

import torch

from ringloom.backend import discovery
from ringloom.backend.contract import Backend, Runner
from ringloom.errors import LinkError, advice
from ringloom.ops.rns import PRIMITIVES

# Where each of the project's own plugins is in a checkout, for the advice on installing it.
_PLUGIN_FOLDERS = {
    "cpu": "plugin_cpu",
    "cuda": "plugin_cuda",
    "cudagraph": "plugin_cudagraph",
    "reference": "plugins/reference",
}


@dataclass(frozen=True)
class Implementation:
    """An operation that a backend has a kernel for, with the backend's type of device."""

    operation: str
    backend: str
    device_type: str


class Registry:
    """The user's choice of backends and runners, with names resolved to plugins.

    If `choices` has any backend, only those are used, in the given order. Otherwise the
    installed backends are, as `backends` describes. `runners` has only the chosen runners.
    """

    def __init__(self, choices: list[str | Backend | Runner]) -> None:
        self._choices = choices
        found = [find(choice) if isinstance(choice, str) else choice for choice in choices]
        self.runners = tuple(item for item in found if isinstance(item, Runner))
        self._chosen_backends = tuple(item for item in found if isinstance(item, Backend))

    def __reduce__(self) -> tuple[type["Registry"], tuple[object, ...]]:
        """Pickle only the choices, so that the receiver looks names up in its own plugins."""
        return Registry, (self._choices,)

    @functools.cached_property
    def backends(self) -> tuple[Backend, ...]:
        """The backends to ask, most preferred first.

        Installed backends are sorted by priority and then by name. A fallback backend is left out
        if an ordinary one has all the primitive operations for its type of device.
        """
        if self._chosen_backends:
            return self._chosen_backends
        installed = [backend for plugin in discovery.plugins() for backend in plugin.backends]
        served = {b.device_type for b in installed if not b.fallback and _has_primitives(b)}
        usable = (b for b in installed if not (b.fallback and b.device_type in served))
        return tuple(sorted(usable, key=lambda backend: (-backend.priority, backend.name)))

    @property
    def implementations(self) -> tuple[Implementation, ...]:
        """An item for each operation that each backend lists among its kernels."""
        return tuple(
            Implementation(operation, backend.name, backend.device_type)
            for backend in self.backends
            for operation in backend.kernels
        )

    def serving(self, device: torch.device) -> tuple[Backend, ...]:
        """Return the backends for `device`, most preferred first, or raise if there is none."""
        if backends := tuple(b for b in self.backends if b.device_type == device.type):
            return backends
        if self._chosen_backends:
            listed = ", ".join(f"{b.name} is for {b.device_type}" for b in self._chosen_backends)
            remedy = advice(python="Move them with .to()", command="Give that --device")
            raise LinkError(f"the operands are on {device}, but {listed}. {remedy}")
        raise LinkError(
            f"no backend is ready for device {device}. {_installation_advice(device.type)}"
        )

    def assigned(self, name: str) -> Backend:
        """Return the backend called `name`, for a node that is assigned to it by that name.

        It may be any installed backend, even one that is not among the user's choices.
        """
        backend = next((backend for backend in self._chosen_backends if backend.name == name), None)
        found = backend or find(name)
        if not isinstance(found, Backend):
            raise LinkError(f"{name!r} is a runner, so it cannot implement an operation")
        return found


def find(name: str) -> Backend | Runner:
    """Return the installed backend or runner called `name`, or raise a LinkError.

    The plugin with the same name is tried first, so that the others usually need not be loaded.
    """
    for scope in (name, None):
        for plugin in discovery.plugins(scope):
            if plugin.name == name and plugin.state != discovery.State.READY:
                raise LinkError(
                    f"the plugin {name!r} is {plugin.state}: {plugin.reason}"
                ) from plugin.cause
            provided: list[Backend | Runner] = [*plugin.backends, *plugin.runners]
            if item := next((item for item in provided if item.name == name), None):
                return item
    raise LinkError(f"no backend or runner is called {name!r}. {_installation_advice(name)}")


def _has_primitives(backend: Backend) -> bool:
    return all(primitive.name in backend.kernels for primitive in PRIMITIVES)


def _name_and_state(plugin: discovery.Plugin) -> str:
    reason = f": {plugin.reason}" if plugin.reason else ""
    return f"{plugin.name} ({plugin.state}{reason})"


def _installation_advice(name: str) -> str:
    """Return advice for an error: how to install the plugin `name`, and what is installed."""
    states = [_name_and_state(plugin) for plugin in discovery.plugins()]
    listed = f"Installed plugins: {', '.join(states) or 'none'}"
    if discovery.plugins(name):
        return listed
    if name not in _PLUGIN_FOLDERS:
        return f"Install a plugin that provides it. {listed}"
    return (
        f"Install ringloom-{name} (`pip install ./{_PLUGIN_FOLDERS[name]}` in a checkout). {listed}"
    )
