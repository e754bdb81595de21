"""Chooses how many rows of a table run together as one block.

A table is an input with any number of rows, and `ir/blocks.py` describes a block's layout. The rows
of a block are also called its lanes.

The smallest block is as many rows as fit one ciphertext at the model's widest layer. At a narrower
layer, most slots of that ciphertext are wasted. So a second, larger block may spread each row over
many ciphertexts, up to one for each column. In that extreme, a linear map needs no rotation, and
its weights are scalars.
"""

import math

from ringloom.compile.declared import Declared
from ringloom.compile.levels.depths import Depths
from ringloom.compile.packing.plans import MatrixPlan
from ringloom.compile.queries import is_linear
from ringloom.ir import Compilation

# A larger block is used only if it divides the work for each row by at least this factor.
_LEAST_GAIN = 2
# If the linear maps have more multiplications in all than this, planning them for each block size
# is too slow, so only the smallest block is used.
_MOST_PRODUCTS = 1 << 16
# The most ciphertexts that one value of a larger block may take.
_MOST_CIPHERTEXTS = 256
# A linear map takes one operation for each pair of an operand ciphertext and a result ciphertext
# that it connects. This is the most such pairs that a larger block's maps may have in all.
_MOST_PAIRS = 4096


def block_plans(compilation: Compilation, smallest: Depths) -> list[Depths]:
    """Return a `Depths` for each block size to compile. `smallest` describes the smallest block.

    A larger block is included only if it cuts the work for each row by the factor `_LEAST_GAIN`.
    The smallest is then left out if a whole larger block takes no more work than a smallest one. A
    Program with no table gets only `smallest`.
    """
    if not _may_have_larger_blocks(compilation, smallest):
        return [smallest]
    options, lanes = [], 2 * smallest.lanes
    while lanes <= smallest.slots:
        plan = Depths(compilation, smallest.slots, lanes=lanes)
        # A MatrixPlan's `blocks` are its pairs of ciphertexts, and not blocks of a table's rows.
        pairs = sum(len(x.blocks) for x in plan.plans.values() if isinstance(x, MatrixPlan))
        if max(plan.parts.values()) > _MOST_CIPHERTEXTS or pairs > _MOST_PAIRS:
            break
        # Splitting a vector over ciphertexts can turn a single rotation into a map that multiplies
        # by masks, which uses a depth. All block sizes share one chain, so such a size is skipped.
        if all(depth <= smallest.of_value[index] for index, depth in plan.of_value.items()):
            options.append(plan)
        lanes *= 2
    best = min(options, key=_work_per_row, default=smallest)
    if _LEAST_GAIN * _work_per_row(best) > _work_per_row(smallest):
        return [smallest]
    return [best] if block_work(best) <= block_work(smallest) else [smallest, best]


def block_work(plan: Depths) -> int:
    """Estimate a block's key switches. Encrypting or decrypting a ciphertext counts as one."""
    ends = sum(plan.parts[index] for index in (*plan.inputs, *plan.outputs))
    return math.ceil(sum(step.work for step in plan.steps)) + ends


def _work_per_row(plan: Depths) -> float:
    return block_work(plan) / plan.lanes


def _may_have_larger_blocks(compilation: Compilation, smallest: Depths) -> bool:
    """Tell whether a second block size is possible and quick enough to plan.

    Bootstraps rule it out, because they would need keys for each size. So does an encrypted input
    that is not a table, because such an input has only one layout.
    """
    if smallest.bootstraps or len(Declared.of(compilation).tables) < len(smallest.inputs):
        return False
    maps = (smallest.constants.linear_map(s.node) for s in smallest.steps if is_linear(s.node))
    return sum(item.products for item in maps) <= _MOST_PRODUCTS
