"""When virtual patients have their rows, unless the user names the days.

One normal score, a patient's *stay*, sets their number of rows. Their k-th row falls in the k-th
stretch of the day's distribution, cut so that all patients together give that distribution.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri

from fedvambn_shared.inference.intervals import moments
from fedvambn_shared.likelihoods import Reals

Positions = NDArray[np.intp]


class Schedule:
    def __init__(self, rows: Reals) -> None:
        """`rows` is the share of patients with 1 row, 2 or 3, 4 to 7, and so on."""
        rows = np.trim_zeros(rows / rows.sum(), "b")
        widths = 2 ** np.arange(len(rows))
        shares = (rows / widths).repeat(widths)  # of each number of rows, from 1
        self._counts = np.r_[0, shares.cumsum()]
        # The model weighs patients alike, so each of a patient's n rows weighs 1 / n.
        turns = (shares / np.arange(1, len(shares) + 1))[::-1].cumsum()[::-1]
        self._turns = np.r_[0, turns.cumsum()]
        days = _mean_scores(self._turns).cumsum() / np.arange(1, len(shares) + 1)
        #: The correlation of a patient's stay with the normal score of a row's day.
        self.reach = max(float(shares @ (_mean_scores(self._counts) * days)), 0.1)

    def draw(self, stays: Reals, rng: np.random.Generator) -> tuple[Positions, Reals]:
        """Each row's patient, and the standard normal score of its day."""
        counts = np.searchsorted(self._counts[1:-1], ndtr(stays), side="right") + 1
        owners = np.arange(len(stays)).repeat(counts)
        turn = np.arange(len(owners)) - (counts.cumsum() - counts)[owners]
        return owners, _scores(rng.uniform(self._turns[turn], self._turns[turn + 1]))


def _scores(quantiles: Reals) -> Reals:
    return np.asarray(ndtri(quantiles.clip(1e-9, 1 - 1e-9)))


def _mean_scores(edges: Reals) -> Reals:
    scores = _scores(edges)
    return moments(scores[:-1], scores[1:])[1]
