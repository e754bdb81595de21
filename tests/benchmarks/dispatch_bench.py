"""Time calls on the least ring: whole, and with kernels that return at once."""

import functools
import timeit
from dataclasses import replace
from statistics import median

import torch

import ringloom as fh
import ringloom_cpu
from ringloom import compile as fc
from ringloom.backend import OperationBackend

STEPS, ROUNDS = 1000, 301


def microseconds(calls, number):
    """Return each call's median. They take turns, so that a slow spell falls on all alike."""
    rounds = [[timeit.timeit(call, number=number) for call in calls] for _ in range(ROUNDS)]
    return [1e6 * median(times) / number for times in zip(*rounds, strict=True)]


def main():
    torch.set_num_threads(1)
    keys = fh.CkksEngine(fh.CkksConfig.for_depth(1, slots=8, security_bits=None))
    engine, x, plain = fh.eager.Engine(keys.config), keys.encrypt_message(1.0), keys.encode(1.0)
    turn, key = keys.rotation_key(1), keys.create_relinearization_key(keys.secret_key)
    product = engine.multiply_plaintext(x, plain)
    calls = {
        "add": lambda e: e.add(x, x),
        "add_plaintext": lambda e: e.add_plaintext(x, plain),
        "multiply_scalar": lambda e: e.multiply_scalar(x, 0.5),
        "multiply_plaintext": lambda e: e.multiply_plaintext(x, plain),
        "rescale_to_next_depth": lambda e: e.rescale_to_next_depth(product),
        "rotate_with_key": lambda e: e.rotate_with_key(x, turn),
        "multiply_relinearize_rescale": lambda e: e.multiply_relinearize_rescale(x, x, key),
    }
    cpu = ringloom_cpu.backend()
    idle = replace(cpu, kernels=dict.fromkeys(cpu.kernels, lambda request: lambda *tensors: None))
    engines = engine, fh.eager.Engine(keys.config, backend=OperationBackend([idle]))
    print("| Call at N=16 | Whole, us | Without its kernel, us |\n|---|---|---|")
    pairs = [functools.partial(call, each) for call in calls.values() for each in engines]
    times = microseconds(pairs, 100)
    for name, whole, bare in zip(calls, times[::2], times[1::2], strict=True):
        print(f"| `{name}` | {whole:.1f} | {bare:.1f} |")

    def in_place(x):
        y = x
        for _ in range(STEPS):
            y = engine.add(y, x)
        return y

    def allocating(x):
        y = x
        for _ in range(STEPS // 2):  # the first sum cannot overwrite y, which the second needs
            y = engine.add(engine.add(y, x), y)
        return y

    functions = {"in place": in_place, "half of them allocating": allocating}
    programs = (fc.capture_eager(function, arguments={"x": x}) for function in functions.values())
    runs = [functools.partial(OperationBackend().link(program).run, x) for program in programs]
    for name, whole in zip(functions, microseconds(runs, 2), strict=True):
        print(f"| A step of an executable of additions, {name} | {whole / STEPS:.1f} | |")


if __name__ == "__main__":
    main()
