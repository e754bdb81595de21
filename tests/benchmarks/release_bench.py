"""Time products and rotations on this version and on the first release, on one thread.

The two take turns at short bursts of calls.
"""

import argparse
import statistics
import timeit

import torch
from running import PRESETS, Side, answer_requests, first_release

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


def time_bursts():
    torch.set_num_threads(1)
    calls = {name: calls_on(preset) for name, preset in PRESETS.items()}

    def median_seconds(name, work):
        _warm_up, *times = timeit.repeat(calls[name][work], number=1, repeat=1 + CALLS_IN_A_BURST)
        return statistics.median(times)

    answer_requests(median_seconds)


def compare(rounds):
    print("| Set | Work | Ours, ms | First release, ms | Times as fast (quartiles) |")
    print("|---|---|---|---|---|")
    gains = []
    command = "release_bench.py", "--side"
    with Side.started(*command) as ours, Side.started(*command, env=first_release()) as released:
        for name in PRESETS:
            for work in WORKS:
                pairs = [(ours.ask(name, work), released.ask(name, work)) for _ in range(rounds)]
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
    time_bursts() if args.side else compare(args.rounds)
