"""Empirical Bayes: noisy readings of many small correlations and a few large ones."""

import numpy as np

from fedvambn_shared.likelihoods import Reals

_SCALES = np.array([0.12, 0.35, 0.8, 1.8, 4.5])
_USUAL = np.array([0.2, 0.3, 0.3, 0.15, 0.05])


def shrink(
    readings: Reals, variances: Reals, centre: Reals | float, spread: Reals | float
) -> tuple[Reals, Reals]:
    """Posterior means and variances under a mixture of normals about `centre`.

    The components are multiples of `spread`, and the readings choose their weights.
    """
    priors = (np.broadcast_to(spread, readings.shape)[:, None] * _SCALES) ** 2
    totals, gaps = priors + variances[:, None], (readings - centre)[:, None]
    fit = -0.5 * (gaps**2 / totals + np.log(totals))
    likelihood, weights = np.exp(fit - fit.max(1, keepdims=True)), _USUAL
    for _ in range(25):
        counts = weights * (likelihood.T @ (1 / (likelihood @ weights)))
        weights = (counts + 8 * _USUAL) / (len(readings) + 8)
    chance = likelihood * weights / (likelihood @ weights)[:, None]
    gain = priors / totals
    move = (chance * gain * gaps).sum(1)
    variance = (chance * (gain * variances[:, None] + (gain * gaps - move[:, None]) ** 2)).sum(1)
    return centre + move, variance


def shrink_matrix(readings: Reals, variances: Reals, kin: Reals) -> tuple[Reals, Reals]:
    """A correlation matrix and its variances. `kin` is 1 for pairs expected to be related."""
    upper = np.triu_indices(len(readings), 1)

    def filled(values: Reals) -> Reals:
        matrix = np.zeros_like(readings)
        matrix[upper] = values
        return matrix + matrix.T

    spread = np.where(kin > 0, 0.15, 0.06)
    mean, variance = map(filled, shrink(readings[upper], variances[upper], 0, spread[upper]))
    return mean, variance
