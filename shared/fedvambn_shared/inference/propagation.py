"""Expectation propagation (Minka 2001) for normal scores that are known to lie in intervals.

Each interval is replaced with the noisy reading that has the same effect, after which all is
Gaussian. New noises cost a case a factorisation, and new readings only two products with the
factor. So readings are settled in every sweep, and noises only where they have gone stale.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import get_lapack_funcs

from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.inference.intervals import moments
from fedvambn_shared.likelihoods import Reals
from fedvambn_shared.network import Array

MOST_SWEEPS = 30
SWEEPS_PER_FACTOR = 3
SETTLED = 0.003  # the largest move of a score's mean
STALE = 0.05  # the error in a score's posterior precision, as a share of it
# Factors are in single precision, which these limits on a reading's noise keep sound.
_SILENT = 1e4  # times the score's variance given the others
_SHARP = 1e-4  # times its variance given nothing


class Propagation:
    """Arrays are cases by their bounded questions, `asked`. Where not `known`, they only pad.

    Scores have mean zero and `covariance`. `pull` is what the covariance multiplies to give their
    posterior mean. `whiten` is each case's inverse Cholesky factor of its readings' covariance,
    and `weight` the diagonal of that covariance's inverse.
    """

    def __init__(
        self, covariance: Array, asked: Array, known: NDArray[np.bool_], low: Reals, high: Reals
    ) -> None:
        self._covariance, self._asked, self._known = covariance, asked, known
        self._low, self._high = low, high
        self._prior = np.where(known, covariance.diagonal()[asked], 1.0)
        # Each score's mean and variance given all intervals but its own.
        self._others, self._doubt = np.zeros(asked.shape), self._prior.copy()
        self.noise, self.weight = np.ones(asked.shape), np.ones(asked.shape)
        self.readings, self.pull = np.zeros(asked.shape), np.zeros(asked.shape)
        self._own = [(case, slice(count)) for case, count in enumerate(known.sum(1).tolist())]
        self.whiten: list[Array] = [np.empty(0)] * len(asked)
        moving = np.arange(len(asked))
        for sweep in range(MOST_SWEEPS):
            if not len(moving := self._sweep(moving, sweep)):
                break

    def log_probability(self) -> Reals:
        """For each case, that of lying within all of its intervals."""
        alone = self._within(slice(None))[0] - np.log(self.weight) / 2
        fits = alone + self.pull * (self.pull / self.weight - self.readings) / 2
        volumes = [np.log(each.diagonal(), dtype=float).sum() for each in self.whiten]
        return np.asarray((fits * self._known).sum(1) + volumes)

    def solve(self, values: Reals) -> Reals:
        """Cases by questions by columns, times the inverse of the readings' covariance."""
        solved = np.zeros_like(values)
        for own, whiten in zip(self._own, self.whiten, strict=True):
            solved[own] = whiten.T @ (whiten @ values[own].astype(np.float32))
        return solved

    def variances(self) -> Reals:
        """Cases by all questions, bounded or not."""
        prior, bounded = self._covariance.diagonal(), 1 / (1 / self._doubt + 1 / self.noise)
        found = np.tile(prior.astype(float), (len(self._own), 1))
        for variances, own, whiten in zip(found, self._own, self.whiten, strict=True):
            asked, free = self._asked[own], np.ones(len(prior), bool)
            free[asked], variances[asked] = False, bounded[own]
            told = whiten @ self._covariance.take(asked, 0).compress(free, 1)
            variances[free] -= np.einsum("ij,ij->j", told, told)
        return np.asarray(found.clip(1e-12))

    def _sweep(self, cases: Array, sweep: int) -> Array:
        """Moves these cases' readings, and returns those that have not settled."""
        _, mean, variance = self._within(cases)
        others, doubt, known = self._others[cases], self._doubt[cases], self._known[cases]
        precision, readings = 1 / self.noise[cases], self.readings[cases]
        wanted = np.maximum(1 / variance - 1 / doubt, 1 / (_SILENT * doubt))
        wanted = np.minimum(wanted, 1 / (_SHARP * self._prior[cases]))
        now = (others / doubt + readings * precision) / (1 / doubt + precision)
        stale = (np.abs(wanted - precision) * known > STALE * (1 / doubt + wanted)).any(1)
        moving = stale | (np.abs(mean - now) * known > SETTLED).any(1) | (sweep == 0)
        renewed = (stale | (sweep == 0)) & (sweep % SWEEPS_PER_FACTOR == 0)
        # A case that is still on the move after a dozen sweeps is swinging, and needs damping.
        leap, pace = (1.0, 1.0) if sweep == 0 else (1.0, 0.75) if sweep < 12 else (0.6, 0.4)
        precision[renewed] += leap * (wanted - precision)[renewed]
        mean = now + pace * (mean - now)
        self.noise[cases] = 1 / precision
        readings = (mean + (mean - others) / (doubt * precision)) * known
        self.readings[cases[moving]] = readings[moving]
        for case in cases[renewed]:
            self._factor(case)
        self._listen(cases[moving])
        return np.asarray(cases[moving])

    def _factor(self, case: int) -> None:
        own = self._own[case]
        self.whiten[case] = whiten = whitener(self._covariance, self._asked[own], self.noise[own])
        self.weight[own] = np.einsum("ij,ij->j", whiten, whiten)

    def _listen(self, cases: Array) -> None:
        """Works out what each score's fellow readings say of it."""
        for case in cases:
            own, whiten = self._own[case], self.whiten[case]
            self.pull[own] = whiten @ self.readings[own].astype(np.float32) @ whiten
        self._others[cases] = self.readings[cases] - self.pull[cases] / self.weight[cases]
        doubt = (1 / self.weight[cases] - self.noise[cases]).clip(1e-6)
        self._doubt[cases] = np.where(self._known[cases], doubt, 1)

    def _within(self, cases: Array | slice) -> tuple[Reals, Reals, Reals]:
        centre, variance = self._others[cases], self._doubt[cases]
        spread = np.sqrt(variance)
        log_mass, mean, share = moments(
            (self._low[cases] - centre) / spread, (self._high[cases] - centre) / spread
        )
        return log_mass, centre + spread * mean, variance * share


def whitener(covariance: Array, asked: Array, noise: Reals | float) -> Array:
    """The inverse Cholesky factor of these questions' covariance plus their noise."""
    matrix = covariance.take(asked, 0).take(asked, 1)
    if not len(asked):
        return matrix
    matrix.flat[:: len(asked) + 1] += noise
    factor, invert = get_lapack_funcs(["potrf", "trtri"], (matrix,))  # type: ignore[misc]
    root, failed = factor(matrix.T, overwrite_a=True)
    if failed:
        raise FedvambnError(
            "Some of this model's variables dictate each other so strictly that it can only be "
            "sampled as it is. Get one that `fedvambn fit` wrote."
        )
    # NumPy has no triangular inverse, and its general one takes several times as long.
    return np.asarray(invert(root, overwrite_c=True)[0].T)
