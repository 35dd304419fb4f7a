"""How far a virtual cohort lies from a real one. The results describe real patients."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedvambn_shared.cohort import Cohort
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.study import Effect, Variable

Floats = NDArray[np.float64]

FEWEST_PAIRS = 30  # a real correlation from fewer patients is too unsure to be scored
_QUINTILES = (0.2, 0.4, 0.6, 0.8)
_CHUNK = 1024  # patients; float32 counts them exactly
_BAND = 16_000_000  # entries of two-way tables that are held at once


def errors(real: Cohort, virtual: Cohort) -> dict[str, float]:
    """Six errors, each 0 for a copy. Columns that no real patient has count only in `missing`.

    marginal     mean over columns: Kolmogorov-Smirnov distance, or total variation if unordered
    missing      mean over columns: difference in the share of missing values
    correlation  relative Frobenius error of the rank correlations, off the diagonal
    frobenius    the same error, relative to the whole matrix
    pairs        mean total variation of the two-way tables, numbers cut at the real quintiles
    effect       root mean square error of the study's effects, in real standard errors;
                 absent if the study declares none

    An error that the real cohort leaves undefined is NaN.
    """
    if real.study != virtual.study or not len(real) or not len(virtual):
        raise FedvambnError("Errors need two cohorts of one study, each with some patients.")
    gaps = np.isnan(real.values).mean(axis=0)
    scored = np.flatnonzero(gaps < 1)
    if not len(scored):
        raise FedvambnError("The real cohort has no values to compare with. Check its file.")
    ours, theirs = _tallies(real, scored), _tallies(virtual, scored)
    with np.errstate(divide="ignore", invalid="ignore"):
        truth = _correlations(ours, FEWEST_PAIRS)
        known = np.isfinite(truth)
        between = known & ~np.eye(len(truth), dtype=bool)
        gap = np.linalg.norm((truth - np.nan_to_num(_correlations(theirs, 2)))[between])
        found = {
            "marginal": np.mean([_marginal(a, b) for a, b in zip(ours, theirs, strict=True)]),
            "missing": np.abs(gaps - np.isnan(virtual.values).mean(axis=0)).mean(),
            "correlation": gap / np.linalg.norm(truth[between]),
            "frobenius": gap / np.linalg.norm(truth[known]),
            "pairs": _pairs(ours, theirs),
        }
        if real.study.effects:
            sizes, unsure = np.array([effect_size(real, e) for e in real.study.effects]).T
            drawn = np.nan_to_num([effect_size(virtual, e)[0] for e in real.study.effects])
            found["effect"] = np.sqrt(np.mean(((drawn - sizes) / unsure) ** 2))
    return {name: float(value) for name, value in found.items()}


def correlations(cohort: Cohort, positions: NDArray[np.intp]) -> pd.DataFrame:
    """The matrix that `errors` compares, for these columns. Unordered levels each have a row."""
    columns = [cohort.study.columns[position] for position in positions]
    names = pd.MultiIndex.from_tuples(
        [(c.label, level) for c in columns for level in _apart(c.variable) or [""]],
        names=["column", "level"],
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        return pd.DataFrame(_correlations(_tallies(cohort, positions), FEWEST_PAIRS), names, names)


def _apart(variable: Variable) -> tuple[str, ...]:
    """The levels that are correlated one by one."""
    return variable.levels if variable.type == "categorical" and len(variable.levels) > 2 else ()


def effect_size(cohort: Cohort, effect: Effect) -> tuple[float, float]:
    """The difference in the observed outcome's mean, and its standard error; NaN if unknown."""
    study = cohort.study
    group, outcome = (cohort.values[:, study.position(c)] for c in (effect.group, effect.outcome))
    levels = study.columns[study.position(effect.group)].variable.levels
    first, second = (
        outcome[(group == levels.index(level)) & ~np.isnan(outcome)] for level in effect.contrast
    )
    fewest = min(len(first), len(second))
    size = first.mean() - second.mean() if fewest else np.nan
    variance = sum(x.var(ddof=1) / len(x) for x in (first, second)) if fewest > 1 else np.nan
    return float(size), float(np.sqrt(variance))


