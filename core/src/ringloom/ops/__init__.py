"""The definition of every operation that a Program can contain.

An operation is defined by a function with the decorator `@operation(name)`. That function is its
type rule: it receives the types of the operands, never their data, checks them, and returns the
type of the result. Its keyword-only parameters are the operation's attributes, and its docstring
describes the operation itself. Unless the operation is a primitive, a second function with the
decorator `@name.expands` is its expansion: it uses a Builder `b` to emit the simpler operations
that compute the same bits. Calling `name(b, x, y)` emits the operation.

Start with `rns.py` and then `ckks.py`. From the bottom up, the modules are:

- `row_views`: slicing, stacking and broadcasting of polynomials.
- `rns`: the ten primitives on polynomials in the residue number system (RNS).
- `basis`: mod-up, key product and mod-down, the parts of a key switch.
- `ckks`, `key_switching`: ciphertext arithmetic without keys and with them.
- `rlwe`: key generation, encryption and decryption.
- `hoisting`, `linear_transform`, `polynomial`, `bootstrapping`: matrix products, series and the
  bootstrap.
- `row_subsets`, `exchange`: operations for Programs that are split over several devices.
- `tensor`, `linear_maps`: what a PyTorch model is captured as, before it is lowered to CKKS.

`activations`, `chebyshev`, `diagonals`, `noise` and `work` hold supporting mathematics and define
no operation. Importing this package registers all the operations.

Throughout, a row is a limb: the N residues of a polynomial modulo one prime. Q is the product of a
ciphertext's primes, P is the product of the special primes, and depth counts the rescales behind a
value, from 0 upward.
"""

from ringloom.ops import (
    basis,
    bootstrapping,
    ckks,
    exchange,
    hoisting,
    key_switching,
    linear_transform,
    polynomial,
    rlwe,
    rns,
    row_subsets,
    row_views,
    tensor,
)
from ringloom.ops.linear_maps import operations as _map_operations  # noqa: F401

__all__ = [
    "basis",
    "bootstrapping",
    "ckks",
    "exchange",
    "hoisting",
    "key_switching",
    "linear_transform",
    "polynomial",
    "rlwe",
    "rns",
    "row_subsets",
    "row_views",
    "tensor",
]
