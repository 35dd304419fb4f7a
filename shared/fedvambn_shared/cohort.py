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
    """

    study: Study
    values: NDArray[np.float64]
    attended: NDArray[np.bool_]

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, patients: slice | NDArray[np.intp] | NDArray[np.bool_]) -> "Cohort":
        return Cohort(self.study, self.values[patients], self.attended[patients])
