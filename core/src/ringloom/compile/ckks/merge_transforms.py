"""The pass that joins a sum of linear transforms, so that they share their giant steps."""

from dataclasses import dataclass

from ringloom.compile.general.remove_dead_code import RemoveDeadCode
from ringloom.compile.pipeline import Outcome
from ringloom.compile.queries import use_counts
from ringloom.compile.rewriting import Replacement, Rewriter
from ringloom.ir import Compilation, Node, Ref, Report
from ringloom.ops import ckks
from ringloom.ops.linear_transform import linear_transform, sum_transforms, transform_steps

# The most transforms in one merged sum, which needs all its operands in memory together.
_MOST_TRANSFORMS = 16


@dataclass(frozen=True)
class MergeTransforms:
    """Merges linear transforms that are added together, so they share giant steps and a rescale.

    A `linear_transform` multiplies a ciphertext by a matrix. For each giant step, it sums baby-step
    rotations times diagonals, and rotates that sum by the giant step. The merged operation first
    adds up all the transforms' sums for one giant step, and so rotates by each giant step once.
    Merging needs no new key, and rounds less often.

    A large convolution adds up a transform for each row of its kernel. A layer whose operand spans
    several ciphertexts adds up a transform for each of those ciphertexts.

    The pass works on CKKS operations, from `AssignScales` or `capture_eager`. The report's `merged`
    counts the additions that it replaced.
    """

    def __call__(self, compilation: Compilation) -> Outcome:
        merger = _Merger(compilation)
        result, _ = RemoveDeadCode()(merger.rewrite(merger.rule))
        return result, Report(stats={"merged": merger.merged})


class _Merger(Rewriter):
    """Replaces an addition of transforms, or of sums of them, by one `sum_transforms` of all."""

    def __init__(self, compilation: Compilation) -> None:
        super().__init__(compilation)
        self.merged = 0
        self._uses = use_counts(self.program)
        # For each value that is a sum of transforms and has a single use, the nodes of its terms.
        self._terms: dict[int, list[Node]] = {}

    def rule(self, node: Node) -> Replacement:
        if node.implementation is not None:
            return None
        if node.operation is linear_transform:
            self._remember(node, [node])
        elif node.operation is ckks.add:
            first, second = (self._terms.pop(ref.index, None) for ref in node.operands)
            if first and second and _can_merge(transforms := first + second):
                self.merged += 1
                self._remember(node, transforms)
                return lambda: self._emit_sum(transforms, node.results[0].type.scale)
        return None

    def _remember(self, node: Node, transforms: list[Node]) -> None:
        if self._uses[node.results[0].index] == 1:
            self._terms[node.results[0].index] = transforms

    def _emit_sum(self, transforms: list[Node], scale: float) -> Ref:
        xs, diagonals = ([node.operands[at] for node in transforms] for at in (0, 1))
        operands = (self[ref] for ref in (*xs, *diagonals, *_keys_of(transforms).values()))
        counts = [len(node.attributes["steps"]) for node in transforms]
        steps = _steps_of(transforms)
        return sum_transforms(self.builder, *operands, counts=counts, steps=steps, scale=scale)


def _can_merge(transforms: list[Node]) -> bool:
    """Tell whether the transforms can become one `sum_transforms`.

    There must be at most `_MOST_TRANSFORMS`, on ciphertexts of one shape and depth, and their keys
    must cover every rotation that the merged transform needs.
    """
    shapes = {(node.operands[0].type.axes, node.operands[0].type.depth) for node in transforms}
    if len(shapes) > 1 or len(transforms) > _MOST_TRANSFORMS:
        return False
    needed = transform_steps(transforms[0].config, _steps_of(transforms))
    return needed <= _keys_of(transforms).keys()


def _keys_of(transforms: list[Node]) -> dict[int, Ref]:
    """Return the transforms' rotation keys by step."""
    return {key.type.step: key for node in transforms for key in node.operands[2:]}


def _steps_of(transforms: list[Node]) -> tuple[tuple[int, ...], ...]:
    """Return the (giant, baby) steps of all the transforms' diagonals, in order."""
    return tuple(pair for node in transforms for pair in node.attributes["steps"])
