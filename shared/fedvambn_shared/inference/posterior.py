"""The one routine that conditions a model on what is known of patients.

To know a cell is to know that some normal scores lie in intervals. `propagation` turns those into
noisy readings, after which all is Gaussian. Draws start from there, and Gibbs sweeps give them the
intervals' own shape.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from fedvambn_shared.cohort import Cohort
from fedvambn_shared.generation.generator import Generator
from fedvambn_shared.inference.intervals import FAR, quantile
from fedvambn_shared.inference.latent import REACH, Latent, latent_of
from fedvambn_shared.inference.propagation import Propagation, whitener
from fedvambn_shared.likelihoods import MISSING, Cells, Reals

Positions = NDArray[np.intp]

CHUNK_VALUES = 32_000_000  # in the factors of all cases, were every question known
MOST_CASES = 2000  # in a chunk
GIBBS_SWEEPS = 4
_BLOCK = 12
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
    fields, size = latent.layout.fields, len(latent.questions)
    arms = [field.columns[0] for field in fields if field.discrete]
    ways = len(latent.chances) if np.isnan(cohort.values[:, arms]).any() else 1
    step = max(min(CHUNK_VALUES // size**2, MOST_CASES) // ways, 1)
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
        # The bounded questions come first, and the others pad the cases to one length.
        known = ((low > -FAR) | (high < FAR))[box] & ~arm
        self._asked = np.argsort(~known, axis=1, kind="stable")[:, : max(known.sum(1).max(), 1)]
        self._known = np.take_along_axis(known, self._asked, 1)
        centre = latent.means[self._arms[:, None], self._asked]
        self._low = np.where(self._known, low[box[:, None], self._asked] - centre, -FAR)
        self._high = np.where(self._known, high[box[:, None], self._asked] - centre, FAR)
        self._settled = Propagation(latent.single, self._asked, self._known, self._low, self._high)

        fit = self._settled.log_probability() + np.log(latent.chances[self._arms] + 1e-300)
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
        return self._mixed(self._means - self._scattered(self._settled.pull) * self.latent.blur**2)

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
        settled = self._settled
        distance = settled.pull * (settled.readings - settled.noise * settled.pull)
        usual = self._known * (1 - settled.noise * settled.weight)
        return self._mixed(distance).sum(1), self._mixed(usual).sum(1)

    def scores(self, rng: np.random.Generator, draws: int = 1) -> Reals:
        """Questions by patients by independent draws."""
        latent, cases = self.latent, len(self._arms)
        free = latent.wander(cases * draws, rng).reshape(-1, cases, draws)
        bounded = self._asked, np.arange(cases)[:, None]
        start = free[bounded] * self._known[..., None]
        noise = self._settled.noise[..., None]
        blurred = start + np.sqrt(noise) * rng.standard_normal(start.shape)
        gap = self._settled.readings[..., None] - blurred
        moved = self._moved(self._settled.solve(gap))[bounded] * self._known[..., None]
        free += self._moved(self._precision @ (self._gibbs(start + moved, rng) - start))
        free += latent.means[self._arms].T[..., None]
        chosen = self._choose(rng, draws)
        return np.asarray(free[:, chosen, np.arange(draws)])

    def each_draw(self, rng: np.random.Generator, draws: int) -> Iterator[Reals]:
        """Questions by patients. They are drawn several at a time, which is far quicker."""
        for done in range(0, draws, _DRAWS_AT_ONCE):
            yield from np.moveaxis(self.scores(rng, min(_DRAWS_AT_ONCE, draws - done)), 2, 0)

    def _moved(self, pull: Reals) -> Reals:
        """Questions by cases by draws: how far a pull on the bounded scores moves all."""
        used, whole = np.unique(self._asked), self._scattered(pull).swapaxes(0, 1)
        return np.tensordot(self.latent.covariance[used], whole[used], (0, 0))

    def _choose(self, rng: np.random.Generator, draws: int) -> Positions:
        """Patients by draws: a case of each, by its weight."""
        points = np.arange(len(self))[:, None] + rng.random((len(self), draws))
        lasts = np.r_[self._firsts[1:], len(self._arms)] - 1
        chosen = np.searchsorted(np.cumsum(self._weights), points)
        return np.asarray(chosen.clip(self._firsts[:, None], lasts[:, None]))

    def _gibbs(self, scores: Reals, rng: np.random.Generator) -> Reals:
        """Cases by bounded questions by draws."""
        low, high = self._low[..., None], self._high[..., None]
        scores, precision = scores.clip(low, high), self._precision
        spreads = np.einsum("cii->ci", precision)[..., None] ** -0.5
        # A narrow interval leaves a score nowhere to go.
        wide = np.flatnonzero(((high - low > 0.05 * spreads)[..., 0] & self._known).any(0))
        # One product serves a block of scores, and is then mended for those that have moved.
        for block in np.split(wide, range(_BLOCK, len(wide), _BLOCK)) * GIBBS_SWEEPS:
            rows = precision[:, block]
            pushes, within = rows @ scores, rows[:, :, block]
            moves = np.zeros_like(pushes)
            for turn, at in enumerate(block):
                push = pushes[:, turn] + (within[:, turn, None, :turn] @ moves[:, :turn])[:, 0]
                spread = spreads[:, at]
                centre = scores[:, at] - push * spread**2
                ends = (low[:, at] - centre) / spread, (high[:, at] - centre) / spread
                drawn = centre + spread * quantile(*ends, rng.random(centre.shape))
                moves[:, turn], scores[:, at] = drawn - scores[:, at], drawn
        return np.asarray(scores)

    @cached_property
    def _precision(self) -> Reals:
        """Of each case's bounded scores, before their bounds."""
        precision = np.tile(np.eye(self._asked.shape[1]), (len(self._asked), 1, 1))
        for own, asked, count in zip(precision, self._asked, self._known.sum(1), strict=True):
            whiten = whitener(self.latent.covariance, asked[:count], 1e-10)
            own[:count, :count] = whiten.T @ whiten
        return precision

    @cached_property
    def _means(self) -> Reals:
        moved = self._scattered(self._settled.pull) @ self.latent.covariance
        return np.asarray(self.latent.means[self._arms] + moved)

    @cached_property
    def _variances(self) -> Reals:
        return self._settled.variances()

    def _scattered(self, values: Reals) -> Reals:
        """From the bounded questions to all, along the second axis."""
        whole = np.zeros((len(values), len(self.latent.questions), *values.shape[2:]))
        whole[np.nonzero(self._known)[0], self._asked[self._known]] = values[self._known]
        return whole

    def _mixed(self, values: Reals) -> Reals:
        return np.asarray(np.add.reduceat(values * self._weights[:, None], self._firsts))
