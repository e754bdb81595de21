"""Checks whole calculations with real keys, against cleartext and the reference at every step.

A "chain" here is a sequence of operations, and not the chain of primes.
"""

from collections.abc import Iterator

import numpy as np
import pytest
import torch
from torch import Tensor

import ringloom as fh
from ringloom.backend import OperationBackend
from ringloom.circuits import Bootstrap, LinearTransform
from ringloom.errors import LinkError
from ringloom_conformance.harness import Harness, collecting_faults, fail_or_skip
from ringloom_conformance.samples import reference
from ringloom_conformance.subject import ContractViolation, Subject, require_equal

CONFIGS = {
    "int64": fh.CkksConfig.for_depth(6, slots=64, security_bits=None, digits=3),
    "int32": fh.CkksConfig.for_depth(6, scale_bits=50, slots=32, security_bits=None, word="int32"),
    "bootstrap": fh.CkksConfig.for_bootstrap(6, slots=32, security_bits=None, messages="real"),
}
# A step's name, its encrypted result, the decryption of that, and the cleartext result.
Step = tuple[str, fh.Ciphertext, Tensor, Tensor]


def chain(config: fh.CkksConfig, backend: OperationBackend, device: torch.device) -> Iterator[Step]:
    """Run a fixed, seeded calculation from encryption on, and yield each step as it is done."""
    engine = fh.eager.Engine(config, backend=backend, insecure_seed=1)
    rng, slots = np.random.default_rng(0), config.num_slots
    x, matrix = (torch.tensor(rng.uniform(-1, 1, shape)) for shape in ([slots], [slots, slots]))
    transform = LinearTransform.from_matrix(matrix / slots, config)
    refresh = [Bootstrap(config)] if config.bootstrap else []
    secret = engine.create_secret_key(device=device)
    keys = engine.create_evaluation_keys(secret, rotations=[3], circuits=[transform, *refresh])
    evaluator = fh.Evaluator(engine, keys)

    def step(name: str, ct: fh.Ciphertext, truth: Tensor) -> Step:
        return name, ct, engine.decrypt_message(ct, secret, is_real=True), truth

    ct = engine.encrypt_message(x, engine.create_public_key(secret))
    yield step("encryption", ct, x)
    rotated = evaluator.rotate(ct, 3)
    yield step("rotation", rotated, x.roll(3))
    ct, y = evaluator.multiply(ct, rotated), x * x.roll(3)
    yield step("product", ct, y)
    ct, y = evaluator.multiply(ct, x), y * x
    yield step("plaintext product", ct, y)
    ct, y = evaluator.add(ct, rotated), y + x.roll(3)
    yield step("sum across depths", ct, y)
    ct, y = transform(evaluator, ct), matrix / slots @ y
    yield step("matrix product", ct, y)
    ct, y = evaluator.polynomial(ct, [0, 0.5, 0, 0, 0, 1]), y / 2 + y**5
    yield step("polynomial", ct, y)
    for bootstrap in refresh:
        yield step("bootstrap", bootstrap(evaluator, ct), y)


@pytest.mark.parametrize("name", CONFIGS)
def test_a_chain_of_operations(harness: Harness, name: str) -> None:
    expected = list(chain(CONFIGS[name], reference(), torch.device("cpu")))
    faults: list[str] = []
    ran = 0
    for subject in harness.backends.subjects:
        found: list[str] = []
        with collecting_faults(subject, f"the {name} chain", found):
            ran += _check_chain(subject, CONFIGS[name], expected)
        faults += [f"{subject.name}: {fault}" for fault in found]
        if found:
            subject.note("a chain of operations", None, found)
    fail_or_skip(faults, ran)


def _check_chain(subject: Subject, config: fh.CkksConfig, expected: list[Step]) -> bool:
    """Run the chain on a subject, and raise if a step is wrong.

    Return whether the chain ran. It does not if a step cannot be linked because the subject
    declines one of its operations.
    """
    steps = zip(chain(config, subject.backend, subject.device), expected, strict=True)
    try:
        for (name, ct, decrypted, truth), (_, wanted, *_) in steps:
            subject.check_margins()
            where = f"the {name}, at depth {ct.depth},"
            if (error := (decrypted - truth).abs().max()) > 2**-12:
                raise ContractViolation(
                    f"{where} is off the cleartext result by {error:.2g}, and the limit is 2^-12"
                )
            require_equal([ct.data], [wanted.data], f"{where} differs from the reference: result")
    except LinkError as error:
        if subject.caused(error):
            raise
        return False
    return True
