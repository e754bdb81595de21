"""Time two threads against one, and a batch of 40 against one of 4, in turn in one process.

Two separate calls at once need no coordination, so they show what the machine's second core gives.
"""

import argparse
import functools
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import torch
from running import PRESETS

import ringloom as fh
from ringloom.backend import OperationBackend
from ringloom.cli.contender import Ringloom


def timed(call, warm_up):
    if warm_up:
        call()
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def ratio(first, second, seconds, warm_up=False, least=7):
    """Return the time of `first` over that of `second`: the rounds' median, with the quartiles."""
    first(), second()
    ratios, deadline = [], time.perf_counter() + seconds
    while len(ratios) < least or time.perf_counter() < deadline:
        ratios.append(timed(first, warm_up) / timed(second, warm_up))
    ratios.sort()
    low, high = ratios[len(ratios) // 4], ratios[3 * len(ratios) // 4]
    return f"{median(ratios):.2f} ({low:.2f}-{high:.2f})"


def on_threads(count, call):
    torch.set_num_threads(count)
    call()


def in_turn(call):
    on_threads(1, call), on_threads(1, call)


def at_once(pool, call):
    other = pool.submit(on_threads, 1, call)
    on_threads(1, call), other.result()


def threads(seconds, pool):
    work = ["mul", "rotate", "hoisted8", "chebyshev31", "matvec64", "mul_plain"]
    sets = {name: (fh.CkksConfig.parse(PRESETS[name]), work) for name in ("S15", "S16")}
    sets["for_bootstrap(10)"] = fh.CkksConfig.for_bootstrap(10), ["bootstrap"]
    print("| Set | Work | Gain of a second thread | Gain of two calls at once |\n|---|---|---|---|")
    for name, (config, chosen) in sets.items():
        ours = Ringloom(config, OperationBackend(["cpu"]), torch.device("cpu"))
        for workload in chosen:
            run = ours.job(workload).run
            sides = (functools.partial(on_threads, count, run) for count in (1, 2))
            pair = functools.partial(in_turn, run), functools.partial(at_once, pool, run)
            gains = ratio(*sides, seconds), ratio(*pair, seconds)
            print(f"| {name} | {workload} | {' | '.join(gains)} |", flush=True)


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
            # A loop over batches of one size finds its buffers in the pool, so each side warms up.
            print(
                f"| {name} | {work} | {ratio(*sides, seconds, warm_up=True, least=3)} |", flush=True
            )


def each(call, items):
    for item in items:
        call(item)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=3.0, help="for each row")
    seconds = parser.parse_args().seconds
    with ThreadPoolExecutor(1) as pool:
        threads(seconds, pool)
    batches(seconds)
