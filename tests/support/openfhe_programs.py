"""Seeded programs that run unchanged on OpenFHE and on ringloom.compat.openfhe.

    python -m support.openfhe_programs MODULE COUNT OUTPUT.json

It imports nothing of Ringloom's, as OpenFHE's wheel needs another Python. Each step records its
level, its scale degree, its values, and their error against the same step in the clear.
"""

import importlib
import json
import random
import sys

import numpy as np
from numpy.polynomial import chebyshev, polynomial

from support import openfhe_calls, openfhe_examples
from support.openfhe_steps import DEPTH, ROTATIONS, SLOTS, TECHNIQUES, context, record


def random_program(fhe, seed):
    """Arithmetic, whose levels must be equal, and then one series, which must be no deeper."""
    rng, technique = random.Random(seed), TECHNIQUES[seed % 4]
    is_complex, manual = seed % 5 == 4, technique == "FIXEDMANUAL"
    cc, keys = context(fhe, technique, DEPTH, data="COMPLEX" if is_complex else "REAL")

    def number():
        real = rng.choice([2.0, -1.0, rng.uniform(-1, 1)])
        return complex(real, rng.uniform(-1, 1)) / 2 if is_complex and rng.random() < 0.5 else real

    def plain():
        values = [number() / 2 for _ in range(rng.randint(3, SLOTS))]
        level = rng.choice([0, 0, 0, 1, 2])
        return cc.MakeCKKSPackedPlaintext(values, 1, level), np.pad(
            values, (0, SLOTS - len(values))
        )

    def fresh():
        plaintext, clear = plain()
        return cc.Encrypt(keys.publicKey, plaintext), clear

    pool, steps = [fresh(), fresh()], []

    def keep(name, x, clear, exact_level=True):
        steps.append(record(cc, keys, name, x, clear, exact_level))
        if manual and x.GetNoiseScaleDeg() == 2:
            x = cc.Rescale(x)
            steps.append(record(cc, keys, "Rescale", x, clear, exact_level))
        if np.abs(clear).max() < 4 and x.GetLevel() < DEPTH - 8:
            pool.append((x, clear))

    for _ in range(10):
        (x, a), kind = rng.choice(pool[-3:]), rng.randrange(10)
        if kind < 6:
            scalar = number()
            y, b = rng.choice([rng.choice(pool), rng.choice(pool), plain(), (scalar, scalar)])
            name, function = [("Add", np.add), ("Sub", np.subtract), ("Mult", np.multiply)][
                kind % 3
            ]
            if name != "Mult" and rng.random() < 0.3:
                getattr(cc, f"Eval{name}InPlace")(x := x.Clone(), y)
                keep(f"{name}InPlace {type(y).__name__}", x, function(a, b))
            elif rng.random() < 0.5:
                keep(f"{name} {type(y).__name__}", getattr(cc, f"Eval{name}")(x, y), function(a, b))
            else:
                keep(f"{type(y).__name__} {name}", getattr(cc, f"Eval{name}")(y, x), function(b, a))
        elif kind == 6:
            keep("Square", cc.EvalNegate(cc.EvalSquare(x)), -a * a)
        elif kind == 7:
            index = rng.choice(ROTATIONS)
            keep("Rotate", cc.EvalRotate(x, index), np.roll(a, -index))
        elif kind == 8:
            digits = cc.EvalFastRotationPrecompute(x)
            turned = cc.EvalFastRotation(x, 3, cc.GetCyclotomicOrder(), digits)
            asked, count = rng.choice([(2, 2), (3, 3), (4, 4), (5, 8)])
            keep("Sum", cc.EvalSum(turned, asked), sum(np.roll(a, -3 - k) for k in range(count)))
        else:
            y, b = rng.choice([rng.choice(pool), plain()])
            keep("InnerProduct", cc.EvalInnerProduct(x, y, SLOTS), np.full(SLOTS, (a * b).sum()))

    (x, a), degree = pool[-1], rng.choice([1, 2, 3, 5, 6, 13, 15, 16, 31])
    series = [rng.uniform(0.1, 1) / (k + 1) ** 2 for k in range(degree + 1)]
    if is_complex or seed % 3 == 0:
        series = [c / 4**k for k, c in enumerate(series[:7])]
        keep("Poly", cc.EvalPoly(x, series), polynomial.polyval(a, series), False)
    elif seed % 3 == 1:
        clear = chebyshev.Chebyshev([series[0] / 2, *series[1:]], (-4, 5))(a)
        keep("ChebyshevSeries", cc.EvalChebyshevSeries(x, series, -4, 5), clear, False)
    else:
        name, function, low = rng.choice(
            [
                ("Logistic", lambda v: 1 / (1 + np.exp(-v)), -4),
                ("Sin", np.sin, -4),
                ("Cos", np.cos, -4),
                ("Divide", np.reciprocal, 1),
            ]
        )
        clear = chebyshev.Chebyshev.interpolate(function, 27, (low, low + 8))(a + low + 4)
        y = getattr(cc, f"Eval{name}")(cc.EvalAdd(x, low + 4.0), low, low + 8, 27)
        keep(name, y, clear, False)
    return steps


def bootstrap_program(fhe, seed):
    """Use up every level, bootstrap, and use up every level again."""
    rng, technique = random.Random(seed), TECHNIQUES[seed % 4]
    secret = ("UNIFORM_TERNARY", "SPARSE_TERNARY", "UNIFORM_TERNARY")[seed % 3]
    budget, iterations = rng.choice([[1, 1], [2, 2], [3, 2]]), 1 + (seed % 5 == 3)
    depth = fhe.CryptoContext.GetBootstrapDepth(budget, getattr(fhe, secret)) + 2 + iterations
    cc, keys = context(fhe, technique, depth, rng.choice([55, 59]), rng.choice([128, 1024]), secret)
    cc.EvalBootstrapSetup(budget, [0, 0], SLOTS)
    cc.EvalBootstrapKeyGen(keys.secretKey, SLOTS)
    clear = np.array([rng.uniform(-1, 1) for _ in range(SLOTS)])
    x = cc.Encrypt(keys.publicKey, cc.MakeCKKSPackedPlaintext(clear.tolist()))
    for _ in range(depth - 1):
        x = cc.Rescale(cc.EvalMult(x, 0.99))
    clear *= 0.99 ** (depth - 1)
    x = cc.EvalBootstrap(x, iterations, 15 * (iterations - 1))
    steps = [record(cc, keys, f"Bootstrap {iterations}", x, clear, False)]
    for _ in range(2):
        x, clear = cc.EvalSquare(cc.Rescale(x)), clear * clear
    return [*steps, record(cc, keys, "Bootstrap, then squares", x, clear, False)]


# Each kind of program, and how many of it go with a given number of random ones.
PROGRAMS = {
    "random": (random_program, lambda count: count),
    "bootstrap": (bootstrap_program, lambda count: count // 3),
    "calls": (openfhe_calls.calls_program, lambda count: count // 4),
    "variants": (openfhe_calls.bootstrap_variants_program, lambda count: count // 4),
    **{name: (program, lambda count: 1) for name, program in openfhe_examples.EXAMPLES.items()},
}


def main():
    module, count, output = sys.argv[1:]
    fhe = importlib.import_module(module)
    lines = [
        f"{json.dumps(f'{name} {seed}')}: {json.dumps(program(fhe, seed), separators=',:')}"
        for name, (program, share) in PROGRAMS.items()
        for seed in range(share(int(count)))
    ]
    with open(output, "w") as file:
        file.write("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
