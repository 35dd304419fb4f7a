"""A table as the user gave it, with each row's patient and visit, so that it can be handed back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Unpack

import numpy as np
import pandas as pd

from fedvambn_client.reading import patients
from fedvambn_client.reading.columns import Columns
from fedvambn_client.reading.findings import Findings, Rows
from fedvambn_client.reading.formats import read_table
from fedvambn_client.reading.options import ReadOptions, declare
from fedvambn_client.reading.reader import Reading
from fedvambn_client.reading.sheet import load_sheets
from fedvambn_client.reading.sources import Source, parts_of
from fedvambn_client.reading.stored import Kind
from fedvambn_client.reading.timing import read_starts, read_timing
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
    rules, chooser = sheet.rules, _Everything(study, sheet.rules, None, ())
    columns = read_table(part.table, rules, chooser, Findings("")).columns
    table = pd.concat([columns[at].reset_index(drop=True) for at in sorted(columns)], axis=1)
    table.columns = pd.Index(chooser.header)
    if sheet.findings.kept is not None:
        table = table.iloc[sheet.findings.kept].reset_index(drop=True)
    converted = {*rules.factors, *rules.offsets, *rules.levels, *rules.cuts, *rules.columns}
    holds, placed = {}, places(study)
    for feed in sheet.columns.feeds:
        at = placed[feed.name]
        when = feed.visit or (None if sheet.columns.timed else rules.visit)
        if when is not None:
            at = at[[study.visits.index(when)]]
        if len(at := np.unique(at[at >= 0])):
            ours = study.columns[at[0]].label if feed.visit else feed.name
            holds[ours if feed.name in converted else chooser.header[feed.position]] = at.tolist()
    return Given(table, patient, visit, frozenset(converted), holds)
