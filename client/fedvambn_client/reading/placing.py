"""From rows to patients: each value goes to its patient's place in the cohort."""

from collections import Counter
from collections.abc import Collection, Sequence
from functools import cache

import numpy as np
import pandas as pd

from fedvambn_client.reading.cells import Floats
from fedvambn_client.reading.findings import Rows
from fedvambn_client.reading.patients import NAMELESS, Ids, first_rows, one_per_patient
from fedvambn_client.reading.ranges import check_range
from fedvambn_client.reading.sheet import Sheet
from fedvambn_client.reading.timing import UNDATED, Timing
from fedvambn_client.reading.values import Values
from fedvambn_shared.cohort import Cohort
from fedvambn_shared.spelling import quoted
from fedvambn_shared.study import Study
from fedvambn_shared.table import places

_UNPLANNED = "ignored, as the study has none at that visit."


class Placing:
    """A cohort that is filled one table at a time."""

    def __init__(self, study: Study, ids: Ids, site: Rows, all_real: Collection[str]) -> None:
        self.study, self.ids, self.site, self.all_real = study, ids, site, all_real
        self.values = np.full((len(ids), len(study.columns)), np.nan)
        self.attended = np.zeros((len(ids), len(study.visits)), bool)
        self.clipped: Counter[str] = Counter()
        self._places = places(study)
        self._sources: dict[str, str] = {}  # the last table that fed each variable

    def cohort(self) -> Cohort:
        # Patients who are known only by once-only values still need a row.
        self.attended[:, :1] |= ~self.attended.any(axis=1, keepdims=True)
        return Cohort(self.study, self.values, self.attended)

    def add(self, sheet: Sheet, patient: Rows, timing: Timing, columns: list[Values]) -> None:
        study, findings, visit = self.study, sheet.findings, timing.visit
        timed = sheet.columns.timed
        repeated = [c for c in columns if c.feed.visit is None and self._visits_of(c)]
        if not timed and (lost := [c for c in repeated if len(self._visits_of(c)) > 1]):
            otherwise = f'name columns like "{lost[0].feed.name}@{study.visits[0]}", or map a day'
            title = sheet.rules.columns.get(study.visit or "", study.visit or "")
            findings.general(sheet.columns.lacks(title, study.visit or "", otherwise))
            return
        by_row = repeated if timed else []
        nameless = np.flatnonzero(patient == NAMELESS)
        why = "Fill it in, or remove the row."
        findings.problem(_filled(nameless, columns), sheet.key("id")[1], f"no id. {why}")
        named = np.flatnonzero(patient >= 0)
        if timed:
            # A row without a visit is fine if all that it holds is measured once.
            undated = named[visit[named] == UNDATED]
            findings.problem(_filled(undated, by_row), timing.title, f"no visit. {why}")
        dated = self._drop_repeats(sheet, named[visit[named] >= 0], patient, timing, by_row)
        if timed:
            self.attended[patient[dated], visit[dated]] = True
        if timing.distance is not None:
            dated = dated[np.argsort(timing.distance[dated], kind="stable")]
            crowded = pd.Index(patient[dated] * len(study.visits) + visit[dated]).duplicated()
            findings.note(
                np.sort(dated[crowded]),
                timing.title,
                "shares its window with a row nearer the planned day, and only filled its gaps.",
            )
        firsts = cache(lambda: first_rows(named, patient[named]))
        if not timed:
            again = named[firsts() != named]
            findings.note(again, None, "merged with an earlier row of the same patient.")
        starts = patient * len(study.columns)  # of each row's patient, in the flattened values
        filled = np.zeros(len(patient), bool)
        for column in columns:
            name, positions = column.feed.name, self._places[column.feed.name]
            observed = ~np.isnan(column.cells)
            filled |= observed
            if column in by_row:
                rows = dated if observed.all() else dated[observed[dated]]
                if not (planned := positions >= 0).all():
                    column.findings.note(np.sort(rows[~planned[visit[rows]]]), name, _UNPLANNED)
                    rows = rows[planned[visit[rows]]]
                at = starts[rows] + positions[visit[rows]]
                if timing.distance is not None:
                    nearest = ~pd.Index(at).duplicated()
                    order = np.argsort(rows[nearest])
                    rows, at = rows[nearest][order], at[nearest][order]
            else:
                rows = named if observed.all() else named[observed[named]]
                if firsts() is not named:  # some patient has several rows
                    first = firsts() if rows is named else first_rows(rows, patient[rows])
                    rows = one_per_patient(
                        rows, first, patient, column.cells, self.ids, name, column.findings
                    )
                visits = self._visits_of(column)
                when = study.visits.index(column.feed.visit or visits[0]) if visits else 0
                if positions[when] < 0:
                    column.findings.note(rows, name, _UNPLANNED)
                    continue
                if visits:
                    self.attended[patient[rows], when] = True
                at = starts[rows] + positions[when]
            self._enter(column, rows, at, patient)
        findings.note(
            named[~filled[named]] if columns else named[:0],
            None,
            "kept, though without values. Remove if no patient's.",
        )

    def _visits_of(self, column: Values) -> Sequence[str]:
        study, name = self.study, column.feed.name
        module = study.columns[self._places[name].max()].module
        return study.variables[name].visits or study.modules[module].visits

    def _enter(self, column: Values, rows: Rows, at: Rows, patient: Rows) -> None:
        name, findings = column.feed.name, column.findings
        variable, taken = self.study.variables[name], column.cells
        taken = taken if len(rows) == len(taken) else taken[rows]  # rows ascend
        outside = np.zeros(0, np.intp)
        if variable.range is not None and column.bounds is not None:
            outside = check_range(
                taken,
                rows,
                lambda: self.site[patient[rows]],
                name,
                column.bounds,
                name in self.all_real,
                findings,
            )
            converted = (column.factor, column.offset) != (1, 0)
            if converted or len(outside):
                taken = np.clip(taken, *column.bounds) * column.factor + column.offset
                taken = np.clip(taken, *variable.range)
            if variable.counted:
                whole = np.clip(np.rint(taken), *variable.steps)
                if not converted:
                    why = "rounded, as a count is a whole number."
                    findings.note(rows[whole != taken], name, why)
                taken = whole
        flat = self.values.ravel()
        if name in self._sources:
            before = flat[at]
            # Files store numbers at different precisions.
            clash = ~np.isnan(before) & ~np.isclose(before, taken, rtol=1e-6, atol=0)
            findings.problem(
                rows[clash],
                name,
                f"differs from this patient's value in {self._sources[name]}. Make them agree, or "
                f"say in the mapping which table's columns hold {name}.",
            )
            outside = outside[np.isnan(before[outside])]
        self._sources[name] = findings.source
        self.clipped[name] += len(outside)
        flat[at] = taken

    def _drop_repeats(
        self, sheet: Sheet, rows: Rows, patient: Rows, timing: Timing, columns: Sequence[Values]
    ) -> Rows:
        """Of rows for one patient and one visit or day, the first. The others must equal it."""
        study, findings, day = self.study, sheet.findings, timing.day
        slot = patient * len(study.visits) + timing.visit
        if day is not None:
            days, distinct = pd.factorize(day)
            slot = pd.factorize(patient * (len(distinct) + 1) + days + 1)[0]
        first = first_rows(rows, slot[rows])
        if not (again := rows != first).any():
            return rows
        repeats, originals = rows[again], first[again]
        differs = [_differs(c.cells[repeats], c.cells[originals]) for c in columns]
        conflict = np.any([np.zeros(len(repeats), bool), *differs], axis=0)
        findings.note(repeats[~conflict], None, "dropped, as an exact repeat of an earlier row.")
        faulty = np.union1d(repeats[conflict], originals[conflict])
        for same in findings.kinds(faulty, slot[faulty], None):
            row = same[0]
            when = (
                f"at visit {study.visits[timing.visit[row]]}"
                if day is None
                else f"on day {day[row]:g}"
            )
            column = next(
                c for c, d in zip(columns, differs, strict=True) if d[originals == row].any()
            )
            column.findings.problem(
                same,
                column.feed.name,
                f"patient {quoted(self.ids[patient[row]])} appears more than once {when}, with "
                "different values. Keep one row, or filter the rows in the mapping.",
            )
        return np.compress(~again, rows)


def _differs(first: Floats, second: Floats) -> np.ndarray:
    return np.asarray((first != second) & ~(np.isnan(first) & np.isnan(second)))


def _filled(rows: Rows, columns: Sequence[Values]) -> Rows:
    """Those of `rows` that hold a value."""
    held = [~np.isnan(column.cells[rows]) for column in columns]
    return rows[np.any([np.zeros(len(rows), bool), *held], axis=0)]
