"""Reading a table that may lack variables, and handing its rows back with values written in."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Unpack

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedvambn.questions import unused
from fedvambn_client.reading import Reading, ReadOptions, Source, read
from fedvambn_client.reading.cells import BLANKS, meaning, text_of
from fedvambn_client.reading.given import Given
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.likelihoods import Reals
from fedvambn_shared.model import Model
from fedvambn_shared.progress import Notify
from fedvambn_shared.study import Study
from fedvambn_shared.table import typed

MOST_DRAWN = 200_000_000  # draws times patients times columns


def read_patients(
    model: Model, data: Source, notify: Notify, partial: bool = True, **options: Unpack[ReadOptions]
) -> Reading:
    reading = read(model.study, data, partial=partial, **options)
    if np.isnan(reading.cohort.values).all():
        raise FedvambnError(
            "The data hold no value of any of the model's variables. Give a table with patients, "
            "and a --map if its columns have other names."
        )
    for note in reading.notes:
        notify(note)
    return reading


@dataclass(frozen=True, eq=False)
class Filling:
    """`titles` says which of the study's columns go under each title of the table.

    Under its variable's name, a column goes on its visit's rows. Under its label, on all.
    """

    study: Study
    given: Given
    titles: Mapping[str, Sequence[int]]
    wanted: list[int]
    values: Reals  # draws by patients by `wanted`
    blank: NDArray[np.bool_]  # patients by the study's columns
    numbered: bool
    overwrite: bool = False

    def tables(self) -> Iterator[pd.DataFrame]:
        """The given rows, once for each draw."""
        for number, values in enumerate(self.values, 1):
            table = self.given.table.copy()
            for title, columns in self.titles.items():
                self._add(table, title, columns, values)
            if self.numbered:
                table.insert(0, unused("draw", table.columns), number)
            yield table

    def count(self) -> int:
        """How many cells of the table stand for a value that is not known."""
        return sum(
            int(self.blank[self.given.patient[self._rows(title, at)], at].sum())
            for title, columns in self.titles.items()
            for at in columns
        )

    def _rows(self, title: str, at: int) -> NDArray[np.bool_]:
        column, given = self.study.columns[at], self.given
        if column.visit is None or given.visit is None or title == column.label:
            return given.patient >= 0
        return np.asarray(
            (given.patient >= 0) & (given.visit == self.study.visits.index(column.visit))
        )

    def _add(self, table: pd.DataFrame, title: str, columns: Sequence[int], values: Reals) -> None:
        study, given = self.study, self.given
        new, blank = np.full(len(table), np.nan), np.zeros(len(table), bool)
        for at in columns:
            rows = self._rows(title, at)
            new[rows] = values[given.patient[rows], self.wanted.index(at)]
            blank[rows] = self.blank[given.patient[rows], at]
        column = study.columns[columns[0]]
        filled = pd.Series(typed(new, column.variable))
        if title not in table.columns:
            table[title] = filled
            return
        old, written = table[title], ~np.isnan(new)
        if column.name in given.converted or (self.overwrite and (written & ~blank).any()):
            # The table's own values are neither lost nor mixed with other units.
            table.insert(len(table.columns), unused(f"{title}_observed", table.columns), old)
        if column.name in given.converted:
            table[title] = filled
            return
        if column.visit is None and study.visits:
            old = _repeated(old, given.patient)
        changed = written if self.overwrite else blank
        table[title] = old.astype(object).mask(changed, _like(old, filled[changed])).infer_objects()


def _repeated(cells: pd.Series, patient: NDArray[np.intp]) -> pd.Series:
    """What is measured once may stand on only one of a patient's rows."""
    blanks = [cell for cell in cells.dropna().unique() if meaning(text_of(cell)) in BLANKS]
    empty = (cells.isna() | cells.isin(blanks)) & (patient >= 0)
    return cells.mask(empty, cells.mask(empty).groupby(patient).transform("first"))


def _like(old: pd.Series, filled: pd.Series) -> pd.Series:
    """New cells as text or as numbers, whichever the column holds."""
    cells, known = filled.astype(object), old.dropna()
    if len(known) and isinstance(known.iloc[0], str):
        return cells.map(text_of)
    numbers = pd.to_numeric(cells, errors="coerce")
    return numbers if len(known) and numbers.count() == cells.count() else cells
