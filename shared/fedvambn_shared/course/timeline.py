"""A patient's irregular visits as one normal distribution, for the routine that conditions."""

from collections.abc import Iterator
from itertools import product

import numpy as np
from scipy.special import chdtri, softmax

from fedvambn_shared.cohort import Cohort
from fedvambn_shared.course.process import Course, Positions
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.inference.guesses import Distribution
from fedvambn_shared.inference.intervals import moments
from fedvambn_shared.inference.latent import MOST_QUESTIONS, REACH, Latent, Part
from fedvambn_shared.inference.posterior import Posterior
from fedvambn_shared.inference.transfer import UNUSUAL
from fedvambn_shared.likelihoods import MISSING, Reals
from fedvambn_shared.statistics.rows import as_patients

_SHARP = 0.02  # a score known to within this variance counts as measured
_LEAST_NEW = 3e-3  # variance in each row; rows that defy a stiffer process keep it from settling
_MOST_WEIGHED = 48  # rows; so many settle two factors
_LOG_SCALES = np.array(list(product(np.linspace(-3, 1.5, 10), repeat=2)))  # smooth, new
_LOG_PRIOR = -2.5 * np.log1p((_LOG_SCALES / 0.4) ** 2 / 4).sum(1)  # Student's t, with 4 degrees


class Unrolled(Latent):
    """The once-only questions, then the repeated values' questions on each day in turn.

    `places` is days by the model's questions: where each stands here, or -1. `low` and `high`,
    laid out alike, bound the patient's scores.
    """

    def __init__(self, course: Course, days: Reals, low: Reals, high: Reals) -> None:
        latent, still = course.latent, course.still
        fields = [latent.layout.fields[latent.questions[q].field] for q in course.moving]
        valued = np.array([field.kind == "value" for field in fields])
        moving, roots = course.moving[valued], course.roots[:, valued]
        self.sources = np.r_[still, np.tile(moving, len(days))]
        if len(self.sources) > MOST_QUESTIONS:
            raise FedvambnError(
                f"A patient's {len(days):,} rows make {len(self.sources):,} dimensions, and "
                f"conditioning takes {MOST_QUESTIONS:,} at most. Give fewer rows at a time."
            )
        self.places = np.full((len(days), len(latent.questions)), -1)
        self.places[:, still] = np.arange(len(still))
        self.places[:, moving] = np.arange(len(still), len(self.sources)).reshape(len(days), -1)
        self.questions = self.sources  # only its length is read
        self.discrete, self.chances = latent.discrete[self.sources], latent.chances

        intercepts, slopes, _ = course.regression
        later, slopes = slice(len(still), None), slopes[self.sources]
        self.means = intercepts[self.sources] + latent.means[:, still] @ slopes.T
        drift, kernels = course.drift(days)[..., valued], course.kernels(days)
        self.means[:, later] += drift.reshape(len(self.means), -1)
        self.covariance = slopes @ latent.covariance[np.ix_(still, still)] @ slopes.T
        _, scores, blurs = moments(low[:, moving], high[:, moving])
        scores = scores - np.tensordot(self.chances, drift, 1)
        for q, sizes in enumerate((roots**2).sum(2).T):
            roots[1:, q] *= _own_scales(kernels, sizes, scores[:, q], blurs[:, q])[:, None]
        carried = roots @ roots.mT
        carried[-1] += _LEAST_NEW * np.eye(len(moving))
        over_time = np.tensordot(kernels, carried, (0, 0))
        self.covariance[later, later] += over_time.swapaxes(1, 2).reshape(
            len(days) * len(moving), -1
        )
        self.parts = [Part.of(self.covariance, np.arange(len(self.sources)))]

    def wander(self, n: int, rng: np.random.Generator) -> Reals:
        values, vectors = np.linalg.eigh(self.covariance)
        return np.asarray(vectors * np.sqrt(values.clip(0)) @ rng.standard_normal((len(values), n)))


def _own_scales(kernels: Reals, sizes: Reals, scores: Reals, blurs: Reals) -> Reals:
    """Factors for one question's kernels but the lasting one, from the patient's own rows.

    Some patients are steadier than others, and under privacy noise the kernel is itself a guess.
    So the smooth part and the new part each get the posterior mean of a log-normal factor.
    """
    sharp = np.flatnonzero(blurs < _SHARP)
    if len(sharp) < 3:
        return np.ones(len(sizes) - 1)
    sharp = sharp[-_MOST_WEIGHED:]
    parts = kernels[:, sharp[:, None], sharp] * sizes[:, None, None]
    fixed = 1 + np.diag(blurs[sharp] + 1e-6)  # the patient's level is left free
    varied = np.tensordot(np.exp(2 * _LOG_SCALES), [parts[1:-1].sum(0), parts[-1]], 1)
    root = np.linalg.cholesky(fixed + varied)
    white = np.linalg.solve(root, scores[sharp, None])[..., 0]
    fit = -(white**2 / 2 + np.log(np.einsum("cii->ci", root))).sum(1)
    smooth, new = np.exp(softmax(fit + _LOG_PRIOR) @ _LOG_SCALES)
    return np.append(np.full(len(sizes) - 2, smooth), new)


