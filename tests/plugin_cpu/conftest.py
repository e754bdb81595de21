import pytest
import torch

import ringloom_cpu
from ringloom.backend import OperationBackend


@pytest.fixture(scope="session")
def every_instruction_set():
    return [OperationBackend([ringloom_cpu.backend(s)]) for s in ringloom_cpu.instruction_sets()]


@pytest.fixture(params=[1, 2], ids=["1 thread", "2 threads"])
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)
