"""A small context, and the record of a step, for programs that run on OpenFHE and on Ringloom."""

import numpy as np

TECHNIQUES = ("FIXEDMANUAL", "FIXEDAUTO", "FLEXIBLEAUTO", "FLEXIBLEAUTOEXT")
SLOTS, DEPTH, ROTATIONS = 8, 14, (1, 3, -2, 9)


def context(
    fhe, technique, depth, scale=50, ring=256, secret="UNIFORM_TERNARY", data="REAL", **options
):
    params = fhe.CCParamsCKKSRNS()
    params.SetSecurityLevel(fhe.HEStd_NotSet)
    params.SetRingDim(ring)
    params.SetBatchSize(SLOTS)
    params.SetMultiplicativeDepth(depth)
    params.SetScalingModSize(scale)
    params.SetScalingTechnique(getattr(fhe, technique))
    params.SetSecretKeyDist(getattr(fhe, secret))
    params.SetCKKSDataType(getattr(fhe, data))
    for name, value in options.items():
        getattr(params, f"Set{name}")(value)
    cc = fhe.GenCryptoContext(params)
    for feature in (fhe.PKE, fhe.KEYSWITCH, fhe.LEVELEDSHE, fhe.ADVANCEDSHE, fhe.FHE):
        cc.Enable(feature)
    keys = cc.KeyGen()
    cc.EvalMultKeyGen(keys.secretKey)
    cc.EvalRotateKeyGen(keys.secretKey, list(ROTATIONS))
    cc.EvalSumKeyGen(keys.secretKey)
    return cc, keys


def record(cc, keys, name, x, clear, exact_level):
    values = np.array(cc.Decrypt(x, keys.secretKey).GetCKKSPackedValue())
    return {
        "step": name,
        "state": [x.GetLevel(), x.GetNoiseScaleDeg()],
        "exact_level": exact_level,
        "values": [[round(z.real, 9), round(z.imag, 9)] for z in values[:2]],
        "error": float(f"{np.abs(values - clear).max():.2e}"),
    }
