"""Time one script of products, rotations and a series on OpenFHE and on ringloom.compat.openfhe.

With --fast-rotations, compare eight of Ringloom's hoisted rotations with eight ordinary ones.
"""

import argparse
import importlib
import json
import os
import statistics
import sys
import time
import timeit

import numpy as np
from running import run


def set_up(fhe, depth, rotations):
    params = fhe.CCParamsCKKSRNS()
    params.SetMultiplicativeDepth(depth)
    params.SetScalingModSize(50)
    cc = fhe.GenCryptoContext(params)
    for feature in (fhe.PKE, fhe.KEYSWITCH, fhe.LEVELEDSHE, fhe.ADVANCEDSHE):
        cc.Enable(feature)
    keys = cc.KeyGen()
    cc.EvalMultKeyGen(keys.secretKey)
    cc.EvalRotateKeyGen(keys.secretKey, rotations)
    return cc, keys


def fast_rotations(depth, rounds):
    """The time of the fast ones includes EvalFastRotationPrecompute."""
    indexes = list(range(1, 9))
    cc, keys = set_up(importlib.import_module("ringloom.compat.openfhe"), depth, indexes)
    x = cc.Encrypt(keys.publicKey, cc.MakeCKKSPackedPlaintext([1.0, 2.0]))

    def ordinary():
        return [cc.EvalRotate(x, index) for index in indexes]

    def fast():
        digits = cc.EvalFastRotationPrecompute(x)
        return [cc.EvalFastRotation(x, index, digits) for index in indexes]

    times = [[timeit.timeit(f, number=1) for f in (ordinary, fast)] for _ in range(rounds + 1)][1:]
    ratios = [slow / quick for slow, quick in times]
    slow, quick = (1e3 * statistics.median(column) for column in zip(*times, strict=True))
    print(
        f"depth {depth}, N={cc.GetRingDimension()}: {slow:.0f} ms, fast {quick:.0f} ms; "
        f"{statistics.median(ratios):.2f} times as fast ({min(ratios):.2f}-{max(ratios):.2f})"
    )


def script(fhe):
    cc, keys = set_up(fhe, 10, [1, 2, 4])
    a, b = np.random.default_rng(0).uniform(-1, 1, (2, cc.GetRingDimension() // 2))
    x, y = (cc.Encrypt(keys.publicKey, cc.MakeCKKSPackedPlaintext(v.tolist())) for v in (a, b))
    series = [1 / (k + 1) ** 2 for k in range(32)]

    times = []
    for _ in range(4):
        start = time.perf_counter()
        z = cc.EvalMult(cc.EvalMult(x, y), cc.EvalSquare(x))
        for index in (1, 2, 4):
            z = cc.EvalAdd(z, cc.EvalRotate(z, index))
        z = cc.EvalMult(cc.EvalChebyshevSeries(z, series, -8, 8), y)
        times.append(time.perf_counter() - start)

    inner = sum(np.roll(a**3 * b, -k) for k in range(8))
    expected = np.polynomial.chebyshev.chebval(inner / 8, [series[0] / 2, *series[1:]]) * b
    error = np.abs(cc.Decrypt(keys.secretKey, z).GetRealPackedValue() - expected).max()
    return {"seconds": statistics.median(times[1:]), "ring": cc.GetRingDimension(), "error": error}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", help="a Python with OpenFHE installed")
    parser.add_argument("--module", help="time this module alone, and print JSON")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--fast-rotations", action="store_true")
    args = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    if args.fast_rotations:
        for depth in (1, 5, 10, 20):
            fast_rotations(depth, 3 * args.rounds)
        return None
    if args.module:
        return print(json.dumps(script(importlib.import_module(args.module))))
    sides = {"ringloom.compat.openfhe": sys.executable, "openfhe": args.peer_python}
    rounds = [
        [run(python, "compat_bench.py", "--module", module) for module, python in sides.items()]
        for _ in range(args.rounds)
    ]
    for module, reports in zip(sides, zip(*rounds, strict=True), strict=True):
        seconds, error = (
            statistics.median(r["seconds"] for r in reports),
            max(r["error"] for r in reports),
        )
        print(
            f"{module}: N={reports[0]['ring']}, {1e3 * seconds:.0f} ms, largest error {error:.0e}"
        )
    ratios = [theirs["seconds"] / ours["seconds"] for ours, theirs in rounds]
    return print(
        f"times as fast: {statistics.median(ratios):.1f} ({min(ratios):.1f}-{max(ratios):.1f})"
    )


if __name__ == "__main__":
    main()
