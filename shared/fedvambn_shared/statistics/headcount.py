"""How many patients there are."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from fedvambn_shared.cohort import Cohort
from fedvambn_shared.statistics.base import BaseStatistic, encoding_work
from fedvambn_shared.study import Study


class Headcount(BaseStatistic):
    kind: Literal["headcount"] = "headcount"

    def size(self, study: Study) -> int:
        return 1

    def work(self, study: Study) -> int:
        return encoding_work(study)

    def vectors(self, cohort: Cohort) -> NDArray[np.float32]:
        return np.ones((len(cohort), 1), np.float32)
