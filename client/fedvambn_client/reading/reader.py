"""From rows to patients."""

from dataclasses import dataclass
from typing import Unpack

import numpy as np
from numpy.typing import NDArray

from fedvambn_client.reading import cells
from fedvambn_client.reading.cells import Floats
from fedvambn_client.reading.findings import Findings, Rows
from fedvambn_client.reading.options import Declared, ReadOptions, declare
from fedvambn_client.reading.ranges import check_range
from fedvambn_client.reading.sheet import Sheet, Source, load_sheet
from fedvambn_shared.cohort import Cohort
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.spelling import quoted
from fedvambn_shared.study import Study
from fedvambn_shared.table import places

CELLS = 250_000_000  # patients times columns


@dataclass(frozen=True)
class Reading:
    """The patients in order of appearance, and what the operator should know about them."""

    cohort: Cohort
    ids: NDArray[np.object_]
    sites: dict[str, Rows]  # the patients under each label of `split_by`
    notes: tuple[str, ...]

    def by_site(self) -> dict[str, Cohort]:
        return {label: self.cohort[patients] for label, patients in self.sites.items()}


def read_cohort(study: Study, source: Source, **options: Unpack[ReadOptions]) -> Cohort:
    return read(study, source, **options).cohort


def read_sites(
    study: Study, source: Source, split_by: str, **options: Unpack[ReadOptions]
) -> dict[str, Cohort]:
    """One cohort for each label in the column `split_by`; none if the table has no rows."""
    return read(study, source, split_by, **options).by_site()


def read(
    study: Study, source: Source, split_by: str | None = None, **options: Unpack[ReadOptions]
) -> Reading:
    """Read a table, or raise `FedvambnError` with all of its problems."""
    declared = declare(study, options)
    sheet = load_sheet(study, source, split_by, declared)
    findings = sheet.findings
    patient, ids = cells.read_labels(sheet.columns[study.patient])
    if len(ids) * len(study.columns) > CELLS:
        raise FedvambnError(
            f"{findings.source}: {len(ids):,} patients with {len(study.columns):,} columns exceed "
            f"the limit of {CELLS:,} values. Use fewer patients, variables or visits."
        )
    _check_spelling(ids, patient, study.patient, findings)
    long = _read_variables(study, sheet, declared)
    visit, rows = _usable_rows(study, sheet, patient, long)
    site, labels = _read_sites(sheet, split_by, rows, patient, ids)
    rows = _drop_repeats(study, rows, patient, visit, ids, long, findings)

    attended = np.zeros((len(ids), len(study.visits)), bool)
    if study.visits:
        attended[patient[rows], visit[rows]] = True
    values = np.full((len(ids), len(study.columns)), np.nan)
    starts = patient * len(study.columns)  # of each row's patient, in the flattened values
    filled = np.zeros(len(patient), bool)
    for name, positions in places(study).items():
        variable, column = study.variables[name], long.pop(name)
        observed = ~np.isnan(column)
        filled |= observed
        used = rows[observed[rows]]
        if study.visits and study.columns[positions.max()].visit is None:
            used = _one_per_patient(used, patient, column, ids, name, findings)
        elif (positions < 0).any():
            planned = positions[visit[used]] >= 0
            findings.note(used[~planned], name, "ignored, as the study has none at that visit.")
            used = used[planned]
        taken = column[used]
        if variable.range is not None:
            all_real = name in declared.clip
            check_range(taken, used, site[patient[used]], name, variable.range, all_real, findings)
            taken = np.clip(taken, *variable.range)
        if variable.type == "count":
            whole = np.clip(np.rint(taken), *variable.steps)
            findings.note(used[whole != taken], name, "rounded, as a count is a whole number.")
            taken = whole
        values.ravel()[starts[used] + positions[visit[used]]] = taken
    findings.note(rows[~filled[rows]], None, "kept, though without values. Remove if no patient's.")
    findings.stop_on_problems()
    order = np.argsort(site, kind="stable")
    members = np.split(order, np.cumsum(np.bincount(site))[:-1]) if labels else []
    sites = dict(sorted(zip(labels, members, strict=True)))
    return Reading(Cohort(study, values, attended), ids, sites, tuple(findings.notes))


def _check_spelling(ids: NDArray[np.object_], patient: Rows, name: str, findings: Findings) -> None:
    """An id that was once stored as a float would make two patients of one."""
    if floats := {label[:-2] for label in ids.tolist() if label[-2:] == ".0"}:
        twice = [index for index, label in enumerate(ids) if label in floats]
        rows = np.flatnonzero(np.isin(patient, twice))
        findings.problem(rows, name, "this id also occurs with '.0' at its end. Write it one way.")


