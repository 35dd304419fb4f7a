"""How often a gate shuts at each visit, from noisy readings of those rates.

Most gates never shut, and some always do, so the prior has a lump at each end. A gate's visits
share a rate, except for the odd visit that is unlike the others.
"""

from functools import cache

import numpy as np

from fedvambn_shared.likelihoods import Reals

_ANGLES = np.linspace(0, np.pi / 2, 241)
_RATES = np.sin(_ANGLES) ** 2
_STEPS = np.gradient(_RATES)


@cache
def _prior() -> tuple[Reals, Reals]:
    """The chance of each shared rate and spread, and of a visit's rate given those."""
    slab = _STEPS * (_RATES + 0.003) ** -0.7
    alone = 0.48 * slab / slab.sum()
    alone[[0, -1]] = 0.5, 0.02
    given = []
    for spread in (0.03, 0.08, 0.25):
        near = np.exp(-0.5 * (np.subtract.outer(_ANGLES, _ANGLES) / spread) ** 2)
        near[[0, -1]] = np.eye(len(_RATES))[[0, -1]]
        given.append(0.95 * near / near.sum(1, keepdims=True) + 0.05 * alone)
    return np.tile(alone, 3) / 3, np.vstack(given)


def gate_rates(readings: Reals, variances: Reals) -> tuple[Reals, Reals]:
    """Each visit's rate and its variance. A rate that is probably 0 is exactly so.

    One that may be just below 1 is left there, so that a rarely taken test keeps some values.
    """
    shared, given = _prior()
    readings = readings.clip(-3 * np.sqrt(variances), 1 + 3 * np.sqrt(variances))
    blur = variances[:, None] + (0.6 * _STEPS) ** 2
    fit = -0.5 * (readings[:, None] - _RATES) ** 2 / blur
    likelihood = np.exp(fit - fit.max(1, keepdims=True))
    evidence = np.log(likelihood @ given.T)
    others = evidence.sum(0) - evidence
    posterior = likelihood * ((shared * np.exp(others - others.max(1, keepdims=True))) @ given)
    posterior /= posterior.sum(1, keepdims=True)
    mean = posterior @ _RATES
    variance = np.maximum(posterior @ _RATES**2 - mean**2, 1e-10)
    return np.select([posterior[:, 0] > 0.5, mean > 1 - 5e-5], [0, 1], mean), variance
