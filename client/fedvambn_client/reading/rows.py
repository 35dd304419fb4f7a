"""Tables with any number of rows for a patient: visits at any day, or cells."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from fedvambn_client.reading.annotated import MOST_VALUES
from fedvambn_client.reading.cells import Floats
from fedvambn_client.reading.findings import Rows
from fedvambn_client.reading.mapping import SiteMapping
from fedvambn_client.reading.patients import Ids, agreed
from fedvambn_client.reading.placing import Placing
from fedvambn_client.reading.sheet import Sheet
from fedvambn_client.reading.timing import UNDATED, Timing
from fedvambn_client.reading.values import Values, read_values
from fedvambn_shared.cohort import Cohort, cohort_of_rows
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.spelling import quoted
from fedvambn_shared.study import Module, Study, Variable, limits

_LONE_CELLS = 20  # so many patients with one cell each are cells under another name


class Placed(NamedTuple):
    cohort: Cohort
    clipped: Counter[str]
    order: Rows  # for each row of the tables, its place among the cohort's rows


def with_genes(study: Study) -> Study:
    """A study whose columns are the `row_names` of this one. It may pass a real one's limits."""
    if study.cells is None:
        return study
    counts = dict.fromkeys(study.cells.genes, Variable(type="count", range=(0, 1e15)))
    genes = Module.model_construct(role="outcome", variables=counts)
    fields = {name: getattr(study, name) for name in Study.model_fields}
    return Study.model_construct(None, **fields | {"modules": study.modules | {"@genes": genes}})


def as_read(study: Study, mapping: SiteMapping) -> tuple[Study, SiteMapping]:
    """With genes as further variables, and without the library size, which is their sum."""
    if study.cells is None:
        return study, mapping
    absent = (*mapping.absent, study.cells.library)
    return with_genes(study), mapping.model_copy(update={"absent": absent})


def place_rows(
    study: Study,
    sheets: Sequence[Sheet],
    patients: Sequence[Rows],
    ids: Ids,
    site: Rows,
    mapping: SiteMapping,
    keep_repeats: bool,
) -> Placed:
    """Several tables with repeated variables give rows of their own. Others are joined."""
    names = study.row_names
    if sum(map(len, patients)) * len(names) > MOST_VALUES:
        raise FedvambnError(
            f"{sheets[0].findings.source}: its rows times {len(names):,} columns exceed the limit "
            f"of {MOST_VALUES:,} values. Use fewer rows, variables or genes."
        )
    repeated = np.zeros(len(names), bool)
    if study.cells is None or study.cells.unit == "patient":
        repeated[[*study.repeated, *range(len(study.columns), len(names))]] = True
    once, clipped = np.full((len(names), len(ids)), np.nan), Counter[str]()
    owners, parts = [np.zeros(0, np.intp)], [np.zeros((0, len(names)))]
    for sheet, patient in zip(sheets, patients, strict=True):
        table, held = _by_row(study, sheet, patient, site, mapping, clipped)
        why = "has different values of what is measured once. Make them agree."
        for at in np.flatnonzero(held & ~repeated).tolist():
            agreed(once[at], table[:, at], patient, ids, names[at], sheet.findings, why)
        if (held & repeated).any():
            rows = _usable(study, sheet, patient, table, repeated, keep_repeats)
            owners.append(patient[rows])
            parts.append(table[rows])
    rowless = np.setdiff1d(np.arange(len(ids)), np.concatenate(owners))
    owner = np.concatenate([*owners, rowless])
    table = np.vstack([*parts, np.full((len(rowless), len(names)), np.nan)])
    table[:, ~repeated] = once[~repeated].T[owner]
    _check_patients(study, sheets[0], owner, table, ids)
    if study.cells is not None:
        at, library = study.position(study.cells.library), study.cells.library
        totals = table[:, len(study.columns) :].sum(1)
        table[:, at] = totals.clip(*study.variables[library].steps)
        clipped[library] = int(np.sum(table[:, at] != totals))
    days = table[:, study.position(study.time)] if study.time else np.zeros(len(owner))
    order = np.lexsort((days, owner))
    places = np.argsort(order)
    if study.time is not None and len(sheets) == 1 and len(rowless) == len(owner):
        places = patients[0][patients[0] >= 0]  # once-only values, on any number of rows
    return Placed(cohort_of_rows(study, owner[order], table[order]), clipped, places)


