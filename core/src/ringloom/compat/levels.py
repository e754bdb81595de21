"""OpenFHE's levels and scale degrees. They are bookkeeping: the Evaluator rescales at once."""

from dataclasses import dataclass
from typing import NamedTuple

from ringloom.compat.options import ScalingTechnique
from ringloom.errors import ParameterError, StateError


class State(NamedTuple):
    level: int
    degree: int

    @property
    def settled(self) -> int:
        """The level after the rescales that are still owed."""
        return self.level + self.degree - 1


@dataclass(frozen=True)
class Levels:
    """Under composite scaling, programs count a level as `towers_per_level` primes, or towers."""

    technique: ScalingTechnique
    max_depth: int
    towers_per_level: int = 1

    def from_towers(self, towers: int, name: str) -> int:
        if towers % self.towers_per_level:
            raise ParameterError(
                f"{name} must be a multiple of the composite degree {self.towers_per_level}, "
                f"found {towers}"
            )
        return towers // self.towers_per_level

    @property
    def is_manual(self) -> bool:
        return self.technique is ScalingTechnique.FIXEDMANUAL

    @property
    def extra(self) -> int:
        """FLEXIBLEAUTOEXT has one more level, which a fresh value already owes."""
        return int(self.technique is ScalingTechnique.FLEXIBLEAUTOEXT)

    def depth(self, state: State) -> int:
        """Return the depth that a state stands for. The ciphertext itself is no deeper."""
        return state.settled - self.extra

    def checked(self, state: State, call: str) -> State:
        if self.depth(state) > self.max_depth:
            raise StateError(
                f"{call} needs a multiplicative depth of {self.depth(state)}, and the context has "
                f"{self.max_depth}. Use SetMultiplicativeDepth, or bootstrap first"
            )
        return state

    def fresh(self, level: int, degree: int) -> State:
        return State(level, 2 if self.extra and not level else degree)

    def of_sum(self, x: State, y: State) -> State:
        return State(*map(max, x, y)) if self.is_manual else max(x, y)

    def of_product(self, x: State, y: State) -> State:
        if self.is_manual:
            return State(max(x.level, y.level), x.degree + y.degree)
        return State(max(x.settled, y.settled), 2)

    def rescaled(self, x: State) -> State:
        if not self.is_manual:
            return x
        if x.degree < 2:
            raise StateError("Rescale: the scale degree is 1, so there is no product to rescale")
        return State(x.level + 1, x.degree - 1)

    def compressed(self, x: State, levels_kept: int, highest_degree: int) -> State:
        degree = min(x.degree, highest_degree)
        last = self.max_depth + self.extra + 1 - levels_kept
        return State(max(x.level + x.degree - degree, last), degree)

    def after_series(self, x: State, depths: int) -> State:
        if self.is_manual:
            return State(x.settled + depths, 1)
        return State(x.settled + depths - 1, 2) if depths else x

    def after_bootstrap(self, depth: int) -> State:
        return State(depth + self.extra - 1, 2)
