"""The one routine that conditions a model on what is known of patients.

To know a cell is to know that some normal scores lie in intervals. Expectation propagation (Minka
2001) replaces each interval with the noisy reading that has the same effect, after which all is
Gaussian. Draws start from there, and Gibbs sweeps give them the intervals' own shape.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.linalg.lapack import dpotrf, dtrtri
from scipy.special import ndtr

from fedvambn_shared.cohort import Cohort
from fedvambn_shared.inference.intervals import FAR, moments, quantile
from fedvambn_shared.inference.latent import REACH, Latent, latent_of
from fedvambn_shared.likelihoods import MISSING, Cells, Reals
from fedvambn_shared.model.generator import Generator

Positions = NDArray[np.intp]

CHUNK_VALUES = 2_000_000
MOST_SWEEPS = 10
GIBBS_SWEEPS = 4
_SETTLED = 0.01
_SILENT = 1e6  # the variance of a reading that says nothing


def condition(
    generator: Generator,
    cohort: Cohort,
    gaps: bool = False,
    present: Sequence[int] = (),
    reach: float = REACH,
) -> Iterator[tuple[Cohort, "Posterior"]]:
    """Each chunk of a cohort in turn, with what the model makes of its blanks.

    By default a blank is only unknown. With `gaps`, the blanks and missed visits are evidence too,
    which suits whole records from the model's own study. The columns in `present` are taken to
    have been measured, as they were for the patients from whom the model learned them.
    """
    latent = latent_of(generator)
    fields, size = latent.layout.fields, len(latent.questions)
    arms = [field.columns[0] for field in fields if field.discrete]
    ways = len(latent.chances) if np.isnan(cohort.values[:, arms]).any() else 1
    step = max(CHUNK_VALUES // (ways * size * max(size, 40)), 1)
    for start in range(0, len(cohort), step):
        part = cohort[start : start + step]
        cells = latent.layout.encode(part)
        if not gaps:
            _keep_values(latent, cells, present)
        yield part, Posterior.of_cells(latent, cells, reach)


def _keep_values(latent: Latent, cells: Cells, present: Sequence[int]) -> None:
    """Forget all of the gates, except that those above a value were open."""
    fields = latent.layout.fields
    reached = np.zeros(cells.shape, bool)
    reached[[latent.layout.column_fields[column] for column in present]] = True
    for f, field in reversed(list(enumerate(fields))):
        if field.kind == "value":
            reached[f] |= cells[f] != MISSING
        else:
            cells[f] = np.where(reached[f], 0, MISSING)
        if field.gate is not None:
            reached[field.gate] |= reached[f]


class Posterior:
    """Each patient is a mixture of *cases*: boxes of scores, each within one combination of arms.

    `low` and `high` are boxes by questions. `owners` gives each box's patient, in rising order.
    """

    def __init__(self, latent: Latent, low: Reals, high: Reals, owners: Positions) -> None:
        self.latent, arm = latent, latent.discrete
        answers = latent.means[:, arm]
        fits = (low[:, None, arm] < answers) & (answers <= high[:, None, arm])
        box, self._arms = np.nonzero(fits.all(2))
        self._owners = owners[box]
        self._firsts = np.flatnonzero(np.diff(self._owners, prepend=-1))
        # The bounded questions come first, and the others pad the cases to one length.
        known = ((low > -FAR) | (high < FAR))[box] & ~arm
        self._asked = np.argsort(~known, axis=1, kind="stable")[:, : max(known.sum(1).max(), 1)]
        self._known = np.take_along_axis(known, self._asked, 1)
        centre = latent.means[self._arms[:, None], self._asked]
        self._low = np.where(self._known, low[box[:, None], self._asked] - centre, -FAR)
        self._high = np.where(self._known, high[box[:, None], self._asked] - centre, FAR)
        self._prior = latent.covariance[self._asked[:, :, None], self._asked[:, None]]
        self._prior *= self._known[:, :, None] & self._known[:, None]
        np.einsum("cii->ci", self._prior)[~self._known] = 1

        fit = self._propagate() + np.log(latent.chances[self._arms] + 1e-300)
        #: For each patient, the log of the probability of what is known.
        self.log_probability: Reals = np.logaddexp.reduceat(fit, self._firsts)
        self._weights = np.exp(fit - self.log_probability[self._owners])

    @classmethod
    def of_cells(cls, latent: Latent, cells: Cells, reach: float = REACH) -> Self:
        """`cells` is fields by patients, and MISSING where nothing is known."""
        pairs = [latent.bounds(q, cells[x.field], reach) for q, x in enumerate(latent.questions)]
        low, high = np.array(pairs).transpose(1, 2, 0)
        return cls(latent, low, high, np.arange(len(low)))

    def __len__(self) -> int:
        return len(self._firsts)

    def means(self) -> Reals:
        """Patients by questions: the mean of each score."""
        return self._mixed(self._means)

    def variances(self, questions: Sequence[int]) -> Reals:
        """Patients by these questions."""
        second = self._mixed(self._variances(questions) + self._means[:, questions] ** 2)
        return np.asarray((second - self.means()[:, questions] ** 2).clip(0))

    def codes(self) -> Reals:
        """Patients by questions: the means of the network's nodes, free of the decoders' noise."""
        return self._mixed(self._means - self._scattered(self._pull) * self.latent.blur**2)

    def probabilities(self, column: int) -> Reals:
        """Patients by cells, for one of the study's columns. Meant for patients who lack it.

        The questions of a variable with unordered levels are taken as independent here.
        """
        latent, field = self.latent, self.latent.layout.column_fields[column]
        asked = latent.questions.of_field[field]
        found = np.ones((len(self._arms), latent.layout.fields[field].likelihood.size))
        for q, spread in zip(asked, np.sqrt(self._variances(asked)).T, strict=True):
            below = ndtr((latent.cuts[q] - self._means[:, [q]]) / spread[:, None])
            shares, answers = np.diff(below, prepend=0, append=1), latent.questions[q].answers
            found *= np.where(answers == MISSING, 1, shares[:, answers])
        return self._mixed(found)

    def surprise(self) -> tuple[Reals, Reals]:
        """The squared distance of what is known from the model's centre, and its usual value."""
        distance = np.einsum("ci,cij,cj->c", self._pull, self._prior, self._pull)
        usual = self._known * (1 - self._noise * (self._whiten**2).sum(1))
        return self._mixed(distance[:, None])[:, 0], self._mixed(usual).sum(1)

    def scores(self, rng: np.random.Generator, draws: int = 1) -> Reals:
        """Questions by patients by independent draws."""
        latent, cases = self.latent, len(self._arms)
        free = latent.wander(cases * draws, rng).reshape(-1, cases, draws)
        start = free[self._asked, np.arange(cases)[:, None]] * self._known[..., None]
        blurred = start + np.sqrt(self._noise)[..., None] * rng.standard_normal(start.shape)
        solved = self._whiten.mT @ (self._whiten @ (self._readings[..., None] - blurred))
        inside = self._gibbs(start + self._prior @ solved, rng)
        pull = self._scattered(self._precision @ (inside - start)).transpose(1, 0, 2)
        used = np.unique(self._asked)
        free += np.tensordot(latent.covariance[:, used], pull[used], 1)
        free += latent.means[self._arms].T[..., None]
        chosen = self._choose(rng, draws)
        return np.asarray(free[:, chosen, np.arange(draws)])

    def fill(self, cohort: Cohort, rng: np.random.Generator) -> Cohort:
        """These patients with one draw for each blank, at every visit. Known values stay."""
        drawn = self.latent.layout.decode(self.latent.cells(self.scores(rng)[..., 0], False), rng)
        values = np.where(np.isnan(cohort.values), drawn.values, cohort.values)
        return Cohort(cohort.study, values, cohort.attended)

    def _choose(self, rng: np.random.Generator, draws: int) -> Positions:
        """Patients by draws: a case of each, by its weight."""
        points = np.arange(len(self))[:, None] + rng.random((len(self), draws))
        lasts = np.r_[self._firsts[1:], len(self._arms)] - 1
        chosen = np.searchsorted(np.cumsum(self._weights), points)
        return np.asarray(chosen.clip(self._firsts[:, None], lasts[:, None]))

    def _propagate(self) -> Reals:
        """Settle each interval's reading and its noise. Returns each case's log probability."""
        others, doubt = np.zeros_like(self._low), np.einsum("cii->ci", self._prior)
        precision, self._whiten = np.zeros_like(doubt), np.zeros_like(self._prior)
        moving, settled = np.ones(len(doubt), bool), np.full_like(doubt, np.inf)
        self._noise, self._readings = np.ones_like(doubt), np.zeros_like(doubt)
        for sweep in range(MOST_SWEEPS):
            # `others` and `doubt` are each score's mean and variance given all other intervals.
            _, mean, variance = self._within(others, doubt)
            wanted = (1 / variance - 1 / doubt).clip(1 / _SILENT)
            pace = 0.75 if sweep else 1.0
            pulled = (1 - pace) * precision * self._readings
            pulled += pace * (wanted * mean + (mean - others) / doubt)
            precision[moving] += pace * (wanted - precision)[moving]
            self._noise, self._readings[moving] = 1 / precision, (pulled / precision)[moving]
            self._whiten[moving] = _whiteners(self._prior[moving], self._noise[moving])
            weight = np.einsum("cij,cij->cj", self._whiten, self._whiten)
            white = self._whiten @ self._readings[..., None]
            self._pull = (self._whiten.mT @ white)[..., 0]
            others, doubt = self._readings - self._pull / weight, 1 / weight - self._noise
            doubt = doubt.clip(1e-8)
            moving &= (np.abs(mean - settled) > _SETTLED).any(1)
            settled = mean
            if not moving.any():
                break
        alone = self._within(others, doubt)[0] + (self._pull**2 / weight - np.log(weight)) / 2
        together = np.log(np.einsum("cii->ci", self._whiten)) - white[..., 0] ** 2 / 2
        return np.asarray(((alone + together) * self._known).sum(1))

    def _within(self, centre: Reals, variance: Reals) -> tuple[Reals, Reals, Reals]:
        spread = np.sqrt(variance)
        log_mass, mean, share = moments(
            (self._low - centre) / spread, (self._high - centre) / spread
        )
        return log_mass, centre + spread * mean, variance * share

    def _gibbs(self, scores: Reals, rng: np.random.Generator) -> Reals:
        """Cases by bounded questions by draws."""
        low, high = self._low[..., None], self._high[..., None]
        scores, precision = scores.clip(low, high), self._precision
        spreads = np.einsum("cii->ci", precision)[..., None] ** -0.5
        # A narrow interval leaves a score nowhere to go.
        wide = np.flatnonzero(((high - low > 0.05 * spreads)[..., 0] & self._known).any(0))
        for at in np.tile(wide, GIBBS_SWEEPS):
            spread = spreads[:, at]
            centre = scores[:, at] - (precision[:, at, None] @ scores)[:, 0] * spread**2
            ends = (low[:, at] - centre) / spread, (high[:, at] - centre) / spread
            scores[:, at] = centre + spread * quantile(*ends, rng.random(centre.shape))
        return np.asarray(scores)

    @cached_property
    def _precision(self) -> Reals:
        whiten = _whiteners(self._prior.copy(), np.full_like(self._noise, 1e-10))
        return np.asarray(whiten.mT @ whiten)

    @cached_property
    def _means(self) -> Reals:
        moved = self._scattered(self._pull) @ self.latent.covariance
        return np.asarray(self.latent.means[self._arms] + moved)

    def _variances(self, questions: Sequence[int]) -> Reals:
        columns = self.latent.covariance[:, questions]
        told = self._whiten @ (columns[self._asked] * self._known[..., None])
        return np.asarray((columns[questions].diagonal() - (told**2).sum(1)).clip(1e-12))

    def _scattered(self, values: Reals) -> Reals:
        """From the bounded questions to all, along the second axis."""
        whole = np.zeros((len(values), len(self.latent.questions), *values.shape[2:]))
        whole[np.nonzero(self._known)[0], self._asked[self._known]] = values[self._known]
        return whole

    def _mixed(self, values: Reals) -> Reals:
        return np.asarray(np.add.reduceat(values * self._weights[:, None], self._firsts))


def _whiteners(covariances: Reals, noise: Reals) -> Reals:
    """The inverse Cholesky factor of each covariance plus its noise, written in its place."""
    np.einsum("cii->ci", covariances)[:] += noise
    for matrix in covariances:
        # NumPy has no triangular inverse, and its general one takes several times as long.
        matrix[:] = dtrtri(dpotrf(matrix.T, overwrite_a=True)[0], overwrite_c=True)[0].T
    return covariances
