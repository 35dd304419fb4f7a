"""A Bayesian Gaussian mixture on patients' codes.

It is fitted to draws of the codes, not to their means. Means gather in clumps where a variable
has few levels or where patients lack the same visits, and those clumps would pass for subtypes.
"""

import warnings
from collections.abc import Sequence
from functools import partial
from itertools import combinations

import numpy as np
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import BayesianGaussianMixture
from sklearn.utils.extmath import randomized_svd

from fedvambn_shared.likelihoods import Reals

MOST_DIMENSIONS = 20
PATIENTS_PER_DIMENSION = 25
MOST_FITTED = 6000  # draws of patients; the others are only assigned
STARTS = 12
STARTED_ON = 1500  # patients
PATIENCE = 2  # larger mixtures that are tried beyond the best so far
LEAST_APART = 2.6  # standard deviations; nearer centres are slices of one skewed group
# The least density between two centres, over that at the lesser. A small subtype beside a large
# one shows only as a level shoulder, while a group's own tail falls all the way.
VALLEY = 1.05
CHARGE = 2.0  # nats a parameter, twice that of AIC; BIC merges true subtypes
_BLUR = 0.12  # of a density between two centres, as a share of their distance


def principal(draws: Reals) -> Reals:
    """Draws by patients by the directions in which patients differ most."""
    dimensions = min(max(draws.shape[1] // PATIENTS_PER_DIMENSION, 2), MOST_DIMENSIONS)
    if draws.shape[2] > dimensions:
        means = draws.mean(0)
        draws = draws @ randomized_svd(means - means.mean(0), dimensions, random_state=0)[2].T
    return draws.astype(float)


def memberships(draws: Reals, counts: Sequence[int], seed: int) -> Reals:
    """Patients by subtypes, the largest first, from draws by patients by codes.

    Of the rising `counts`, it takes the best penalised likelihood whose subtypes stand apart.
    """
    draws = principal(draws)
    chosen = np.random.default_rng(seed).permutation(draws.shape[1])[:MOST_FITTED]
    sample = draws[: MOST_FITTED // len(chosen), chosen]
    best = _fit(sample, counts[0], seed)
    for size in counts[1:]:
        if size > best.n_components + PATIENCE:
            break
        best = min(best, _fit(sample, size, seed), key=partial(_cost, sample))
    shares = np.mean([best.predict_proba(draw) for draw in draws], axis=0)
    sizes = np.bincount(shares.argmax(1))
    shares = shares[:, np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]]
    return np.asarray(shares / shares.sum(1, keepdims=True))


def _fit(sample: Reals, count: int, seed: int) -> BayesianGaussianMixture:
    """The best of several starts on one draw goes on with all, which evens out their chance."""
    # One covariance for all costs few parameters, and discounts what varies within subtypes.
    mixture = BayesianGaussianMixture(
        n_components=count,
        covariance_type="tied",
        weight_concentration_prior_type="dirichlet_distribution",
        weight_concentration_prior=1.0,
        mean_precision_prior=0.1,
        tol=0.05,
        max_iter=200,
        n_init=STARTS if count > 1 else 1,
        random_state=seed % 2**32,
        warm_start=True,
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return mixture.fit(sample[0, :STARTED_ON]).fit(np.concatenate(sample))


def _stand_apart(points: Reals, mixture: BayesianGaussianMixture) -> bool:
    """Whether every two centres are far apart, and the density dips or levels off between them."""
    labels, whiten = mixture.predict(points), mixture.precisions_cholesky_
    for a, b in combinations(range(mixture.n_components), 2):
        line = (mixture.means_[b] - mixture.means_[a]) @ whiten
        if line @ line < LEAST_APART**2:
            return False
        own = points[np.isin(labels, (a, b))]
        along = (own - mixture.means_[a]) @ whiten @ line / (line @ line)
        density = np.exp(-(((along[:, None] - np.linspace(0, 1, 11)) / _BLUR) ** 2) / 2).sum(0)
        if density[3:8].min() >= VALLEY * min(density[:3].max(), density[8:].max()):
            return False
    return True


def _cost(sample: Reals, mixture: BayesianGaussianMixture) -> float:
    points = np.concatenate(sample)
    if not _stand_apart(points, mixture):
        return np.inf
    # The mixture's own score is a variational bound, which does not compare across sizes.
    spread = multivariate_normal(cov=mixture.covariances_, allow_singular=True)
    joint = np.array([spread.logpdf(points - mean) for mean in mixture.means_])
    fit = logsumexp(joint, 0, b=mixture.weights_[:, None]).sum() / len(sample)
    return float(CHARGE * mixture.n_components * (points.shape[1] + 1) - fit)
