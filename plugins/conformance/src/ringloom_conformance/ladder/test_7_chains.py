"""Whole calculations with real keys, checked against cleartext after every step."""

from collections.abc import Iterator

import numpy as np
import pytest
import torch
from torch import Tensor

import ringloom as fh
from ringloom.backend import OperationBackend
from ringloom.circuits import Bootstrap, LinearTransform
from ringloom.errors import LinkError
from ringloom_conformance.panel import Panel, conclude, judged
from ringloom_conformance.samples import reference
from ringloom_conformance.subject import Subject, Wrong, require_equal

CONFIGS = {
    "int64": fh.CkksConfig.for_depth(6, slots=64, security_bits=None, digits=3),
    "int32": fh.CkksConfig.for_depth(6, scale_bits=50, slots=32, security_bits=None, word="int32"),
    "bootstrap": fh.CkksConfig.for_bootstrap(6, slots=32, security_bits=None, messages="real"),
}
Step = tuple[str, fh.Ciphertext, Tensor, Tensor]  # a name, a result, its decryption and the truth


def chain(config: fh.CkksConfig, backend: OperationBackend, device: torch.device) -> Iterator[Step]:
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

    yield step("encryption", ct := engine.encrypt_message(x, engine.create_public_key(secret)), x)
    yield step("rotation", turned := evaluator.rotate(ct, 3), x.roll(3))
    yield step("product", ct := evaluator.multiply(ct, turned), y := x * x.roll(3))
    yield step("plaintext product", ct := evaluator.multiply(ct, x), y := y * x)
    yield step("sum across depths", ct := evaluator.add(ct, turned), y := y + x.roll(3))
    yield step("matrix product", ct := transform(evaluator, ct), y := matrix / slots @ y)
    yield step(
        "polynomial", ct := evaluator.polynomial(ct, [0, 0.5, 0, 0, 0, 1]), y := y / 2 + y**5
    )
    for bootstrap in refresh:
        yield step("bootstrap", bootstrap(evaluator, ct), y)


@pytest.mark.parametrize("name", CONFIGS)
def test_a_chain_of_operations(panel: Panel, name: str) -> None:
    expected = list(chain(CONFIGS[name], reference(), torch.device("cpu")))
    faults: list[str] = []
    ran = 0
    for subject in panel.backends.subjects:
        found: list[str] = []
        with judged(subject, f"the {name} chain", found):
            ran += _follows(subject, CONFIGS[name], expected)
        faults += [f"{subject.name}: {fault}" for fault in found]
        if found:
            subject.note("a chain of operations", None, found)
    conclude(faults, ran)


def _follows(subject: Subject, config: fh.CkksConfig, expected: list[Step]) -> bool:
    steps = zip(chain(config, subject.backend, subject.device), expected, strict=True)
    try:
        for (name, ct, decrypted, truth), (_, wanted, *_) in steps:
            subject.check_margins()
            where = f"the {name}, at depth {ct.depth},"
            if (error := (decrypted - truth).abs().max()) > 2**-12:
                raise Wrong(f"{where} is off by {error:.2g}")
            require_equal([ct.data], [wanted.data], f"{where} differs from the reference: result")
    except LinkError as error:
        if subject.caused(error):
            raise
        return False
    return True
