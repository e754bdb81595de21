"""Time the compiled examples, compiled against eager calls, and how lowering and linking scale."""

import argparse
import statistics
import subprocess
import sys
import time
from pathlib import Path

import torch

import ringloom as fh
from ringloom import compile as fc
from ringloom.backend import OperationBackend

EXAMPLES = Path(__file__).parents[2] / "examples"
TOY = fh.CkksConfig.for_depth(2, slots=64, security_bits=None)


def seconds(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def workloads(evaluator):
    """Pairs of the same calculation, in Evaluator calls and in PyTorch."""
    e, weights = evaluator, torch.rand(4, evaluator.config.num_slots, dtype=torch.float64)

    def add_up(terms):
        first, *others = terms
        for term in others:
            first = e.add(first, term)
        return first

    return {
        "one addition": (lambda x, y: e.add(x, y), lambda x, y: x + y),
        "one product": (lambda x, y: e.multiply(x, y), lambda x, y: x * y),
        "sum of 3 products": (
            lambda x, y: add_up([e.multiply(x, y), e.square(x), e.square(y)]),
            lambda x, y: x * y + x * x + y * y,
        ),
        "4 weighted rotations": (
            lambda x, y: add_up(e.multiply(e.rotate(x, k + 1), weights[k]) for k in range(4)),
            lambda x, y: sum(x.roll(k + 1) * weights[k] for k in range(4)),
        ),
    }


def against_eager(rounds):
    engine = fh.CkksEngine(fh.Preset.slots8192_scale40_depth7_int64)
    keys = engine.create_evaluation_keys(engine.secret_key, rotations=range(1, 5))
    x, y = (engine.encrypt_message(torch.rand(engine.num_slots)) for _ in "xy")
    print("| Work | Eager, ms | Eager over compiled calls | Eager over compiled PyTorch |")
    print("|---" * 4 + "|")
    for name, (calls, in_torch) in workloads(fh.Evaluator(engine, keys)).items():
        compiled = (
            fc.compile(f, keys=keys).prepare(x, y).executable.run for f in (calls, in_torch)
        )
        sides = [calls, *compiled]
        times = [[seconds(side, x, y) for side in sides] for _ in range(rounds)]
        ratios = (statistics.median(row[0] / row[at] for row in times) for at in (1, 2))
        eager = 1e3 * statistics.median(row[0] for row in times)
        print(f"| {name} | {eager:.2f} | {' | '.join(f'{ratio:.2f}' for ratio in ratios)} |")


def long_programs(count):
    """Return keys, and Programs of `count` operations at the ckks and tensor levels."""
    engine = fh.CkksEngine(TOY)

    def calls(x):
        total = x
        for step in range(count // 4):
            turned = engine.rotate_with_key(total, engine.rotation_key(1 + step % 7))
            total = engine.subtract(engine.add_scalar(turned, step), engine.negate(x))
        return total

    def in_torch(x, y):
        total = x
        for step in range(count // 4):
            total = total + (x + step / count) * (y - step / count)
        return total

    inputs = [fc.encrypted(64)] * 2
    return [engine.relinearization_key], {
        "ckks": fc.capture_eager(calls, arguments={"x": engine.encrypt_message(0)}),
        "tensor": fc.capture(in_torch, inputs=inputs),
    }


def lower_and_link(captured, keys):
    compilation = fc.lower(captured, config=TOY, precision_bits=0)
    fc.prepare_material_bindings(compilation, keys=keys)
    OperationBackend().link(compilation)


def scaling():
    times = {}
    for count in (100, 5_000, 50_000):  # the first is a warm-up
        keys, programs = long_programs(count)
        for level, captured in programs.items():
            times[level, count] = seconds(lower_and_link, captured, keys)
    print("\n| Level | 5,000 operations, s | 50,000, s | Ratio |\n|---|---|---|---|")
    for level in programs:
        small, large = times[level, 5_000], times[level, 50_000]
        print(f"| {level} | {small:.2f} | {large:.1f} | {large / small:.1f} |")


def example_commands(data):
    """Return each timed example's command by its name. `data` is Fashion-MNIST's folder or None."""
    folder = ["--data", data] if data else []
    threads_and_options = {"encrypted_digits.py": ["1"], "encrypted_cnn.py": ["2", *folder]}
    return {
        script: [sys.executable, EXAMPLES / script, "--threads", *options]
        for script, options in threads_and_options.items()
    }


def examples(data):
    for script, command in example_commands(data).items():
        print(f"\n{script}", flush=True)
        subprocess.run(command, check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", default=["eager", "scaling", "examples"])
    parser.add_argument("--rounds", type=int, default=101)
    parser.add_argument("--data", help="the folder of Fashion-MNIST, if it is not Debian's")
    args = parser.parse_args()
    torch.set_num_threads(1)
    parts = {
        "eager": lambda: against_eager(args.rounds),
        "scaling": scaling,
        "examples": lambda: examples(args.data),
    }
    for name in args.parts:
        parts[name]()


if __name__ == "__main__":
    main()
