"""An Evaluator whose calls become nodes of a Program that a pass is writing."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ringloom.circuits.evaluator import Evaluator
from ringloom.compile.frontend.recording import Symbolic
from ringloom.compile.rewriting import Rewriter
from ringloom.eager import Engine
from ringloom.ir import Ref
from ringloom.values.keys import EvaluationKeys
from ringloom.values.types import RelinearizationKeyType, RotationKeyType, SwitchingKeyType
from ringloom.values.value import Value, wrap


class Replay:
    """Keys are declared from `key_depth` on, and the pass NarrowKeys then shortens them."""

    def __init__(self, rewriter: Rewriter, key_depth: int) -> None:
        self.key_depth = key_depth
        self._rewriter, self._config = rewriter, rewriter.builder.config
        self._keys: dict[str, Any] = {}
        self.evaluator = Evaluator(Engine(self._config), _DeclaredKeys(self))

    def value(self, ref: Ref) -> Any:
        return wrap(self._config, ref.type, Symbolic(self, ref, torch.device("cpu")), None)

    def ref(self, value: Value[Any]) -> Ref:
        assert isinstance(value._storage, Symbolic)
        return value._storage.ref

    def key(self, wanted: SwitchingKeyType) -> Any:
        if wanted.name not in self._keys:
            self._keys[wanted.name] = self.value(self._rewriter.material(wanted.name, wanted, None))
        return self._keys[wanted.name]

    def record(
        self, operation: str, operands: Sequence[Any], attributes: Mapping[str, Any]
    ) -> list[Any]:
        refs = self._rewriter.builder.emit(operation, list(map(self.ref, operands)), attributes)
        return list(map(self.value, refs))

    def overwrite(self, target: Any, result: Any) -> None:
        target._storage, target.type = result._storage, result.type


class _DeclaredKeys(EvaluationKeys):
    """Has no key, and declares each one that is asked for as a material."""

    def __init__(self, replay: Replay) -> None:
        super().__init__([], config=replay._config)
        self._replay = replay

    @property
    def relinearization(self) -> Any:
        return self._replay.key(RelinearizationKeyType.of(self.config, self._replay.key_depth))

    def rotation(self, step: int) -> Any:
        return self._replay.key(RotationKeyType.of(self.config, self._replay.key_depth, step))
