"""How linking reaches a Residency or a sharding, which decide where values are kept."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, TypeVar

import torch

from ringloom.backend.executable import Executable
from ringloom.backend.registry import Registry
from ringloom.config import CkksConfig
from ringloom.errors import ParameterError
from ringloom.ir import Compilation
from ringloom.values.storage import Storage
from ringloom.values.types import ValueType
from ringloom.values.value import Value

RESIDENCY_KEY, SHARDING_KEY = "residency", "sharding"

Remake = Callable[[], Any]
T = TypeVar("T")


class Placer(ABC):
    workspace_key: ClassVar[str]

    @abstractmethod
    def link_placed(
        self,
        registry: Registry,
        workspace: Mapping[str, Any],
        compilation: Compilation,
        eager: bool,
    ) -> Executable:
        """Return an executable whose `stored` call takes and returns storage handles."""

    @abstractmethod
    def adopt(self, value: Value[Any], remake: Remake | None = None, seconds: float = 0) -> None:
        """Take over a value that was made without this. `remake` makes its tensor in `seconds`."""

    @abstractmethod
    def hold_key(
        self,
        workspace: Mapping[str, Any],
        config: CkksConfig,
        key_type: ValueType,
        key: torch.Tensor,
    ) -> Storage:
        """Return the storage in which executables take a bound key as an input, run after run."""

    def run_eager_call(self, work: Callable[..., T], *arguments: Any) -> T:
        """Return `work(*arguments)`, which is all that one eager call does with its values."""
        return work(*arguments)


def placer_in(workspace: Mapping[str, Any], key: str) -> Placer | None:
    placer = workspace.get(key)
    if placer is not None and not (isinstance(placer, Placer) and key == placer.workspace_key):
        raise ParameterError(f"workspace[{key!r}] must be a {key}, found {type(placer).__name__}")
    return placer


def active_placer(workspace: Mapping[str, Any]) -> Placer | None:
    """A sharding comes first, and uses the Residency for its shards."""
    return placer_in(workspace, SHARDING_KEY) or placer_in(workspace, RESIDENCY_KEY)
