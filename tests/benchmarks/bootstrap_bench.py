"""Time `for_bootstrap(10)` on all slots, as peer_bench.py times B16, and print one JSON object.

With `--peer-python`, run that and OpenFHE's B16 in turn, one process each, and print a table.
"""

import argparse
import json
import math
import operator
import resource
import statistics
import sys
import time

import floors
import torch
from running import run

import ringloom as fh
from ringloom.circuits import Bootstrap


def measure():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    start = time.perf_counter()
    config = fh.CkksConfig.for_bootstrap(10)
    engine, bootstrap = fh.CkksEngine(config), Bootstrap(config)
    keys = engine.create_evaluation_keys(engine.secret_key, circuits=[bootstrap], progress=False)
    evaluator, setup = fh.Evaluator(engine, keys), time.perf_counter() - start

    def refreshed(x):
        ciphertext, start = engine.encrypt_message(x, depth=config.max_depth), time.perf_counter()
        result = bootstrap(evaluator, ciphertext)
        return (
            1e3 * (time.perf_counter() - start),
            (engine.decrypt_message(result) - x).abs(),
            result,
        )

    x = 2 * torch.rand(config.num_slots, dtype=torch.float64) - 1
    (first, _, _), (second, errors, result) = refreshed(x), refreshed(x)
    hard = [torch.ones_like(x), -1j * torch.ones_like(x), x.sign()]
    figures = {
        "median_ms": second,
        "warm_up_ms": first,
        "setup_s": setup,
        "precision_bits_mean": -math.log2(errors.mean()),
        "precision_bits_worst": -math.log2(errors.max()),
        "precision_bits_hard": min(-math.log2(refreshed(y)[1].max()) for y in hard),
        "levels_left": config.max_depth - result.depth,
    }
    return {
        "ops": {"bootstrap": figures},
        "peak_rss_mib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        "facts": f"N=2^{config.log_n}, {config.security_bits}-bit security, {len(keys)} keys of "
        f"{keys.nbytes / 2**30:.1f} GiB, failure probability "
        f"2^{math.log2(bootstrap.failure_probability):.1f}",
    }


ROWS = {
    "Time, s": lambda op, report: op["median_ms"] / 1e3,
    "Set-up, with the first call's extra time, s": lambda op, report: (
        op["setup_s"] + max(op["warm_up_ms"] - op["median_ms"], 0) / 1e3
    ),
    "Peak RSS, GiB": lambda op, report: report["peak_rss_mib"] / 1024,
    "Depths left": lambda op, report: op["levels_left"],
    "Mean bits on uniform [-1, 1]": lambda op, report: op["precision_bits_mean"],
    "Worst slot's bits there": lambda op, report: op["precision_bits_worst"],
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", help="a Python with OpenFHE installed")
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()
    if not args.peer_python:
        return print(json.dumps(measure()))
    ours, theirs = [], []
    for _ in range(args.rounds):
        ours.append(run(sys.executable, "bootstrap_bench.py"))
        theirs.append(run(args.peer_python, "peer_bench.py", "openfhe", "B16"))
    print("| | Ours | OpenFHE |\n|---|---|---|")
    for name, figure in ROWS.items():
        sides = ([figure(r["ops"]["bootstrap"], r) for r in side] for side in (ours, theirs))
        print(f"| {name} | {' | '.join(f'{statistics.median(side):.3g}' for side in sides)} |")
    hard = min(report["ops"]["bootstrap"]["precision_bits_hard"] for report in ours)
    print(f"| Worst slot's bits on all 1, all -i, and random signs | {hard:.3g} | not measured |")
    times = [[r["ops"]["bootstrap"]["median_ms"] for r in side] for side in (theirs, ours)]
    ratios, ratio = (
        list(map(operator.truediv, *times)),
        operator.truediv(*map(statistics.median, times)),
    )
    print(f"\nOurs: {ours[0]['facts']}.\nRatio {ratio:.1f} ({min(ratios):.1f}-{max(ratios):.1f}).")
    (tally,) = floors.count(fh.CkksConfig.for_bootstrap(10), ["bootstrap"]).values()
    arithmetic, memory = tally.floors_ms(floors.Machine.measure())
    over = statistics.median(times[1]) / max(arithmetic, memory)
    return print(f"Floors {arithmetic:.0f} and {memory:.0f} ms. Over floor: {over:.1f}.")


if __name__ == "__main__":
    main()
