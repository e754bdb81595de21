"""OpenFHE's levels and scale degrees, which this package tracks beside Ringloom's depths.

OpenFHE rescales lazily. A value has a level, which counts the rescales done so far, and a scale
degree, which is the power of the scaling factor in its scale. A product of two fresh values has
level 0 and degree 2, and its rescale gives level 1 and degree 1.

Ringloom's Evaluator rescales each product at once. Programs still read OpenFHE's level and degree,
and rely on OpenFHE's limit on depth, so each call also works out those two numbers.
"""

from dataclasses import dataclass
from typing import NamedTuple

from ringloom.compat.options import ScalingTechnique
from ringloom.errors import ParameterError, StateError


class LevelState(NamedTuple):
    """The level and the scale degree that OpenFHE would report for a value."""

    level: int
    degree: int

    @property
    def level_after_rescales(self) -> int:
        """The level that the value would have once it was rescaled to degree 1."""
        return self.level + self.degree - 1


@dataclass(frozen=True)
class LevelRules:
    """The rules by which OpenFHE's calls change a LevelState, under one scaling technique.

    `max_depth` is the context's multiplicative depth. OpenFHE calls a limb a tower. Under composite
    scaling, one level has `towers_per_level` towers, and programs give and read levels as counts of
    towers. A LevelState always counts whole levels.
    """

    technique: ScalingTechnique
    max_depth: int
    towers_per_level: int = 1

    def from_towers(self, towers: int, name: str) -> int:
        """Convert a caller's count of towers to levels. Errors call the argument `name`."""
        if towers % self.towers_per_level:
            raise ParameterError(
                f"{name} must be a multiple of the composite degree {self.towers_per_level}, "
                f"found {towers}"
            )
        return towers // self.towers_per_level

    @property
    def is_manual(self) -> bool:
        """Whether the program calls `Rescale` itself, as it does under FIXEDMANUAL."""
        return self.technique is ScalingTechnique.FIXEDMANUAL

    @property
    def extra_levels(self) -> int:
        """The number of levels beyond the multiplicative depth: 1 for FLEXIBLEAUTOEXT, or else 0.

        Under that technique a fresh value has degree 2, and its first rescale uses the extra level.
        """
        return int(self.technique is ScalingTechnique.FLEXIBLEAUTOEXT)

    def depth(self, state: LevelState) -> int:
        """Return the Ringloom depth that corresponds to `state`.

        The Ringloom ciphertext may be at an earlier depth than this, but never at a later one.
        """
        return state.level_after_rescales - self.extra_levels

    def within_depth(self, state: LevelState, call: str) -> LevelState:
        """Return `state`, or raise if the result of `call` would exceed the context's depth."""
        if self.depth(state) > self.max_depth:
            raise StateError(
                f"{call} needs a multiplicative depth of {self.depth(state)}, and the context has "
                f"{self.max_depth}. Use SetMultiplicativeDepth, or bootstrap first"
            )
        return state

    def fresh(self, level: int, degree: int) -> LevelState:
        """Return the state of a new plaintext, given the level and degree that the caller asks for.

        Under FLEXIBLEAUTOEXT, level 0 always gets degree 2.
        """
        if self.extra_levels and level == 0:
            return LevelState(level, 2)
        return LevelState(level, degree)

    def of_sum(self, x: LevelState, y: LevelState) -> LevelState:
        """Return the state of a sum or a difference."""
        if self.is_manual:
            return LevelState(max(x.level, y.level), max(x.degree, y.degree))
        return max(x, y)

    def of_product(self, x: LevelState, y: LevelState) -> LevelState:
        """Return the state of a product. The automatic techniques first rescale both factors."""
        if self.is_manual:
            return LevelState(max(x.level, y.level), x.degree + y.degree)
        return LevelState(max(x.level_after_rescales, y.level_after_rescales), 2)

    def rescaled(self, x: LevelState) -> LevelState:
        """Return the state after `Rescale`, which has an effect only under FIXEDMANUAL."""
        if not self.is_manual:
            return x
        if x.degree < 2:
            raise StateError("Rescale: the scale degree is 1, so there is no product to rescale")
        return LevelState(x.level + 1, x.degree - 1)

    def compressed(self, x: LevelState, levels_kept: int, highest_degree: int) -> LevelState:
        """Return the state after `Compress`.

        That call rescales until the degree is at most `highest_degree`, and then drops levels until
        at most `levels_kept` are left.
        """
        degree = min(x.degree, highest_degree)
        last = self.max_depth + self.extra_levels + 1 - levels_kept
        return LevelState(max(x.level + x.degree - degree, last), degree)

    def after_series(self, x: LevelState, depths: int) -> LevelState:
        """Return the state after a polynomial that takes `depths` rescales."""
        if self.is_manual:
            return LevelState(x.level_after_rescales + depths, 1)
        return LevelState(x.level_after_rescales + depths - 1, 2) if depths else x

    def after_bootstrap(self, depth: int) -> LevelState:
        """Return the state, always of degree 2, of a bootstrap's result at this Ringloom depth."""
        return LevelState(depth + self.extra_levels - 1, 2)
