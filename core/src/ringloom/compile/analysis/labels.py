"""A classifier's labels on the samples, for the goal `agreement`.

The entries on a result's last axis are the scores of the classes, and a label is the position of
the largest score. If that axis has one entry, the label tells whether the entry is above a
threshold. The threshold is 1/2 if the entry lies in [0, 1] for every sample, and otherwise 0. A
label's lead is the amount by which its score beats the next best score.

`agreement` is the share of labels that must equal those of the exact model, which has no
polynomials and no noise. The number of labels that may change is the allowance. It is split between
the error of the polynomials, which is measured, and encryption noise, which is bounded.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ringloom.values.sparse import Floats, Indices

# A label counts as kept if at least this share of its lead remains with the polynomials in place.
# Noise is then limited so that it cannot close a lead of that reduced size.
_LEAD_KEPT = 1 / 16
# The share of the allowed label changes that is set aside for noise. It is spent on the labels with
# the smallest leads, which noise is then free to change.
_SHARE_FOR_NOISE = 0.2
# The number of changed labels varies by chance on new inputs, so the allowance is cut by this many
# standard deviations of that number.
_SAMPLING_DEVIATIONS = 2


@dataclass(frozen=True, eq=False)
class Labels:
    """The labels that the exact model gives on the samples.

    `thresholds` and `labels` have an item for each result: its threshold, and the label of each of
    its rows. A row is one vector of scores, and a sample may give several. `leads` has the lead of
    each row, for all results in one array.
    """

    thresholds: list[float]
    labels: list[Indices]
    leads: Floats

    @classmethod
    def of(cls, results: Sequence[Floats]) -> "Labels":
        """Return the labels of the exact results, each of which is `[row, entry]`."""
        thresholds = [0.5 if 0 <= x.min() <= x.max() <= 1 else 0.0 for x in results]
        scores = list(map(_scores, results, thresholds))
        labels = [x.argmax(axis=1) for x in scores]
        return cls(thresholds, labels, np.concatenate(list(map(_leads, scores, labels))))

    def kept_share(self, results: Sequence[Floats]) -> float:
        """Return the share of labels that keep at least `_LEAD_KEPT` of their lead in `results`.

        `results` are computed with the polynomials, and each is `[row, entry]`.
        """
        scores = map(_scores, results, self.thresholds)
        leads = np.concatenate(list(map(_leads, scores, self.labels)))
        return float(np.mean(leads >= _LEAD_KEPT * self.leads))

    def needed_share(self, agreement: float) -> float:
        """Return the least `kept_share` with which `agreement` still holds after noise is added."""
        return 1 - (self._allowed_losses(agreement) - self._losses_for_noise(agreement)) / len(
            self.leads
        )

    def noise_tolerance(self, agreement: float) -> float:
        """Return the most noise on a score that changes no more labels than are set aside for it.

        Noise moves both the label's score and the next best, so each may use half of the kept lead.
        """
        return float(np.sort(self.leads)[self._losses_for_noise(agreement)] * _LEAD_KEPT / 2)

    def _losses_for_noise(self, agreement: float) -> int:
        return math.floor(_SHARE_FOR_NOISE * self._allowed_losses(agreement))

    def _allowed_losses(self, agreement: float) -> float:
        """Return how many labels may change, less a margin so that new inputs meet the goal too."""
        allowed = (1 - agreement) * len(self.leads)
        return max(allowed - _SAMPLING_DEVIATIONS * math.sqrt(allowed), 0.0)


def _scores(result: Floats, threshold: float) -> Floats:
    """Return a score for each class. A result with one entry becomes two opposite scores."""
    return result if result.shape[1] > 1 else np.hstack([threshold - result, result - threshold])


def _leads(scores: Floats, labels: Indices) -> Floats:
    """Return each row's score for its label, less its best other score."""
    rows, others = np.arange(len(scores)), scores.copy()
    others[rows, labels] = -np.inf
    return np.asarray(scores[rows, labels] - others.max(axis=1))
