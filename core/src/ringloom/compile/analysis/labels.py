"""The labels of a classifier's results, and how much error each can take.

A label is the largest entry on the last axis. Where that axis has one entry, it is that entry's
side of 0 or, for a probability, of 1/2.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ringloom.values.sparse import Floats, Indices

# A label counts as kept if the polynomials leave this share of its lead, and noise may take that.
_LEAD_KEPT = 1 / 16
_SHARE_FOR_NOISE = 0.2  # of the labels that may be lost: those with the smallest leads
_SAMPLING_DEVIATIONS = 2


@dataclass(frozen=True, eq=False)
class Labels:
    """For each result: its threshold, and the label of each row of each sample.

    `leads` has, for all those rows in turn, by how much the label beats the runner-up.
    """

    thresholds: list[float]
    labels: list[Indices]
    leads: Floats

    @classmethod
    def of(cls, results: Sequence[Floats]) -> "Labels":
        """Each result is `[row, entry]`."""
        thresholds = [0.5 if 0 <= x.min() <= x.max() <= 1 else 0.0 for x in results]
        scores = list(map(_scores, results, thresholds))
        labels = [x.argmax(axis=1) for x in scores]
        return cls(thresholds, labels, np.concatenate(list(map(_leads, scores, labels))))

    def kept_share(self, results: Sequence[Floats]) -> float:
        scores = map(_scores, results, self.thresholds)
        leads = np.concatenate(list(map(_leads, scores, self.labels)))
        return float(np.mean(leads >= _LEAD_KEPT * self.leads))

    def needed_share(self, agreement: float) -> float:
        """Return the share that the polynomials must keep, for `agreement` to hold after noise."""
        return 1 - (self._may_lose(agreement) - self._left_to_noise(agreement)) / len(self.leads)

    def noise_tolerance(self, agreement: float) -> float:
        """Return the noise on each entry that changes only the labels that are left to it."""
        return float(np.sort(self.leads)[self._left_to_noise(agreement)] * _LEAD_KEPT / 2)

    def _left_to_noise(self, agreement: float) -> int:
        return math.floor(_SHARE_FOR_NOISE * self._may_lose(agreement))

    def _may_lose(self, agreement: float) -> float:
        """Return fewer labels than the goal allows, so that it is likely to hold on new inputs."""
        allowed = (1 - agreement) * len(self.leads)
        return max(allowed - _SAMPLING_DEVIATIONS * math.sqrt(allowed), 0.0)


def _scores(result: Floats, threshold: float) -> Floats:
    return result if result.shape[1] > 1 else np.hstack([threshold - result, result - threshold])


def _leads(scores: Floats, labels: Indices) -> Floats:
    rows, others = np.arange(len(scores)), scores.copy()
    others[rows, labels] = -np.inf
    return np.asarray(scores[rows, labels] - others.max(axis=1))
