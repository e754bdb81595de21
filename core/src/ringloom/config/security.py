"""The largest modulus QP that is secure for each ring degree, with a uniform ternary secret.

The limits are those of "Security Guidelines for Implementing Homomorphic Encryption" (Bossuat et
al., 2024), table 5.2.
"""

from ringloom.errors import ParameterError, advice

# The most bits of QP, by security level and then by log2 N.
_MAX_LOG_QP = {
    128: {10: 26, 11: 53, 12: 106, 13: 214, 14: 430, 15: 868, 16: 1747, 17: 3523},
    192: {11: 36, 12: 73, 13: 147, 14: 297, 15: 597, 16: 1199, 17: 2411},
    256: {11: 27, 12: 56, 13: 114, 14: 230, 15: 462, 16: 929, 17: 1866},
}


def max_modulus_bits(log_n: int, security_bits: int) -> int:
    """Return the most bits that QP may have at N = 2^log_n, or 0 if the table has no such ring.

    `security_bits` must be 128, 192 or 256. Callers handle None, which skips the check, themselves.
    """
    if security_bits not in tuple(_MAX_LOG_QP):
        raise ParameterError(
            f"security_bits must be 128, 192, 256, or None for a toy ring; found {security_bits!r}"
        )
    return _MAX_LOG_QP[security_bits].get(log_n, 0)


def security_level(log_n: int, modulus: int) -> int | None:
    """Return the highest of 128, 192 and 256 bits of security that QP = `modulus` has, or None."""
    met = (level for level in _MAX_LOG_QP if modulus.bit_length() <= max_modulus_bits(log_n, level))
    return max(met, default=None)


def require_security(log_n: int, modulus: int, security_bits: int) -> None:
    """Raise a `ParameterError` if QP = `modulus` is too large for `security_bits` on this ring."""
    limit = max_modulus_bits(log_n, security_bits)
    if modulus.bit_length() > limit:
        remedy = advice(
            python="For experiments only, security_bits=None turns this check off",
            command="The ringloom command cannot turn this check off",
        )
        rings = _MAX_LOG_QP[security_bits]
        if log_n not in rings:
            change = f"a ring from N=2^{min(rings)} to 2^{max(rings)}"
        else:
            change = "fewer primes" if log_n == max(rings) else "a larger ring or fewer primes"
        raise ParameterError(
            f"insecure parameters: N=2^{log_n} allows a modulus QP of {limit} bits at "
            f"{security_bits}-bit security, found {modulus.bit_length()}. Use {change}. {remedy}"
        )
