"""A site's own look at its file. Nothing here is noised, and none of it enters a model."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pandas as pd

from fedvambn.inputs import StudyLike, as_study
from fedvambn_client.reading import Reading, ReadOptions, Source, read
from fedvambn_shared.table import places, to_table
from fedvambn_shared.writing import write_tables


@dataclass(frozen=True, repr=False)
class Checked:
    """A table that meets its study. All of this is patient data."""

    reading: Reading

    @property
    def patients(self) -> int:
        return len(self.reading.cohort)

    @property
    def notes(self) -> tuple[str, ...]:
        return self.reading.notes

    @cached_property
    def table(self) -> pd.DataFrame:
        """The cleaned rows under their own ids, rounded to the study's decimals."""
        study = self.reading.cohort.study
        table = to_table(self.reading.cohort, first_id=0)
        table[study.patient] = self.reading.ids[table[study.patient].to_numpy()]
        return table

    def variables(self) -> pd.DataFrame:
        """For each variable, its values: observed, missing at attended visits, and clipped."""
        return pd.DataFrame(self.summary()["variables"]).set_index("name")

    def summary(self) -> dict[str, Any]:
        cohort = self.reading.cohort
        study = cohort.study
        at_visit = dict(zip(study.visits, cohort.attended.sum(axis=0).tolist(), strict=True))
        variables, rows = [], cohort.stacked()[1]
        for name, positions in places(study).items():
            columns = np.unique(positions[positions >= 0])
            due = sum(at_visit.get(study.columns[c].visit or "", len(cohort)) for c in columns)
            values = cohort.values[:, columns]
            if columns[0] in study.repeated:
                values = rows[:, columns]
                due = len(values)
            values = values[~np.isnan(values)]
            entry: dict[str, Any] = {"name": name, "observed": len(values)}
            entry["missing"] = due - len(values)
            entry["clipped"] = self.reading.clipped.get(name, 0)
            if levels := study.variables[name].levels:
                counts = np.bincount(values.astype(np.intp), minlength=len(levels))
                entry["levels"] = dict(zip(levels, counts.tolist(), strict=True))
            elif len(values):
                spread = np.quantile(values, [0, 0.5, 1]).tolist()
                entry |= zip(("least", "median", "greatest"), spread, strict=True)
            variables.append(entry)
        return {
            "study": study.name,
            "patients": len(cohort),
            "visits": at_visit,
            "variables": variables,
            "notes": list(self.notes),
        }

    def save(self, path: Path | str, wide: bool = False) -> None:
        """As CSV, TSV, Parquet or Excel, by the ending of `path`."""
        write_tables(self.reading.cohort.study, [self.table], Path(path), wide)

    def __repr__(self) -> str:
        return f"<{self.patients:,} patients, {len(self.notes)} notes: patient data, not private>"


def check(study: StudyLike, data: Source, **options: Unpack[ReadOptions]) -> Checked:
    """Read `data` as a fit would. Raises `FedvambnError` with every problem at once."""
    return Checked(read(as_study(study), data, **options))
