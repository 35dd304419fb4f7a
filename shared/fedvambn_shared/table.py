"""A cohort as a long table: one row per patient and attended visit."""

import csv
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedvambn_shared.cohort import Cohort
from fedvambn_shared.files import atomic_path
from fedvambn_shared.study import Study, Variable


def places(study: Study) -> dict[str, NDArray[np.intp]]:
    """For each variable, its position in `study.columns` at each visit, or -1 where it has none.

    A once-only variable has its one position at every visit. No visits count as one.
    """
    found = {name: np.full(len(study.visits) or 1, -1, np.intp) for name in study.variables}
    for position, column in enumerate(study.columns):
        at = slice(None) if column.visit is None else study.visits.index(column.visit)
        found[column.name][at] = position
    return found


def to_table(cohort: Cohort, first_id: int = 1) -> pd.DataFrame:
    """Patients are numbered from `first_id`. Numbers keep to their ranges and decimals."""
    study = cohort.study
    attended = cohort.attended if study.visits else np.ones((len(cohort), 1), bool)
    patient, visit = np.nonzero(attended)
    table: dict[str, object] = {study.patient: patient + first_id}
    if study.visit is not None:
        table[study.visit] = pd.Categorical.from_codes(visit, pd.Index(study.visits), ordered=True)
    for name, positions in places(study).items():
        position = positions[visit]
        values = np.where(position < 0, np.nan, cohort.values[patient, position])
        table[name] = _typed(values, study.variables[name])
    return pd.DataFrame(table, copy=False)


def _typed(values: NDArray[np.float64], variable: Variable) -> object:
    scale = 10.0**variable.decimals
    steps = np.clip(np.rint(values * scale), *variable.steps)
    if variable.decimals:
        return steps / scale + 0.0  # adding zero turns -0.0 into 0.0
    blank = np.isnan(steps)
    whole = np.where(blank, -1, steps).astype(np.int64)
    if variable.levels:
        ordered = variable.type == "ordinal"
        return pd.Categorical.from_codes(whole, pd.Index(variable.levels), ordered=ordered)
    return pd.arrays.IntegerArray(whole, blank)


def to_tables(cohorts: Iterable[Cohort]) -> Iterable[pd.DataFrame]:
    """One table for each chunk of a cohort, with the patients numbered through."""
    first_id = 1
    for cohort in cohorts:
        yield to_table(cohort, first_id)
        first_id += len(cohort)


def write_csv(study: Study, tables: Iterable[pd.DataFrame], path: Path) -> None:
    """Write tables with equal columns as one file, holding one table at a time.

    Numbers get their declared decimals and no exponent; missing values are empty.
    """
    decimals = {name: variable.decimals for name, variable in study.variables.items()}
    with atomic_path(path) as part, part.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        for number, table in enumerate(tables):
            if number == 0:
                writer.writerow(table.columns)
            columns = [_texts(table[name], decimals.get(name, 0)) for name in table.columns]
            writer.writerows(zip(*columns, strict=True))


def _texts(column: pd.Series, decimals: int) -> list[str]:
    codes, distinct = pd.factorize(column)
    texts = [f"{value:.{decimals}f}" if decimals else str(value) for value in distinct.tolist()]
    return list(np.array([*texts, ""], object)[codes])
