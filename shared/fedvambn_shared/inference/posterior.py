"""The one routine that conditions a model on what is known of patients.

To know a cell is to know that some normal scores lie in intervals. `boxes` deals with those, for
each of the model's independent parts.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from fedvambn_shared.cohort import Cohort
from fedvambn_shared.generation.generator import Generator
from fedvambn_shared.inference.boxes import Boxes
from fedvambn_shared.inference.intervals import FAR
from fedvambn_shared.inference.latent import REACH, Latent, latent_of
from fedvambn_shared.likelihoods import MISSING, Cells, Reals

Positions = NDArray[np.intp]

CHUNK_VALUES = 32_000_000  # in the factors of all cases, were every question known
MOST_CASES = 2000  # in a chunk
_DRAWS_AT_ONCE = 25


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
    fields, size = latent.layout.fields, sum(part.covariance.size for part in latent.parts)
    arms = [field.columns[0] for field in fields if field.discrete]
    ways = len(latent.chances) if np.isnan(cohort.values[:, arms]).any() else 1
    step = max(min(CHUNK_VALUES // size, MOST_CASES) // ways, 1)
    # NumPy and SciPy take turns here, and each one's idle threads would hold up the other's.
    with threadpool_limits(1):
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
        known, centre = ((low > -FAR) | (high < FAR))[box] & ~arm, latent.means[self._arms]
        low, high = low[box] - centre, high[box] - centre
        self._boxes = [
            Boxes(part, low[:, part.own], high[:, part.own], known[:, part.own])
            for part in latent.parts
        ]

        fit = np.log(latent.chances[self._arms] + 1e-300)
        fit += sum(boxes.log_probability() for boxes in self._boxes)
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
        second = self._mixed(self._variances[:, questions] + self._means[:, questions] ** 2)
        return np.asarray((second - self.means()[:, questions] ** 2).clip(0))

    def codes(self) -> Reals:
        """Patients by questions: the means of the network's nodes, free of the decoders' noise."""
        return self._mixed(self._means - self._joined(Boxes.pull) * self.latent.blur**2)

    def probabilities(self, column: int, among: NDArray[np.bool_] | None = None) -> Reals:
        """Patients by cells, for one of the study's columns. Meant for patients who lack it."""
        field = self.latent.layout.column_fields[column]
        cases = np.arange(len(self._arms)) if among is None else np.flatnonzero(among[self._owners])
        these = cases[:, None], np.array(self.latent.questions.of_field[field], np.intp)
        found = self.latent.shares(field, self._means[these], self._variances[these])
        if len(self) == len(self._arms):
            return found
        firsts = np.flatnonzero(np.diff(self._owners[cases], prepend=-1))
        return np.asarray(np.add.reduceat(found * self._weights[cases, None], firsts))

    def surprise(self) -> tuple[Reals, Reals]:
        """The squared distance of what is known from the model's centre, and its usual value."""
        distance, usual = self._mixed(np.sum([b.surprise() for b in self._boxes], axis=0)).T
        return distance, usual

    def scores(self, rng: np.random.Generator, draws: int = 1) -> Reals:
        """Questions by patients by independent draws."""
        latent, cases = self.latent, len(self._arms)
        free = latent.wander(cases * draws, rng).reshape(-1, cases, draws)
        for part, boxes in zip(latent.parts, self._boxes, strict=True):
            free[part.own] += boxes.moves(free[part.own], rng)
        free += latent.means[self._arms].T[..., None]
        chosen = self._choose(rng, draws)
        return np.asarray(free[:, chosen, np.arange(draws)])

    def each_draw(self, rng: np.random.Generator, draws: int) -> Iterator[Reals]:
        """Questions by patients. They are drawn several at a time, which is far quicker."""
        for done in range(0, draws, _DRAWS_AT_ONCE):
            yield from np.moveaxis(self.scores(rng, min(_DRAWS_AT_ONCE, draws - done)), 2, 0)

    def _choose(self, rng: np.random.Generator, draws: int) -> Positions:
        """Patients by draws: a case of each, by its weight."""
        points = np.arange(len(self))[:, None] + rng.random((len(self), draws))
        lasts = np.r_[self._firsts[1:], len(self._arms)] - 1
        chosen = np.searchsorted(np.cumsum(self._weights), points)
        return np.asarray(chosen.clip(self._firsts[:, None], lasts[:, None]))

    @cached_property
    def _means(self) -> Reals:
        return np.asarray(self.latent.means[self._arms] + self._joined(Boxes.means))

    @cached_property
    def _variances(self) -> Reals:
        return self._joined(Boxes.variances)

    def _joined(self, of: Callable[[Boxes], Reals]) -> Reals:
        """Cases by all questions."""
        whole = np.empty((len(self._arms), len(self.latent.questions)))
        for part, boxes in zip(self.latent.parts, self._boxes, strict=True):
            whole[:, part.own] = of(boxes)
        return whole

    def _mixed(self, values: Reals) -> Reals:
        return np.asarray(np.add.reduceat(values * self._weights[:, None], self._firsts))
