"""Patients as arrays: real ones at a site, virtual ones anywhere."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedvambn_shared.study import Study


@dataclass(frozen=True)
class Cohort:
    """One row per patient, without ids.

    `values` has one column for each of `study.columns`: a number, a level's position, or NaN.
    `attended` has one column for each of `study.visits`, true where the patient has a row.

    In a study `by_rows`, `rows` holds an array for each patient: their rows, in order of time, by
    `study.row_names`. Their `values` are then those of the first row.
    """

    study: Study
    values: NDArray[np.float64]
    attended: NDArray[np.bool_]
    rows: NDArray[np.object_] | None = None

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, patients: slice | NDArray[np.intp] | NDArray[np.bool_]) -> "Cohort":
        rows = None if self.rows is None else self.rows[patients]
        return Cohort(self.study, self.values[patients], self.attended[patients], rows)

    def rows_of(self, patient: int) -> NDArray[np.float64]:
        """A patient without rows has their values as one."""
        rows = None if self.rows is None else self.rows[patient]
        return self.values[patient : patient + 1] if rows is None else rows

    def stacked(self) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
        """The inverse of `cohort_of_rows`."""
        if self.rows is None or not len(self):
            return np.arange(len(self)), self.values
        return np.arange(len(self)).repeat(list(map(len, self.rows))), np.vstack(list(self.rows))


def cohort_of_rows(study: Study, owners: NDArray[np.intp], rows: NDArray[np.float64]) -> Cohort:
    """`owners` gives each row's patient, in rising order."""
    firsts = np.flatnonzero(np.diff(owners, prepend=-1))
    own = np.fromiter(np.split(rows, firsts)[1:], object, len(firsts))
    return Cohort(study, rows[firsts, : len(study.columns)], np.zeros((len(firsts), 0), bool), own)
