"""A Gaussian process over time for the scores of repeated modules (after Fortuin et al. 2019).

The network describes a patient at one of their rows. The process says how two rows of a patient
relate: each repeated score is its regression on the once-only scores, plus a trend by arm, plus a
rest. Kernels share out that rest: a lasting level, squared exponentials of several lengths, and a
part that is new in every row. Cells have no days, and so only the first and the last of these.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from fedvambn_shared.cohort import Cohort
from fedvambn_shared.course.schedule import Schedule
from fedvambn_shared.generation.generator import Generator
from fedvambn_shared.generation.questions import Questions
from fedvambn_shared.inference.latent import Latent, latent_of
from fedvambn_shared.inference.posterior import condition
from fedvambn_shared.likelihoods import Reals
from fedvambn_shared.statistics.changes import MOST_BINS, ramps
from fedvambn_shared.statistics.rows import doublings

Positions = NDArray[np.intp]

WAVES = 6  # random Fourier features for each kernel, drawn afresh for each patient
DAY_QUANTILES = 41


def split_questions(questions: Questions) -> tuple[Positions, Positions]:
    """The once-only questions, and the repeated ones other than the day's."""
    study = questions.layout.study
    fields = [questions.layout.fields[question.field] for question in questions]
    repeated = np.array([study.modules[field.module].repeated for field in fields])
    day = np.array([field.kind != "no module" and field.name == study.time for field in fields])
    return np.flatnonzero(~repeated), np.flatnonzero(repeated & ~day)


def arm_tables(questions: Questions) -> list[tuple[int, Reals]]:
    """For each level of each arm, its field and an indicator with mean zero."""
    return [
        (f, table - questions.ranking[f] @ table)
        for f, field in enumerate(questions.layout.fields)
        if field.discrete
        for table in np.eye(field.likelihood.size)
    ]


