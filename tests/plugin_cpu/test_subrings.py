"""A diagonal with a short period is encoded in the small ring that it lies in."""

import functools
from dataclasses import replace

import pytest
import torch

import ringloom as fh
import ringloom_cpu
from ringloom.backend import OperationBackend
from ringloom.circuits import LinearTransform
from ringloom.plugin import Decline
from support.rings import same

CONFIG = fh.CkksConfig.for_depth(1, slots=2048, security_bits=None)


def watched_backend(degrees, least_degree):
    """The CPU engine, which notes each request's ring, and declines one that is too small."""
    engine = ringloom_cpu.backend()

    def answer(make_kernel, request):
        if least_degree > request.config.N:
            return Decline("the ring is too small")
        degrees.add(request.config.N)
        return make_kernel(request)

    kernels = {name: functools.partial(answer, make) for name, make in engine.kernels.items()}
    return OperationBackend([replace(engine, kernels=kernels)])


@pytest.mark.parametrize(("period", "subring"), [(2, 64), (32, 64), (256, 512), (512, CONFIG.N)])
def test_the_subring_gives_the_bits_of_the_whole_ring(period, subring):
    matrix, results = torch.rand(period, period) / period, []
    for least_degree, expected in ((0, {subring, CONFIG.N}), (CONFIG.N, {CONFIG.N})):
        degrees = set()
        engine = fh.CkksEngine(
            CONFIG, backend=watched_backend(degrees, least_degree), insecure_seed=0
        )
        transform = LinearTransform.from_matrix(matrix, CONFIG, periodic=True)
        keys = engine.create_evaluation_keys(engine.secret_key, circuits=[transform])
        results.append(transform(fh.Evaluator(engine, keys), engine.encrypt_message(0.5)))
        assert degrees == expected
    assert same(*results)
