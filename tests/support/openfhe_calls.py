"""Seeded programs for the calls beyond plain arithmetic. See openfhe_programs.py."""

import random

import numpy as np
from numpy.polynomial import chebyshev, polynomial

from support.openfhe_steps import SLOTS, TECHNIQUES, context, record

RING = 256
SCALINGS = [
    *((name, {}) for name in TECHNIQUES),
    ("COMPOSITESCALINGAUTO", {"RegisterWordSize": 32}),
]


def calls_program(fhe, seed):
    """Each call once, on operands at random levels, and with OpenFHE's keyword arguments."""
    rng, (technique, options) = random.Random(seed), SCALINGS[seed % len(SCALINGS)]
    is_complex = seed % 2 == 1
    cc, keys = context(fhe, technique, 9, data="COMPLEX" if is_complex else "REAL", **options)
    secret, towers, steps = keys.secretKey, cc.GetCompositeDegree(), []

    def fresh(level):
        clear = np.array([rng.uniform(-1, 1) for _ in range(SLOTS)])
        clear = clear + 1j * clear[::-1] / 2 if is_complex else clear
        plaintext = cc.MakeCKKSPackedPlaintext(value=clear.tolist(), level=towers * level)
        return cc.Encrypt(publicKey=keys.publicKey, plaintext=plaintext), clear

    def keep(name, x, clear, exact_level=True, owner=keys):
        steps.append(record(cc, owner, name, x, clear, exact_level))

    level = rng.randrange(3)
    (x, a), (y, b), (z, c) = fresh(level), fresh(level), fresh(level + 1)

    keep("keywords", cc.EvalSub(ciphertext1=x, ciphertext2=y), a - b)
    keep("keywords reversed", cc.EvalSub(scalar=0.5, ciphertext=x), a - 0.5)
    keep("keyword second", cc.EvalSub(0.5, ciphertext=x), 0.5 - a)
    keep("AddMutable", cc.EvalAddMutable(x.Clone(), z.Clone()), a + c)
    keep("SubMutable", cc.EvalSubMutable(x.Clone(), z.Clone()), a - c)
    keep("MultMutable", cc.EvalMultMutable(x.Clone(), z.Clone()), a * c)
    keep("SquareMutable", cc.EvalSquareMutable(x.Clone()), a * a)
    cc.EvalSubMutableInPlace(target := x.Clone(), y.Clone())
    keep("SubMutableInPlace", target, a - b)
    keep("AddManyInPlace", cc.EvalAddManyInPlace([target := x.Clone(), y.Clone()]), a + b)
    keep("its first operand", target, a + b)
    keep("MultNoCheck", cc.EvalMultNoCheck(x, 3), 3 * a)
    keep("ComposedEvalMult", cc.ComposedEvalMult(x, y), a * b)
    weights = [rng.uniform(-1, 1) for _ in range(2)]
    keep("LinearWSum", cc.EvalLinearWSum([x, y], weights), np.dot(weights, [a, b]))
    mutable = cc.EvalLinearWSumMutable(weights, [y.Clone(), x.Clone()])
    keep("LinearWSumMutable", mutable, np.dot(weights, [b, a]))

    products = cc.EvalAdd(cc.EvalMultNoRelin(x, y), cc.EvalMultNoRelin(x, x))
    assert products.NumberCiphertextElements() == 3
    keep("MultNoRelin", products, a * b + a * a)
    keep("Relinearize", cc.Relinearize(products), a * b + a * a)
    cc.RelinearizeInPlace(products)
    assert products.NumberCiphertextElements() == 2
    keep("Compress", cc.Compress(products, towersLeft=towers * rng.randint(1, 3)), a * b + a * a)
    keep("Compress at degree 2", cc.Compress(products, 2 * towers, 2), a * b + a * a)

    index = rng.choice([2, 4])  # whose keys EvalSumKeyGen made
    keep("Rotate with a key for sums", cc.EvalRotate(x, index), np.roll(a, -index))
    digits = cc.EvalFastRotationPrecompute(x)
    keep("FastRotation", cc.EvalFastRotation(x, index, digits=digits), np.roll(a, -index))
    extended = cc.EvalFastRotationExt(x, index, digits, True)
    keep("FastRotationExt", cc.KeySwitchDown(extended), np.roll(a, -index))
    turn = rng.randrange(1, SLOTS)
    element = cc.FindAutomorphismIndex(turn)
    cc.EvalAutomorphismKeyGen(secret, [element, 2 * RING - 1, 2 * RING - element])
    key_map = cc.GetEvalAutomorphismKeyMap(x.GetKeyTag())
    keep("Automorphism", cc.EvalAutomorphism(x, element, key_map), np.roll(a, -turn))
    keep("Conjugation", cc.EvalAutomorphism(x, 2 * RING - 1, key_map), a.conj())
    keep("Rotate by 2N - 1", cc.EvalRotate(x, 2 * RING - 1), a.conj())
    keep("Both", cc.EvalAutomorphism(x, 2 * RING - element, key_map), np.roll(a, -turn).conj())

    width = rng.choice([2, 4])
    matrix, copies = a.reshape(-1, width), RING // 2 // SLOTS
    cc.EvalSumRowsKeyGen(secret, rowSize=width)
    cc.EvalSumColsKeyGen(secret)
    key_map = cc.GetEvalSumKeyMap(x.GetKeyTag())
    keep("SumRows", cc.EvalSumRows(x, width, key_map), copies * np.resize(matrix.sum(0), SLOTS))
    keep("SumCols", cc.EvalSumCols(x, width, key_map), np.repeat(matrix.sum(1), width))
    keep("Merge", cc.EvalMerge([x, y, z]), np.pad([a[0], b[0], c[0]], (0, SLOTS - 3)))

    other = cc.KeyGen()
    switched = cc.KeySwitch(x, cc.KeySwitchGen(secret, other.secretKey))
    keep("KeySwitch", switched, a, owner=other)

    series = [rng.uniform(0.1, 1) / (k + 1) ** 2 for k in range(rng.choice([7, 9]))]
    power_sum = polynomial.polyval(a, series)
    chebyshev_sum = chebyshev.Chebyshev([series[0] / 2, *series[1:]], (-2, 3))(a)
    for form in ("Linear", "PS"):
        keep(f"Poly{form}", getattr(cc, f"EvalPoly{form}")(x, series), power_sum, False)
        result = getattr(cc, f"EvalChebyshevSeries{form}")(x, series, -2, 3)
        keep(f"ChebyshevSeries{form}", result, chebyshev_sum, False)
    keep(
        "PolyWithPrecomp",
        cc.EvalPolyWithPrecomp(cc.EvalPowers(x, series), series),
        power_sum,
        False,
    )
    result = cc.EvalChebyshevSeriesWithPrecomp(cc.EvalChebyPolys(x, series, -2, 3), series)
    keep("ChebyshevSeriesWithPrecomp", result, chebyshev_sum, False)
    return steps