def _by_row(
    study: Study,
    sheet: Sheet,
    patient: Rows,
    site: Rows,
    mapping: SiteMapping,
    clipped: Counter[str],
) -> tuple[Floats, np.ndarray]:
    """Rows by `row_names`, each read as if it were a patient, and which columns the table has."""
    columns = read_values(with_genes(study), sheet, mapping)
    places = {name: at for at, name in enumerate(study.row_names)}
    rows = np.arange(len(patient))
    placing = Placing(study, rows.astype(object), np.append(site, [0, 0])[patient], mapping.clip)
    placing.add(
        sheet,
        np.where(patient < 0, patient, rows),
        Timing(np.full(len(rows), UNDATED)),
        [column for column in columns if column.feed.name in study.variables],
    )
    clipped.update(placing.clipped)
    table = np.full((len(rows), len(places)), np.nan, order="F")  # filled a column at a time
    held = np.zeros(len(places), bool)
    table[:, : len(study.columns)] = placing.values
    held[[places[column.feed.name] for column in columns]] = True
    genes = [column for column in columns if column.feed.name not in study.variables]
    for gene in genes:
        table[:, places[gene.feed.name]] = gene.cells
    _check_counts(genes, patient)
    return table, held


def _check_counts(genes: list[Values], patient: Rows) -> None:
    for gene in genes:
        counts = gene.cells
        faulty = ~((counts >= 0) & (counts <= 2**24) & (counts == np.rint(counts)))
        if len(rows := np.flatnonzero(faulty & (patient != -1))):
            why = "no whole count from 0 to 2^24. Give raw counts, not normalised or blank ones."
            gene.findings.problem(rows, gene.feed.name, why)
            return  # the other genes will have the same fault
    if genes:
        nameless = np.flatnonzero((patient == -1) & ~np.isnan(genes[0].cells))
        genes[0].findings.problem(nameless, None, "counts without an id. Fill it in.")


def _usable(
    study: Study, sheet: Sheet, patient: Rows, table: Floats, repeated: np.ndarray, keep: bool
) -> Rows:
    rows = np.flatnonzero(patient >= 0)
    if study.time is None:
        return rows
    undated = np.isnan(table[rows, study.position(study.time)])
    sheet.findings.problem(rows[undated], study.time, "no day. Fill it in, or remove the row.")
    again = pd.DataFrame(np.c_[patient[rows], table[rows][:, repeated]]).duplicated().to_numpy()
    if keep:
        return rows
    sheet.findings.note(rows[again], None, "dropped, as an exact repeat of an earlier row.")
    return rows[~again]


def _check_patients(study: Study, sheet: Sheet, owner: Rows, table: Floats, ids: Ids) -> None:
    counts, cells = np.bincount(owner, minlength=1), study.cells
    most = limits.CELLS_OF_A_PATIENT if cells else limits.VISITS_AT_ANY_DAY
    if counts.max() > most:
        sheet.findings.general(
            f"has {counts.max():,} rows of patient {quoted(ids[counts.argmax()])}, and the limit "
            f"is {most:,}. Leave some out, or merge them."
        )
    if cells is None:
        return
    if cells.unit == "patient" and counts.max() == 1 and len(ids) >= _LONE_CELLS:
        sheet.findings.general(
            f"has one cell for each {study.patient}, so that column names cells and privacy would "
            'not cover their donors. Give the donors\' column, or say unit = "cell" in the study.'
        )
    for name in filter(None, (cells.batch, cells.genes[0])):
        if len(lacking := owner[np.isnan(table[:, study.row_names.index(name)])]):
            sheet.findings.general(
                f"has no {name} for a cell of {quoted(ids[lacking[0]])}. Fill it in, or remove it."
            )
