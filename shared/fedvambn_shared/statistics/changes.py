"""How each patient's scores change between their rows: by the gap in days, and with the day."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from fedvambn_shared.cohort import Cohort
from fedvambn_shared.layout import layout_of
from fedvambn_shared.statistics.base import BaseStatistic, Floats, encoding_work
from fedvambn_shared.statistics.lookups import Lookups, require
from fedvambn_shared.statistics.rows import Slots, as_patients, pick_rows
from fedvambn_shared.study import Study

MOST_BINS = 32
COUNT_WEIGHT = 0.3  # counts only divide, so they may be noisier than what they divide
TREND_WEIGHT = 3.0


def ramps(days: NDArray[np.floating], knots: NDArray[np.floating]) -> NDArray[np.floating]:
    """For each stretch between knots, the share of it that lies before the day."""
    return np.asarray(((days[..., None] - knots[:-1]) / np.diff(knots)).clip(0, 1))


class Changes(BaseStatistic):
    """A patient's vector has four parts, each flattened.

    1. Bins by scores: the mean absolute difference of two rows, less `usual`. A pair's bin is the
       number of `gaps` below its gap in days. Rows are paired 1, 2, 4 and so on apart.
    2. Bins by scores: COUNT_WEIGHT where the patient has such a pair.
    3. Terms by scores, and 4. terms by terms: covariances over the patient's rows, times
       TREND_WEIGHT. A term is one of `groups` times one of the day's `ramps`.
    """

    kind: Literal["changes"] = "changes"
    slots: Slots
    scores: Lookups
    seen: Lookups
    usual: Floats
    gaps: Floats
    groups: Lookups
    knots: Floats

    @property
    def shapes(self) -> list[tuple[int, int]]:
        bins, scores = len(self.gaps) + 1, len(self.usual)
        terms = (len(self.groups.fields) + 1) * (len(self.knots) - 1)
        return [(bins, scores), (bins, scores), (terms, scores), (terms, terms)]

    def size(self, study: Study) -> int:
        layout = layout_of(study)
        require(study.by_rows, "it has no time and no cells")
        fits = self.scores.size(layout) == self.seen.size(layout) == len(self.usual) > 0
        require(fits and self.groups.size(layout) >= 0, "scores of a wrong length")
        require(len(self.gaps) < MOST_BINS and 0 < len(self.knots) <= MOST_BINS, "too many bins")
        return sum(a * b for a, b in self.shapes)

    def work(self, study: Study) -> int:
        (bins, scores), _, (terms, _), _ = self.shapes
        reading = encoding_work(study) + 2 * self.scores.work + self.groups.work + 6 * terms
        pairing = self.slots.bit_length() * (4 * scores + 2 * bins)
        return self.slots * (reading + pairing) + 4 * self.size(study)

    def vectors(self, cohort: Cohort) -> NDArray[np.float32]:
        study = cohort.study
        rows, weights = pick_rows(cohort, self.slots, len(study.columns))
        cells = layout_of(study).encode(as_patients(study, rows))
        scores, seen, groups = (
            lookups.read(cells).T.reshape(*weights.shape, len(lookups.fields))
            for lookups in (self.scores, self.seen, self.groups)
        )
        seen = seen * (weights > 0)[..., None]
        days = np.zeros_like(weights)
        if study.time is not None:
            days[:] = np.nan_to_num(rows[..., study.position(study.time)])
        parts = (
            *self._by_gap(days, scores, seen),
            *self._by_day(days, scores, seen, groups, weights),
        )
        return np.hstack([part.reshape(len(cohort), -1) for part in parts], dtype=np.float32)

    def _by_gap(self, days: Floats, scores: Floats, seen: Floats) -> tuple[Floats, Floats]:
        sums, counts = np.zeros((2, len(days), *self.shapes[0]), np.float32)
        for lag in 2 ** np.arange((self.slots - 1).bit_length()):
            bins = ((days[:, lag:] - days[:, :-lag])[..., None] > self.gaps).sum(-1)
            member = (bins[:, None] == np.arange(len(self.gaps) + 1)[:, None]).astype(np.float32)
            both = seen[:, lag:] * seen[:, :-lag]
            sums += member @ (both * (np.abs(scores[:, lag:] - scores[:, :-lag]) - self.usual))
            counts += member @ both
        return np.asarray(sums / counts.clip(1)), np.asarray(COUNT_WEIGHT * counts.clip(max=1))

    def _by_day(
        self, days: Floats, scores: Floats, seen: Floats, groups: Floats, weights: Floats
    ) -> tuple[Floats, Floats]:
        groups = np.concatenate([np.ones_like(days)[..., None], groups], -1)
        terms = groups[..., None] * ramps(days, self.knots)[..., None, :]
        terms = terms.reshape(*days.shape, self.shapes[3][0])
        terms -= weights[:, None] @ terms
        mean = (scores * seen).sum(1, keepdims=True) / np.maximum(seen.sum(1, keepdims=True), 1)
        weighted = TREND_WEIGHT * (terms * weights[..., None]).mT
        return weighted @ ((scores - mean) * seen), weighted @ terms
