"""The power of a trial of two arms, from the model's patients under each."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedvambn_server.uncertainty.outcomes import Outcome
from fedvambn_server.uncertainty.replica import SEED
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.inference.scenarios import Arms, Population
from fedvambn_shared.likelihoods import Cells, Reals

_PATIENTS = 30_000
_MOST_SCORES = 20_000_000
_LARGEST_TRIAL = 10**8


def under_both(population: Population, arms: Arms, outcome: Outcome) -> tuple[Cells, Reals]:
    """The same patients once in each of two arms, and their sides."""
    questions = population.generator.questions
    n = min(_PATIENTS, max(_MOST_SCORES // len(questions), 3000))
    chunks: Sequence[Sequence[Cells]] = [
        list(map(questions.layout.encode, chunk)) for chunk in population.draw(n, SEED, arms)
    ]
    cells = np.hstack([chunk[side] for side in (0, 1) for chunk in chunks])
    sides = np.repeat([1.0, -1.0], n) * outcome.seen(cells)
    if min((sides == 1).sum(), (sides == -1).sum()) < 10:
        raise FedvambnError(
            f"Next to none of these patients have a value of {outcome.label}. Name another outcome."
        )
    return cells, sides


@dataclass(frozen=True)
class Design:
    """A two-sided test of equal arms: Welch's, or that of a Cox model."""

    effect: float  # a difference, or a log hazard ratio
    spread: float  # the estimate's standard error, times the root of the number of patients
    analysed: float  # the share of the patients who have the outcome

    @classmethod
    def of(cls, population: Population, arms: Arms, outcome: Outcome) -> "Design":
        cells, sides = under_both(population, arms, outcome)
        found = outcome.compared(cells, sides)
        return cls(found.value, float(found.influence.std()) + 1e-300, float(np.abs(sides).mean()))

    def power(self, patients: int, alpha: float) -> float:
        from scipy.stats import nct, t  # slow to import

        freedom = max(patients * self.analysed - 2, 1)
        signal = min(abs(self.effect) * np.sqrt(patients) / self.spread, 1e3)
        bar = t.isf(alpha / 2, freedom)
        return float(nct.sf(bar, freedom, signal) + nct.sf(bar, freedom, -signal))

    def patients_for(self, power: float, alpha: float) -> int | None:
        """The smallest even number that has this power, if any trial has."""
        sizes = range(4, _LARGEST_TRIAL, 2)
        at = bisect_left(sizes, power, key=lambda size: self.power(size, alpha))
        return sizes[at] if at < len(sizes) else None
