"""Each row's visit: by its name, or by its day or date and the study's windows."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime

import numpy as np

from fedvambn_client.reading import cells
from fedvambn_client.reading.cells import Floats, Texts
from fedvambn_client.reading.findings import Rows
from fedvambn_client.reading.patients import Ids, agreed
from fedvambn_client.reading.sheet import Sheet
from fedvambn_shared.study import Study

UNDATED = -1
ELSEWHERE = -2  # outside every window, or faulty and reported


@dataclass(frozen=True)
class Timing:
    visit: Rows  # a position in `study.visits`, UNDATED or ELSEWHERE
    title: str | None = None
    day: Floats | None = None
    distance: Floats | None = None  # from the planned day; of two equally far, the earlier is less


def read_starts(sheets: Sequence[Sheet], patients: Sequence[Rows], ids: Ids) -> Floats:
    """Each patient's day 0, from whichever tables hold it."""
    start = np.full(len(ids), np.nan)
    for sheet, patient in zip(sheets, patients, strict=True):
        if "start" in sheet.columns.keys:
            dates, title = _read_dates(sheet, "start"), sheet.key("start")[1]
            if sheet.rules.start == sheet.rules.date:
                np.fmin.at(start, patient[patient >= 0], dates[patient >= 0])
            else:
                why = "has two dates for day 0. Make them agree."
                agreed(start, dates, patient, ids, title, sheet.findings, why)
    return start


def read_timing(study: Study, sheet: Sheet, patient: Rows, start: Floats) -> Timing:
    keys, findings = sheet.columns.keys, sheet.findings
    if "visit" in keys:
        column, title = sheet.key("visit")
        levels = cells.Levels(study.visits, sheet.rules.levels.get(study.visit or "", {}))
        labels = sheet.stored.value_labels.get(keys["visit"], {})
        visit = cells.read_levels(column, title, levels, labels, findings, "visit", ELSEWHERE)
        visit[np.isnan(visit)] = UNDATED
        return Timing(visit.astype(np.intp), title)
    if "day" in keys:
        column, title = sheet.key("day")
        mark = sheet.rules.decimal or sheet.stored.decimal or cells.decimal_mark([column])
        day = np.floor(cells.read_numbers(column, title, mark, (), findings))
    elif "date" in keys:
        dates, title = _read_dates(sheet, "date"), sheet.key("date")[1]
        day = dates - np.append(start, [np.nan, np.nan])[patient]
        unanchored = np.flatnonzero(np.isnan(day) & ~np.isnan(dates) & (patient >= 0))
        findings.problem(unanchored, sheet.rules.start, "the patient has no day 0. Fill it in.")
    else:
        fixed = UNDATED if sheet.rules.visit is None else study.visits.index(sheet.rules.visit)
        return Timing(np.full(len(patient), fixed))
    within, distance = np.where(np.isnan(day), UNDATED, ELSEWHERE), np.zeros(len(day))
    for name, window in study.windows.items():
        inside = (day >= window.range[0]) & (day <= window.range[1])
        within[inside] = study.visits.index(name)
        distance[inside] = np.abs(day[inside] - window.day + 0.25)
    outside = np.flatnonzero((within == ELSEWHERE) & (patient >= 0))
    if len(outside) and not (within >= 0).any():
        findings.problem(outside, title, "no row is in a visit's window. Count in days from day 0.")
    findings.note(outside, title, "in no visit's window, so only once-only values were taken.")
    return Timing(within, title, day, distance)


def _read_dates(sheet: Sheet, role: str) -> Floats:
    """Whole days. The order of day and month is never guessed."""
    column, title = sheet.key(role)
    texts, form = Texts.of(column), sheet.rules.date_format

    def day(cell: object, text: str) -> float:
        if isinstance(cell, date):
            return cell.toordinal()
        if cells.folded(text) in cells.BLANKS:
            return np.nan
        try:
            read = datetime.strptime(text, form) if form else datetime.fromisoformat(text)
        except ValueError:
            return -1
        return read.toordinal()

    days = [day(c, t.strip()) for c, t in zip([*texts.cells, ""], texts.distinct, strict=True)]
    why = (
        f"is no date of the form {form or 'YYYY-MM-DD'}. Correct it, or give the form in the "
        'mapping, as in date_format = "%d.%m.%Y".'
    )
    texts.report([value == -1 for value in days], title, sheet.findings, lambda _: why)
    return texts.spread(np.nan if value == -1 else value for value in days)
