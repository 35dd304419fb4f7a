"""Plots of patients. Each takes cohorts by name: of several, all but the last are drawn dashed."""

from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from fedvambn_shared.cohort import Cohort
from fedvambn_shared.drawing.canvas import PALETTE, Plot
from fedvambn_shared.drawing.charts import LARGE, Line, bars, histogram, lines
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.likelihoods import Reals
from fedvambn_shared.spelling import quoted, suggestion
from fedvambn_shared.study import Column, Study
from fedvambn_shared.survival import happened

Cohorts = Mapping[str, Cohort]
Members = NDArray[np.bool_]

_FEWEST = 5  # patients behind a point of a course
_STEPS = 150  # of a survival curve


def arm_of(study: Study) -> Column | None:
    """What the first effect compares, or else the first treatment that has levels."""
    named = [study.columns[study.position(effect.group)] for effect in study.effects[:1]]
    given = [c for c in study.columns if study.modules[c.module].role == "treatment"]
    return next((c for c in named + given if 0 < len(c.variable.levels) <= len(PALETTE)), None)


def columns_of(study: Study, name: str) -> list[Column]:
    """Those of a variable, or the one that `name@visit` names."""
    if found := [column for column in study.columns if name in (column.name, column.label)]:
        return found
    known = [*study.variables, *(column.label for column in study.columns)]
    raise FedvambnError(f"The study has no variable {quoted(name)}. {suggestion(name, known)}")


def _values(cohort: Cohort, label: str) -> Reals:
    return cohort.values[:, cohort.study.position(label)]


def _series(
    cohorts: Cohorts, by: Column | None
) -> Iterator[tuple[str, str, bool, Cohort, Members]]:
    """Name, colour, whether it is dashed, cohort and members, for each cohort and arm."""
    for turn, (name, cohort) in enumerate(cohorts.items()):
        dashed = turn < len(cohorts) - 1
        if by is None:
            yield name, PALETTE[dashed], dashed, cohort, np.ones(len(cohort), bool)
            continue
        for at, (level, colour) in enumerate(zip(by.variable.levels, PALETTE, strict=False)):
            label = level if len(cohorts) == 1 else f"{level}, {name}"
            yield label, colour, dashed, cohort, _values(cohort, by.label) == at


def distribution(cohorts: Cohorts, column: Column, by: Column | None = None) -> Plot:
    """Of the observed values."""
    groups = {name: _values(c, column.label)[own] for name, _, _, c, own in _series(cohorts, by)}
    variable, title = column.variable, f"Distribution of {column.label}"
    if not variable.levels:
        return histogram(title, groups, 10.0**-variable.decimals)
    shares = {name: _shares(values, len(variable.levels)) for name, values in groups.items()}
    return bars(title, variable.levels, shares)


def _shares(values: Reals, levels: int) -> Reals:
    known = values[~np.isnan(values)].astype(np.intp)
    return np.bincount(known, minlength=levels) / max(len(known), 1)


def course(cohorts: Cohorts, columns: list[Column], by: Column | None) -> Plot:
    """The mean at each visit, of those measured; for numbers, over the middle half."""
    levels, name = columns[0].variable.levels, columns[0].name
    visits = {float(at): column.visit or "once" for at, column in enumerate(columns)}
    x, series = np.array(list(visits)), []
    nominal = columns[0].variable.type == "categorical" and len(levels) > 2
    for label, colour, dashed, cohort, own in _series(cohorts, None if nominal else by):
        seen = [(v := _values(cohort, column.label)[own])[~np.isnan(v)] for column in columns]
        seen = [v if len(v) >= _FEWEST else np.array([np.nan]) for v in seen]
        if nominal:
            for at, (level, shade) in enumerate(zip(levels, PALETTE, strict=False)):
                shares = np.array([np.mean(np.where(np.isnan(v), v, v == at)) for v in seen])
                both = level if len(cohorts) == 1 else f"{level}, {label}"
                series.append(Line(both, shade, x, shares, dashed=dashed))
            continue
        series.append(Line(label, colour, x, np.array([v.mean() for v in seen]), dashed))
    if not levels:
        last = list(cohorts.values())[-1]
        seen = [(v := _values(last, column.label))[~np.isnan(v)] for column in columns]
        band = np.array([np.quantile(v if len(v) else [np.nan], [0.25, 0.75]) for v in seen]).T
        return lines(f"Mean of {name}", series, visits, band=band)
    if nominal or len(levels) == 2:
        what = "each level" if nominal else levels[1]
        return lines(f"Share with {what} in {name}", series, visits, percent=True)
    reached = [at for s in series for y in s.y[~np.isnan(s.y)] for at in (np.floor(y), np.ceil(y))]
    steps = range(int(min(reached, default=0)), int(max(reached, default=0)) + 1)
    named = {float(at): levels[at] for at in steps[:: len(steps) // 7 + 1]}
    return lines(f"Mean of {name}", series, visits, named)


def dropout(cohorts: Cohorts, by: Column | None, attending: bool = False) -> Plot:
    """The share that is seen at each visit or later; if `attending`, at that very visit."""
    series = []
    for label, colour, dashed, cohort, own in _series(cohorts, by):
        seen = cohort.attended[own]
        if not attending:
            seen = np.logical_or.accumulate(seen[:, ::-1], axis=1)[:, ::-1]
        shares = seen.mean(axis=0) if len(seen) else np.full(seen.shape[1], np.nan)
        series.append(Line(label, colour, np.arange(float(len(shares))), shares, dashed=dashed))
    visits = {float(at): visit for at, visit in enumerate(cohort.study.visits)}
    title = "Seen at each visit" if attending else "Still in the study"
    return lines(title, series, visits, percent=True, size=LARGE)


def kaplan_meier(time: Reals, event: Reals) -> tuple[Reals, Reals]:
    """Each distinct time, and the share that is free of the event just after it."""
    times, turn, leaving = np.unique(time, return_inverse=True, return_counts=True)
    at_risk = np.cumsum(leaving[::-1])[::-1]
    return times, np.cumprod(1 - np.bincount(turn, event, len(times)) / at_risk, dtype=float)


def survival(cohorts: Cohorts, name: str, by: Column | None) -> Plot:
    series = []
    for label, colour, dashed, cohort, own in _series(cohorts, by):
        endpoint = cohort.study.endpoints[name]
        time = _values(cohort, endpoint.time)
        event = happened(cohort.study, endpoint, _values(cohort, endpoint.event))
        own = own & ~np.isnan(time + event)
        times, free = kaplan_meier(time[own], event[own])
        if len(times):
            # The last hundredth of follow-up rests on too few patients to be drawn.
            last = np.searchsorted(times, np.quantile(time[own], 0.99))
            kept = np.unique(np.linspace(0, last, _STEPS).round().astype(np.intp))
            x = np.r_[min(times[0], 0), np.repeat(times[kept], 2)]
            y = np.repeat(np.r_[1, free[kept]], 2)[:-1]
            series.append(Line(label, colour, x, y, dashed=dashed))
    return lines(f"Free of the event: {name}, by {endpoint.time}", series, percent=True, size=LARGE)
