"""Lets a pass write CKKS operations by calling an `Evaluator` on placeholders with no data."""

from typing import Any

import torch

from ringloom.circuits.evaluator import Evaluator
from ringloom.compile.rewriting import Rewriter
from ringloom.eager import Engine
from ringloom.eager.recording import Recorder
from ringloom.values.keys import EvaluationKeys
from ringloom.values.types import RelinearizationKeyType, RotationKeyType, SwitchingKeyType


class PassRecorder(Recorder):
    """Records the calls of its `evaluator` as nodes of the Program that a Rewriter is building.

    Each key that the calls need is declared as a material that serves from `key_depth` on. The pass
    `NarrowKeys` later shrinks each key to the depths at which it is used.
    """

    def __init__(self, rewriter: Rewriter, key_depth: int) -> None:
        super().__init__(rewriter.builder, torch.device("cpu"))
        self.key_depth = key_depth
        self._rewriter = rewriter
        self._keys: dict[str, Any] = {}
        self.evaluator = Evaluator(Engine(self.builder.config), _DeclaredKeys(self))

    def key(self, wanted: SwitchingKeyType) -> Any:
        """Return a placeholder for the key, and declare its material on first use."""
        if wanted.name not in self._keys:
            self._keys[wanted.name] = self.placeholder(
                self._rewriter.material(wanted.name, wanted, None)
            )
        return self._keys[wanted.name]


class _DeclaredKeys(EvaluationKeys):
    """A key set that holds no real key, and declares a material for each key that is asked for."""

    def __init__(self, recorder: PassRecorder) -> None:
        super().__init__([], config=recorder.builder.config)
        self._recorder = recorder

    @property
    def relinearization(self) -> Any:
        return self._recorder.key(RelinearizationKeyType.of(self.config, self._recorder.key_depth))

    def rotation(self, step: int) -> Any:
        return self._recorder.key(RotationKeyType.of(self.config, self._recorder.key_depth, step))
