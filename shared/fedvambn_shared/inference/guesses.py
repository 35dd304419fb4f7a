"""From a posterior to single values, and to the distribution of one column."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from fedvambn_shared.cohort import Cohort
from fedvambn_shared.generation.generator import Generator
from fedvambn_shared.inference.posterior import Posterior, condition
from fedvambn_shared.likelihoods import Likelihood, Number, Reals
from fedvambn_shared.study import Study, Variable
from fedvambn_shared.study.graph import blocks


@dataclass(frozen=True, eq=False)
class Distribution:
    """Of one column, for each of some patients. Within a cell, all values are equally likely."""

    variable: Variable
    likelihood: Likelihood
    shares: Reals  # patients by cells

    @classmethod
    def of(
        cls, posterior: Posterior, column: int, among: NDArray[np.bool_] | None = None
    ) -> "Distribution":
        layout = posterior.latent.layout
        return cls(
            layout.study.columns[column].variable,
            layout.fields[layout.column_fields[column]].likelihood,
            posterior.probabilities(column, among),
        )

    def best(self) -> Reals:
        """The mean of a number, the median of ordered levels, and the mode of others."""
        if self.variable.type == "categorical":
            return np.asarray(self.shares.argmax(1), float)
        return self.quantile(0.5) if self.variable.levels else self.mean()

    def mean(self) -> Reals:
        return self.shares @ self.likelihood.centres

    def quantile(self, share: float) -> Reals:
        """The least value with at least this share at or below it."""
        starts, widths = self._steps()
        running = self.shares.cumsum(1)
        cell = (running[:, :-1] < share).sum(1)
        at = np.arange(len(cell)), cell
        beyond = np.floor((running[at] - share) / (self.shares[at] + 1e-300) * widths[cell])
        step = starts[cell] + (widths[cell] - 1 - beyond).clip(0, widths[cell] - 1)
        return np.asarray(step / 10.0**self.variable.decimals)

    def within(self, runs: Sequence[tuple[int, int]]) -> Reals:
        """The probability of these runs of the variable's steps, each with both of its ends."""
        starts, widths = self._steps()
        inside = [np.minimum(starts + widths, b + 1) - np.maximum(starts, a) for a, b in runs]
        return np.asarray(self.shares @ (np.clip(inside, 0, None).sum(0) / widths))

    def _steps(self) -> tuple[Reals, Reals]:
        if isinstance(self.likelihood, Number):
            return self.likelihood.starts, self.likelihood.widths
        return self.likelihood.centres, np.ones(self.likelihood.size)


def best_guesses(cohort: Cohort, posterior: Posterior) -> Cohort:
    """These patients with the best guess for each blank, at every visit. Known values stay."""
    values, blank = cohort.values.copy(), np.isnan(cohort.values)
    for column in np.flatnonzero(blank.any(0)).tolist():
        lacking = blank[:, column]
        values[lacking, column] = Distribution.of(posterior, column, lacking).best()
    return replace(cohort, values=values)


def later_columns(study: Study, visit: str) -> list[int]:
    """What is not yet known when this visit ends. A treatment is given at the first."""
    next_visit = study.visits.index(visit) + 1
    return [at for block in blocks(study) if block.time >= next_visit for at in block.columns]


def predict(
    generator: Generator, cohort: Cohort, column: int, hidden: Sequence[int] = ()
) -> Iterator[Distribution]:
    """A chunk of patients at a time: what `column` would be, were it measured.

    The column itself and those in `hidden` are not looked at.
    """
    values = cohort.values.copy()
    values[:, [column, *hidden]] = np.nan
    for _, posterior in condition(generator, replace(cohort, values=values), present=[column]):
        yield Distribution.of(posterior, column)
