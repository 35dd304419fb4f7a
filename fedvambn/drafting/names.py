"""A draft from the column names of a data file."""

from collections.abc import Sequence
from pathlib import Path

from fedvambn.drafting.outline import Fields, Outline
from fedvambn_client.reading.columns import loosely
from fedvambn_shared.study.loading import BLANK

_IDS = ("usubjid", "patient", "patient id", "record id", "subject id", "subject", "subjid", "id")
_VISITS = ("avisit", "visit", "redcap event name")
_SITES = ("site", "siteid", "site id", "redcap data access group")


def outline(path: Path, header: Sequence[str], visits: list[str]) -> Outline:
    named = {loosely(title): title for title in header}
    patient, visit, site = (
        next((named[name] for name in usual if name in named), None)
        for usual in (_IDS, _VISITS, _SITES)
    )
    seen: dict[str, list[str]] = {}
    for title in header:
        if title and title not in (patient, visit, site):
            name, _, at = title.partition("@")
            seen.setdefault(name, []).extend([at] if at else [])
    wide = list(dict.fromkeys(at for ats in sorted(seen.values(), key=len)[::-1] for at in ats))
    visits = visits or wide
    found = Outline(path.stem, patient or BLANK, visit or ("visit" if visits else None), visits)
    for name, ats in seen.items():
        fields: Fields = {"type": BLANK}
        if ats and ats != visits:
            fields["visits"] = ats
        repeated = bool(ats) if wide else found.visit is not None
        found.add("repeated" if repeated else "once", visits if repeated else [], name, fields)
    if "repeated" in found.modules:
        found.modules["repeated"] = {"role": "biomarker", "visits": visits or BLANK}
    found.remarks.append("Group related variables into modules, and remove those not needed.")
    if site is not None:
        found.remarks.append(f"Left out: {site}. To fit by it, give --split-by {site}.")
    return found
