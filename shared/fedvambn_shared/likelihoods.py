"""One class for each type of variable.

A likelihood cuts its variable's declared values into *cells*, and identifies a cell by the answers
to one or more ordered *questions*. The model gives each question a normal score, so that every
likelihood is a probit on intervals whose cuts are the variable's own quantiles.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.special import betainc, expit, gammaln

from fedvambn_shared.study import Variable

Cells = NDArray[np.int16]
Reals = NDArray[np.float64]

MISSING = -1
MOST_TICKS = 1024  # up to here, every value that can be written is a cell
CELLS = 512  # beyond, about so many


class Likelihood(ABC):
    size: int

    @abstractmethod
    def cells(self, values: Reals) -> Cells:
        """The cell of each value, or MISSING."""

    @abstractmethod
    def sample(self, cells: Cells, rng: np.random.Generator) -> Reals:
        """A value from each cell, or NaN."""

    @property
    @abstractmethod
    def centres(self) -> Reals:
        """The mean value in each cell."""

    def questions(self, shares: Reals) -> list[Cells]:
        """For each question, the answer that each cell gives; MISSING where it is not asked."""
        return [np.arange(self.size, dtype=np.int16)]


class Ordinal(Likelihood):
    def __init__(self, size: int) -> None:
        self.size = size

    def cells(self, values: Reals) -> Cells:
        known = (values >= 0) & (values < self.size)
        return np.where(known, values, MISSING).astype(np.int16)

    def sample(self, cells: Cells, rng: np.random.Generator) -> Reals:
        return np.where(cells == MISSING, np.nan, cells)

    @property
    def centres(self) -> Reals:
        return np.arange(self.size, dtype=float)


class Categorical(Ordinal):
    def questions(self, shares: Reals) -> list[Cells]:
        """One yes/no for each level, rarest first, so that most patients are asked them all."""
        if self.size <= 2:
            return super().questions(shares)
        turn = np.argsort(np.argsort(shares, kind="stable"))
        return [
            np.where(turn < now, MISSING, turn == now).astype(np.int16)
            for now in range(self.size - 1)
        ]


class Number(Likelihood):
    """Values are whole *ticks* of the last declared decimal. A cell is a run of ticks."""

    def __init__(self, variable: Variable) -> None:
        self.per_unit = 10.0**variable.decimals
        low, high = map(float, variable.steps)
        if high - low < MOST_TICKS:
            starts = np.arange(low, high + 1)
        else:
            # Values pile up at zero and at the ends, so these are cells of their own.
            starts = np.r_[self._spread(low, high).round(), low, low + 1, high, 0, 1]
        self.starts = np.unique(starts.clip(low, high))
        self.widths = np.diff(self.starts, append=high + 1)
        self.size = len(self.starts)

    @abstractmethod
    def scale(self, ticks: Reals) -> Reals:
        """The scale on which such a variable is expected to be roughly normal."""

    def _spread(self, low: float, high: float) -> Reals:
        # A generous range leaves the values near its start, so cells are finer there.
        fine = CELLS // 3
        origin = max(low, 0.0) if high > 0 else low
        near = origin + np.geomspace(1, high - origin + 1, fine)
        return np.concatenate([np.linspace(low, high, CELLS - fine - 5), near])

    def cells(self, values: Reals) -> Cells:
        cells = np.searchsorted(self.starts[1:], values * self.per_unit + 0.5, side="right")
        return np.where(np.isnan(values), MISSING, cells).astype(np.int16)

    def sample(self, cells: Cells, rng: np.random.Generator) -> Reals:
        ticks = self.starts[cells] + np.floor(rng.random(len(cells)) * self.widths[cells])
        return np.where(cells == MISSING, np.nan, ticks / self.per_unit)

    @property
    def centres(self) -> Reals:
        return np.asarray((self.starts + (self.widths - 1) / 2) / self.per_unit)


class Real(Number):
    def scale(self, ticks: Reals) -> Reals:
        return ticks


class Positive(Number):
    def scale(self, ticks: Reals) -> Reals:
        return np.log(ticks + 1)

    def _spread(self, low: float, high: float) -> Reals:
        return np.geomspace(max(low, 1), high, CELLS - 5)


class Count(Number):
    def scale(self, ticks: Reals) -> Reals:
        # The root steadies a Poisson count's variance; the spread is then free to exceed it.
        return np.sqrt(ticks + 0.5)


class Family(Number):
    """A number whose estimated distribution is shrunk to a named family of two parameters."""

    inflated = False  # whether zero has a share of its own, beside the family's

    @abstractmethod
    def masses(self, level: float, tightness: float) -> Reals:
        """In proportion to each cell's share. Both parameters may be any real number."""

    @property
    def edges(self) -> Reals:
        """In ticks: each cell's start, and the end of the last."""
        return np.append(self.starts, self.starts[-1] + 1)


class _Bounded(Family):
    def scale(self, ticks: Reals) -> Reals:
        # The arcsine steadies a proportion's variance.
        share = (ticks + 0.5 - self.edges[0]) / np.ptp(self.edges)
        return np.asarray(np.arcsin(np.sqrt(share.clip(0, 1))))

    def _spread(self, low: float, high: float) -> Reals:
        return np.asarray(low + (high - low) * np.sin(np.linspace(0, np.pi / 2, CELLS - 5)) ** 2)

    @staticmethod
    def _shapes(level: float, tightness: float) -> Reals:
        return np.asarray(np.exp(tightness) * expit(np.array([level, -level])))


class Beta(_Bounded):
    """A proportion of the range."""

    def masses(self, level: float, tightness: float) -> Reals:
        a, b = self._shapes(level, tightness)
        share = (self.edges - 0.5 - self.starts[0]) / np.ptp(self.starts)
        return np.asarray(np.diff(betainc(a, b, share.clip(0, 1))))


class Binomial(_Bounded):
    """A score out of a total. Patients' chances differ as a beta, with the binomial as a limit."""

    def masses(self, level: float, tightness: float) -> Reals:
        a, b = self._shapes(level, tightness)
        hits, misses = self.centres, self.starts[-1] - self.centres
        logs = gammaln(hits + a) - gammaln(hits + 1) + gammaln(misses + b) - gammaln(misses + 1)
        return np.asarray(self.widths * np.exp(logs - logs.max()))


class ZeroInflated(Family, Count):
    """A negative binomial count, with the Poisson as a limit, or else a zero."""

    inflated = True

    def masses(self, level: float, tightness: float) -> Reals:
        mean, size = np.exp(level) * np.sqrt(self.starts[-1]), np.exp(tightness)
        return np.diff(betainc(size, self.edges[1:], size / (size + mean)), prepend=0)


def likelihood_of(variable: Variable) -> Likelihood:
    if variable.levels:
        return {"ordinal": Ordinal, "categorical": Categorical}[variable.type](len(variable.levels))
    numbers: dict[str, Callable[[Variable], Number]] = {
        "real": Real,
        "positive": Positive,
        "count": Count,
        "beta": Beta,
        "binomial": Binomial,
        "zero-inflated": ZeroInflated,
    }
    return numbers[variable.type](variable)
