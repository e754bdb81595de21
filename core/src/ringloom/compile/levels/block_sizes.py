"""Chooses how many rows of a table run together. `ir/blocks.py` describes their layout.

The first kind of block is the most rows whose every vector fits one ciphertext. A narrow layer
wastes most slots of that ciphertext. So a second kind may spread a row over many ciphertexts, down
to one for each column, which needs no rotation and only numbers as weights.
"""

import math

from ringloom.compile.declared import Declared
from ringloom.compile.levels.depths import Depths
from ringloom.compile.packing.plans import MatrixPlan
from ringloom.compile.queries import is_linear
from ringloom.ir import Compilation

_LEAST_GAIN = 2  # in work for each row, that makes a second kind of block worth linking
_MOST_PRODUCTS = 1 << 16  # in the linear maps, beyond which planning them again takes too long
_MOST_CIPHERTEXTS = 256  # of one value
_MOST_PAIRS = 4096  # of ciphertexts that the linear maps connect, each of which is an operation


def block_plans(compilation: Compilation, smallest: Depths) -> list[Depths]:
    """Return the plan of each kind of block. A Program that takes no table has just the one."""
    if not _may_have_larger_blocks(compilation, smallest):
        return [smallest]
    options, lanes = [], 2 * smallest.lanes
    while lanes <= smallest.slots:
        plan = Depths(compilation, smallest.slots, lanes=lanes)
        pairs = sum(len(x.blocks) for x in plan.plans.values() if isinstance(x, MatrixPlan))
        if max(plan.parts.values()) > _MOST_CIPHERTEXTS or pairs > _MOST_PAIRS:
            break
        # Cutting a vector can turn a plain rotation into one with masks, which takes a depth.
        if all(depth <= smallest.of[index] for index, depth in plan.of.items()):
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
    """Bootstraps would need keys for each size, and an input that is no table has one layout."""
    if smallest.bootstraps or len(Declared.of(compilation).tables) < len(smallest.inputs):
        return False
    maps = (smallest.constants.linear_map(s.node) for s in smallest.steps if is_linear(s.node))
    return sum(item.products for item in maps) <= _MOST_PRODUCTS
