"""Print the time in B, the precision and the keys of each kind of bootstrap, at N=2^16.

Each kind has a process of its own, on one thread. Its calls take turns with those that measure B.
"""

import argparse
import itertools
import json
import math
import statistics
import subprocess
import sys
import timeit

import torch
from running import Yardstick, spread

import ringloom as fh

REAL = {"depth": 10, "messages": "real"}
VARIANTS = {
    "Real": (REAL, {}),
    'Real, `keys="small"`': (REAL, {"keys": "small"}),
    "Real, 16,384 slots": (REAL, {"slots": 16384, "periodic": True}),
    "Real, 4,096 slots": (REAL, {"slots": 4096, "periodic": True}),
    "Real, depth 14": (REAL | {"depth": 14}, {}),
    "Real, int32 at scale 2^50": (REAL | {"word": "int32", "scale_bits": 50}, {}),
    "Complex": (REAL | {"messages": "complex"}, {}),
    "Without `messages`": ({"depth": 10}, {}),
}


def vectors(slots):
    """Return a uniform vector, and then constant, alternating and one-hot ones at the bound."""
    ones = torch.ones(slots, dtype=torch.float64)
    one_hot = torch.zeros_like(ones).index_fill(0, torch.tensor(1), 1)
    return [2 * torch.rand_like(ones) - 1, ones, -ones, (-ones).cumprod(0), one_hot]


def measure(name, yardstick):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    parameters, options = VARIANTS[name]
    config = fh.CkksConfig.for_bootstrap(**parameters)
    assert (config.N, config.security_bits) == (1 << 16, 128)
    engine, bootstrap = fh.CkksEngine(config), fh.circuits.Bootstrap(config, **options)
    estimate = bootstrap.estimate_seconds(engine)
    keys = engine.create_evaluation_keys(engine.secret_key, circuits=[bootstrap], progress=False)
    evaluator, errors = fh.Evaluator(engine, keys), []

    def refresh(x):
        ciphertext = engine.encrypt_message(x, depth=config.max_depth)
        start = timeit.default_timer()
        result = bootstrap(evaluator, ciphertext)
        seconds = timeit.default_timer() - start
        errors.append((engine.decrypt_message(result) - x).abs())
        return seconds

    messages = [x.repeat(config.num_slots // len(x)) for x in vectors(bootstrap.slots)]
    first = refresh(messages[0])  # which also encodes the transforms
    times, units = zip(*((refresh(x), yardstick.ask()) for x in messages[1:]), strict=True)
    pair_ratios = []
    if name == "Real":
        pair = torch.stack(messages[:2])
        pair_ratios = [refresh(pair) / refresh(messages[0]) for _ in range(6)][1:]
    return {
        "seconds": statistics.median(times),
        "first": first,
        "units": units,
        "in_b": [seconds / unit for seconds, unit in zip(times, units, strict=True)],
        "estimate": estimate,
        "mean_bits": -math.log2(errors[0].mean()),
        "worst_bits": -math.log2(max(error.max() for error in errors)),
        "model_bits": -math.log2(bootstrap.error_bound),
        "key_gib": keys.nbytes / 2**30,
        "pair_ratios": pair_ratios,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--one", choices=VARIANTS, help=argparse.SUPPRESS)
    parser.add_argument("--yardstick", type=int, nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.one:
        return print(json.dumps(measure(args.one, Yardstick.inherited(args.yardstick))))
    reports = {name: [] for name in VARIANTS}
    with Yardstick.of_first_release() as yardstick:
        command = [sys.executable, __file__, "--yardstick", *map(str, yardstick.descriptors)]
        for _, name in itertools.product(range(args.rounds), VARIANTS):
            output = subprocess.check_output(
                [*command, "--one", name], pass_fds=yardstick.descriptors
            )
            reports[name].append(json.loads(output))
    units = [unit for runs in reports.values() for run in runs for unit in run["units"]]
    print(f"B is {spread(units)} s.\n")
    print(
        "| Bootstrap | Time, B (range) | First call over later ones | Estimate over time", end=" | "
    )
    print("Keys, GiB | Mean bits | Worst slot | `error_bound` |\n" + "|---" * 8 + "|")
    for name, runs in reports.items():
        times = [ratio for run in runs for ratio in run["in_b"]]
        first = statistics.median(run["first"] / run["seconds"] for run in runs)
        estimate = statistics.median(run["estimate"] / run["seconds"] for run in runs)
        bits = [min(run[f"{kind}_bits"] for run in runs) for kind in ("mean", "worst", "model")]
        cells = [
            name,
            spread(times),
            f"{first:.2f}",
            f"{estimate:.2f}",
            f"{runs[0]['key_gib']:.2f}",
        ]
        print(f"| {' | '.join(cells + [f'{x:.1f}' for x in bits])} |")
    ratios = [ratio for run in reports["Real"] for ratio in run["pair_ratios"]]
    return print(f"\nTwo real ciphertexts take {spread(ratios)} times as long as one.")


if __name__ == "__main__":
    main()
