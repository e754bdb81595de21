"""Budgets and shards on the CUDA engine."""

import os
from pathlib import Path

import pytest
import torch

import ringloom as fh
from ringloom import compile as fc
from ringloom.distributed import ByBatch, ByLimb, ByRotation
from ringloom.errors import CaptureError
from ringloom.execution import CudaGraphProgram, Residency
from ringloom_conformance.rings import with_prime_sizes
from support.placing import Job, as_expected, placed
from support.processes import python
from support.rings import TOYS, error, same
from support.targets import needs_emulator, needs_gpu, needs_two_gpus, on_two_gpus

pytestmark = needs_gpu

LAUNCHER = "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"
MODES = {"limbs": ByLimb, "batch": ByBatch, "rotations": ByRotation}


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
        fh.backend.OperationBackend(["cudagraph", target.make_backend(None)]).link(compilation)


def test_a_bootstrap_over_pinned_host_memory_matches_torchs_allocator():
    job = Job.on(backend := placed("cuda", residency=(residency := Residency())), "cuda")
    executable, before = backend.link(job.captured()), torch.cuda.memory_allocated()
    residency.keys.offload()
    assert before - torch.cuda.memory_allocated() == job.keys.nbytes
    residency.keys.budget = 3 * max(key.nbytes for key in job.keys)
    assert as_expected(job(job.x))
    assert as_expected(executable.run(job.x))


@on_two_gpus
@pytest.mark.parametrize("mode", MODES)
def test_gpus_in_any_order_and_with_gaps(mode):
    devices = [torch.cuda.device_count() - 1, 0]
    job = Job.on(placed("cuda", sharding=MODES[mode](devices)), torch.device("cuda", devices[0]))
    assert as_expected(job(job.x))


@pytest.mark.parametrize(
    ("mode", "ranks"), [("limbs", 1), *(pytest.param(m, 2, marks=needs_two_gpus) for m in MODES)]
)
def test_the_example_under_nccl(mode, ranks):
    script = Path(__file__).parents[2] / "examples" / "distributed_matvec.py"
    options = "--mode", mode, "--device", "cuda", "--preset", "slots4096_scale40_depth2_int64"
    done = python(*LAUNCHER, f"--nproc-per-node={ranks}", script, *options)
    assert "same bits as unsharded: True" in done.stdout


@on_two_gpus
@needs_emulator
def test_limb_shards_keep_the_fused_kernels_and_the_host_does_not_wait():
    from support.emulator import streams, traffic

    config = with_prime_sizes(12, [50] + [40] * 7, [49, 49], (2, 2, 2, 2))
    engine = fh.CkksEngine(config, device="cuda:0", backend=placed("cuda", sharding=ByLimb([0, 1])))
    x, key = engine.encrypt_message(1.0), engine.rotation_key(1)
    assert error(engine, engine.rotate_with_key(x, key), 1) < 1e-8
    waits = len(streams.host_waits)
    with traffic.counted(config.N) as found:
        engine.rotate_with_key(x, key)
    kernels = {name: n for name, n in found.launches.items() if not name.startswith("torch")}
    each = {"inverse_ntt_runs": 2, "ntt_columns": 2, "convert": 2, "key_product": 1, "ntt_runs": 1}
    assert kernels == {name: 2 * count for name, count in each.items()}
    assert streams.host_waits[waits:] == []


RANKS = """
import os, torch, torch.distributed as dist
from ringloom.distributed import ByLimb
from support import emulator
from support.placing import Job, as_expected, placed

torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group()
job, sharding = Job.on(placed("cuda"), "cuda"), ByLimb()
compilation = job.captured()
executable = placed("cuda", sharding=sharding).link(compilation)
x = sharding.shard(job.x)
assert x.device.type == "cuda"
assert as_expected(map(sharding.gather, executable.run(x)))
if emulator.devices:
    from support.emulator import nccl, streams

    (program,) = sharding.programs(compilation.program).values()
    exchanges = sum(node.name == "exchange.all_gather" for node in program.operations)
    nccl.collectives.clear()
    streams.host_waits.clear()
    executable.run(x)
    # Ranks compare their inputs once, before the run.
    assert len(nccl.collectives) == exchanges + 1 > 100, (len(nccl.collectives), exchanges)
    assert len(streams.host_waits) <= 4, streams.host_waits
    assert not streams.faults, streams.faults
dist.destroy_process_group()
"""


@on_two_gpus
def test_an_exchange_is_one_collective_on_the_gpu_with_no_backend_named(tmp_path):
    (script := tmp_path / "ranks.py").write_text(RANKS)
    path = [os.environ.get("PYTHONPATH", ""), str(Path(__file__).parents[1])]
    python(*LAUNCHER, "--nproc-per-node=2", script, env={"PYTHONPATH": os.pathsep.join(path)})
