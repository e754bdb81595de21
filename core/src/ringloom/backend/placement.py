"""`Placer`, the interface through which a Residency or a sharding takes part in linking.

They are defined in `memory_budgets` and `distributed`, which import this package. Linking and eager
calls therefore know them only by this interface, and find them in a workspace.
"""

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

# The keys under which a workspace holds its placers.
RESIDENCY_KEY = "residency"
SHARDING_KEY = "sharding"

# A function that computes a value's tensor again, such as by encoding its message.
Remake = Callable[[], Any]
T = TypeVar("T")


class Placer(ABC):
    """An object that decides where the tensors of values are kept.

    A Residency moves tensors in and out of memory to meet a budget, and a Sharding spreads them
    over devices. Each does so by giving values its own kind of storage handle, and by linking
    Programs to work on those handles. `workspace_key` is the key under which a workspace must hold
    the placer.
    """

    workspace_key: ClassVar[str]

    @abstractmethod
    def link_placed(
        self,
        registry: Registry,
        workspace: Mapping[str, Any],
        compilation: Compilation,
        eager: bool,
    ) -> Executable:
        """Link a Compilation into an Executable that runs on this placer's storage handles.

        `eager` is true for the one-operation Program of an eager call.
        """

    @abstractmethod
    def adopt(self, value: Value[Any], remake: Remake | None = None, seconds: float = 0) -> None:
        """Give a value that was made elsewhere one of this placer's storage handles.

        A placer leaves alone any value that it does not manage, such as an encryption's randomness.
        If `remake` is given, it computes the value's tensor again, which takes about `seconds`.
        """

    @abstractmethod
    def hold_key(
        self,
        workspace: Mapping[str, Any],
        config: CkksConfig,
        key_type: ValueType,
        key: torch.Tensor,
    ) -> Storage:
        """Return a storage handle for `key`. A Server passes the handle as an input to each run."""

    def run_eager_call(self, work: Callable[..., T], *arguments: Any) -> T:
        """Return `work(*arguments)`, holding whatever lock this placer needs for one eager call.

        `work` must include everything that the call does with its values.
        """
        return work(*arguments)


def placer_in(workspace: Mapping[str, Any], key: str) -> Placer | None:
    """Return `workspace[key]`, or None if there is no such item.

    Raise a ParameterError if the item is not a placer whose `workspace_key` is `key`.
    """
    placer = workspace.get(key)
    if placer is not None and not (isinstance(placer, Placer) and key == placer.workspace_key):
        raise ParameterError(f"workspace[{key!r}] must be a {key}, found {type(placer).__name__}")
    return placer


def active_placer(workspace: Mapping[str, Any]) -> Placer | None:
    """Return the placer that should link: the workspace's sharding, or else its Residency, or None.

    If there are both, the sharding itself links each shard under the Residency.
    """
    return placer_in(workspace, SHARDING_KEY) or placer_in(workspace, RESIDENCY_KEY)