def _read_variables(study: Study, sheet: Sheet, declared: Declared) -> dict[str, Floats]:
    numeric = [sheet.columns[name] for name, v in study.variables.items() if not v.levels]
    mark = sheet.decimal or cells.decimal_mark(numeric)
    long = {}
    for name, variable in study.variables.items():
        column, own = sheet.columns[name], declared.codes_of.get(name, [])
        possible: dict[str | float, float]
        if variable.range is None:
            possible = {cells.meaning(level): i for i, level in enumerate(variable.levels)}
            codes = [c for c in declared.codes_everywhere if cells.meaning(c) not in possible]
            values = cells.read_levels(column, name, variable.levels, codes + own, sheet.findings)
            values[values < 0] = np.nan
        else:
            values = cells.read_numbers(column, name, mark, declared.codes(name), sheet.findings)
            low, high = variable.range
            possible = {}
            for code in declared.codes(name):
                if isinstance(value := cells.meaning(code), str):
                    continue
                if code in own or not low <= value <= high:
                    values[values == value] = np.nan
                else:
                    possible[value] = value
        # A code for all columns must not erase true values where it happens to be one.
        for code in declared.codes_everywhere:
            if cells.meaning(code) in possible:
                sheet.findings.problem(
                    np.flatnonzero(values == possible[cells.meaning(code)]),
                    name,
                    f"{code} is declared missing everywhere, but is a possible value here. Name "
                    f"the columns where it means missing, as in --missing 'first,second={code}'.",
                )
        long[name] = values
    return long


def _usable_rows(
    study: Study, sheet: Sheet, patient: Rows, long: dict[str, Floats]
) -> tuple[Rows, Rows]:
    """Each row's visit, and the rows that have a patient and a visit. Empty rows are skipped."""
    findings = sheet.findings
    visit = np.zeros(len(patient))
    nameless = np.flatnonzero(patient < 0)
    has_content = np.any([~np.isnan(column[nameless]) for column in long.values()], axis=0)
    if study.visit is not None:
        column = sheet.columns[study.visit]
        visit = cells.read_levels(column, study.visit, study.visits, (), findings, "visit")
        undated = np.flatnonzero(np.isnan(visit) & (patient >= 0))
        findings.problem(undated, study.visit, "no visit. Fill it in, or remove the row.")
    findings.problem(nameless[has_content], study.patient, "no id. Fill it in, or remove the row.")
    return np.nan_to_num(visit).astype(np.intp), np.flatnonzero((patient >= 0) & (visit >= 0))


def _read_sites(
    sheet: Sheet, split_by: str | None, rows: Rows, patient: Rows, ids: NDArray[np.object_]
) -> tuple[Rows, list[str]]:
    """Each patient's site, and the sites' labels."""
    site = np.zeros(len(ids), np.intp)
    if split_by is None:
        return site, []
    label, labels = cells.read_labels(sheet.columns[split_by])
    sheet.findings.problem(rows[label[rows] < 0], split_by, "no site. Fill it in.")
    rows = rows[label[rows] >= 0]
    why = "is under two sites, which would break the promise of privacy. Keep them at one."
    rows = _one_per_patient(rows, patient, label, ids, split_by, sheet.findings, why)
    site[patient[rows]] = label[rows]
    # A label seen only on otherwise empty rows is no site.
    present, site = np.unique(site, return_inverse=True)
    return site, labels[present].tolist() if len(rows) else []


def _first_rows(rows: Rows, keys: Rows) -> Rows:
    """For each of `rows`, the first that has its key."""
    first = np.full(keys.max(initial=0) + 1, np.iinfo(np.intp).max)
    np.minimum.at(first, keys, rows)
    return first[keys]


def _one_per_patient(
    rows: Rows,
    patient: Rows,
    column: Floats | Rows,
    ids: NDArray[np.object_],
    name: str,
    findings: Findings,
    why: str = "has different values of what is measured once. Make them agree.",
) -> Rows:
    """Each patient's first row, where all of their `rows` must agree in `column`."""
    first = _first_rows(rows, patient[rows])
    if (differs := column[rows] != column[first]).any():
        faulty = np.union1d(rows[differs], first[differs])
        for same in findings.kinds(faulty, patient[faulty], name):
            findings.problem(same, name, f"patient {quoted(ids[patient[same[0]]])} {why}")
    return np.compress(rows == first, rows)


def _drop_repeats(
    study: Study,
    rows: Rows,
    patient: Rows,
    visit: Rows,
    ids: NDArray[np.object_],
    long: dict[str, Floats],
    findings: Findings,
) -> Rows:
    slot = patient * max(len(study.visits), 1) + visit
    first = _first_rows(rows, slot[rows])
    again = rows != first
    repeats, originals = rows[again], first[again]
    differs = {
        name: (column[repeats] != column[originals])
        & ~(np.isnan(column[repeats]) & np.isnan(column[originals]))
        for name, column in long.items()
    }
    conflict = np.any(list(differs.values()), axis=0)
    findings.note(repeats[~conflict], None, "dropped, as an exact repeat of an earlier row.")
    faulty = np.union1d(repeats[conflict], originals[conflict])
    for same in findings.kinds(faulty, slot[faulty], None):
        at = f" at visit {study.visits[visit[same[0]]]}" if study.visits else ""
        name = next(name for name, rows in differs.items() if rows[originals == same[0]].any())
        findings.problem(
            same,
            name,
            f"patient {quoted(ids[patient[same[0]]])} appears more than once{at}, "
            "with different values. Keep one row.",
        )
    return np.compress(~again, rows)
