"""Guesses the ring size for packing, which runs before the parameters are chosen."""

from ringloom.compile.goal import Goal
from ringloom.compile.queries import Constants, depth_of
from ringloom.config.security import max_modulus_bits
from ringloom.ir import Compilation
from ringloom.ir.graph import is_encrypted_tensor

_TYPICAL_SCALE_BITS = 36
# The values of log2 N to guess from. A Program too deep for all of them is assumed to bootstrap on
# the largest.
_RINGS = range(13, 17)


def likely_slots(compilation: Compilation, constants: Constants) -> int:
    """Return the number of slots that the Program will probably have.

    If the parameters are already fixed, the number is exact. Otherwise it is that of the smallest
    ring in `_RINGS` that has 128-bit security at the Program's depth and a typical scale.
    """
    if config := Goal.of(compilation).config or compilation.program.config:
        return config.num_slots
    depths: dict[int, int] = {}
    for node in compilation.program.operations:
        if is_encrypted_tensor(result := node.results[0]):
            entry = max(depths.get(ref.index, 0) for ref in node.operands)
            depths[result.index] = entry + depth_of(node, constants)
    # Two more scales' worth of bits allow for the base and the special primes.
    bits = (max(depths.values(), default=0) + 2) * _TYPICAL_SCALE_BITS
    log_n = next((log_n for log_n in _RINGS if bits <= max_modulus_bits(log_n, 128)), _RINGS[-1])
    return 1 << log_n - 1
