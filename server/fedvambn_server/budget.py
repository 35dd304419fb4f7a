"""The rule that shares a budget among the stages, from public facts and the noisy size alone.

Its constants are checked on simulated studies by benchmarks/calibration.py.
"""

from dataclasses import dataclass

import numpy as np

from fedvambn_shared.study import Study

HEADCOUNT = 0.006
MOST_EFFECTS = 0.18
EFFECT_NOISE = 0.45  # aimed at, in standard errors of the real study
MOST_UNPOOLED_BLUR = 0.03
MOST_UNPOOLED = 300  # questions; more would not fit in a round


@dataclass(frozen=True)
class Shares:
    """Parts of the whole budget. The products get what the others leave."""

    gates: float
    marginals: float
    hivae: float
    gradient_rounds: int

    def marginal_rounds(self) -> list[float]:
        """The first rounds mostly find where the values lie, for the last to measure."""
        return [self.marginals * part for part in (0.16, 0.3, 0.54)]

    def product_rounds(self, effects: float) -> list[float]:
        left = 1 - HEADCOUNT - self.gates - self.marginals - self.hivae - effects
        return [left * part for part in (0.35, 0.3, 0.35)]


def shares_for(study: Study, noise: float, patients: float) -> Shares:
    # About the noise in one correlation, were the whole budget spent on those of all variables.
    blur = len(study.variables) * noise / patients
    # Gradients teach the HI-VAEs finer points than correlations, and pay only once those are sure.
    ample = float(np.interp(np.log10(blur + 1e-9), [-3.2, -2.3], [1, 0]))
    # Until then they are too noisy to go far, and more rounds would only divide them.
    return Shares(
        gates=0.02,
        marginals=0.33,
        hivae=0.015 + 0.2 * ample,
        gradient_rounds=3 + round(17 * ample),
    )


def effects_share(noise_in_errors: float) -> float:
    """`noise_in_errors` is an effect's noise, in standard errors, with the whole budget."""
    return float(np.clip((noise_in_errors / EFFECT_NOISE) ** 2, 0.02, MOST_EFFECTS))


def pools_visits(questions: int, noise: float, patients: float) -> bool:
    """Whether a variable's visits must share their correlations, for lack of budget."""
    return questions * noise / patients > MOST_UNPOOLED_BLUR or questions > MOST_UNPOOLED
