"""A table as the user gave it, with each row's patient and visit, so that it can be handed back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Unpack

import numpy as np
import pandas as pd

from fedvambn_client.reading import patients
from fedvambn_client.reading.cells import holds_numbers, with_point
from fedvambn_client.reading.columns import Columns
from fedvambn_client.reading.findings import Findings, Rows
from fedvambn_client.reading.formats import read_table
from fedvambn_client.reading.options import ReadOptions, declare
from fedvambn_client.reading.reader import Reading
from fedvambn_client.reading.sheet import Sheet, load_sheets
from fedvambn_client.reading.sources import Part, Source, parts_of
from fedvambn_client.reading.stored import Kind
from fedvambn_client.reading.timing import read_starts, read_timing
from fedvambn_client.reading.values import numeric_columns
from fedvambn_shared.study import Study
from fedvambn_shared.table import places, to_table


@dataclass(frozen=True, eq=False)
class Given:
    table: pd.DataFrame  # a text file's cells stay text
    patient: Rows  # negative on a row without one; with `time`, the row's place in the cohort
    visit: Rows | None  # negative on a row without one; None if the table has no visits
    converted: frozenset[str]  # variables that the table holds in its own units or codes
    holds: dict[str, list[int]]  # the study's columns under each title; converted ones under theirs


class _Everything(Columns):
    def choose(self, header: Sequence[str], findings: Findings) -> dict[int, Kind]:
        super().choose(header, findings)
        return dict.fromkeys(range(len(header)), "object")


def as_given(reading: Reading, source: Source, **options: Unpack[ReadOptions]) -> Given:
    """For a source that has been read. Several tables come back joined, in the study's terms."""
    study, log = reading.cohort.study, Findings("")
    mapping = declare(study, options)
    part, *others = parts_of(source, mapping)
    if others:
        table = to_table(reading.cohort, first_id=0)
        patient = table[study.patient].to_numpy()
        table[study.patient] = reading.ids[patient]
        visit = np.array(table[study.visit].cat.codes, np.intp) if study.visit else None
        patient = np.arange(len(table)) if study.by_rows else patient
        table = table.dropna(axis=1, how="all")
        holds = {name: at[at >= 0].tolist() for name, at in places(study).items() if name in table}
        return Given(table, patient, visit, frozenset(), holds)

    sheets = load_sheets(study, source, None, mapping, True, log)
    on_rows, ids = patients.identify(sheets)
    (sheet,), (patient,), visit = sheets, on_rows, None
    if reading.order is not None:
        patient = patient.copy()
        patient[patient >= 0] = reading.order
    elif sheet.columns.timed:
        visit = read_timing(study, sheet, patient, read_starts(sheets, on_rows, ids)).visit
    rules, table = sheet.rules, _whole_table(study, part, sheet)
    if not isinstance(part.table, pd.DataFrame):  # whose rows must stay aligned with the user's
        kept = patient >= 0
        kept[~kept] = [any(map(_is_written, row)) for row in table[~kept].to_numpy(object)]
        table, patient = table[kept].reset_index(drop=True), patient[kept]
        visit = None if visit is None else visit[kept]
    converted = {*rules.factors, *rules.offsets, *rules.levels, *rules.cuts, *rules.columns}
    holds, placed = {}, places(study)
    for feed in sheet.columns.feeds:
        at = placed[feed.name]
        when = feed.visit or (None if sheet.columns.timed else rules.visit)
        if when is not None:
            at = at[[study.visits.index(when)]]
        if len(at := np.unique(at[at >= 0])):
            ours = study.columns[at[0]].label if feed.visit else feed.name
            holds[ours if feed.name in converted else table.columns[feed.position]] = at.tolist()
    return Given(table, patient, visit, frozenset(converted), holds)


def _whole_table(study: Study, part: Part, sheet: Sheet) -> pd.DataFrame:
    """All columns of the rows that pass the filters."""
    chooser = _Everything(study, sheet.rules, None, ())
    columns = read_table(part.table, sheet.rules, chooser, Findings("")).columns
    numeric, mark = numeric_columns(study, sheet)
    if mark == ",":  # new numbers come with a point, and no column may mix the two
        texts = (at for at in numeric if not holds_numbers(columns[at]))
        columns |= {at: columns[at].map(with_point) for at in texts}
    table = pd.concat([columns[at].reset_index(drop=True) for at in sorted(columns)], axis=1)
    table.columns = pd.Index(chooser.header)
    kept = sheet.findings.kept
    return table if kept is None else table.iloc[kept].reset_index(drop=True)


def _is_written(cell: object) -> bool:
    return bool(cell.strip()) if isinstance(cell, str) else not pd.isna([cell]).all()
