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

STEPS = 1000


def microseconds(call, number):
    return 1e6 * median(timeit.repeat(call, number=number, repeat=51)) / number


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
    for name, call in calls.items():
        whole, bare = (microseconds(functools.partial(call, each), 300) for each in engines)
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

    for name, function in {"in place": in_place, "half of them allocating": allocating}.items():
        run = OperationBackend().link(fc.capture_eager(function, arguments={"x": x})).run
        each = microseconds(lambda run=run: run(x), 2) / STEPS
        print(f"| A step of an executable of additions, {name} | {each:.1f} | |")


if __name__ == "__main__":
    main()
