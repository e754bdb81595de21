"""The three kinds of value, each of which has its own budget."""

from ringloom.values import types

KINDS = ("keys", "plaintexts", "ciphertexts")


def kind_of(value_type: types.ValueType) -> str | None:
    """Return the kind whose budget a value of this type counts against, or None if it is exempt.

    Evaluation keys count as keys, and a linear transform's encoded diagonals as plaintexts. Other
    RNS polynomials, such as the intermediate results of a key switch, count as ciphertexts.
    Secrets, public keys, integer polynomials, messages and clear tensors are exempt.
    """
    if isinstance(value_type, types.SwitchingKeyType):
        return "keys"
    if isinstance(value_type, types.PlaintextType | types.DiagonalsType):
        return "plaintexts"
    exempt = value_type.is_secret or isinstance(value_type, types.PublicKeyType)
    return "ciphertexts" if isinstance(value_type, types.PolyType) and not exempt else None
