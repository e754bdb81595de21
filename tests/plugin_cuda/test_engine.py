"""The Engine on the CUDA backend: keys, messages, streams, memory and devices."""

import pickle

import pytest
import torch

import ringloom as fh
from ringloom.errors import StateError
from ringloom.serialization import from_bytes, to_bytes
from ringloom_conformance.samples import reference
from support.rings import TOYS, error, same, uniform
from support.targets import needs_gpu, on_two_gpus

pytestmark = needs_gpu

S16 = fh.Preset.slots32768_scale50_depth24_int64


def story(engine, x):
    """Make each kind of value, and return them with the last one's message."""
    a, b = engine.encrypt_message(x), engine.encrypt_message(x[0], engine.secret_key)
    turns = engine.rotate_many_with_keys(a, [engine.rotation_key(1), engine.rotation_key(-2)])
    plaintext = engine.encode(x[1])
    total = engine.sum_plaintext_products(turns, [plaintext, plaintext])
    total = engine.add_(
        engine.rescale_to_next_depth(total), engine.multiply_relinearize_rescale(a, b)
    )
    total = engine.sum_ciphertext_batch(engine.add_scalar_(engine.conjugate(total), 1j))
    keys = [
        engine.secret_key,
        engine.public_key,
        engine.relinearization_key,
        engine.rotation_key(1),
    ]
    clear = ((x.roll(1, -1) + x.roll(-2, -1)) * x[1] + x * x[0]).conj() + 1j
    return [*keys, plaintext, a, b, fh.Ciphertext.stack_batch(turns), total], clear.sum(0)


@pytest.mark.parametrize("name", TOYS)
def test_a_seeded_engine_makes_the_references_keys_and_results(target, name):
    engine, host = (
        target.engine(TOYS[name]),
        fh.CkksEngine(TOYS[name], backend=reference(), insecure_seed=1),
    )
    x = uniform(engine, 2)
    (values, clear), (expected, _) = story(engine, x), story(host, x)
    for value, wanted in zip(values, expected, strict=True):
        assert value.device == torch.device(target.device)
        assert same(value.to("cpu"), wanted)
        assert same(wanted.to(target.device), value)
    assert engine.decrypt_message(values[-1]).device.type == "cpu"
    assert error(engine, values[-1], clear) < 1e-8
    loaded = from_bytes(to_bytes(values[-1]), device=target.device, security_bits=None)
    assert same(loaded, values[-1])
    assert same(pickle.loads(pickle.dumps(values[-1])), values[-1])


@pytest.mark.parametrize("messages", [None, "real", "complex"])
def test_a_bootstrap_gives_the_cpu_engines_bits(target, messages):
    config = fh.CkksConfig.for_bootstrap(1, slots=32, security_bits=None, messages=messages)
    host = fh.CkksEngine(config, backend=fh.backend.OperationBackend(["cpu"]), insecure_seed=1)
    bootstrap, x, results = fh.circuits.Bootstrap(config), uniform(host) / 2, []
    for e in (target.engine(config), host):
        evaluator = fh.Evaluator(e, e.create_evaluation_keys(e.secret_key, circuits=[bootstrap]))
        results.append(bootstrap(evaluator, e.encrypt_message(x)).to("cpu"))
    assert same(*results)
    expected = x.real if messages == "real" else x
    assert error(host, results[0], expected) < 2**-17


@pytest.mark.parametrize(
    "preset",
    [
        "slots8192_scale40_depth7_int64",
        pytest.param("slots32768_scale50_depth24_int64", marks=pytest.mark.full_size),
        pytest.param("slots32768_scale50_depth24_int32", marks=pytest.mark.full_size),
        pytest.param("slots65536_scale40_depth20_int64", marks=pytest.mark.full_size),
    ],
)
def test_real_parameters_give_the_cpu_engines_bits(target, preset):
    host = fh.CkksEngine(preset, backend=fh.backend.OperationBackend(["cpu"]), insecure_seed=1)
    x = uniform(host, 2)
    for value, wanted in zip(story(target.engine(preset), x)[0], story(host, x)[0], strict=True):
        assert same(value.to("cpu"), wanted)


def test_kernels_wait_for_the_current_stream(target):
    engine, stream = target.engine(), torch.cuda.Stream(target.device)
    a, late, key = engine.encrypt_message(1.0), engine.encrypt_message(2.0), engine.rotation_key(1)
    engine.rotate_with_key(late, key)
    torch.cuda.synchronize(target.device)
    with torch.cuda.stream(stream):
        torch.cuda._sleep(500_000_000)
        late.data.copy_(a.data)
        result = engine.rotate_with_key(late, key)
        assert not stream.query()  # so nothing synchronised
    stream.synchronize()
    assert error(engine, result, 1.0) < 1e-8


def test_work_goes_on_after_running_out_of_memory(target):
    engine = target.engine(S16)
    a, key = engine.encrypt_message(1.0), engine.rotation_key(1)
    tall = fh.values.types.CiphertextType.at(a.config, (2, 1 << 16), 0, a.scale)
    data = a.data[:, None].expand(tall.shape(a.config))
    huge = fh.Ciphertext(a.config, tall, fh.values.storage.Resident(data), a.key_id)
    with pytest.raises(torch.OutOfMemoryError):
        engine.rotate_with_key(huge, key)
    assert error(engine, engine.rotate_with_key(a, key), 1.0) < 1e-8


def test_operands_on_two_devices_are_refused(target):
    engine = target.engine()
    a = engine.encrypt_message(1.0)
    for other in ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count() - 1))]:
        with pytest.raises(StateError, match="one device"):
            engine.add(a, a.to(other))


@on_two_gpus
def test_a_kernel_runs_on_its_operands_device():
    engine = fh.CkksEngine(TOYS["int64"], device="cuda:1")
    values, clear = story(engine, uniform(engine, 2))
    assert error(engine, values[-1], clear) < 1e-8
    assert torch.cuda.current_device() == 0


@pytest.mark.parametrize("name", TOYS)
def test_operands_and_results_need_not_be_aligned(target, name):
    engine = target.engine(TOYS[name])
    a, key = engine.encrypt_message(uniform(engine)), engine.rotation_key(1)

    def shifted(value):
        room = value.data.new_empty(value.data.numel() + 1)
        return value.with_data(room[1:].view(value.data.shape).copy_(value.data))

    assert same(engine.rotate_with_key(shifted(a), shifted(key)), engine.rotate_with_key(a, key))
    assert same(engine.add_(shifted(a), a), engine.add(a, a))
