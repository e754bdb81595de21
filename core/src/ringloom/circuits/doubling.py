"""The rotate-and-add algorithm behind `Evaluator.sum_slots` and `SlotSum`.

If each slot holds the sum of k consecutive terms, then adding a rotation by k terms gives the sum
of 2k. Such doublings reach any power of two. Any other count is put together from the partial sums
for the bits that are set in it, as in exponentiation by squaring.

Two successive doublings can be replaced by a radix-4 step, which adds the rotations by k, 2k and
3k terms. Those three are hoisted, so they share one mod-up.
"""

from collections.abc import Iterator

from ringloom.config import CkksConfig
from ringloom.config.arguments import as_integer
from ringloom.eager import Engine
from ringloom.errors import ParameterError
from ringloom.values.keys import EvaluationKeys
from ringloom.values.slots import Ciphertext


def as_count_and_stride(config: CkksConfig, count: int, stride: int) -> tuple[int, int]:
    """Return `count` and `stride` as integers, after checking them.

    The stride must not be 0, and the terms must span less than one full turn of the slots.
    """
    count, stride = as_integer(count, "count", 1), as_integer(stride, "stride")
    if not 0 < count * abs(stride) < config.num_slots + abs(stride):
        raise ParameterError(
            f"the terms must be distinct slots: stride must not be 0, and (count - 1) * |stride| "
            f"must be below {config.num_slots}; found count {count} and stride {stride}"
        )
    return count, stride


def doubling_steps(count: int) -> list[int]:
    """Return the rotations that a sum of `count` terms can use, in multiples of `-stride`.

    Only the powers of two among them are required. The others allow radix-4 steps.
    """
    sizes = [1 << bit for bit in range((as_integer(count, "count", 1) - 1).bit_length())]
    return [*sizes, *(3 * size for size in _radix_4_sizes(count))]


def sum_by_doubling(
    engine: Engine, keys: EvaluationKeys, x: Ciphertext, count: int, stride: int
) -> Ciphertext:
    """Return a ciphertext whose slot i is `x[i] + x[i + stride] + ...`, with `count` terms.

    If `count` is 1, the result is `x` itself and not a copy.
    """
    radix_4_sizes = set(_radix_4_sizes(count))
    # Each slot of `block` sums `size` terms, and each slot of `total` sums `count % size` terms.
    block, size = x, 1
    total: Ciphertext | None = None
    while True:
        step = -size * stride
        if count & size:
            if total is None:
                total = block
            else:
                total = engine.add(block, engine.rotate_with_key(total, keys.rotation(step)))
        if 2 * size > count and total is not None:
            return total
        radix = 4 if size in radix_4_sizes and keys.has_rotation(3 * step, block.depth) else 2
        rotation_keys = [keys.rotation(k * step) for k in range(1, radix)]
        for rotated in engine.rotate_many_with_keys(block, rotation_keys):
            block = engine.add_(rotated, block)
        size *= radix


def _radix_4_sizes(count: int) -> Iterator[int]:
    """Yield each number of terms k from which a partial sum can go straight to 4k.

    It cannot if `count & 2k` is nonzero, because the total then needs the sum of 2k terms.
    """
    size = 1
    while 4 * size <= count:
        if count & 2 * size:
            size *= 2
        else:
            yield size
            size *= 4
