"""Measure a bootstrap under memory budgets, eviction against LRU, and the ways to shard."""

import argparse
import hashlib
import os
import resource
import statistics
import tempfile
import time

import torch
import torch.distributed as dist
import torch.multiprocessing
from running import Side, answer_requests, spread

import ringloom as fh
from ringloom import compile as fc
from ringloom.backend import OperationBackend
from ringloom.circuits import Bootstrap, LinearTransform
from ringloom.distributed import ByBatch, ByLimb, ByRotation
from ringloom.execution import Residency

GIB = 1 << 30
S14, S15 = "slots8192_scale40_depth7_int64", "slots16384_scale40_depth14_int64"
BUDGETS = {"keys": GIB, "plaintexts": GIB // 2, "ciphertexts": GIB // 2}
FORMS = ("no budget", "eager", "executable")


def timed(function, *arguments):
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def one_bootstrap(form):
    residency = Residency(**BUDGETS)
    backend = OperationBackend(workspace={"residency": residency} if form != FORMS[0] else {})
    engine = fh.CkksEngine(fh.CkksConfig.for_bootstrap(10), backend=backend, insecure_seed=0)
    bootstrap = Bootstrap(engine.config)
    keys = engine.create_evaluation_keys(engine.secret_key, circuits=[bootstrap], progress=False)
    evaluator, x = fh.Evaluator(engine, keys), engine.encrypt_message(0.5, depth=10)

    def refresh(x):
        return bootstrap(evaluator, x)

    if form == "executable":
        refresh = backend.link(fc.capture_eager(refresh, arguments={"x": x})).run
    digest = hashlib.sha256(refresh(x).data.numpy().tobytes()).hexdigest()

    def one_call():
        before = resource.getrusage(resource.RUSAGE_SELF)
        seconds, _ = timed(refresh, x)
        after = resource.getrusage(resource.RUSAGE_SELF)
        system = after.ru_stime - before.ru_stime
        return {
            "seconds": seconds,
            "system": system,
            "rss": after.ru_maxrss / 2**20,
            "digest": digest,
        }

    answer_requests(one_call)


def bootstraps(rounds=5):
    """Each budgeted form takes turns with the plain one.

    One runs at a time, so that its spill file stays in the page cache. Time in the system is mostly
    that of copies from this file.
    """
    print("| Bootstrap | Time, s | Over no budget (range) | System, s | RSS, GiB | Same bits |")
    print("|---" * 6 + "|")
    command = "placement_bench.py", "--bootstrap"
    with Side.started(*command, FORMS[0]) as plain:
        for form in FORMS[1:]:
            with Side.started(*command, form) as budgeted:
                pairs = [(budgeted.ask(), plain.ask()) for _ in range(rounds)]
            print_bootstrap_row(form, pairs)
    print_bootstrap_row(FORMS[0], [(call, call) for _, call in pairs])


def print_bootstrap_row(form, pairs):
    """`pairs` has each call of this form with the plain call that followed it."""
    calls, (last, plain) = [call for call, _ in pairs], pairs[-1]
    seconds, system = (statistics.median(c[key] for c in calls) for key in ("seconds", "system"))
    ratios = spread([call["seconds"] / other["seconds"] for call, other in pairs])
    same = last["digest"] == plain["digest"]
    print(f"| {form} | {seconds:.2f} | {ratios} | {system:.2f} | {last['rss']:.2f} | {same} |")


def key_cycle():
    backend = OperationBackend(workspace={"residency": (residency := Residency())})
    engine = fh.CkksEngine(S14, backend=backend)
    keys, x = [engine.rotation_key(step) for step in range(1, 17)], engine.encrypt_message(1)

    def cycle(x):
        for key in keys * 8:
            x = engine.rotate_with_key(x, key)
        return x

    residency.keys.budget = 12 * keys[0].nbytes
    executable = backend.link(fc.capture_eager(cycle, arguments={"x": x}))
    print("\n128 rotations in a cycle of 16 keys, with room for 12:")
    for name, function in (("LRU", cycle), ("executable", executable.run)):
        residency.keys.offload()
        residency.keys.reset()
        print(f"{name}: {timed(function, x)[0]:.2f} s, {residency.keys.misses} misses")


def one_rank(rank, folder, rounds):
    """Rank 0 alone and both ranks together take turns at a batch of 16 matrix products.

    Two unsharded halves need no coordination, so they show what the machine's second core gives.
    """
    torch.set_num_threads(1)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    torch.manual_seed(0)
    engine = fh.CkksEngine(S14, insecure_seed=0)
    transform = LinearTransform.from_matrix(torch.rand(64, 64) / 64, engine.config, periodic=True)
    evaluator = fh.Evaluator(
        engine, engine.create_evaluation_keys(engine.secret_key, circuits=[transform])
    )
    x = engine.encrypt_message(torch.rand(16, 64))
    compilation = fc.capture_eager(lambda x: transform(evaluator, x), arguments={"x": x})
    alone = OperationBackend().link(compilation)
    half = engine.encrypt_message(torch.rand(8, 64))
    on_half = OperationBackend().link(
        fc.capture_eager(lambda x: transform(evaluator, x), arguments={"x": half})
    )
    lines = [
        "\n| Two ranks | Throughput over one rank (range) | With dealing and gathering "
        "| Two unsharded halves at once |",
        "|---|---|---|---|",
    ]
    for mode in (ByBatch, ByRotation, ByLimb):
        sharding = mode()
        executable = OperationBackend(workspace={"sharding": sharding}).link(compilation)
        sharded, ratios = sharding.shard(x), []
        for _ in range(rounds + 1):
            single = 0 if rank else timed(alone.run, x)[0]
            dist.barrier()
            both = timed(lambda e=executable, y=sharded: (e.run(y), dist.barrier()))[0]
            halves = timed(lambda: (on_half.run(half), dist.barrier()))[0]
            whole = timed(lambda e=executable, s=sharding: s.gather(e.run() if rank else e.run(x)))[
                0
            ]
            ratios.append((single / both, single / whole, single / halves))
        kept, moved, apart = zip(*ratios[1:], strict=True)
        lines.append(
            f"| {mode.__name__} | {spread(kept)} | {statistics.median(moved):.2f} "
            f"| {spread(apart)} |"
        )
    if not rank:
        print("\n".join(lines), flush=True)
    dist.destroy_process_group()


def ranks(rounds=11):
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(one_rank, (folder, rounds), nprocs=2)


def limb_shares():
    engine, sharding = fh.CkksEngine(S15), ByLimb(["cpu"] * 4)
    print(f"\nThe fullest of 4 limb shards, on {S15}:")
    for name, value in (("key", engine.rotation_key(1)), ("ciphertext", engine.encrypt_message(1))):
        parts = sharding.shard(value).storage.parts.values()
        most = max(part.load().untyped_storage().nbytes() for part in parts)
        print(f"{name}: {100 * most / value.nbytes:.1f}%")


PARTS = {"bootstrap": bootstraps, "cycle": key_cycle, "ranks": ranks, "limbs": limb_shares}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--bootstrap", choices=FORMS, help=argparse.SUPPRESS)
    args = parser.parse_args()
    torch.set_num_threads(1)
    if args.bootstrap:
        return one_bootstrap(args.bootstrap)
    for name in args.parts:
        PARTS[name]()


if __name__ == "__main__":
    main()
