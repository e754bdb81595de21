"""Print the time in B, the precision and the keys of each kind of bootstrap, at N=2^16.

Each kind has a process of its own, on one thread. B is measured before and after each round.
"""

import argparse
import json
import math
import statistics
import sys
import timeit

import torch
from running import run, seconds_of_b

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


def measure(name):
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
    times = [refresh(x) for x in messages][1:]  # the first call encodes the transforms
    pair_ratios = []
    if name == "Real":
        pair = torch.stack(messages[:2])
        pair_ratios = [refresh(pair) / refresh(messages[0]) for _ in range(6)][1:]
    return {
        "seconds": statistics.median(times),
        "estimate": estimate,
        "mean_bits": -math.log2(errors[0].mean()),
        "worst_bits": -math.log2(max(error.max() for error in errors)),
        "model_bits": -math.log2(bootstrap.error_bound),
        "key_gib": keys.nbytes / 2**30,
        "pair_ratios": pair_ratios,
    }


def spread(numbers):
    return f"{statistics.median(numbers):.2f} ({min(numbers):.2f}-{max(numbers):.2f})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--one", choices=VARIANTS, help="print one kind's figures as JSON")
    args = parser.parse_args()
    if args.one:
        return print(json.dumps(measure(args.one)))
    units, reports = [seconds_of_b()], {name: [] for name in VARIANTS}
    for _ in range(args.rounds):
        for name in VARIANTS:
            reports[name].append(run(sys.executable, __file__, "--one", name))
        units.append(seconds_of_b())
    print(f"B is {spread(units)} s.\n")
    print("| Bootstrap | Time, B (range) | Estimate over time | Keys, GiB | Mean bits", end=" | ")
    print("Worst slot | `error_bound` |\n|---|---|---|---|---|---|---|")
    for name, runs in reports.items():
        times = [run["seconds"] / statistics.mean(units[i : i + 2]) for i, run in enumerate(runs)]
        estimate = statistics.median(run["estimate"] / run["seconds"] for run in runs)
        bits = [min(run[f"{kind}_bits"] for run in runs) for kind in ("mean", "worst", "model")]
        cells = [name, spread(times), f"{estimate:.2f}", f"{runs[0]['key_gib']:.2f}"]
        print(f"| {' | '.join(cells + [f'{x:.1f}' for x in bits])} |")
    ratios = [ratio for run in reports["Real"] for ratio in run["pair_ratios"]]
    return print(f"\nTwo real ciphertexts take {spread(ratios)} times as long as one.")


if __name__ == "__main__":
    main()
