"""A difference between two groups of virtual patients, and each patient's part in it."""

from dataclasses import dataclass

import numpy as np

from fedvambn_shared.layout import Layout
from fedvambn_shared.likelihoods import MISSING, Cells, Reals
from fedvambn_shared.study.schema import Effect


@dataclass(frozen=True)
class Difference:
    """To first order, other patients would move `value` by their mean `influence`."""

    value: float
    influence: Reals


def field_of(layout: Layout, label: str) -> int:
    return layout.column_fields[layout.study.position(label)]


def span_of(layout: Layout, label: str) -> float:
    return float(np.ptp(layout.fields[field_of(layout, label)].likelihood.centres))


def values_of(layout: Layout, cells: Cells, label: str) -> Reals:
    """A column's numbers or positions among its levels, and NaN where it is blank."""
    field = field_of(layout, label)
    centres = layout.fields[field].likelihood.centres
    return np.where(cells[field] == MISSING, np.nan, centres[cells[field]])


def sides_of(layout: Layout, cells: Cells, effect: Effect) -> Reals:
    """1 for the patients of the contrast's first level, -1 for its second, and otherwise 0."""
    levels = layout.study.columns[layout.study.position(effect.group)].variable.levels
    first, second = (
        cells[field_of(layout, effect.group)] == levels.index(c) for c in effect.contrast
    )
    return np.asarray(1.0 * first - second)


def difference(sides: Reals, outcome: Reals) -> Difference:
    value, influence = 0.0, np.zeros(len(outcome))
    for side in (1, -1):
        own = (sides == side) & ~np.isnan(outcome)
        if own.any():
            value += side * outcome[own].mean()
            influence[own] = side * (outcome[own] - outcome[own].mean()) / own.mean()
    return Difference(float(value), influence)
