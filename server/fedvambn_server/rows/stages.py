"""Shares the budget of a study whose patients have any number of rows."""

from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from fedvambn_server.rows.genes import learn_expression
from fedvambn_server.rows.kernels import learn_course
from fedvambn_server.sites import Sites
from fedvambn_shared.course.process import Course
from fedvambn_shared.generation.expression import Expression
from fedvambn_shared.generation.generator import Generator
from fedvambn_shared.likelihoods import Reals
from fedvambn_shared.progress import Progress
from fedvambn_shared.statistics import (
    Gradients,
    Headcount,
    Products,
    RowCounts,
    RowMeans,
    Statistic,
    Sums,
)
from fedvambn_shared.statistics.base import most_work
from fedvambn_shared.study import Study, limits

MOST_AVERAGED = 32  # rows of a patient in one round; more would hardly steady the mean


@dataclass(frozen=True)
class _Shares:
    counts: float
    network: float
    course: float
    genes: float


class RowStages:
    """To the five stages these are the `Sites`, and a patient is the mean of their rows."""

    def __init__(self, study: Study, sites: Sites) -> None:
        self._study, self._sites = study, sites
        if study.cells is None:
            self._shares = _Shares(counts=0.03, network=0.72, course=0.25, genes=0)
        elif study.cells.unit == "cell":
            self._shares = _Shares(counts=0, network=0.1, course=0, genes=0.9)
        else:
            self._shares = _Shares(counts=0.02, network=0.2, course=0.03, genes=0.75)
        self._rows = self._count_rows() if self._shares.counts else np.ones(1)
        self._patients = 0.0  # noisy, once the census has counted them
        self._most = 2 ** int(np.flatnonzero(self._rows)[-1] + 1) - 1

    @property
    def noise(self) -> float:
        return float(self._sites.noise / np.sqrt(self._shares.network))

    def ask(self, stage: str, statistic: Statistic, share: float, clip: float) -> Reals:
        if isinstance(statistic, Sums | Products | Gradients):
            one = RowMeans(each=statistic, slots=1, length=clip)
            # Gradients are dear, and their many rounds get to see the other rows.
            wanted = min(self._most, 2 if isinstance(statistic, Gradients) else MOST_AVERAGED)
            statistic = RowMeans(each=statistic, slots=self._slots(one, wanted), length=clip)
        total = self._sites.ask(stage, statistic, share * self._shares.network, clip)
        if isinstance(statistic, Headcount):
            self._patients = float(total[0])
        return total

    def finish(
        self, generator: Generator, seed: int, progress: Progress
    ) -> tuple[Course | None, Expression | None]:
        sites, shares, rng = self._sites, self._shares, np.random.default_rng([seed, 1])
        course = expression = None
        with threadpool_limits(1):
            if shares.course:
                progress("course", 1.0)
                course = learn_course(generator, sites, shares.course, self._rows, self._slots, rng)
            if shares.genes:
                expression = learn_expression(
                    generator, sites, shares.genes, self._patients, self._slots, rng, progress
                )
        return course, expression

    def _slots(self, one: Statistic, wanted: int = limits.VISITS_AT_ANY_DAY) -> int:
        """As many rows as patients have and sites will take, for a statistic with one slot."""
        affordable = most_work(self._study) // (4 * one.work(self._study))
        return max(min(wanted, self._most, affordable), 1)

    def _count_rows(self) -> Reals:
        """Only the groups around the largest: noise elsewhere would invent huge patients."""
        counts = self._sites.ask("census", RowCounts(), self._shares.counts, 1.0)
        noise = self._sites.noise / np.sqrt(self._shares.counts)
        run = np.cumsum(counts <= noise)
        kept = (counts > noise) & (run == run[counts.argmax()]) | (counts > 4 * noise)
        shares = counts * kept if kept.any() else np.eye(len(counts))[2]
        return np.asarray(shares / shares.sum())