def bootstrap_variants_program(fhe, seed):
    """A bootstrap with BTSlotsEncoding, the keys that come with it, and a functional bootstrap."""
    rng, (technique, options) = random.Random(seed), SCALINGS[seed % len(SCALINGS)]
    secret = ("UNIFORM_TERNARY", "SPARSE_TERNARY")[seed % 2]
    budget, ring = rng.choice([[2, 2], [3, 2], [2, 1]]), rng.choice([64, 512])
    depth = (
        fhe.CryptoContext.GetBootstrapDepth(levelBudget=budget, keyDist=getattr(fhe, secret)) + 4
    )
    clear = np.array([rng.uniform(-0.5, 0.5) for _ in range(SLOTS)])

    def used_up(cc, keys):
        cc.EvalBootstrapKeyGen(keys.secretKey, SLOTS)
        level = cc.GetCompositeDegree() * (cc.GetMultiplicativeDepth() - 1 - budget[1])
        return cc.Encrypt(keys.publicKey, cc.MakeCKKSPackedPlaintext(clear.tolist(), 1, level))

    cc, keys = context(fhe, technique, depth, 59, ring, secret, **options)
    cc.EvalBootstrapSetup(budget, slots=SLOTS, BTSlotsEncoding=True)
    x = used_up(cc, keys)
    once, twice = cc.EvalBootstrap(x), cc.EvalBootstrapStCFirst(x, 2, 10)
    conjugated = cc.EvalAutomorphism(
        once, 2 * ring - 1, cc.GetEvalAutomorphismKeyMap(x.GetKeyTag())
    )
    steps = [
        record(cc, keys, "BTSlotsEncoding", once, clear, True),
        record(cc, keys, "BTSlotsEncoding twice", twice, clear, True),
        record(cc, keys, "Conjugation with its keys", conjugated, clear, True),
    ]
    if options:  # OpenFHE has no functional bootstrap under composite scaling.
        return steps

    fourier = [complex(rng.random(), rng.random() * bool(k)) / 4 for k in range(rng.choice([2, 7]))]
    depth = fhe.CryptoContext.GetFEFBTDepth(budget, fourier, getattr(fhe, secret)) + 2
    cc, keys = context(fhe, technique, depth, 59, ring, secret)
    cc.EvalFEFuncBootstrapSetup(budget, slots=SLOTS)
    result = cc.EvalFEFuncBootstrap(used_up(cc, keys), fourier)
    wanted = 2 * polynomial.polyval(np.exp(1j * np.pi * clear), fourier).real
    return [*steps, record(cc, keys, f"Functional at depth {depth}", result, wanted, False)]
