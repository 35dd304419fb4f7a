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
    telling = likelihood[variances < 1]
    for _ in range(25):
        counts = weights * (telling.T @ (1 / (telling @ weights)))
        weights = (counts + 8 * _USUAL) / (len(telling) + 8)
    chance = likelihood * weights / (likelihood @ weights)[:, None]
    gain = priors / totals
    move = (chance * gain * gaps).sum(1)
    variance = (chance * (gain * variances[:, None] + (gain * gaps - move[:, None]) ** 2)).sum(1)
    return centre + move, variance


def shrink_matrix(readings: Reals, variances: Reals, kin: Reals) -> tuple[Reals, Reals]:
    """A correlation matrix off its diagonal, and its variances.

    Most correlations are what the other variables imply, as in a sparse network. So each is shrunk
    towards the value at which its partial correlation would vanish. `kin` is 1 for the pairs that
    are expected to be related directly.
    """
    upper, identity = np.triu_indices(len(readings), 1), np.eye(len(readings))
    readings, variances = readings[upper], variances[upper]
    spread, trust = np.where(kin[upper] > 0, 0.15, 0.06), 1 / (variances + 0.05**2)

    def filled(values: Reals) -> Reals:
        matrix = np.zeros_like(identity)
        matrix[upper] = values
        return matrix + matrix.T

    mean, variance = shrink(readings, variances, 0, spread)
    for _ in range(3):
        sizes, directions = np.linalg.eigh(filled(mean) + identity)
        sizes = sizes.clip(0.02) + 0.3  # the ridge keeps noise from being passed on
        inverse = (directions / sizes) @ directions.T
        minor = np.outer(np.diag(inverse), np.diag(inverse)) - inverse**2 + identity
        implied = ((directions * sizes) @ directions.T + inverse / minor)[upper]
        implied *= np.clip(trust @ (implied * readings) / (trust @ implied**2 + 1e-9), 0, 1.3)
        again, variance = shrink(readings, variances, implied, np.hypot(0.6 * spread, implied / 2))
        mean = (mean + again) / 2
    return filled(mean), filled(variance)
