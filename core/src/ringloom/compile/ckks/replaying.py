"""An Evaluator whose calls become nodes of a Program that a pass is writing."""

from typing import Any

import torch

from ringloom.circuits.evaluator import Evaluator
from ringloom.compile.rewriting import Rewriter
from ringloom.eager import Engine
from ringloom.eager.recording import Recorder
from ringloom.values.keys import EvaluationKeys
from ringloom.values.types import RelinearizationKeyType, RotationKeyType, SwitchingKeyType


class Replay(Recorder):
    """Keys are declared from `key_depth` on, and the pass NarrowKeys then shortens them."""

    def __init__(self, rewriter: Rewriter, key_depth: int) -> None:
        super().__init__(rewriter.builder, torch.device("cpu"))
        self.key_depth = key_depth
        self._rewriter = rewriter
        self._keys: dict[str, Any] = {}
        self.evaluator = Evaluator(Engine(self.builder.config), _DeclaredKeys(self))

    def key(self, wanted: SwitchingKeyType) -> Any:
        if wanted.name not in self._keys:
            self._keys[wanted.name] = self.placeholder(
                self._rewriter.material(wanted.name, wanted, None)
            )
        return self._keys[wanted.name]


class _DeclaredKeys(EvaluationKeys):
    """Has no key, and declares each one that is asked for as a material."""

    def __init__(self, replay: Replay) -> None:
        super().__init__([], config=replay.builder.config)
        self._replay = replay

    @property
    def relinearization(self) -> Any:
        return self._replay.key(RelinearizationKeyType.of(self.config, self._replay.key_depth))

    def rotation(self, step: int) -> Any:
        return self._replay.key(RotationKeyType.of(self.config, self._replay.key_depth, step))
