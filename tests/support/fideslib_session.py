"""A small context of ringloom.compat.fideslib with its keys."""

import numpy as np
import pytest

from ringloom.compat import fideslib as fhe

X = [0.5, -0.25, 1.0, 0.125]


class Session:
    def __init__(self, devices=(0,), depth=3, key_cache=None, data_type=fhe.REAL):
        params = fhe.CCParams()
        params.SetSecurityLevel(fhe.HEStd_NotSet)
        params.SetRingDim(128)
        params.SetMultiplicativeDepth(depth)
        params.SetScalingTechnique(fhe.FLEXIBLEAUTO)
        params.SetKeySwitchTechnique(fhe.HYBRID)
        params.SetCKKSDataType(data_type)
        params.SetDevices(devices)
        self.cc = cc = fhe.GenCryptoContext(params)
        self.keys = cc.KeyGen()
        cc.EvalMultKeyGen(self.keys.secretKey)
        cc.EvalRotateKeyGen(self.keys.secretKey, [1, 2, 3, 4])
        self.key = cc.GetRotationKeyCacheResidentBytes() // 4
        cc.SetRotationKeyCache(key_cache and key_cache * self.key)
        cc.LoadContext(self.keys.publicKey)

    def plain(self, values=X):
        return self.cc.MakeCKKSPackedPlaintext(values)

    def encrypt(self, values=X):
        return self.cc.Encrypt(self.keys.publicKey, self.plain(values))

    def read(self, x, count=4):
        return self.cc.Decrypt(self.keys.secretKey, x).GetRealPackedValue()[:count]

    def resident_keys(self):
        return [index for index in (1, 2, 3, 4) if self.cc.IsRotationKeyResident(index)]


def every_operation(s):
    cc, x = s.cc, s.encrypt()
    y = cc.EvalSub(cc.EvalMult(cc.EvalSquare(x), s.plain([2] * 4)), cc.EvalMult(x, 0.5))
    y = cc.Rescale(cc.EvalAdd(cc.EvalMult(y, x), cc.EvalRotate(x, 1)))
    v = np.array([*X, 0, 0, 0, 0])
    v = (2 * v * v - 0.5 * v) * v + np.append(v[1:], 0)
    assert s.read(cc.AccumulateSum(y, 4)) == pytest.approx([v[i : i + 4].sum() for i in range(4)])
    return y
