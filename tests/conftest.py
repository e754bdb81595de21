import pytest
import torch
from hypothesis import HealthCheck, settings

import ringloom as fh
from ringloom.backend import OperationBackend
from support.rings import TOYS

pytest_plugins = ["support.targets"]

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--backend", default="cpu", help="the backend that tests/core runs on")


@pytest.fixture(scope="session")
def backend_name(request):
    return request.config.getoption("--backend")


@pytest.fixture(scope="session")
def backend(backend_name):
    return OperationBackend([backend_name])


@pytest.fixture(autouse=True)
def _seeded_messages():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def engine(backend):
    """A toy ring of 64 slots, with depth 3 at scale 2^40."""
    return fh.CkksEngine(TOYS["int64"], backend=backend, insecure_seed=1)


@pytest.fixture(scope="session", params=TOYS)
def each_engine(request, backend):
    return fh.CkksEngine(TOYS[request.param], backend=backend, insecure_seed=2)


@pytest.fixture(scope="session")
def s14(backend):
    return fh.CkksEngine(fh.Preset.slots8192_scale40_depth7_int64, backend=backend, insecure_seed=3)
