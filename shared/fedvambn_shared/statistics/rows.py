"""Statistics of patients who have any number of rows: irregular visits, or cells.

However many rows a patient has, they make one vector, which the door clips.
"""

from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from fedvambn_shared.cohort import Cohort
from fedvambn_shared.statistics.base import BaseStatistic, encoding_work
from fedvambn_shared.statistics.gradients import Gradients
from fedvambn_shared.statistics.lookups import require
from fedvambn_shared.statistics.sums import Products, Sums
from fedvambn_shared.study import Study, limits

Slots = Annotated[int, Field(ge=1, le=limits.VISITS_AT_ANY_DAY)]


def pick_rows(
    cohort: Cohort, slots: int, width: int
) -> tuple[NDArray[np.float64], NDArray[np.float32]]:
    """Patients by slots by the first `width` columns, and weights that add up to 1 for a patient.

    Of more rows than slots, evenly spaced ones are taken from a fresh random start. Spare slots
    are blank and weigh nothing, so no shape depends on a patient.
    """
    picked = np.full((len(cohort), slots, width), np.nan)
    weights = np.zeros((len(cohort), slots), np.float32)
    starts = np.random.default_rng().random(len(cohort))
    for patient, start in enumerate(starts):
        rows = cohort.rows_of(patient)[:, :width]
        if len(rows) > slots:
            rows = rows[(np.arange(slots) * len(rows) + int(start * len(rows))) // slots]
        picked[patient, : len(rows), : rows.shape[1]] = rows
        weights[patient, : len(rows)] = 1 / len(rows)
    return picked, weights


def as_patients(study: Study, rows: NDArray[np.float64]) -> Cohort:
    """Each row as if it were a patient."""
    values = rows[..., : len(study.columns)].reshape(-1, len(study.columns))
    return Cohort(study, values, np.zeros((len(values), 0), bool))


def doublings(study: Study) -> int:
    """Group g holds the patients with 2^g rows or more, but fewer than twice that."""
    return (limits.VISITS_AT_ANY_DAY if study.time else limits.CELLS_OF_A_PATIENT).bit_length()


class RowCounts(BaseStatistic):
    """How many patients have 1 row, 2 or 3, 4 to 7, and so on."""

    kind: Literal["row counts"] = "row counts"

    def size(self, study: Study) -> int:
        require(study.by_rows, "it has no time and no cells")
        return doublings(study)

    def work(self, study: Study) -> int:
        return encoding_work(study) + 4 * doublings(study)

    def vectors(self, cohort: Cohort) -> NDArray[np.float32]:
        groups = [len(cohort.rows_of(p)).bit_length() - 1 for p in range(len(cohort))]
        return np.equal.outer(groups, range(doublings(cohort.study))).astype(np.float32)


class RowMeans(BaseStatistic):
    """The mean of `each` over a patient's rows.

    Rows are first shortened to `length`, so that the mean has the expectation of one random row
    under that clip. This serves the estimators; privacy rests on the door's own clip.
    """

    kind: Literal["row means"] = "row means"
    each: Annotated[Sums | Products | Gradients, Field(discriminator="kind")]
    slots: Slots
    length: float = Field(ge=1e-30, le=1e30)

    def size(self, study: Study) -> int:
        require(study.by_rows, "it has no time and no cells")
        return self.each.size(study)

    def work(self, study: Study) -> int:
        return self.slots * (self.each.work(study) + 3 * self.each.size(study))

    def vectors(self, cohort: Cohort) -> NDArray[np.float32]:
        rows, weights = pick_rows(cohort, self.slots, len(cohort.study.columns))
        each = self.each.vectors(as_patients(cohort.study, rows)).reshape(*weights.shape, -1)
        weights *= self.length / np.maximum(np.linalg.norm(each, axis=2), self.length)
        return np.asarray((weights[:, None] @ each)[:, 0], np.float32)
