"""Four whole programs, as users write them for OpenFHE. See openfhe_programs.py."""

import math

import numpy as np

from support.openfhe_steps import record


def set_up(fhe, **options):
    params = fhe.CCParamsCKKSRNS()
    for name, value in options.items():
        getattr(params, f"Set{name[0].upper()}{name[1:]}".replace("Ckks", "CKKS"))(**{name: value})
    cc = fhe.GenCryptoContext(params)
    for feature in (fhe.PKE, fhe.KEYSWITCH, fhe.LEVELEDSHE, fhe.ADVANCEDSHE, fhe.FHE):
        cc.Enable(feature)
    keys = cc.KeyGen()
    cc.EvalMultKeyGen(keys.secretKey)
    return cc, keys


def signal_power(fhe, seed):
    """Split a complex signal into its parts, and compute its power, by conjugation."""
    cc, keys = set_up(fhe, multiplicativeDepth=2, batchSize=8, ckksDataType=fhe.COMPLEX)
    signal = np.exp(0.7j * np.arange(8)) * np.linspace(1, 3, 8)
    z = cc.Encrypt(keys.publicKey, cc.MakeCKKSPackedPlaintext(signal))
    conjugation = cc.GetCyclotomicOrder() - 1
    mirrored = cc.EvalAutomorphism(
        z, conjugation, cc.EvalAutomorphismKeyGen(keys.secretKey, [conjugation])
    )
    results = {
        "real part": (cc.EvalMult(cc.EvalAdd(z, mirrored), 0.5), signal.real),
        "imaginary part": (cc.EvalMult(cc.EvalSub(z, mirrored), -0.5j), signal.imag),
        "power": (cc.EvalMult(z, mirrored), abs(signal) ** 2),
    }
    return [record(cc, keys, name, *result, True) for name, result in results.items()]


def function_evaluation(fhe, seed):
    """Approximate two functions, and compare with the same series in the clear."""
    depth = fhe.GetMultiplicativeDepthByCoeffVector([1] * 41)
    cc, keys = set_up(fhe, multiplicativeDepth=depth, batchSize=8)
    points = np.linspace(0.5, 9.5, 8).tolist()
    x, steps = cc.Encrypt(keys.publicKey, cc.MakeCKKSPackedPlaintext(points)), []
    for function in (math.log1p, math.atan):
        result = cc.EvalChebyshevFunction(func=function, ciphertext=x, a=0, b=10, degree=40)
        clear = fhe.EvalChebyshevFunctionPtxt(function, points, 0, 10, 40)
        assert np.allclose(clear, list(map(function, points)), atol=1e-7)
        steps.append(record(cc, keys, f"{function.__name__} in {depth}", result, clear, False))
    return steps


def composite_scaling(fhe, seed):
    """Raise to the eighth power at a scale of 2^78, which takes several words."""
    steps, values = [], np.linspace(0.6, 1.3, 8)
    for technique, more in (
        (fhe.COMPOSITESCALINGAUTO, {}),
        (fhe.COMPOSITESCALINGMANUAL, {"compositeDegree": 2, "registerWordSize": 48}),
    ):
        sizes = {"scalingModSize": 78, "firstModSize": 90, "registerWordSize": 32, **more}
        cc, keys = set_up(
            fhe, multiplicativeDepth=3, batchSize=8, scalingTechnique=technique, **sizes
        )
        x = cc.Encrypt(keys.publicKey, cc.MakeCKKSPackedPlaintext(values))
        for power in (2, 4, 8):
            x = cc.EvalSquare(x)
            name = f"power {power} with {cc.GetCompositeDegree()} primes, N={cc.GetRingDimension()}"
            steps.append(record(cc, keys, name, x, values**power, True))
    return steps


def iterative_bootstrap(fhe, seed):
    """Measure the precision of one pass, and give it to a bootstrap of two."""
    steps, budget, values = [], [3, 3], np.sin(np.arange(1, 17))
    depth = fhe.CryptoContext.GetBootstrapDepth(budget, fhe.UNIFORM_TERNARY) + 4
    for scaling in (
        {"scalingTechnique": fhe.FLEXIBLEAUTO},
        {"scalingTechnique": fhe.COMPOSITESCALINGAUTO, "registerWordSize": 31},
    ):
        ring = {"securityLevel": fhe.HEStd_NotSet, "ringDim": 1024, "batchSize": 16}
        cc, keys = set_up(fhe, multiplicativeDepth=depth, scalingModSize=59, **ring, **scaling)
        cc.EvalBootstrapSetup(budget, [0, 0], 16)
        cc.EvalBootstrapKeyGen(keys.secretKey, 16)
        level = cc.GetCompositeDegree() * (depth - 1)
        x = cc.Encrypt(keys.publicKey, cc.MakeCKKSPackedPlaintext(values, 1, level))
        once = record(cc, keys, "one pass", cc.EvalBootstrap(x), values, True)
        precision = min(math.floor(-math.log2(once["error"])) - 2, 18)
        twice = record(cc, keys, "two passes", cc.EvalBootstrap(x, 2, precision), values, False)
        assert twice["error"] < once["error"] / 16
        steps += [once, twice]
    return steps


EXAMPLES = {
    program.__name__: program
    for program in (signal_power, function_evaluation, composite_scaling, iterative_bootstrap)
}
