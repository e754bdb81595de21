"""Several shards in one process."""

import gc
import weakref

import pytest
import torch

import ringloom as fh
from ringloom import compile as fc
from ringloom.distributed import ByBatch, ByLimb, ByRotation
from ringloom.errors import ExecutionError, LinkError, MaterialError, ParameterError
from ringloom.execution import Residency
from ringloom.ir import Builder, Program
from ringloom.serialization import from_bytes, to_bytes
from ringloom.values import types
from ringloom.values.storage import Divided, Resident
from ringloom.values.value import wrap
from support.compiling import deployed, distance, lowered, uniform
from support.placing import Job, as_expected, check_operations, placed
from support.rings import TOYS, same

MODES = [ByLimb, ByBatch, ByRotation]


def held_bytes(value, count):
    parts = value.storage.parts
    return [parts[s].load().untyped_storage().nbytes() if s in parts else 0 for s in range(count)]


@pytest.mark.parametrize("count", [1, 2, 3, 4])
@pytest.mark.parametrize("mode", MODES)
def test_every_operation_gives_the_same_bits(mode, count):
    check_operations(
        placed(sharding=mode(["cpu"] * count)).link, "int32" if count == 3 else "mixed"
    )


@pytest.mark.parametrize("count", [1, 2, 3, 4])
@pytest.mark.parametrize("mode", MODES)
def test_eager_calls_and_a_bootstrap_give_the_same_bits(mode, count):
    job = Job.on(placed(sharding=mode(["cpu"] * count)))
    results = job(job.x)
    assert all(isinstance(value.storage, Divided) for value in (*results, *job.keys))
    assert as_expected(results)
    assert job.engine.decrypt_message(results[0], job.secret).shape == (3, 32)


