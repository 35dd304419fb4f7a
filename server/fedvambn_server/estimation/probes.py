"""The functions of one variable or gate that a marginal round could measure, and their worth.

A number is probed with cosines of its quantile under the estimate so far. For the error of a
distribution function, these need less than half the budget of a histogram.
"""

from dataclasses import dataclass, fields

import numpy as np

from fedvambn_server.estimation.density import first_guess, heaps, pile_cells, waves
from fedvambn_shared.likelihoods import Likelihood, Number, Reals

MOST_WAVES = 40
FEW_CELLS = 12  # up to here, a number is counted cell by cell
PERSISTENCE = 0.6  # the correlation that is expected between a variable's visits
NUMBER_WORTH = 3.0  # a distribution function's largest error is well above its typical one
RARE = 0.03  # a rare answer is cheap on average, but large for the patient who gives it


@dataclass(frozen=True)
class Probes:
    """Probe i sums tables[i][cell] over a patient's visits, with weights[i]."""

    weights: Reals
    tables: Reals
    importance: Reals
    variance: Reals  # of the quantity, before this round
    cost: Reals
    counted: Reals  # the cell whose pooled share it measures alone, or -1

    def __getitem__(self, chosen: np.typing.NDArray[np.bool_]) -> "Probes":
        return Probes(*(getattr(self, field.name)[chosen] for field in fields(self)))

    @staticmethod
    def join(parts: list["Probes"]) -> "Probes":
        names = [field.name for field in fields(Probes)]
        return Probes(*(np.concatenate([getattr(p, name) for p in parts]) for name in names))


def gate_probes(rates: Reals, variances: Reals, reach: Reals, hidden: Reals) -> Probes:
    """One probe for each visit. `hidden` counts the columns that the gate hides there."""
    reach = np.maximum(reach, 0.02)
    likely = rates.clip(np.sqrt(variances) / 2, 1 - np.sqrt(variances) / 2)
    return Probes(
        np.diag(1 / reach),
        np.c_[-rates, 1 - rates],
        0.35 * hidden * reach**2,
        variances,
        (likely * (1 - likely) + RARE) / reach,
        np.full(len(rates), -1.0),
    )


def value_probes(likelihood: Likelihood, shares: Reals, reach: Reals) -> Probes:
    """Probes of the distribution pooled over visits, and of how the visits differ from it."""
    tables, importance, variance, counted = _functions(likelihood, shares)
    tables = tables - (tables @ shares)[:, None]
    cost = np.maximum(tables**2 @ shares, 1e-4) + RARE * (np.ptp(tables, axis=1) <= 1.0001)
    reach = np.maximum(reach, 0.02)
    both = np.minimum.outer(reach, reach) * (PERSISTENCE + (1 - PERSISTENCE) * np.eye(len(reach)))
    parts = []
    for degree, weights in enumerate(_time_contrasts(reach)):
        take = slice(None) if degree == 0 else slice(16)
        differ = 1 if degree == 0 else 0.2 / degree**1.5
        parts.append(
            Probes(
                np.tile(weights, (len(tables[take]), 1)),
                tables[take],
                importance[take] * len(reach),
                variance[take] * differ,
                cost[take] * (weights @ both @ weights),
                counted[take] if degree == 0 else np.full(len(counted[take]), -1.0),
            )
        )
    return Probes.join(parts)


def _time_contrasts(reach: Reals) -> Reals:
    """Weights for the mean over visits, the trend, the bend and so on."""
    share = reach / reach.sum()
    cosines = np.cos(
        np.outer(np.arange(len(reach)) + 0.5, np.arange(len(reach))) * np.pi / len(reach)
    )
    basis, triangle = np.linalg.qr(cosines * np.sqrt(share)[:, None])
    return np.asarray((basis * np.sign(np.diag(triangle))).T / np.sqrt(share) / reach.sum())


def _functions(likelihood: Likelihood, shares: Reals) -> tuple[Reals, Reals, Reals, Reals]:
    """Tables over cells, with their importance, prior variance and counted cell."""
    size = likelihood.size
    if not isinstance(likelihood, Number) or size <= FEW_CELLS:
        cells = np.arange(size if size > 2 else 1)
        worth = np.full(len(cells), 1.0 if size <= 2 else 0.45)
        return (
            np.eye(size)[cells],
            worth,
            (shares[cells].clip(0.05, 0.3) / 1.5) ** 2,
            cells.astype(float),
        )
    # A tenth stays spread over the range, so that values in unexpected places are still seen.
    blended = 0.93 * shares + 0.07 * first_guess(likelihood)
    turns = np.arange(1, min(MOST_WAVES, size - 1) + 1)
    cosines = waves(blended, len(turns))
    strength = np.minimum(cosines**2 @ blended, 1)  # low where a few cells hold most values
    piles, round_numbers = pile_cells(likelihood), heaps(likelihood)
    between_heaps = np.array([10, 5, 2])[: len(round_numbers)] * (shares @ shares)
    return (
        np.vstack([cosines, np.eye(size)[piles], round_numbers]),
        NUMBER_WORTH
        * np.r_[
            strength / (np.pi * turns) ** 2,
            0.02 + 0.3 * shares[piles].clip(0, 0.3),
            between_heaps.clip(0, 0.5) ** 2 / 4,
        ],
        np.r_[
            (0.35 / turns**0.8) ** 2, np.full(len(piles), 0.02), np.full(len(round_numbers), 0.04)
        ],
        np.r_[np.full(len(turns), -1), piles, np.full(len(round_numbers), -1)] * 1.0,
    )
