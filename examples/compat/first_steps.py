"""A program for openfhe-python. Only its import is Ringloom's."""

import ringloom.compat.openfhe as fhe

params = fhe.CCParamsCKKSRNS()
params.SetMultiplicativeDepth(2)
params.SetBatchSize(4)
cc = fhe.GenCryptoContext(params)
for feature in (fhe.PKE, fhe.KEYSWITCH, fhe.LEVELEDSHE, fhe.ADVANCEDSHE):
    cc.Enable(feature)

keys = cc.KeyGen()
cc.EvalMultKeyGen(keys.secretKey)
cc.EvalRotateKeyGen(keys.secretKey, [1])
cc.EvalSumKeyGen(keys.secretKey)

prices = cc.Encrypt(keys.publicKey, cc.MakeCKKSPackedPlaintext([2.5, 4.0, 1.25, 3.0]))
amounts = cc.Encrypt(keys.publicKey, cc.MakeCKKSPackedPlaintext([2, 1, 4, 0]))
costs = cc.EvalMult(prices, amounts)
results = {
    "costs": costs,
    "next price less this one": cc.EvalSub(cc.EvalRotate(prices, 1), prices),
    "total with 20% tax": cc.EvalMult(cc.EvalSum(costs, 4), 1.2),
}
for name, result in results.items():
    values = cc.Decrypt(keys.secretKey, result).GetRealPackedValue()
    print(f"{name}: {[round(value, 6) + 0 for value in values]}")
