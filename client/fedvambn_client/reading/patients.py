"""Who is on each row, across a site's tables, and at which site."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedvambn_client.reading import cells
from fedvambn_client.reading.cells import Floats
from fedvambn_client.reading.findings import Findings, Rows
from fedvambn_client.reading.sheet import Sheet
from fedvambn_shared.spelling import quoted

Ids = NDArray[np.object_]

NAMELESS = -1
LEFT_OUT = -2

_SUMMARIES = ("total", "totals", "grand total", "sum", "mean", "average", "median")


def identify(sheets: Sequence[Sheet]) -> tuple[list[Rows], Ids]:
    """For each table, each row's position among the ids, or NAMELESS, or LEFT_OUT."""
    own = [cells.read_labels(sheet.key("id")[0]) for sheet in sheets]
    for sheet, (patient, ids) in zip(sheets, own, strict=True):
        column, title = sheet.key("id")
        if column.dtype.kind == "f":
            rounded = np.flatnonzero(column.abs() >= 2 ** (24 if column.dtype == "float32" else 53))
            sheet.findings.problem(rounded, title, "may be rounded. Store long ids as text.")
        _check_spelling(ids, patient, sheet)
        for at in range(max(len(ids) - len(_SUMMARIES), 0), len(ids)):
            if cells.folded(ids[at]).rstrip(":") in _SUMMARIES:
                why = f"{quoted(ids[at])} looks like a summary, not a patient. Remove the row."
                sheet.findings.problem(np.flatnonzero(patient == at), title, why)
    if len(sheets) == 1:
        return [own[0][0]], own[0][1]
    rosters = [ids for sheet, (_, ids) in zip(sheets, own, strict=True) if sheet.rules.roster]
    everyone = pd.Index(np.concatenate(rosters or [ids for _, ids in own]), dtype=object).unique()
    patients = []
    for at, (sheet, (patient, ids)) in enumerate(zip(sheets, own, strict=True)):
        others = {label for other, (_, labels) in enumerate(own) if other != at for label in labels}
        _check_match(sheet, patient, ids, others, bool(rosters))
        positions = everyone.get_indexer(pd.Index(ids, dtype=object))
        joined = np.append(np.where(positions < 0, LEFT_OUT, positions), NAMELESS)[patient]
        sheet.findings.note(
            np.flatnonzero(joined == LEFT_OUT), None, "left out, as the roster lacks the patient."
        )
        patients.append(joined)
    return patients, everyone.to_numpy()


def _check_spelling(ids: Ids, patient: Rows, sheet: Sheet) -> None:
    """An id that was once stored as a float would make two patients of one."""
    labels = ids.tolist()
    if ".0\n" in "\n".join([*labels, ""]):
        floats = {label[:-2] for label in labels if label[-2:] == ".0"}
        twice = [index for index, label in enumerate(labels) if label in floats]
        sheet.findings.problem(
            np.flatnonzero(np.isin(patient, twice)),
            sheet.key("id")[1],
            "this id also occurs with '.0' at its end. Write it one way.",
        )


def _check_match(sheet: Sheet, patient: Rows, ids: Ids, others: set[str], roster: bool) -> None:
    """Ids that differ between tables in form alone would split patients in two."""
    findings, title, own = sheet.findings, sheet.key("id")[1], set(ids)
    alone = [index for index, label in enumerate(ids) if label not in others]
    alike = {cells.meaning(label): label for label in others - own}
    if near := [index for index in alone if cells.meaning(ids[index]) in alike]:
        label = ids[near[0]]
        findings.problem(
            np.flatnonzero(np.isin(patient, near)),
            title,
            f"{quoted(label)} is {quoted(alike[cells.meaning(label)])} in another table. "
            "Write ids the same way in all tables.",
        )
    elif others and len(ids) and len(alone) == len(ids):
        findings.general(
            f"shares no patient with the other tables: its ids are like {quoted(ids[0])}, theirs "
            f"like {quoted(min(others))}. Map the right column, or give it as a site of its own."
        )
    elif not roster:
        findings.note(np.flatnonzero(np.isin(patient, alone)), title, "is in no other table.")
    undecided = not roster and sheet.rules.roster is None and not sheet.columns.dated
    if undecided and (removed := (set(cells.read_labels(sheet.filtered)[1]) - own) & others):
        findings.general(
            f"has filters that remove patients whom other tables hold, such as "
            f"{quoted(min(removed))}. To remove them everywhere, give this table "
            "roster = true in the mapping; to keep them, roster = false."
        )


def first_rows(rows: Rows, keys: Rows) -> Rows:
    """For each of `rows`, which ascend, the first that has its key."""
    if (keys[1:] > keys[:-1]).all():
        return rows
    first = np.full(keys.max(initial=0) + 1, np.iinfo(np.intp).max)
    np.minimum.at(first, keys, rows)
    return first[keys]


def one_per_patient(
    rows: Rows,
    first: Rows,
    patient: Rows,
    column: Floats | Rows,
    ids: Ids,
    title: str,
    findings: Findings,
    why: str = "has different values of what is measured once. Make them agree.",
) -> Rows:
    """Each patient's `first` row, where all of their `rows` must agree in `column`."""
    if (differs := column[rows] != column[first]).any():
        faulty = np.union1d(rows[differs], first[differs])
        for same in findings.kinds(faulty, patient[faulty], title):
            findings.problem(same, title, f"patient {quoted(ids[patient[same[0]]])} {why}")
    return np.compress(rows == first, rows)


def agreed(
    known: Floats, column: Floats, patient: Rows, ids: Ids, title: str, findings: Findings, why: str
) -> None:
    """Enter each patient's one value of `column` into `known`, which other tables have begun."""
    rows = np.flatnonzero((patient >= 0) & ~np.isnan(column))
    first = first_rows(rows, patient[rows])
    rows = one_per_patient(rows, first, patient, column, ids, title, findings, why)
    before = known[patient[rows]]
    clash = rows[~np.isnan(before) & (before != column[rows])]
    findings.problem(clash, title, f"differs from another table, so this patient {why}")
    known[patient[rows]] = column[rows]


def read_sites(
    sheets: Sequence[Sheet], patients: Sequence[Rows], ids: Ids
) -> tuple[Rows, list[str]]:
    """Each patient's site, and the sites' labels. A label may stand on any of their rows."""
    holders = [(s, p) for s, p in zip(sheets, patients, strict=True) if "site" in s.columns.keys]
    site, labels = np.full(len(ids), np.nan), dict[str, int]()
    why = "is under two sites, which would break the promise of privacy. Keep them at one."
    for sheet, patient in holders:
        column, title = sheet.key("site")
        label, own = cells.read_labels(column)
        numbers = np.array([*(labels.setdefault(name, len(labels)) for name in own), np.nan])
        agreed(site, numbers[label], patient, ids, title, sheet.findings, why)
    if not holders or not len(ids):
        return np.zeros(len(ids), np.intp), []
    for sheet, patient in zip(sheets, patients, strict=True):
        rows = np.flatnonzero((patient >= 0) & np.isnan(site)[patient])
        sheet.findings.problem(rows, holders[0][0].key("site")[1], "no site. Fill it in.")
    # A label seen only on otherwise empty rows is no site.
    present, index = np.unique(np.nan_to_num(site).astype(np.intp), return_inverse=True)
    return index, np.array([*labels, ""])[present].tolist()
