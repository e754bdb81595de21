"""Implements the benchmark's `Contender` interface with Ringloom's Engine."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from ringloom.backend import OperationBackend
from ringloom.circuits import Bootstrap, LinearTransform
from ringloom.circuits.evaluator import Evaluator
from ringloom.cli.workloads import DIMENSION, NAMES, Contender, Ct, Job, Vector, Workloads
from ringloom.config import CkksConfig
from ringloom.eager import Engine
from ringloom.values.keys import EvaluationKeys, RotationKey

_DEPTH_NEEDED = {"mul": 1, "mul_plain": 1, "matvec64": 1, "chebyshev31": 5}


class Ringloom(Contender):
    """Ringloom as a library under test, on one backend and device, with newly generated keys.

    `lacks` names the workloads for which `config` has too little depth, too few slots or no
    bootstrap.
    """

    def __init__(self, config: CkksConfig, backend: OperationBackend, device: torch.device) -> None:
        self.engine, self._device = Engine(config, backend=backend), device
        self._secret = self.engine.create_secret_key(device=device)
        self._public = self.engine.create_public_key(self._secret)
        self._rotation_keys: dict[int, RotationKey] = {}
        lacks = [name for name, depth in _DEPTH_NEEDED.items() if depth > config.max_depth]
        if config.num_slots < DIMENSION:
            lacks.append("matvec64")
        if not config.bootstrap:
            lacks.append("bootstrap")
        self.lacks = tuple(lacks)

    def job(self, name: str) -> Job:
        """Prepare the workload called `name`, which is one of `NAMES` or "bootstrap".

        On a GPU, the job waits for its kernels to finish, so that their time is measured too.
        """
        slots = self.engine.config.num_slots
        job: Job = getattr(Workloads(self, slots), name)() if name in NAMES else self._bootstrap()

        def synchronized() -> Any:
            result = job.run()
            torch.accelerator.synchronize(self._device)
            return result

        return job if self._device.type == "cpu" else Job(synchronized, job.read, job.expected)

    def encode(self, values: Vector) -> Any:
        return self.engine.encode(values, device=self._device)

    def encrypt(self, values: Vector) -> Ct:
        return self.engine.encrypt_message(values, self._public)

    def decrypt(self, ct: Ct) -> Vector:
        return self.engine.decrypt_message(ct, self._secret, is_real=True).numpy()

    def drop_to_last(self, ct: Ct) -> Ct:
        return self.engine.drop_to_depth(ct, self.engine.config.max_depth)

    def add(self, a: Ct, b: Ct) -> Ct:
        return self.engine.add(a, b)

    def multiply_plaintext(self, a: Ct, b: Any) -> Ct:
        return self.engine.rescale_to_next_depth(self.engine.multiply_plaintext(a, b))

    def multiply(self, a: Ct, b: Ct) -> Ct:
        return self.engine.multiply_relinearize_rescale(a, b, self._evaluator.keys.relinearization)

    def set_rotation_keys(self, steps: Sequence[int]) -> None:
        self._rotation_keys.clear()
        # The benchmark rotates left, whereas a positive step of the Engine rotates right.
        self._rotation_keys = {
            step: self.engine.create_rotation_key(-step, self._secret) for step in steps
        }

    def rotate(self, ct: Ct, step: int) -> Ct:
        return self.engine.rotate_with_key(ct, self._rotation_keys[step])

    def rotate_many(self, ct: Ct, steps: Sequence[int]) -> list[Ct]:
        return self.engine.rotate_many_with_keys(ct, [self._rotation_keys[step] for step in steps])

    def chebyshev(self, ct: Ct, coefficients: Vector) -> Ct:
        return self._evaluator.chebyshev(ct, coefficients.tolist())

    def matrix_product(self, matrix: Vector, slots: int) -> Callable[[Ct], Ct]:
        return self._with_keys(
            LinearTransform.from_matrix(matrix, self.engine.config, periodic=True)
        )

    @functools.cached_property
    def _evaluator(self) -> Evaluator:
        key = self.engine.create_relinearization_key(self._secret)
        return Evaluator(self.engine, EvaluationKeys([key]))

    def _with_keys(self, circuit: LinearTransform | Bootstrap) -> Callable[[Ct], Ct]:
        """Generate a circuit's keys, and return the circuit as a function of one ciphertext."""
        self._rotation_keys.clear()
        keys = self.engine.create_evaluation_keys(self._secret, circuits=[circuit], progress=False)
        return functools.partial(circuit, Evaluator(self.engine, keys))

    def _bootstrap(self) -> Job:
        """Prepare the job that bootstraps a ciphertext from the last depth, using every slot."""
        config = self.engine.config
        x = np.random.default_rng(0).uniform(-1, 1, config.num_slots)
        refresh, ct = self._with_keys(Bootstrap(config)), self.drop_to_last(self.encrypt(x))
        return Job(lambda: refresh(ct), self.decrypt, x)
