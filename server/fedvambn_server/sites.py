"""All that the estimators know of the sites: they answer with noisy sums."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from fedvambn_shared.statistics import Statistic


class Sites(Protocol):
    @property
    def noise(self) -> float:
        """The noise's standard deviation in a sum with clip 1 that took the whole budget.

        With a share of the budget and another clip it is `noise * clip / sqrt(share)`.
        It is 0 without privacy.
        """

    def ask(
        self, stage: str, statistic: Statistic, share: float, clip: float
    ) -> NDArray[np.float64]:
        """The noisy sum of all patients' clipped vectors. A run's shares add up to at most 1."""
