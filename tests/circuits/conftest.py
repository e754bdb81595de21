import pytest

import ringloom as fh


@pytest.fixture(scope="session")
def deep(backend):
    config = fh.CkksConfig.for_depth(12, slots=128, security_bits=None)
    return fh.CkksEngine(config, backend=backend, insecure_seed=5)


@pytest.fixture(scope="session")
def evaluator(deep):
    keys = [deep.relinearization_key, deep.conjugation_key, deep.rotation_key(1)]
    return fh.Evaluator(deep, fh.EvaluationKeys(keys))