@pytest.mark.parametrize("mode", MODES)
def test_an_executable_gives_the_same_bits_also_under_budgets(mode):
    sharding = mode(["cpu"] * 3)
    job = Job.on(placed(sharding=sharding))
    compilation = fc.lower(job.captured(), pipeline=[fc.passes.NarrowKeys()])
    executable = job.engine.backend.link(compilation)
    assert executable.manifest.shards == 3
    assert as_expected(executable.run(job.x))
    residency = Residency(keys=job.keys.nbytes // 8, plaintexts=1 << 20, ciphertexts=1 << 19)
    assert as_expected(placed(sharding=sharding, residency=residency).link(compilation).run(job.x))
    assert 0 < residency.keys.peak_bytes <= residency.keys.budget


def test_an_executable_keeps_only_the_parts_of_its_keys():
    engine = fh.CkksEngine(TOYS["int64"], backend=placed())
    keys, x = [engine.create_rotation_key(1, engine.secret_key)], engine.encrypt_message(1)
    captured = fc.capture_eager(lambda x: engine.rotate_with_key(x, keys[0]), arguments={"x": x})
    executable = placed(sharding=ByLimb(["cpu"] * 2)).link(captured)
    whole, expected = (
        weakref.ref(keys[0].data.untyped_storage()),
        engine.rotate_with_key(x, keys.pop()),
    )
    del captured
    gc.collect()
    assert whole() is None
    assert same(executable.run(x), expected)


def test_sharded_values_under_eager_budgets():
    residency = Residency(keys=0, plaintexts=0, ciphertexts=0)
    job = Job.on(placed(sharding=ByLimb(["cpu"] * 2), residency=residency))
    results = job(job.x)
    assert not any(map(residency.is_resident, (*results, *job.keys)))
    assert as_expected(results)


def test_a_plain_engine_follows_sharded_operands_over_more_shards_than_primes():
    engine, sharding = fh.CkksEngine(TOYS["int64"], backend=placed()), ByLimb(["cpu"] * 9)
    x, keys = (
        engine.encrypt_message(torch.rand(64)),
        engine.create_evaluation_keys(engine.secret_key, rotations=[1]),
    )
    results = [
        fh.Evaluator(engine, k).rotate(fh.Evaluator(engine, k).square(y), 1)
        for y, k in (
            (x, keys),
            (sharding.shard(x), sharding.shard(keys)),
            (sharding.shard(x), keys),
        )
    ]
    assert held_bytes(results[1], 9) == sharding.bytes_by_shard(results[1])
    assert same(results[0], results[1])
    assert same(results[0], from_bytes(to_bytes(results[2]), security_bits=None))
    assert isinstance(sharding.gather(results[1]).storage, Resident)


@pytest.mark.parametrize("mode", MODES)
def test_a_compiled_model_over_several_ciphertexts_with_a_public_input(mode):
    compilation = lowered(lambda x, w: (x * w + x.roll(3) * 0.5) ** 2, (100,), fc.message(100))
    x, w = uniform(100), uniform(100)
    deployment = deployed(compilation, placed(sharding=mode(["cpu"] * 2)))
    assert distance(deployment(x, w), (x * w + x.roll(3) * 0.5) ** 2) < 1e-8


@pytest.mark.parametrize(
    "preset", ["slots16384_scale40_depth14_int64", "slots32768_scale50_depth24_int64"]
)
def test_each_of_four_limb_shards_holds_at_most_35_percent(preset):
    config, sharding = fh.CkksConfig.parse(preset), ByLimb(["cpu"] * 4)
    for state in (
        types.RotationKeyType.of(config),
        types.CiphertextType.at(config, (2,), 0, 2.0**40),
    ):
        value = wrap(
            config, state, Resident(torch.zeros(state.shape(config), dtype=config.dtype)), None
        )
        held = held_bytes(sharding.shard(value), 4)
        assert sum(held) == value.nbytes
        assert max(held) <= 0.35 * value.nbytes


@pytest.mark.parametrize("count", [2, 3, 4, 6])
@pytest.mark.parametrize("stride", [1, 8])
def test_rotation_keys_are_dealt_evenly(count, stride):
    engine = fh.CkksEngine(
        fh.CkksConfig.for_depth(0, slots=256, security_bits=None), backend=placed()
    )
    keys = fh.EvaluationKeys(engine.rotation_key(stride * k) for k in range(1, 24))
    held = ByRotation(["cpu"] * count).bytes_by_shard(keys)
    assert sum(held) == keys.nbytes
    assert max(held) <= (24 // count + 2) * keys.rotation(stride).nbytes


def test_the_bytes_of_a_key_switch_are_those_in_the_manual():
    config = TOYS["int64"]
    q, p, row = len(config.q_moduli), len(config.p_moduli), 8 * config.N
    for mode, rows in ((ByLimb, q + 2 * p), (ByRotation, 2 * q), (ByBatch, 0)):
        engine = fh.CkksEngine(config, backend=placed(sharding=(sharding := mode(["cpu"] * 3))))
        x, key = (
            engine.encrypt_message([[1], [2], [3]] if mode is ByBatch else 1),
            engine.rotation_key(1),
        )
        before = sharding.received_bytes
        engine.rotate_with_key(x, key)
        assert sharding.received_bytes - before == (3 - 1) * rows * row


def test_a_shards_program_shows_its_exchanges_and_cannot_run_alone():
    engine = fh.CkksEngine(TOYS["int64"], backend=placed())
    x = engine.encrypt_message(1, scale=2.0**80)
    program = fc.capture_eager(engine.rescale_to_next_depth, arguments={"x": x}).program
    programs = ByLimb(["cpu"] * 2).programs(program)
    for local in programs.values():
        assert local.to_text().count("exchange.all_gather") == 1
        assert Program.parse(local.to_text(), security_bits=None).to_text() == local.to_text()
    with pytest.raises(ExecutionError, match="cannot run without the others"):
        placed().link(programs[0]).call([x.data[:, ::2]])


def test_a_shards_program_is_not_sharded_again():
    engine, sharding = fh.CkksEngine(TOYS["int64"], backend=placed()), ByLimb(["cpu"] * 2)
    x = engine.encrypt_message(1, scale=2.0**80)
    program = fc.capture_eager(engine.rescale_to_next_depth, arguments={"x": x}).program
    with pytest.raises(LinkError, match="already the Program of one shard"):
        sharding.programs(sharding.programs(program)[0])


def test_an_operation_on_a_secret_is_not_sharded():
    engine = fh.CkksEngine(TOYS["int64"], backend=placed())
    b = Builder(engine.config)
    secret = b.input("secret", engine.secret_key.type)
    program = b.finish(b.emit("rns.add", [secret, secret])[0])
    with pytest.raises(LinkError, match="has a secret operand"):
        ByBatch(["cpu"] * 2).programs(program)


def test_what_cannot_be_sharded_is_refused():
    engine, sharding = fh.CkksEngine(TOYS["int64"], backend=placed()), ByLimb(["cpu"] * 2)
    with pytest.raises(MaterialError, match="secret key is never"):
        sharding.shard(engine.secret_key)
    captured = fc.capture_eager(
        engine.rescale_to_next_depth, arguments={"x": engine.encrypt_message(1, scale=2.0**80)}
    )
    assigned = fc.lower(
        captured, pipeline=[fc.passes.AssignImplementations({"ckks.rescale": "cpu"})]
    )
    with pytest.raises(
        LinkError, match=r"cannot be split by limb.* assigned whole to the backend 'cpu'"
    ):
        placed(sharding=sharding).link(assigned)
    with pytest.raises(MaterialError, match="'relinearization'"):
        placed(sharding=sharding).link(lowered(torch.square, (4,)))
    for options, cause in [
        ({"devices": []}, "one or more"),
        ({"devices": "cpu"}, "a sequence"),
        ({"devices": ["cpu", 99]}, "cannot be used"),
        ({}, "no process group"),
    ]:
        with pytest.raises(ParameterError, match=cause):
            ByLimb(**options)
