"""Multiply encrypted vectors by a fixed matrix, with one CUDA graph launch for each.

The weights, the keys and the order of the kernels are captured once. Only the ciphertext changes
between replays; encryption and decryption stay outside the graph.
"""

import argparse
from collections.abc import Callable

import torch
from common import add_engine_args, error_stats, make_engine, print_table, time_ms

import ringloom as fh
from ringloom.execution import CudaGraphProgram


def matrix_product(
    engine: fh.CkksEngine, matrix: torch.Tensor
) -> Callable[[fh.Ciphertext], fh.Ciphertext]:
    """Return x -> matrix @ x, for x repeated over all slots: diagonal k meets roll(x, k)."""
    rows = torch.arange(engine.num_slots) % len(matrix)
    diagonals = [engine.encode(matrix[rows, rows - k]) for k in range(len(matrix))]
    keys = [engine.rotation_key(k) for k in range(1, len(matrix))]

    def product(x: fh.Ciphertext) -> fh.Ciphertext:
        turns = [x, *engine.rotate_many_with_keys(x, keys)]
        return engine.rescale_to_next_depth(engine.sum_plaintext_products(turns, diagonals))

    return product


def report(engine: fh.CkksEngine, args: argparse.Namespace) -> None:
    torch.manual_seed(0)
    matrix = torch.randn(args.size, args.size, dtype=torch.float64) / args.size
    vectors = 2 * torch.rand(4, args.size, dtype=torch.float64) - 1
    repeats = engine.num_slots // args.size
    prototype, *requests = (engine.encrypt_message(vector.repeat(repeats)) for vector in vectors)
    product = matrix_product(engine, matrix)

    with CudaGraphProgram.capture(
        product, example_inputs=(prototype,), warmup=args.capture_warmup
    ) as graph:
        rows = []
        for number, (vector, request) in enumerate(zip(vectors[1:], requests, strict=True), 1):
            reply = graph.replay(request, synchronize=True)
            actual = engine.decrypt_message(reply, is_real=True)[: args.size]
            error = error_stats(actual, matrix @ vector)["max_abs"]
            rows.append([number, f"{error:.1e}", hex(reply.data.data_ptr())])
        print_table(["replay", "largest error", "output address"], rows)
        print("The output is borrowed. To keep it past the next replay, pass copy_output=True.\n")

        calls = {"eager": lambda: product(prototype), "graph": lambda: graph.replay(prototype)}
        options = {"warmup": args.benchmark_warmup, "runs": args.runs, "device": engine.device}
        means = {mode: time_ms(call, **options)[0]["mean_ms"] for mode, call in calls.items()}
        print_table(
            ["mode", "mean ms", "times as fast"],
            [[mode, f"{ms:.3f}", f"{means['eager'] / ms:.2f}"] for mode, ms in means.items()],
        )
        print(
            f"\nPaid once: warm-up {1e3 * graph.stats.warmup_seconds:.1f} ms, "
            f"capture {1e3 * graph.stats.capture_seconds:.1f} ms, "
            f"first replay {1e3 * graph.stats.first_replay_seconds:.2f} ms"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_engine_args(parser, default_device="cuda:0")
    parser.add_argument("--size", type=int, default=8, help="rows and columns: a power of two")
    parser.add_argument("--capture-warmup", type=int, default=3, help="runs before the capture")
    parser.add_argument("--benchmark-warmup", type=int, default=10, help="runs before timing")
    parser.add_argument("--runs", type=int, default=100, help="timed runs of each mode")
    args = parser.parse_args()
    if min(args.size - 1, args.runs - 1, args.capture_warmup, args.benchmark_warmup) < 0:
        parser.error("--size and --runs must be at least 1, and the warm-ups at least 0")
    engine = make_engine(args)
    if engine.device.type != "cuda":
        parser.error(f"a CUDA graph needs a GPU, and --device is {engine.device}")
    if engine.num_slots % args.size:
        parser.error(f"--size must divide the {engine.num_slots} slots")
    report(engine, args)


if __name__ == "__main__":
    main()
