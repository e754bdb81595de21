"""The backends and runners that one OperationBackend may use, in order of preference."""

import functools
from dataclasses import dataclass

import torch

from ringloom.backend import discovery
from ringloom.backend.contract import Backend, Runner
from ringloom.errors import LinkError, advice
from ringloom.ops.rns import PRIMITIVES

_FOLDERS = {
    "cpu": "plugin_cpu",
    "cuda": "plugin_cuda",
    "cudagraph": "plugin_cudagraph",
    "reference": "plugins/reference",
}


@dataclass(frozen=True)
class Implementation:
    operation: str
    backend: str
    device_type: str


class Registry:
    """If any backend is named, only the named ones are used. Otherwise all installed ones are."""

    def __init__(self, choices: list[str | Backend | Runner]) -> None:
        self._choices = choices
        found = [find(choice) if isinstance(choice, str) else choice for choice in choices]
        self.runners = tuple(item for item in found if isinstance(item, Runner))
        self._named = tuple(item for item in found if isinstance(item, Backend))

    def __reduce__(self) -> tuple[type["Registry"], tuple[object, ...]]:
        """Names are looked up again, so that the other process loads its own plugins."""
        return Registry, (self._choices,)

    @functools.cached_property
    def backends(self) -> tuple[Backend, ...]:
        if self._named:
            return self._named
        installed = [backend for plugin in discovery.plugins() for backend in plugin.backends]
        served = {b.device_type for b in installed if not b.fallback and _has_primitives(b)}
        usable = (b for b in installed if not (b.fallback and b.device_type in served))
        return tuple(sorted(usable, key=lambda backend: (-backend.priority, backend.name)))

    @property
    def implementations(self) -> tuple[Implementation, ...]:
        """Each operation that each backend offers to take whole."""
        return tuple(
            Implementation(operation, backend.name, backend.device_type)
            for backend in self.backends
            for operation in backend.kernels
        )

    def serving(self, device: torch.device) -> tuple[Backend, ...]:
        if backends := tuple(b for b in self.backends if b.device_type == device.type):
            return backends
        if self._named:
            listed = ", ".join(f"{b.name} is for {b.device_type}" for b in self._named)
            remedy = advice(python="Move them with .to()", command="Give that --device")
            raise LinkError(f"the operands are on {device}, but {listed}. {remedy}")
        raise LinkError(f"no backend is ready for device {device}. {_remedy(device.type)}")

    def assigned(self, name: str) -> Backend:
        backend = next((backend for backend in self._named if backend.name == name), None)
        found = backend or find(name)
        if not isinstance(found, Backend):
            raise LinkError(f"{name!r} is a runner, so it cannot implement an operation")
        return found


def find(name: str) -> Backend | Runner:
    """Return the backend or runner called `name`, trying the entry point of that name first."""
    for scope in (name, None):
        for plugin in discovery.plugins(scope):
            if plugin.name == name and plugin.state != discovery.State.READY:
                raise LinkError(f"{name!r} is {plugin.state}: {plugin.reason}") from plugin.cause
            provided: list[Backend | Runner] = [*plugin.backends, *plugin.runners]
            if item := next((item for item in provided if item.name == name), None):
                return item
    raise LinkError(f"no backend or runner is called {name!r}. {_remedy(name)}")


def _has_primitives(backend: Backend) -> bool:
    return all(primitive.name in backend.kernels for primitive in PRIMITIVES)


def _remedy(name: str) -> str:
    states = [
        f"{plugin.name} ({plugin.state}{': ' * bool(plugin.reason)}{plugin.reason})"
        for plugin in discovery.plugins()
    ]
    listed = f"Installed plugins: {', '.join(states) or 'none'}"
    if discovery.plugins(name):
        return listed
    if name not in _FOLDERS:
        return f"Install a plugin that provides it. {listed}"
    return f"Install ringloom-{name} (`pip install ./{_FOLDERS[name]}` in a checkout). {listed}"
