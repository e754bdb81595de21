"""Use up every level, bootstrap, and go on. The moduli are a 60/50 pair."""

import numpy as np
from setting_up import largest_error, make_context

import ringloom.compat.fideslib as fhe

BUDGET, SLOTS, LEFT = [2, 2], 16, 3

depth = fhe.CryptoContext.GetBootstrapDepth(BUDGET, fhe.UNIFORM_TERNARY) + LEFT
cc, keys = make_context(__doc__, depth, SLOTS)
cc.EvalBootstrapSetup(BUDGET, [0, 0], SLOTS)
cc.EvalBootstrapKeyGen(keys.secretKey, SLOTS)

values = np.linspace(-1, 1, SLOTS)
x = cc.Encrypt(keys.publicKey, cc.MakeCKKSPackedPlaintext(values))
for _ in range(depth):
    x, values = cc.EvalMult(x, 0.99), values * 0.99
x = cc.EvalBootstrap(x)
for _ in range(LEFT):
    x, values = cc.EvalSquare(x), values**2
print(f"level: {x.GetLevel()}")
print(f"largest error: {largest_error(cc, keys, x, values):.1e}")