@dataclass(frozen=True, eq=False)
class Course:
    generator: Generator
    rows: Reals  # the share of patients with 1 row, 2 or 3, 4 to 7, and so on
    days: Reals  # DAY_QUANTILES evenly spaced quantiles of a row's day
    knots: Reals  # the days at which the trend bends
    trend: Reals  # (1 and `arm_tables`) by ramps by repeated questions
    lengths: Reals  # of the squared exponentials, in days
    weights: Reals  # (lasting, each length, new) by repeated questions: shares of the rest

    ARRAYS: ClassVar = ("rows", "days", "knots", "trend", "lengths", "weights")

    def __post_init__(self) -> None:
        """Raises ValueError unless the parts fit together; they may come from a stranger's file."""
        questions, count = self.generator.questions, len(self.moving)
        shapes = (
            (self.rows, (doublings(questions.layout.study),)),
            (self.days, (DAY_QUANTILES,)),
            (self.knots, (min(self.knots.size, MOST_BINS),)),
            (self.trend, (1 + len(arm_tables(questions)), self.knots.size - 1, count)),
            (self.lengths, (min(self.lengths.size, MOST_BINS),)),
            (self.weights, (self.lengths.size + 2, count)),
        )
        if any(array.shape != shape for array, shape in shapes):
            raise ValueError("an array of its course has the wrong shape")
        shares = all((a >= 0).all() and np.allclose(a.sum(0), 1) for a in (self.rows, self.weights))
        if not shares or (np.r_[np.diff(self.knots), self.lengths] < 1e-15).any():
            raise ValueError("its course has shares, knots or lengths that cannot be")

    @property
    def latent(self) -> Latent:
        return latent_of(self.generator)

    @cached_property
    def still(self) -> Positions:
        return split_questions(self.generator.questions)[0]

    @cached_property
    def moving(self) -> Positions:
        return split_questions(self.generator.questions)[1]

    @cached_property
    def regression(self) -> tuple[Reals, Reals, Reals]:
        """Of all scores on the once-only ones: intercepts, slopes and the rest's covariance."""
        latent, still = self.latent, self.still
        mean = latent.chances @ latent.means
        apart = latent.means - mean
        total = latent.covariance + apart.T * latent.chances @ apart
        slopes = total[:, still] @ np.linalg.pinv(total[np.ix_(still, still)], 1e-9, True)
        return mean - slopes @ mean[still], slopes, total - slopes @ total[still]

    def drift(self, days: Reals) -> Reals:
        """Combinations of arms by days by repeated questions. Its mean over all rows is zero."""
        latent, fields = self.latent, self.latent.layout.fields
        tables = arm_tables(latent.questions)
        groups = [table[latent.levels[fields[f].node]] for f, table in tables]
        trend = np.tensordot(np.array([np.ones(len(latent.chances)), *groups]).T, self.trend, 1)
        return np.asarray((ramps(days, self.knots) - ramps(self.days, self.knots).mean(0)) @ trend)

    @cached_property
    def _day(self) -> int | None:
        """The day's question."""
        layout = self.latent.layout
        if layout.study.time is None:
            return None
        field = layout.column_fields[layout.study.position(layout.study.time)]
        return self.generator.questions.of_field[field][0]

    @cached_property
    def _with_day(self) -> tuple[Reals, Reals]:
        """The repeated scores' covariance with the day's: by the trend, and by who stays long."""
        if self._day is None:
            return np.zeros(len(self.moving)), np.zeros(len(self.moving))
        scores = ndtri((np.arange(DAY_QUANTILES) + 0.5) / DAY_QUANTILES)
        within = self.latent.chances @ (scores @ self.drift(self.days)) / DAY_QUANTILES
        return within, self.regression[2][self.moving, self._day] - within

    @cached_property
    def rest(self) -> Reals:
        """The covariance of the repeated scores around their regression and trend."""
        rest = self.regression[2][np.ix_(self.moving, self.moving)]
        drift = self.latent.chances @ (self.drift(self.days) ** 2).mean(1)
        within, between = self._with_day
        left = np.sqrt(
            (1 - (drift + 2 * within * between) / rest.diagonal().clip(1e-9)).clip(0.05, 2)
        )
        return np.asarray(rest * np.outer(left, left))

    @cached_property
    def roots(self) -> Reals:
        """For each kernel, a root of the covariance that it carries."""
        # Scores with unlike kernels share less, so what they do share is made stronger.
        sizes, spreads = np.sqrt(self.weights), np.sqrt(self.rest.diagonal().clip(1e-9))
        wanted = self.rest / np.outer(spreads, spreads) / (sizes.T @ sizes).clip(0.3)
        values, vectors = np.linalg.eigh(wanted)
        root = vectors * np.sqrt(values.clip(0.02))
        root *= (spreads / np.linalg.norm(root, axis=1))[:, None]
        return np.asarray(sizes[:, :, None] * root)

    def kernels(self, days: Reals) -> Reals:
        """Kernels by rows by rows, for one patient."""
        gaps = np.subtract.outer(days, days) / np.r_[np.inf, self.lengths][:, None, None]
        return np.concatenate([np.exp(-(gaps**2) / 2), np.eye(len(days))[None]])

    def draw(
        self, patients: Cohort, rng: np.random.Generator, days: Reals | None = None
    ) -> tuple[Positions, Reals]:
        """Rows for these patients' once-only values, and the patient of each, in order.

        Each patient gets a row on all of `days`, or else as many as real patients have.
        """
        study, latent = patients.study, self.latent
        intercepts, slopes, _ = self.regression
        once = patients.values.copy()
        once[:, list(study.repeated)] = np.nan
        known = condition(self.generator, Cohort(study, once, patients.attended))
        scores = np.hstack([posterior.scores(rng)[..., 0] for _, posterior in known]).T
        centres = intercepts + scores[:, self.still] @ slopes.T
        lasting = rng.standard_normal((len(once), len(self.moving)))
        if days is None:
            owners, days = self._schedule(centres, lasting, rng)
        else:
            owners, days = np.arange(len(once)).repeat(len(days)), np.tile(days, len(once))
        apart = scores[:, None, latent.discrete] - latent.means[:, latent.discrete]
        arms = (apart**2).sum(2).argmin(1)[owners]
        drawn = centres[owners]
        drawn[:, self.moving] += self._wander(owners, days, lasting, rng)
        for arm in np.unique(arms):
            drawn[np.ix_(arms == arm, self.moving)] += self.drift(days[arms == arm])[arm]
        rows, repeated = once[owners], list(study.repeated)
        rows[:, repeated] = latent.layout.decode(latent.cells(drawn.T), rng).values[:, repeated]
        if study.time is not None:
            rows[:, study.position(study.time)] = days
        return owners, rows

    def _schedule(
        self, centres: Reals, lasting: Reals, rng: np.random.Generator
    ) -> tuple[Positions, Reals]:
        """A stay follows once-only scores and lasting levels, so that the sick can leave early."""
        latent, schedule, q = self.latent, Schedule(self.rows), self._day
        stays = rng.standard_normal(len(centres))
        if q is None:
            owners = schedule.draw(stays, rng)[0]
            return owners, np.zeros(len(owners))
        mean = latent.chances @ latent.means[:, q]
        variance = latent.covariance[q, q] + latent.chances @ (latent.means[:, q] - mean) ** 2
        told = max(variance - self.regression[2][q, q], 0)
        unit = max(schedule.reach * np.sqrt(variance), np.sqrt(told / 0.9))
        free, root = np.sqrt(1 - told / unit**2), self.roots[0]
        wanted = self._with_day[1] / unit / free
        pull = root.T @ np.linalg.solve(root @ root.T + 0.1 * np.eye(len(root)), wanted)
        pull /= max(float(np.linalg.norm(pull)) / 0.97, 1)
        stays = lasting @ pull + np.sqrt(1 - pull @ pull) * stays
        owners, scores = schedule.draw((centres[:, q] - mean) / unit + free * stays, rng)
        cells = np.searchsorted(latent.cuts[q], mean + np.sqrt(variance) * scores).astype(np.int16)
        days = latent.layout.fields[latent.questions[q].field].likelihood.sample(cells, rng)
        visits = np.unique(np.c_[owners, days], axis=0)
        return visits[:, 0].astype(np.intp), visits[:, 1]

    def _wander(
        self, owners: Positions, days: Reals, lasting: Reals, rng: np.random.Generator
    ) -> Reals:
        """Rows by repeated questions. Each row is exactly normal, and covariances are exact."""
        patients, size = lasting.shape
        total = (lasting @ self.roots[0].T)[owners]
        total += rng.standard_normal((len(owners), size)) @ self.roots[-1].T
        for length, root in zip(self.lengths, self.roots[1:-1], strict=True):
            waves = np.zeros_like(total)
            for _ in range(WAVES):
                angle = (rng.standard_normal((patients,))[owners] * days / length)[:, None]
                a, b = rng.standard_normal((2, patients, size))[:, owners]
                waves += a * np.cos(angle) + b * np.sin(angle)
            total += waves @ root.T / np.sqrt(WAVES)
        return np.asarray(total)
