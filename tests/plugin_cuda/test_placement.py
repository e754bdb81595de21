"""Budgets and shards on the CUDA engine."""

from pathlib import Path

import pytest
import torch

import ringloom as fh
from ringloom import compile as fc
from ringloom.distributed import ByBatch, ByLimb, ByRotation
from ringloom.errors import CaptureError
from ringloom.execution import CudaGraphProgram, Residency
from support.placing import Job, as_expected, placed
from support.processes import python
from support.rings import TOYS, error, same
from support.targets import on_gpu

MODES = {"limbs": ByLimb, "batch": ByBatch, "rotations": ByRotation}
two_gpus = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")


def engine_on(target, **workspace):
    backend = placed(target.make_backend(None), **workspace)
    return fh.CkksEngine(TOYS["int64"], device=target.device, backend=backend, insecure_seed=1)


def calculation(engine, x):
    y = engine.multiply_relinearize_rescale(x, x)
    return engine.add(*engine.rotate_many_with_keys(y, map(engine.rotation_key, (1, 2))))


@pytest.mark.parametrize("mode", MODES)
def test_shards_under_budgets_give_the_same_bits(target, mode):
    sharding, residency = MODES[mode]([target.device] * 3), Residency(keys=0, ciphertexts=0)
    engines = engine_on(target), engine_on(target, sharding=sharding, residency=residency)
    assert same(*(calculation(e, e.encrypt_message([[1], [2]])) for e in engines))
    assert residency.keys.misses


@pytest.mark.parametrize("linked", [False, True])
def test_what_a_graph_has_captured_stays_in_memory(target, linked):
    engine = engine_on(target, residency=(residency := Residency()))
    x, function = engine.encrypt_message(1), lambda x: calculation(engine, x)
    function(x)
    if linked:
        function = engine.backend.link(fc.capture_eager(function, arguments={"x": x}))
    residency.keys.offload()
    residency.keys.budget = None if linked else 0
    with CudaGraphProgram.capture(function, example_inputs=(x,)) as program:
        residency.keys.budget = residency.ciphertexts.budget = 0
        assert residency.is_resident([engine.relinearization_key, engine.rotation_key(1)])
        for value in (2, 3):
            assert error(engine, program.replay(engine.encrypt_message(value)), 2 * value**2) < 1e-6
    residency.keys.offload()
    assert residency.keys.resident_bytes == 0


def test_a_graph_refuses_exchanges_and_public_inputs(target):
    engine = engine_on(target, sharding=ByLimb([target.device] * 2))
    with pytest.raises(CaptureError, match="exchanges data between shards"):
        CudaGraphProgram.capture(engine.negate, example_inputs=(engine.encrypt_message(1),))
    inputs = [fc.encrypted(4), fc.message(4)]
    compilation = fc.lower(fc.capture(torch.mul, inputs=inputs), config=engine.config)
    compilation.device = target.device
    with pytest.raises(fh.errors.LinkError, match="public input"):
        fh.backend.OperationBackend([target.runner, target.make_backend(None)]).link(compilation)


@on_gpu
def test_a_bootstrap_over_pinned_host_memory_matches_torchs_allocator():
    job = Job.on(backend := placed("cuda", residency=(residency := Residency())), "cuda")
    executable, before = backend.link(job.captured()), torch.cuda.memory_allocated()
    residency.keys.offload()
    assert before - torch.cuda.memory_allocated() == job.keys.nbytes
    residency.keys.budget = 3 * max(key.nbytes for key in job.keys)
    assert as_expected(job(job.x))
    assert as_expected(executable.run(job.x))


@on_gpu
@two_gpus
@pytest.mark.parametrize("mode", MODES)
def test_gpus_in_any_order_and_with_gaps(mode):
    devices = [torch.cuda.device_count() - 1, 0]
    job = Job.on(placed("cuda", sharding=MODES[mode](devices)), torch.device("cuda", devices[0]))
    assert as_expected(job(job.x))


@on_gpu
@pytest.mark.parametrize(
    ("mode", "ranks"), [("limbs", 1), *(pytest.param(m, 2, marks=two_gpus) for m in MODES)]
)
def test_the_example_under_nccl(mode, ranks):
    script = Path(__file__).parents[2] / "examples" / "distributed_matvec.py"
    launcher = "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"
    done = python(
        *launcher, f"--nproc-per-node={ranks}", script, "--mode", mode, "--device", "cuda"
    )
    assert "same bits as unsharded: True" in done.stdout
