"""What a patient's value will be, given what is known of them so far."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from fedvambn.questions import unused
from fedvambn_client.reading import Reading
from fedvambn_shared.cohort import Cohort
from fedvambn_shared.course.process import Course
from fedvambn_shared.course.timeline import Timeline
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.inference import guesses
from fedvambn_shared.inference.guesses import Distribution
from fedvambn_shared.inference.statements import columns_named, conditions, listed
from fedvambn_shared.likelihoods import Reals
from fedvambn_shared.model import Model
from fedvambn_shared.model.rows import checked_days, refuse_rows
from fedvambn_shared.spelling import quoted, suggestion
from fedvambn_shared.study import Study

QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)

CHUNK = 64  # patients whose distributions are held at once, on all days
FIRST = np.zeros(1, np.intp)

Summary = Callable[[str, Distribution], dict[str, Reals]]


def predict(
    model: Model,
    reading: Reading,
    targets: str | Sequence[str],
    through: str | float | None,
    days: Sequence[float] | None = None,
) -> pd.DataFrame:
    study = model.study
    asked = [pair for text in dict.fromkeys(listed(targets)) for pair in _parse(study, text)]
    if not asked:
        raise FedvambnError("There is nothing to predict. Name a variable with --target.")
    columns = list(dict.fromkeys(column for column, _ in asked))
    pieces: list[dict[str, list[pd.DataFrame]]] = [{} for _ in asked]
    for column, when, found in _distributions(model, reading.cohort, columns, through, days):
        for own, (wanted, summary) in zip(pieces, asked, strict=True):
            if wanted == column:
                own.setdefault(when, []).append(pd.DataFrame(summary(when, found)))
    parts = [pd.concat(chunks, ignore_index=True) for own in pieces for chunks in own.values()]
    table = pd.concat(parts, axis=1).rename(columns=lambda name: unused(name, [study.patient]))
    table.insert(0, study.patient, reading.ids)
    return table.loc[:, ~table.columns.duplicated()]


def distribution(
    model: Model,
    cohort: Cohort,
    target: str,
    through: str | float | None,
    day: float | None = None,
) -> Distribution:
    column, days = model.study.position(target), None if day is None else [day]
    return _joined([found for *_, found in _distributions(model, cohort, [column], through, days)])


def _distributions(
    model: Model,
    cohort: Cohort,
    columns: list[int],
    through: str | float | None,
    days: Sequence[float] | None,
) -> Iterator[tuple[int, str, Distribution]]:
    """Chunks of patients, each with its column, and with '@' and its day if it has one."""
    study = model.study
    when = np.zeros(0) if days is None else checked_days(study, days)
    if study.time is not None and model.course is not None:
        yield from _over_time(model.course, cohort, columns, through, when)
        return
    hidden = hidden_columns(study, columns, through)
    for column in columns:
        for found in guesses.predict(model.generator, cohort, column, hidden):
            yield column, "", found


def _over_time(
    course: Course, cohort: Cohort, columns: list[int], through: str | float | None, days: Reals
) -> Iterator[tuple[int, str, Distribution]]:
    """A repeated target is hidden on `days` alone, since its other rows say most about it."""
    study = cohort.study
    time, repeated = study.position(study.time or ""), [c for c in columns if c in study.repeated]
    if time in columns:
        raise FedvambnError(f"--target: {study.time} says when a row is. Name another variable.")
    if repeated and not len(days):
        raise FedvambnError(
            f"--target: {study.columns[repeated[0]].name} differs between a patient's rows. Say "
            "when, with --day (in Python, days=[...])."
        )
    if len(days) and not repeated:
        raise FedvambnError("--day: every target is measured once. Leave it out.")
    hidden = [column for column in _with_halves(study, columns) if column not in repeated]
    if through is not None:
        roles = [study.modules[column.module].role for column in study.columns]
        hidden += [
            c for c, role in enumerate(roles) if role == "endpoint" and c not in study.repeated
        ]
    last, decimals = _last_day(through), study.columns[time].variable.decimals
    for start in range(0, len(cohort), CHUNK):
        found: dict[int, list[Distribution]] = {column: [] for column in columns}
        for patient in range(start, min(start + CHUNK, len(cohort))):
            rows = _rows_on(study, cohort.rows_of(patient), days, last)
            rows[:, hidden] = np.nan
            rows[np.flatnonzero(np.isin(rows[:, time], days))[:, None], repeated] = np.nan
            line, asked = Timeline(course, rows), (rows[:, time] == days[:, None]).argmax(1)
            for column, own in found.items():
                own.append(line.distribution(column, asked if column in repeated else FIRST))
        for column, own in found.items():
            labels = [f"@{day:.{decimals}f}" for day in days] if column in repeated else [""]
            whole = _joined(own)
            for turn, label in enumerate(labels):
                yield column, label, replace(whole, shares=whole.shares[turn :: len(labels)])


def _rows_on(study: Study, rows: Reals, days: Reals, last: float) -> Reals:
    """A patient's rows up to the day `last`, and blank ones for those of `days` that they lack."""
    time, blank = study.position(study.time or ""), rows[:1].copy()
    blank[:, list(study.repeated)] = np.nan
    known = rows[rows[:, time] <= last]
    lacking = np.setdiff1d(days, known[:, time])
    added = blank.repeat(len(lacking), 0)
    added[:, time] = lacking
    return np.vstack([known, added]) if len(known) + len(added) else blank


def _last_day(through: str | float | None) -> float:
    last = np.inf if through is None else float(pd.to_numeric(str(through), errors="coerce"))
    if np.isnan(last):
        raise FedvambnError(f"--through: {quoted(str(through))} is no day. Give a number.")
    return last


def _joined(chunks: list[Distribution]) -> Distribution:
    return replace(chunks[0], shares=np.vstack([chunk.shares for chunk in chunks]))


def _parse(study: Study, text: str) -> Iterator[tuple[int, Summary]]:
    named = text in study.variables or any(column.label == text for column in study.columns)
    if named or not set(text) & set("=<>"):
        for column in columns_named(study, text):
            yield column, partial(_describe, study.columns[column].label)
    else:
        (event,) = conditions(study, text, "--target")
        name = study.columns[event.column].name
        yield (
            event.column,
            lambda at, found: {text.replace(name, name + at, 1): found.within(event.runs)},
        )


def _describe(label: str, day: str, found: Distribution) -> dict[str, Reals]:
    label += day
    if levels := found.variable.levels:
        return {f"{label}={level}": found.shares[:, at] for at, level in enumerate(levels)}
    quantiles = {f"{label} {share:.0%}": found.quantile(share) for share in QUANTILES}
    return {f"{label} mean": found.mean()} | quantiles


def _with_halves(study: Study, targets: list[int]) -> list[int]:
    hidden = list(targets)
    for endpoint in study.endpoints.values():
        pair = [study.position(label) for label in (endpoint.time, endpoint.event)]
        hidden += pair if set(pair) & set(targets) else []
    return hidden


def hidden_columns(study: Study, targets: list[int], through: str | float | None) -> list[int]:
    """The targets, what comes after `through`, and the other half of a time-to-event endpoint."""
    refuse_rows(study, "predict")
    hidden = _with_halves(study, targets)
    if through is None:
        return hidden
    if (through := str(through)) not in study.visits:
        hint = suggestion(through, study.visits) if study.visits else "Leave it out."
        raise FedvambnError(f"--through: the study has no visit {quoted(through)}. {hint}")
    return hidden + guesses.later_columns(study, through)
