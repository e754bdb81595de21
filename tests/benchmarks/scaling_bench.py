"""Time two threads against one, and a batch of 40 against one of 4, in turn in one process."""

import argparse
import functools
import time
from statistics import median

import torch
from compare import PRESETS

import ringloom as fh
from ringloom.backend import OperationBackend
from ringloom.cli.contender import Ringloom


def ratio(first, second, seconds):
    """Return the time of `first` over that of `second`: the rounds' median, with the quartiles."""
    first(), second()
    ratios, deadline = [], time.perf_counter() + seconds
    while len(ratios) < 5 or time.perf_counter() < deadline:
        marks = [time.perf_counter(), *(call() and time.perf_counter() for call in (first, second))]
        ratios.append((marks[1] - marks[0]) / (marks[2] - marks[1]))
    ratios.sort()
    low, high = ratios[len(ratios) // 4], ratios[3 * len(ratios) // 4]
    return f"{median(ratios):.2f} ({low:.2f}-{high:.2f})"


def on_threads(count, call):
    torch.set_num_threads(count)
    return call() is not None


def threads(seconds):
    work = ["mul", "rotate", "hoisted8", "chebyshev31", "matvec64", "mul_plain"]
    sets = {name: (fh.CkksConfig.parse(PRESETS[name]), work) for name in ("S15", "S16")}
    sets["for_bootstrap(10)"] = fh.CkksConfig.for_bootstrap(10), ["bootstrap"]
    print("| Set | Work | One thread's time over two's (quartiles) |\n|---|---|---|")
    for name, (config, chosen) in sets.items():
        ours = Ringloom(config, OperationBackend(["cpu"]), torch.device("cpu"))
        for workload in chosen:
            run = ours.job(workload).run
            sides = (functools.partial(on_threads, count, run) for count in (1, 2))
            print(f"| {name} | {workload} | {ratio(*sides, seconds)} |", flush=True)


def batches(seconds):
    torch.set_num_threads(1)
    print("\n| Set | Work | Time per item, 40 over 4 (quartiles) |\n|---|---|---|")
    for name, preset in PRESETS.items():
        engine = fh.CkksEngine(preset)
        large = engine.encrypt_message(torch.rand(40, engine.num_slots))
        small = [engine.encrypt_message(torch.rand(4, engine.num_slots))] * 10
        for work, call in {
            "mul": lambda x, engine=engine: engine.multiply_relinearize_rescale(x, x),
            "rotate": functools.partial(engine.rotate_with_key, key=engine.rotation_key(1)),
        }.items():
            sides = (functools.partial(each, call, items) for items in ([large], small))
            print(f"| {name} | {work} | {ratio(*sides, seconds)} |", flush=True)


def each(call, items):
    return all(call(item) is not None for item in items)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=4.0, help="for each row")
    seconds = parser.parse_args().seconds
    threads(seconds)
    batches(seconds)
