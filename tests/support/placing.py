"""Calculations to run plainly, and then under budgets or over shards, for the same bits."""

import functools
from dataclasses import dataclass

import numpy as np
import torch

import ringloom as fh
from ringloom import compile as fc
from ringloom.backend import OperationBackend
from ringloom.backend.operation_cache import one_operation
from ringloom.circuits import Bootstrap, LinearTransform
from ringloom.eager import Engine
from ringloom.ir.operation import find_operation
from ringloom_conformance import cases, rings, samples

CONFIG = fh.CkksConfig.for_bootstrap(4, slots=32, security_bits=None, messages="real")


def placed(backend="cpu", **workspace):
    return OperationBackend([backend], workspace=workspace)


@functools.cache
def operations(name="mixed"):
    """Return each operation as a Compilation, with operands and the reference's results."""
    config, found = rings.CONFIGS[name], {}
    every = [(config, case) for case in cases.cases(config, (3,))]
    every += [(rings.BOOTSTRAPPED, case) for case in cases.composed_cases(rings.BOOTSTRAPPED, (2,))]
    for config, case in every:  # the first and the last case of each
        found.setdefault((case.operation, 0), (config, case))
        found[case.operation, 1] = config, case
    prepared = []
    for config, case in {id(case): (config, case) for config, case in found.values()}.values():
        operation, cpu = find_operation(case.operation), torch.device("cpu")
        compilation = one_operation(config, operation, case.operands, case.attributes, cpu)
        given = samples.sample(config, case)
        prepared.append((compilation, case, given.operands, given.expected))
    return prepared


def check_operations(link, name="mixed", secrets=False):
    for compilation, case, operands, expected in operations(name):
        if secrets or not any(operand.is_secret for operand in case.operands):
            results = link(compilation).call([x.clone() for x in operands])
            assert len(results) == len(expected), case
            assert all(map(torch.equal, (x.cpu() for x in results), expected)), case


@dataclass
class Job:
    """Keys and a batch of ciphertexts from a fixed seed, so the same under any backend."""

    engine: Engine
    secret: fh.SecretKey
    keys: fh.EvaluationKeys
    x: fh.Ciphertext
    transform: LinearTransform
    bootstrap: Bootstrap

    @classmethod
    def on(cls, backend, device="cpu"):
        engine, rng = Engine(CONFIG, backend=backend, insecure_seed=7), np.random.default_rng(0)
        transform = LinearTransform.from_matrix(
            rng.uniform(-1, 1, (32, 32)) / 32, CONFIG, periodic=True
        )
        bootstrap, secret = Bootstrap(CONFIG), engine.create_secret_key(device=device)
        keys = engine.create_evaluation_keys(
            secret, rotations=[1, 2, 3, -1, -2], circuits=[transform, bootstrap]
        )
        x = engine.encrypt_message(
            rng.uniform(-0.5, 0.5, (3, 32)), engine.create_public_key(secret)
        )
        return cls(engine, secret, keys, x, transform, bootstrap)

    def __call__(self, x, keys=None):
        e, keys = self.engine, self.keys if keys is None else keys
        evaluator = fh.Evaluator(e, keys)
        a, b, c = e.rotate_many_with_keys(x, [keys.rotation(step) for step in (1, 2, 3)])
        y = evaluator.multiply(e.add_(a, evaluator.conjugate(b)), np.linspace(0, 0.5, 32))
        y = evaluator.polynomial(
            self.transform(evaluator, evaluator.add(y, c)), [0.1, 0.5, 0, -0.2]
        )
        total = evaluator.sum_slots(e.sum_ciphertext_batch(y), 3)
        return self.bootstrap(evaluator, y), e.subtract(total, y)

    def captured(self):
        return fc.capture_eager(self, arguments={"x": self.x})


@functools.cache
def expected():
    job = Job.on(placed())
    refreshed, other = job(job.x)
    assert 0.05 < job.engine.decrypt_message(refreshed, job.secret).abs().max() < 0.3
    return refreshed, other


def as_expected(results):
    pairs = zip(results, expected(), strict=True)
    return all(x.type == y.type and torch.equal(x.data.cpu(), y.data) for x, y in pairs)
