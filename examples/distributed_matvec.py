"""Multiply encrypted vectors by a public matrix on several ranks, of which only one has the secret.

    torchrun --standalone --nproc-per-node 2 examples/distributed_matvec.py --mode limbs

Without torchrun, it runs on --shards shards in one process.
"""

import argparse
import os
import time

import torch
import torch.distributed as dist
from common import add_engine_args

import ringloom as fh
from ringloom import compile as fc
from ringloom.backend import OperationBackend
from ringloom.circuits import LinearTransform
from ringloom.distributed import ByBatch, ByLimb, ByRotation, Sharding
from ringloom.errors import RingloomError
from ringloom.ir import Program

MODES: dict[str, type[Sharding]] = {"batch": ByBatch, "rotations": ByRotation, "limbs": ByLimb}
WIDTH, BATCH = 64, 4


def make_sharding(args: argparse.Namespace) -> Sharding:
    if "RANK" not in os.environ:
        return MODES[args.mode]([args.device] * args.shards)
    if args.device != "cpu":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("gloo" if args.device == "cpu" else "nccl")
    return MODES[args.mode]()


def lead(args: argparse.Namespace, sharding: Sharding) -> None:
    """Rank 0 has the matrix, the keys and the input."""
    engine = fh.CkksEngine(args.preset, device=args.device)
    matrix = torch.rand(WIDTH, WIDTH, dtype=torch.float64) / WIDTH
    vectors = torch.rand(BATCH, WIDTH, dtype=torch.float64)
    transform = LinearTransform.from_matrix(matrix, engine.config, periodic=True)
    keys = engine.create_evaluation_keys(engine.secret_key, circuits=[transform])
    x = engine.encrypt_message(vectors.repeat(1, engine.num_slots // WIDTH))
    evaluator = fh.Evaluator(engine, keys)
    compilation = fc.capture_eager(lambda x: transform(evaluator, x), arguments={"x": x})
    if dist.is_initialized():
        dist.broadcast_object_list([compilation.program.to_text()])

    executable = OperationBackend(workspace={"sharding": sharding}).link(compilation)
    before, start = sharding.received_bytes, time.perf_counter()
    result = sharding.gather(executable.run(x))
    seconds, received = time.perf_counter() - start, sharding.received_bytes - before

    error = (engine.decrypt_message(result)[:, :WIDTH] - vectors @ matrix.T).abs().max()
    for name, value in (("keys", keys), ("input", x)):
        shares = (
            f"{100 * nbytes / value.nbytes:.0f}%" for nbytes in sharding.bytes_by_shard(value)
        )
        print(f"{name} on each shard: {', '.join(shares)}")
    print(f"received here: {received / 2**20:.1f} MiB in {1e3 * seconds:.0f} ms")
    print(f"same bits as unsharded: {torch.equal(result.data, transform(evaluator, x).data)}")
    print(f"largest error: {error:.1e}")


def follow(sharding: Sharding) -> None:
    """The other ranks need only the Program, and are sent their parts of the rest."""
    dist.broadcast_object_list(texts := [""])
    executable = OperationBackend(workspace={"sharding": sharding}).link(Program.parse(texts[0]))
    sharding.gather(executable.run())


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add_engine_args(parser)
    parser.add_argument("--mode", choices=MODES, default="batch")
    parser.add_argument("--shards", type=int, default=2, help="without torchrun; default: 2")
    args = parser.parse_args()
    sharding = make_sharding(args)
    if dist.is_initialized() and dist.get_rank():
        follow(sharding)
    else:
        lead(args, sharding)
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    try:
        main()
    except RingloomError as error:
        raise SystemExit(f"error: {error}") from None
