"""The emulator refuses what a GPU would, and finds what a GPU might get wrong."""

import gc

import pytest
import torch

from ringloom_conformance.rings import with_prime_sizes
from support.emulator import shim, streams
from support.processes import python
from support.targets import needs_emulator, on_two_gpus

pytestmark = needs_emulator


@pytest.fixture
def fault(gpu_faults):
    """Returns a check that the emulator has found exactly one fault, with this text."""

    def check(text):
        (found,) = gpu_faults
        assert text in str(found)
        gpu_faults.clear()

    return check


def ones():
    return torch.ones(4, device="cuda")


def test_a_tensor_on_a_gpu_is_not_one_on_the_host():
    assert (ones() + ones()).tolist() == [2] * 4
    with pytest.raises(RuntimeError, match="same device"):
        ones() + torch.ones(4)
    with pytest.raises(TypeError, match="can't convert cuda:0"):
        ones().numpy()
    with pytest.raises(RuntimeError, match="invalid device ordinal"):
        torch.ones(1, device=f"cuda:{torch.cuda.device_count()}")


@on_two_gpus
def test_two_gpus_do_not_mix():
    with pytest.raises(RuntimeError, match="same device"):
        ones() + ones().to("cuda:1")
    with torch.cuda.device(1):
        assert ones().device.index == torch.ones(1).to("cuda").device.index == 1


@pytest.mark.parametrize(
    "action",
    [
        lambda x: x.cpu(),
        lambda x: torch.ones(4).to("cuda"),
        lambda x: x[0].item(),
        lambda x: x[[0, 2]],
        lambda x: torch.cuda.current_stream().synchronize(),
        lambda x: torch.cuda.Event().synchronize(),
    ],
    ids=["download", "upload", "item", "index", "stream", "event"],
)
def test_a_wait_of_the_host_is_noted_and_fails_in_a_capture(action, fault):
    x, before = ones(), len(streams.host_waits)
    action(x)
    assert len(streams.host_waits) > before
    recording = torch.cuda.graph(torch.cuda.CUDAGraph(), stream=torch.cuda.Stream())
    with pytest.raises(RuntimeError, match="not permitted during a capture"), recording:
        action(x)
    fault("during a capture")


@pytest.mark.parametrize(
    ("first", "second", "finding"),
    [
        (torch.Tensor.zero_, torch.Tensor.clone, "reads what"),
        (torch.Tensor.clone, torch.Tensor.zero_, "writes what"),
    ],
)
def test_a_missing_wait_between_streams_is_a_fault(first, second, finding, fault):
    x, stream = ones(), torch.cuda.Stream()
    torch.cuda.synchronize()
    first(x)
    with pytest.raises(RuntimeError, match=finding), torch.cuda.stream(stream):
        second(x)
    fault("did not wait")
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        second(x)
    stream.synchronize()


def test_a_kernel_that_lacks_a_wait_is_a_fault(target, fault):
    engine = target.engine()
    x = engine.negate(engine.encrypt_message(1.0))
    with (
        pytest.raises(Exception, match="did not wait"),
        torch.cuda.stream(torch.cuda.Stream(x.device)),
    ):
        engine.negate(x)
    fault("reads what")


@pytest.mark.parametrize("is_recorded", [False, True])
def test_memory_that_another_stream_uses_must_be_recorded(is_recorded, fault):
    x, stream = ones(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        x.clone()
    if is_recorded:
        x.record_stream(stream)
    del x
    if not is_recorded:
        fault("is freed while")


def test_a_graph_runs_only_when_replayed_and_keeps_no_operand_alive(fault):
    x, graph = ones(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.Stream()):
        y = x.add_(1) * 3
    assert x.tolist() == [1] * 4
    graph.replay()
    assert y.tolist() == [6] * 4
    del x
    with pytest.raises(RuntimeError, match="freed"):
        graph.replay()
    fault("has been freed")


def test_a_graph_may_not_be_destroyed_during_a_capture(fault):
    old = torch.cuda.CUDAGraph()
    with torch.cuda.graph(torch.cuda.CUDAGraph(), stream=torch.cuda.Stream()):
        del old
        gc.collect()
    fault("destroyed during a capture")


@pytest.mark.parametrize(
    ("blocks", "threads", "shared", "waiting", "accepted"),
    [
        (2, 1024, 48 << 10, 1024, True),
        (1, 1025, 0, 0, False),
        (1, 0, 0, 0, False),
        (0, 32, 0, 0, False),
        (1 << 31, 32, 0, 0, False),
        (1, 32, (48 << 10) + 1, 0, False),
        (1, 32, 0, 31, False),
    ],
)
def test_the_shim_enforces_the_devices_limits(blocks, threads, shared, waiting, accepted):
    assert (shim.load().try_launch(blocks, threads, shared, waiting) == 0) == accepted


@pytest.mark.skipif(not shim.SANITIZE, reason="needs the sanitized build")
def test_the_sanitizer_sees_a_kernel_leave_its_tensor():
    code = """if True:
        import torch
        from ringloom_cuda import _native
        rows = torch.tensor([[97, 0, 0, 0, 0, 1, 0, 0]]).cuda()
        x = torch.zeros(1, 16, dtype=torch.int64).cuda()
        _native.inverse_ntt_runs((1, 0, 0), rows, x.repeat(1, 2, 1), x, x.clone())
    """
    assert "AddressSanitizer" in python("-c", code, check=False).stderr


def test_the_traffic_of_a_rotation_is_that_of_a_count_by_hand(target):
    from support.emulator import traffic

    q, p, digits = 8, 2, 4
    config = with_prime_sizes(14, [50] + [40] * (q - 1), [49] * p, (2,) * digits)
    raised = digits * (q + p) - q
    rows = {
        "inverse_ntt_runs": 2 * q,
        "convert": (q + raised) + 2 * (p + q),
        # Digits and x, the key, the addend, the remainder, and both launches' results.
        "key_product": (raised + q) + 2 * digits * (q + p) + q + 2 * q + 2 * (p + q),
    }
    roots = {"inverse_ntt_runs": q / 4, "convert": 0, "key_product": (q + 2 * p) / 4}
    with traffic.without_kernels():
        engine = target.engine(config)
        x, key = engine.encrypt_message(1.0), engine.rotation_key(1)
        engine.rotate_with_key(x, key)
        with traffic.counted(config.N) as found:
            engine.rotate_with_key(x, key)
            x.data.clone()
    assert found.launches == {
        "inverse_ntt_runs": 1,
        "convert": 2,
        "key_product": 2,
        "torch.copy_": 1,
    }
    assert found.bytes["torch.copy_"] == 2 * x.nbytes
    for name, count in rows.items():
        least = (count + roots[name]) * 8 * config.N
        assert least <= found.bytes[name] < 1.06 * least