def timelines(course: Course, cohort: Cohort, dated: bool = True) -> Iterator["Timeline"]:
    """One for each patient. If `dated`, a missing day is refused before any is worked out."""
    time = cohort.study.time or ""
    if dated and np.isnan(cohort.values[:, cohort.study.position(time)]).any():
        raise FedvambnError(f"Some patients have no row with a {time}. Give each row its {time}.")
    return (Timeline(course, cohort.rows_of(patient)) for patient in range(len(cohort)))


class Timeline:
    """What the model makes of one patient's rows. One without a day has only once-only values."""

    def __init__(self, course: Course, rows: Reals) -> None:
        latent, study = course.latent, course.latent.layout.study
        self._course, self._latent, self._rows = course, latent, rows
        cells = latent.layout.encode(as_patients(study, rows))
        cells[[field.kind != "value" for field in latent.layout.fields]] = MISSING
        pairs = [latent.bounds(q, cells[x.field], REACH) for q, x in enumerate(latent.questions)]
        bounds = np.transpose(pairs, (1, 2, 0))
        days = np.nan_to_num(rows[:, study.position(study.time or "")])
        unrolled = Unrolled(course, days, *bounds)
        self._places, used = unrolled.places, unrolled.places >= 0
        low, high = np.empty((2, 1, len(unrolled.sources)))
        for ends, by_row in zip((low, high), bounds, strict=True):
            ends[0, self._places[used]] = by_row[used]
        self._beyond = bool((np.maximum(low, -high) >= REACH).any())
        self._posterior = Posterior(unrolled, low, high, np.zeros(1, np.intp))

    def outside(self) -> bool:
        """Whether a value is beyond the model's patients, or all are unlikely to go together."""
        distance, usual = self._posterior.surprise()
        return self._beyond or bool(distance[0] > chdtri(max(usual[0], 1), UNUSUAL))

    def means(self) -> Reals:
        """Rows by the model's questions: the mean of each score, or 0 for the day and for gaps."""
        return np.asarray(np.append(self._posterior.means()[0], 0)[self._places])

    def scores(self, count: int, rng: np.random.Generator) -> Reals:
        """Draws by rows by the model's questions, like `means`."""
        drawn = self._posterior.scores(rng, count)[:, 0].T
        return np.asarray(np.pad(drawn, ((0, 0), (0, 1)))[:, self._places])

    def distribution(self, column: int, rows: Positions) -> Distribution:
        """Of a column, on each of these rows, where it is blank."""
        layout = self._latent.layout
        f = layout.column_fields[column]
        if layout.fields[f].discrete:  # an arm has no normal score
            own, levels = np.arange(self._rows.shape[1]) == column, layout.fields[f].likelihood.size
            arms = [Timeline(self._course, np.where(own, n, self._rows)) for n in range(levels)]
            chances = softmax([arm._posterior.log_probability[0] for arm in arms])
            shares = np.tile(chances, (len(rows), 1))
        else:
            places = self._places[rows][:, self._latent.questions.of_field[f]]
            variances = self._posterior.variances(places.ravel().tolist()).reshape(places.shape)
            shares = self._latent.shares(f, self._posterior.means()[0][places], variances + 1e-12)
        variable = layout.study.columns[column].variable
        return Distribution(variable, layout.fields[f].likelihood, shares)

    def best_guess(self) -> Reals:
        """The rows, with the median in each blank, or the mode of levels without an order.

        Noise leaves a variable's far tails too heavy. A mean would follow them away from the
        patient's own rows.
        """
        filled = self._rows.copy()
        for column in np.flatnonzero(np.isnan(filled).any(0)).tolist():
            blank = np.flatnonzero(np.isnan(filled[:, column]))
            found = self.distribution(column, blank)
            filled[blank, column] = found.best() if found.variable.levels else found.quantile(0.5)
        return filled

    def draws(self, count: int, rng: np.random.Generator) -> list[Reals]:
        """The rows `count` times, each with a joint draw for all blanks."""
        latent, filled = self._latent, []
        once = np.setdiff1d(np.arange(self._rows.shape[1]), latent.layout.study.repeated)
        for scores in self.scores(count, rng):
            drawn = latent.layout.decode(latent.cells(scores.T, False), rng).values
            drawn[:, once] = drawn[0, once]
            filled.append(np.where(np.isnan(self._rows), drawn, self._rows))
        return filled
