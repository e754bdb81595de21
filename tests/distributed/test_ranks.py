"""Real gloo processes on loopback."""

import os
import signal
import time
import weakref

import pytest
import torch
import torch.distributed as dist

import ringloom as fh
from ringloom import compile as fc
from ringloom import distributed as fd
from ringloom.errors import ExecutionError, MaterialError, ParameterError, StateError
from support.placing import Job, as_expected, check_operations, expected, operations, placed
from support.ranks import on_ranks
from support.rings import TOYS, error, same

MODES = [fd.ByLimb, fd.ByBatch, fd.ByRotation]
TOY = {"security_bits": None}


def toy_engine(name="int64", seed=1, **workspace):
    return fh.CkksEngine(TOYS[name], backend=placed(**workspace), insecure_seed=seed)


@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_every_operation_and_a_bootstrap_give_the_same_bits(count):
    operations(), expected()
    plain = Job.on(placed())
    compilation = plain.captured()

    def work(rank):
        for mode in MODES:
            backend = placed(sharding=mode())
            check_operations(backend.link)
            # Only rank 0 has the weights, the keys and the input.
            executable = backend.link(compilation.program if rank else compilation)
            assert as_expected(executable.run() if rank else executable.run(plain.x))

    on_ranks(count, work)


def test_eager_calls_on_a_group_of_some_ranks():
    expected()

    def work(rank):
        group = dist.new_group([0, 2])
        if rank != 1:
            sharding = fd.ByLimb(group=group)
            job = Job.on(placed(sharding=sharding))
            keys, x = (
                sharding.shard(item if rank else None, source=1) for item in (job.keys, job.x)
            )
            results = job(x, keys)
            assert list(results[0].storage.parts) == [rank // 2]
            assert as_expected(results)
            assert job.engine.decrypt_message(results[0], job.secret).abs().max() < 0.3

    on_ranks(3, work)


def test_each_rank_holds_only_its_own_rotation_keys():
    engine, matrix, x = toy_engine(), torch.rand(64, 64).double(), torch.rand(64).double()
    transform = fh.circuits.LinearTransform.from_matrix(matrix, engine.config, periodic=True)
    keys, request = (
        engine.create_evaluation_keys(engine.secret_key, circuits=[transform]),
        engine.encrypt_message(x),
    )
    captured = fc.capture_eager(
        lambda x: transform(fh.Evaluator(engine, keys), x), arguments={"x": request}
    )

    def work(rank):
        sharding, compilation = fd.ByRotation(), captured.without_keys()
        mine = sharding.required_keys(compilation.program)
        assert 0 < len(mine) <= len(transform.required_keys) // 3 + 2
        with pytest.raises(MaterialError, match="not bound"):
            placed(sharding=sharding).link(compilation)
        fc.prepare_material_bindings(compilation, keys=[keys.rotation(key.step) for key in mine])
        executable = placed(sharding=sharding).link(compilation)
        assert sharding.received_bytes < keys.rotation(1).nbytes * 32  # the diagonals, and no key
        assert error(engine, executable.run(request), matrix @ x) < 1e-6

    on_ranks(3, work)


@pytest.mark.parametrize("name", ["int32", "wide"])
def test_the_collectives(name):
    def work(rank):
        engine = toy_engine(name)
        values = [engine.encrypt_message(n + 1) for n in range(3)]
        keys = engine.create_evaluation_keys(engine.secret_key, rotations=range(1, 20))
        received = fd.broadcast(keys if rank == 2 else None, source=2, **TOY)
        assert all(map(same, received, keys))
        assert (len(received), received.key_id) == (len(keys), keys.key_id)
        mine = fd.scatter(values if rank == 1 else None, source=1, **TOY)
        assert same(mine, values[rank])
        assert same(fd.all_reduce(mine), engine.add(engine.add(*values[:2]), values[2]))
        found = fd.gather(engine.drop_to_depth(mine, rank), destination=2, **TOY)
        assert [x.depth for x in found] == [0, 1, 2] if rank == 2 else found is None
        engine.add_(mine, mine)
        assert error(engine, values[rank], rank + 1) < 1e-7

    on_ranks(3, work)


def test_a_refusal_reaches_every_rank_and_the_group_stays_usable():
    def work(rank):
        engine, stranger = toy_engine(), toy_engine(seed=rank + 1)
        x = engine.encrypt_message(1)
        for call, cause in [
            (lambda: fd.broadcast(engine.secret_key, **TOY), "secret key is never sent"),
            (
                lambda: fd.gather(engine.secret_key if rank else x, **TOY),
                "secret key is never sent",
            ),
            (lambda: fd.broadcast(x), "insecure parameters"),
            (lambda: fd.broadcast(x, source=rank, **TOY), "different calls"),
            (lambda: fd.broadcast(x, source=2, **TOY), "source must be 0 to 1"),
            (lambda: fd.scatter([x], **TOY), "expected 2 values"),
            (lambda: fd.all_reduce(engine.drop_to_depth(x, rank)), "depth=0.* on rank 0.*depth=1"),
            (lambda: fd.all_reduce(stranger.encrypt_message(1)), "secret key"),
        ]:
            with pytest.raises((MaterialError, ParameterError, StateError), match=cause):
                call()
        assert error(engine, fd.all_reduce(x), 2) < 1e-7

    on_ranks(2, work)


def test_ranks_that_disagree_fail_at_the_start():
    def captured(engine, function):
        x = engine.encrypt_message(1)
        return fc.capture_eager(lambda x: function(engine, x), arguments={"x": x}), x

    def work(rank):
        sharding = fd.ByLimb()
        backend, engine = placed(sharding=sharding), toy_engine()
        for own, function, cause in [
            (
                toy_engine(["int64", "int32"][rank]),
                lambda e, x: e.negate(x),
                "different parameters",
            ),
            (engine, lambda e, x: e.add_scalar(x, rank), "different Programs"),
            (engine, lambda e, x: e.add_plaintext(x, e.encode([rank])), "'message.0' differs"),
            (toy_engine(seed=rank + 1), lambda e, x: e.conjugate(x), "different secret keys"),
        ]:
            with pytest.raises(StateError, match=f"link: .*{cause}|{cause}"):
                backend.link(captured(own, function)[0])
        compilation, x = captured(engine, lambda e, x: e.negate(x))
        with pytest.raises(StateError, match="input 0 differs among the ranks"):
            backend.link(compilation).run(engine.add_scalar(x, rank))
        pair = sharding.shard(x), sharding.shard(engine.negate(x))
        with pytest.raises(StateError, match="input 0 differs among the ranks"):
            engine.negate(pair[rank])
        with pytest.raises(StateError, match=r"input 0 is sharded, but .* only on the ranks \[0\]"):
            backend.link(compilation).run(*([] if rank else [pair[0]]))
        with pytest.raises(StateError, match="different calls"):
            sharding.gather(pair[rank])
        with pytest.raises(StateError, match="different Programs"):
            engine.multiply_scalar(sharding.shard(x), rank + 1.5)

    on_ranks(2, work)


def test_a_destroyed_group_is_freed_while_a_sharding_and_its_executable_live():
    """A group that lives on keeps its threads, and one of them can abort the process at exit."""
    engine = toy_engine()
    x = engine.encrypt_message(1, scale=2.0**80)
    compilation = fc.capture_eager(engine.rescale_to_next_depth, arguments={"x": x})

    def work(rank):
        sharding = fd.ByLimb()
        executable = placed(sharding=sharding).link(compilation)
        result = executable.run(x)
        group = weakref.ref(dist.group.WORLD)
        dist.destroy_process_group()
        assert group() is None
        for call in (lambda: executable.run(x), lambda: sharding.gather(result)):
            with pytest.raises(ExecutionError, match="has been destroyed"):
                call()

    on_ranks(2, work)


def test_a_destroyed_group_is_refused_even_if_the_caller_keeps_it():
    def work(rank):
        group = dist.new_group([0])
        sharding = fd.ByLimb(group=group)
        dist.destroy_process_group(group)
        with pytest.raises(ExecutionError, match="has been destroyed"):
            sharding.shard(toy_engine().encrypt_message(1))

    on_ranks(1, work)


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["dead", "frozen"])
def test_a_lost_rank_is_an_error_on_the_others(fate):
    def work(rank):
        engine, sharding = toy_engine(), fd.ByLimb(timeout=2)
        dist.barrier()
        x, key = sharding.shard(engine.encrypt_message(1)), sharding.shard(engine.rotation_key(1))
        engine.rotate_with_key(x, key)
        if rank == 1:  # between the check that starts a run and its first exchange
            sharding._transport.gather = lambda *arguments: os.kill(os.getpid(), fate)
        start = time.monotonic()
        with pytest.raises(ExecutionError, match="has died or did not answer within 2 s"):
            engine.rotate_with_key(x, key)
        with pytest.raises(ExecutionError, match="failed earlier"):
            fd.all_reduce(engine.encrypt_message(1))
        assert time.monotonic() - start < 60  # the group's own limit is half an hour

    on_ranks(3, work, dying=[1])
