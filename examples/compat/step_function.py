"""The step from 0 to 1 as a composition of polynomials, at depth 32 and so at N=2^17."""

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from setting_up import largest_error, make_context

GAP, STAGES = 2.0**-9, 8

# The integral of (1 - x^2)^7, scaled to reach 1: degree 15, flat at both ends, slope 3.1 at 0.
rise = (Polynomial([1, 0, -1]) ** 7).integ()
sign = (rise / rise(1)).convert(kind=Chebyshev).coef.astype(float)
sign[0] = 0
step = np.append(1.0, sign[1:] / 2)  # (1 + sign) / 2, as the first coefficient is halved

cc, keys = make_context(__doc__, depth=4 * STAGES, batch=512)
magnitudes = np.geomspace(GAP, 1, 256)
xs = np.append(-magnitudes, magnitudes)
x = cc.Encrypt(keys.publicKey, cc.MakeCKKSPackedPlaintext(xs))
for series in [sign] * (STAGES - 1) + [step]:
    x = cc.EvalChebyshevSeries(x, series, -1, 1)
print(f"level: {x.GetLevel()}")
print(f"largest error: {largest_error(cc, keys, x, xs > 0):.1e}")
