"""A cohort as a long table: one row per patient and attended visit."""

import csv
import gzip
import io
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO, TextIO

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedvambn_shared.cohort import Cohort
from fedvambn_shared.files import atomic_path
from fedvambn_shared.study import Study, Variable

# After a sign, only what can call a function or a program: "++" and "-ve" are ordinary levels.
_FORMULA = re.compile(r"\s*(=[^<>]|[-+@]([^a-z]*[a-z].*\(|.*[|!]))", re.IGNORECASE | re.DOTALL)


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
    if cohort.rows is not None:
        return _of_rows(cohort, first_id)
    attended = cohort.attended if study.visits else np.ones((len(cohort), 1), bool)
    patient, visit = np.nonzero(attended)
    table: dict[str, object] = {study.patient: patient + first_id}
    if study.visit is not None:
        table[study.visit] = pd.Categorical.from_codes(visit, pd.Index(study.visits), ordered=True)
    for name, positions in places(study).items():
        position = positions[visit]
        values = np.where(position < 0, np.nan, cohort.values[patient, position])
        table[name] = typed(values, study.variables[name])
    return pd.DataFrame(table, copy=False)


def rounded(values: NDArray[np.float64], variable: Variable) -> NDArray[np.float64]:
    """To the variable's decimals, and within its range."""
    scale = 10.0**variable.decimals
    steps = np.clip(np.rint(values * scale), *variable.steps)
    return np.asarray(steps / scale + 0.0)  # adding zero turns -0.0 into 0.0


def _of_rows(cohort: Cohort, first_id: int) -> pd.DataFrame:
    study, (owners, rows) = cohort.study, cohort.stacked()
    rows, width = rows.reshape(-1, len(study.row_names)), len(study.columns)
    table = to_table(Cohort(study, rows[:, :width], np.zeros((len(rows), 0), bool)))
    table[study.patient] = owners + first_id
    counts = pd.DataFrame(rows[:, width:].astype(np.int64), columns=study.row_names[width:])
    return pd.concat([table, counts], axis=1)


def typed(values: NDArray[np.float64], variable: Variable) -> Any:
    steps = rounded(values, variable)
    if variable.decimals:
        return steps
    blank = np.isnan(steps)
    whole = np.where(blank, -1, steps).astype(np.int64)
    if variable.levels:
        ordered = variable.type == "ordinal"
        return pd.Categorical.from_codes(whole, pd.Index(variable.levels), ordered=ordered)
    return pd.arrays.IntegerArray(whole, blank)


def to_wide(study: Study, table: pd.DataFrame) -> pd.DataFrame:
    """One row per patient, with a column `name@visit` for each repeated measurement.

    Columns that are not the study's, such as the number of a draw, tell rows apart like the id.
    """
    if study.visit is None:
        return table
    keys = [name for name in table.columns if name != study.visit and name not in study.variables]
    row = table.groupby(keys, sort=False, dropna=False).ngroup().to_numpy()
    first = np.unique(row, return_index=True)[1]
    rows_at: dict[str | None, NDArray[np.intp]] = {None: first}
    for visit in study.visits:
        there = np.flatnonzero(table[study.visit] == visit)
        rows_at[visit] = np.full(len(first), -1)
        rows_at[visit][row[there]] = there
    wide = {name: table[name].array.take(first) for name in keys}
    for column in study.columns:
        if column.name in table.columns:
            values = table[column.name].array
            wide[column.label] = values.take(rows_at[column.visit], allow_fill=True)
    return pd.DataFrame(wide)


def decimals_of(study: Study) -> dict[str, int]:
    """By the name of a column, long or wide."""
    return {key: c.variable.decimals for c in study.columns for key in (c.name, c.label)}


def write_csv(
    study: Study, tables: Iterable[pd.DataFrame], path: Path, separator: str = ","
) -> None:
    """Write tables with equal columns as one file, holding one table at a time.

    Numbers get their declared decimals and no exponent; missing values are empty.
    """
    decimals = decimals_of(study)
    with atomic_path(path) as part, part.open("wb") as raw, _text_file(raw, path) as file:
        writer = csv.writer(file, delimiter=separator, lineterminator="\n")
        for number, table in enumerate(tables):
            if number == 0:
                writer.writerow(inert(str(name)) for name in table.columns)
            columns = [_texts(table[name], decimals.get(name, 0)) for name in table.columns]
            writer.writerows(zip(*columns, strict=True))


def inert(text: str) -> str:
    """With an apostrophe before what a spreadsheet would run. A model may come from anyone."""
    return f"'{text}" if _FORMULA.match(text) else text


def _text_file(raw: BinaryIO, path: Path) -> TextIO:
    # Packed without a name or a time, so that equal tables give equal files.
    packed = path.suffix.lower() == ".gz"
    file = gzip.GzipFile("", "wb", compresslevel=1, fileobj=raw, mtime=0) if packed else raw
    return io.TextIOWrapper(file, "utf-8", newline="")


def _texts(column: pd.Series, decimals: int) -> list[str]:
    codes, distinct = pd.factorize(column)
    # A user's own table, handed back, may hold text or finer numbers under a variable's name.
    texts = [
        f"{value:.{decimals}f}"
        if isinstance(value, float) and round(value, decimals) == value
        else inert(str(value))
        for value in distinct.tolist()
    ]
    return list(np.array([*texts, ""], object)[codes])
