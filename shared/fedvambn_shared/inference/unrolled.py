"""A patient's irregular visits as one normal distribution, for the routine that conditions."""

from collections.abc import Iterator

import numpy as np
from scipy.special import ndtr

from fedvambn_shared.cohort import Cohort
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.inference.guesses import Distribution
from fedvambn_shared.inference.latent import MOST_QUESTIONS, REACH, Latent
from fedvambn_shared.inference.posterior import Posterior
from fedvambn_shared.likelihoods import MISSING, Reals
from fedvambn_shared.model.course import Course
from fedvambn_shared.statistics.rows import as_patients


class Unrolled(Latent):
    """The once-only questions, then the repeated values' questions on each day in turn.

    `places` is days by the model's questions: where each stands here, or -1.
    """

    def __init__(self, course: Course, days: Reals) -> None:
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
        self.means[:, later] += course.drift(days)[..., valued].reshape(len(self.means), -1)
        self.covariance = slopes @ latent.covariance[np.ix_(still, still)] @ slopes.T
        over_time = np.tensordot(course.kernels(days), roots @ roots.mT, (0, 0))
        self.covariance[later, later] += over_time.swapaxes(1, 2).reshape(
            len(days) * len(moving), -1
        )

    def wander(self, n: int, rng: np.random.Generator) -> Reals:
        values, vectors = np.linalg.eigh(self.covariance)
        return np.asarray(vectors * np.sqrt(values.clip(0)) @ rng.standard_normal((len(values), n)))


def timelines(course: Course, cohort: Cohort) -> Iterator["Timeline"]:
    """One for each patient. A missing day is refused at once, before any is worked out."""
    time = cohort.study.time or ""
    if np.isnan(cohort.values[:, cohort.study.position(time)]).any():
        raise FedvambnError(f"Some patients have no row with a {time}. Give each row its {time}.")
    return (Timeline(course, cohort.rows_of(patient)) for patient in range(len(cohort)))


class Timeline:
    """What the model makes of one patient's rows, each of which has its day."""

    def __init__(self, course: Course, rows: Reals) -> None:
        latent, study = course.latent, course.latent.layout.study
        self._latent, self._rows = latent, rows
        unrolled = Unrolled(course, rows[:, study.position(study.time or "")])
        self._places, used = unrolled.places, unrolled.places >= 0
        cells = latent.layout.encode(as_patients(study, rows))
        cells[[field.kind != "value" for field in latent.layout.fields]] = MISSING
        pairs = [latent.bounds(q, cells[x.field], REACH) for q, x in enumerate(latent.questions)]
        low, high = np.empty((2, 1, len(unrolled.sources)))
        for ends, by_row in zip((low, high), np.transpose(pairs, (1, 2, 0)), strict=True):
            ends[0, self._places[used]] = by_row[used]
        self._posterior = Posterior(unrolled, low, high, np.zeros(1, np.intp))

    def means(self) -> Reals:
        """Rows by the model's questions: the mean of each score, or 0 for the day and for gaps."""
        return np.asarray(np.append(self._posterior.means()[0], 0)[self._places])

    def scores(self, count: int, rng: np.random.Generator) -> Reals:
        """Draws by rows by the model's questions, like `means`."""
        drawn = self._posterior.scores(rng, count)[:, 0].T
        return np.asarray(np.pad(drawn, ((0, 0), (0, 1)))[:, self._places])

    def best_guess(self) -> Reals:
        """The rows, with the best guess for each blank."""
        latent, means, filled = self._latent, self.means(), self._rows.copy()
        for column, f in enumerate(latent.layout.column_fields):
            if not (blank := np.isnan(filled[:, column])).any():
                continue
            likelihood = latent.layout.fields[f].likelihood
            shares = np.ones((blank.sum(), likelihood.size))
            for q in latent.questions.of_field[f]:
                spread = np.sqrt(self._posterior.variances(self._places[blank, q].tolist())).T
                below = ndtr((latent.cuts[q] - means[blank, q, None]) / spread.clip(1e-6))
                chances, answers = np.diff(below, prepend=0, append=1), latent.questions[q].answers
                shares *= np.where(answers == MISSING, 1, chances[:, answers])
            variable = latent.layout.study.columns[column].variable
            filled[blank, column] = Distribution(variable, likelihood, shares).best()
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
