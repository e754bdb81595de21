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
    "Real, `level_budget=(4, 2)`": (REAL | {"level_budget": (4, 2)}, {}),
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


def measure(name, yardstick, calls):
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
    later = itertools.islice(itertools.cycle(messages), 1, 1 + calls)
    times, units = zip(*((refresh(x), yardstick.ask()) for x in later), strict=True)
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
    parser.add_argument("--calls", type=int, default=9, help="4 or more, which covers each vector")
    parser.add_argument("--only", action="append", choices=VARIANTS, help="may be repeated")
    parser.add_argument("--one", choices=VARIANTS, help=argparse.SUPPRESS)
    parser.add_argument("--yardstick", type=int, nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.one:
        return print(json.dumps(measure(args.one, Yardstick.inherited(args.yardstick), args.calls)))
    reports = {}
    with Yardstick.of_first_release() as yardstick:
        descriptors = yardstick.descriptors
        command = [sys.executable, *sys.argv, "--yardstick", *map(str, descriptors), "--one"]
        for name in args.only or VARIANTS:
            reports[name] = json.loads(
                subprocess.check_output([*command, name], pass_fds=descriptors)
            )
    return show(reports)


def show(reports):
    print(f"B is {spread([unit for run in reports.values() for unit in run['units']])} s.\n")
    print("| Bootstrap | Time, B (range) | First call over later ones | Estimate over time", end="")
    print(" | Keys, GiB | Mean bits | Worst slot | `error_bound` |\n" + "|---" * 8 + "|")
    for name, run in reports.items():
        figures = run["first"] / run["seconds"], run["estimate"] / run["seconds"], run["key_gib"]
        bits = (f"{run[f'{kind}_bits']:.1f}" for kind in ("mean", "worst", "model"))
        cells = name, spread(run["in_b"]), *(f"{x:.2f}" for x in figures), *bits
        print(f"| {' | '.join(cells)} |")
    if "Real" in reports:
        ratios = spread(reports["Real"]["pair_ratios"])
        print(f"\nTwo real ciphertexts take {ratios} times as long as one.")


if __name__ == "__main__":
    main()
