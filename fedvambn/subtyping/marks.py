"""What sets each subtype apart, in the values that were really measured."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import rankdata

from fedvambn_shared.cohort import Cohort
from fedvambn_shared.likelihoods import Reals

MOST_MARKS = 5
FEWEST_VALUES = 5  # within a subtype, and outside it
LEAST_DIFFERENCE = 0.3
COLUMNS = ["subtype", "column", "level", "within", "others", "difference"]


def marks(cohort: Cohort, subtype: NDArray[np.intp]) -> pd.DataFrame:
    """For each subtype, the variables that differ most from those of all other patients.

    `within` and `others` are medians, or the shares of a `level`. `difference` is in standard
    deviations: of the ranks, or of having that level. A variable is listed once, at its clearest.
    """
    rows = []
    groups = {number: subtype == number for number in np.unique(subtype).tolist()}
    for column, values in zip(cohort.study.columns, cohort.values.T, strict=True):
        seen = ~np.isnan(values)
        for level, shown, scores in _views(values[seen], column.variable.levels):
            for number, members in groups.items():
                own = members[seen]
                if min(own.sum(), (~own).sum()) < FEWEST_VALUES or not scores.std():
                    continue
                difference = (scores[own].mean() - scores[~own].mean()) / scores.std()
                if (abs(difference) if level is None else difference) >= LEAST_DIFFERENCE:
                    typical = np.median if level is None else np.mean
                    sides = typical(shown[own]), typical(shown[~own])
                    rows.append((number, column.label, level, *sides, difference, column.name))
    table = pd.DataFrame(rows, columns=[*COLUMNS, "name"])
    table = table.sort_values(["subtype", "difference"], ascending=[True, False], key=abs)
    clearest = table.drop_duplicates(["subtype", "name"]).groupby("subtype").head(MOST_MARKS)
    return clearest[COLUMNS].reset_index(drop=True)


def _views(values: Reals, levels: tuple[str, ...]) -> Iterator[tuple[str | None, Reals, Reals]]:
    """A level or None, what is shown of it, and what is compared."""
    if not levels:
        yield None, values, rankdata(values)
    for position, level in enumerate(levels):
        has = (values == position).astype(float)
        yield level, has, has
