"""Time products and rotations on this version and on the first release, on one thread.

Each side is a process that stays alive, and they take turns at short bursts of calls. A neighbour
that slows the machine for a second therefore slows both.
"""

import argparse
import os
import statistics
import subprocess
import sys
import timeit

import running
import torch
from running import PRESETS

import ringloom as fh

WORKS = ("mul", "rotate")
CALLS_IN_A_BURST = 3


def calls_on(preset):
    engine = fh.CkksEngine(preset)
    x, y = (engine.encrypt_message(torch.rand(engine.num_slots)) for _ in range(2))
    relinearization = engine.create_relinearization_key(engine.secret_key)
    rotation = engine.rotation_key(1)
    return {
        "mul": lambda: engine.multiply_relinearize_rescale(x, y, relinearization),
        "rotate": lambda: engine.rotate_with_key(x, rotation),
    }


def answer_requests():
    """For each line that names a set and a work, print the median seconds of a burst."""
    torch.set_num_threads(1)
    calls = {name: calls_on(preset) for name, preset in PRESETS.items()}
    for line in sys.stdin:
        name, work = line.split()
        times = timeit.repeat(calls[name][work], number=1, repeat=1 + CALLS_IN_A_BURST)
        print(statistics.median(times[1:]), flush=True)


def start_side(env):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, __file__, "--side"], env=os.environ | env, **pipes)


def burst(side, name, work):
    print(name, work, file=side.stdin, flush=True)
    return float(side.stdout.readline())


def compare(rounds):
    print("| Set | Work | Ours, ms | First release, ms | Times as fast (quartiles) |")
    print("|---|---|---|---|---|")
    gains = []
    with start_side({}) as ours, start_side(running.first_release()) as released:
        for name in PRESETS:
            for work in WORKS:
                pairs = [
                    (burst(ours, name, work), burst(released, name, work)) for _ in range(rounds)
                ]
                now, before = (1e3 * statistics.median(times) for times in zip(*pairs, strict=True))
                low, gain, high = statistics.quantiles(old / new for new, old in pairs)
                gains.append(gain)
                spread = f"{gain:.2f} ({low:.2f}-{high:.2f})"
                print(f"| {name} | {work} | {now:.2f} | {before:.2f} | {spread} |")
    print(f"\nThe geometric mean is {statistics.geometric_mean(gains):.2f}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--side", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    answer_requests() if args.side else compare(args.rounds)
