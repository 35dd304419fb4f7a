"""Patients for any study, from its public ranges alone."""

import numpy as np

from fedvambn_shared.cohort import Cohort
from fedvambn_shared.study import Study


def made_up(
    study: Study, patients: int, rng: np.random.Generator, shape: float = 2, gaps: float = 0
) -> Cohort:
    """They attend every visit, and each value is drawn by itself.

    A `shape` above 1 favours the middle of each range, and one below 1 its ends. `gaps` is the
    share of missing values.
    """
    values = np.empty((patients, len(study.columns)))
    for position, column in enumerate(study.columns):
        low, high = column.variable.steps
        steps = np.rint(low + rng.beta(shape, shape, patients) * (high - low))
        values[:, position] = steps / 10**column.variable.decimals
    values[rng.random(values.shape) < gaps] = np.nan
    return Cohort(study, values, np.ones((patients, len(study.visits)), bool))