@dataclass(frozen=True)
class _Tally:
    """A column's distinct values in order, their counts, and each patient's place among them.

    A missing value's place is one past the end.
    """

    variable: Variable
    distinct: Floats
    counts: NDArray[np.intp]
    place: NDArray[np.intp]

    def shares_up_to(self, points: Floats) -> Floats:
        running = np.append(0, np.cumsum(self.counts)) / self.counts.sum()
        return np.asarray(running[np.searchsorted(self.distinct, points, side="right")])


def _tallies(cohort: Cohort, positions: NDArray[np.intp]) -> list[_Tally]:
    found = []
    for position, values in zip(positions, cohort.values.T[positions], strict=True):
        variable = cohort.study.columns[position].variable
        seen = ~np.isnan(values)
        if variable.levels:
            distinct = np.arange(float(len(variable.levels)))
            among = values[seen].astype(np.intp)
        else:
            distinct, among = np.unique(values[seen], return_inverse=True)
        place = np.full(len(values), len(distinct))
        place[seen] = among
        found.append(_Tally(variable, distinct, np.bincount(among, minlength=len(distinct)), place))
    return found


def _marginal(real: _Tally, virtual: _Tally) -> float:
    if not virtual.counts.any():
        return 1.0
    points = np.union1d(real.distinct, virtual.distinct)
    ahead = real.shares_up_to(points) - virtual.shares_up_to(points)
    if real.variable.type == "categorical":
        return float(np.abs(np.diff(ahead, prepend=0)).sum() / 2)
    return float(np.abs(ahead).max())


def _correlations(columns: list[_Tally], fewest: int) -> Floats:
    """Pearson's, between ranks and category indicators, over the patients who have both."""
    features, owners = [], []
    for owner, column in enumerate(columns):
        counts = column.counts
        if _apart(column.variable):
            scores = np.eye(len(counts))
        else:
            scores = (np.cumsum(counts) - counts / 2)[None]
        for score in scores:
            centred = score - score @ counts / max(counts.sum(), 1)
            features.append(np.append(centred, 0.0)[column.place])
            owners.append(owner)
    x = np.array(features)
    seen = np.array([column.place < len(column.counts) for column in columns], float)
    pairs = (seen @ seen.T)[np.ix_(owners, owners)]
    sums, squares = (x @ seen.T)[:, owners], (x * x @ seen.T)[:, owners]
    spread = squares - sums**2 / pairs
    spread[(spread <= 1e-11 * squares) | (pairs < fewest)] = np.nan  # constant but for rounding
    return np.asarray((x @ x.T - sums * sums.T / pairs) / np.sqrt(spread * spread.T))


def _pairs(real: list[_Tally], virtual: list[_Tally]) -> float:
    """All two-way tables, as the cross-products of every cell's indicator, a band at a time."""
    cuts = []
    for column in real:
        if column.variable.levels:
            cuts.append(column.distinct[:-1])
        else:
            ordered = np.repeat(column.distinct, column.counts)
            cuts.append(np.unique(np.quantile(ordered, _QUINTILES, method="lower")))
    sizes = [len(points) + 2 for points in cuts]  # the last cell holds the missing values
    owner = np.repeat(np.arange(len(cuts)), sizes)
    cohorts = []
    for columns in (real, virtual):
        marks = []
        for c, points, size in zip(columns, cuts, sizes, strict=True):
            cell = np.append(np.searchsorted(points, c.distinct), size - 1)[c.place]
            marks.append(cell == np.arange(size)[:, None])
        cohorts.append(np.concatenate(marks))
    total, height = 0.0, max(_BAND // len(owner), 1)
    for top in range(0, len(owner), height):
        difference = np.zeros((len(owner[top : top + height]), len(owner) - top))
        for sign, marked in zip((1, -1), cohorts, strict=True):
            patients = marked.shape[1]
            for first in range(0, patients, _CHUNK):
                chunk = marked[top:, first : first + _CHUNK].astype(np.float32)
                difference += (chunk[:height] @ chunk.T) * np.float64(sign / patients)
        total += np.abs(difference).sum(where=owner[top : top + height, None] < owner[top:])
    return float(total / np.float64(len(cuts) * (len(cuts) - 1)))
