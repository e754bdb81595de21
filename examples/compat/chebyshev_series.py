"""A Chebyshev series of degree 31 on encrypted data, against Clenshaw's recurrence in the clear."""

import math

import numpy as np
from setting_up import largest_error, make_context

import ringloom.compat.fideslib as fhe

LOW, HIGH = -6.0, 10.0


def clenshaw(coefficients: list[float], x: float) -> float:
    t, later, latest = (2 * x - LOW - HIGH) / (HIGH - LOW), 0.0, 0.0
    for c in reversed(coefficients[1:]):
        later, latest = c + 2 * t * later - latest, later
    return coefficients[0] / 2 + t * later - latest


cc, keys = make_context(__doc__, depth=6, batch=256)
softplus = fhe.GetChebyshevCoefficients(lambda x: math.log1p(math.exp(x)), LOW, HIGH, 31)
xs = np.linspace(LOW, HIGH, 256)
x = cc.Encrypt(keys.publicKey, cc.MakeCKKSPackedPlaintext(xs))
y = cc.EvalChebyshevSeries(x, softplus, LOW, HIGH)
print(f"level: {y.GetLevel()}")
print(f"largest error: {largest_error(cc, keys, y, [clenshaw(softplus, v) for v in xs]):.1e}")
