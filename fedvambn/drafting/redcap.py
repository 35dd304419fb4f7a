"""A draft from a REDCap data dictionary: each form is a module."""

import html
import re
from collections.abc import Sequence
from pathlib import Path

from fedvambn.drafting.lists import positions, rows_of
from fedvambn.drafting.outline import Fields, Outline, plain
from fedvambn_client.reading.cells import meaning
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.spelling import quoted
from fedvambn_shared.study.loading import BLANK

# As the web page exports them, and as the API does.
_TITLES = {
    "name": ("variable / field name", "field name"),
    "form": ("form name",),
    "type": ("field type",),
    "label": ("field label",),
    "choices": ("choices", "select choices"),
    "validation": ("text validation type",),
    "least": ("text validation min",),
    "most": ("text validation max",),
    "identifier": ("identifier",),
}
_NEEDED = ("name", "form", "type")
_EVENT_TITLES = {"event": ("unique event name",), "form": ("form",)}
_TWO_WAY = {"yesno": ["no", "yes"], "truefalse": ["false", "true"]}


def recognises(header: Sequence[str]) -> bool:
    return positions(header, _TITLES).keys() >= set(_NEEDED)


def outline(path: Path, visits: list[str], events: Path | str | None, encoding: str) -> Outline:
    rows = rows_of(path, _TITLES, _NEEDED, encoding)
    if not rows:
        raise FedvambnError(f"{path} lists no fields. Export the project's data dictionary again.")
    at: dict[str, list[str]] = {}
    if events is not None:
        pairs = [
            row for _, row in rows_of(Path(events), _EVENT_TITLES, ("event", "form"), encoding)
        ]
        visits = visits or list(dict.fromkeys(pair["event"] for pair in pairs))
        for pair in pairs:
            at.setdefault(pair["form"], []).extend({pair["event"]} & set(visits))
    found = Outline(path.stem, rows[0][1]["name"], "redcap_event_name" if visits else None, visits)
    for _, row in rows[1:]:  # REDCap's first field is the record's id
        when = visits if events is None else at.get(row["form"], [])
        if row["identifier"].lower().startswith("y"):
            found.remarks.append(f"Left out: {row['name']}, which identifies the patient.")
        elif events is not None and not when:
            found.remarks.append(f"Left out: {row['name']}, whose form is at none of the events.")
        elif variables := _variables(row):
            for name, fields in variables.items():
                found.add(row["form"], [] if when == visits[:1] else when, name, fields)
        elif row["type"] != "descriptive":
            kind = row["validation"] or row["type"]
            found.remarks.append(f"Left out: {row['name']}, which is no number or choice ({kind}).")
    if not found.modules:
        raise FedvambnError(f"{quoted(path)} has no number or choice to model. Check the file.")
    return found


def _text(markup: str) -> str:
    return plain(html.unescape(re.sub(r"</?[A-Za-z][^<>]*>", " ", markup)))


def _variables(row: dict[str, str]) -> dict[str, Fields]:
    name, kind, label = row["name"], row["type"].lower(), _text(row["label"])
    parts = (choice.partition(",") for choice in re.split(r"[|\n]", row["choices"]))
    choices = {code.strip(): _text(text) for code, _, text in parts if code.strip()}
    if kind == "checkbox":  # exported as one column of 0 and 1 for each choice
        box = {"type": "categorical", "levels": ["unchecked", "checked"], "codes": [0, 1]}
        return {
            f"{name}___{re.sub(r'[^a-z0-9]', '_', code.lower())}": box
            | {"label": f"{label}: {text}"}
            for code, text in choices.items()
        }
    fields: Fields
    if kind in _TWO_WAY:
        fields = {"type": "categorical", "levels": _TWO_WAY[kind], "codes": [0, 1]}
    elif kind in ("radio", "dropdown"):
        fields = _levels(choices)
    elif kind in ("slider", "calc") or row["validation"].startswith(("int", "number", "float")):
        fields = _number(row, kind == "slider")
    else:
        return {}
    return {name: fields | ({"label": label} if label else {})}


def _levels(choices: dict[str, str]) -> Fields:
    codes, labels = list(choices), list(choices.values())
    if len(codes) < 2:
        return {"type": "categorical", "levels": BLANK}
    # Labels serve as levels unless they could be taken for each other or for a code.
    confusing = any(text in codes and text != code for code, text in choices.items())
    if confusing or not all(labels) or len(set(labels)) < len(labels):
        return {"type": "categorical", "levels": codes}
    written = [int(code) if re.fullmatch(r"0|-?[1-9]\d{0,8}", code) else code for code in codes]
    return {"type": "categorical", "levels": labels, "codes": written}


def _number(row: dict[str, str], slider: bool) -> Fields:
    ends: list[object] = []
    for key, usual in (("least", "0"), ("most", "100")):
        end = meaning(row[key] or usual * slider)
        ends.append(BLANK if isinstance(end, str) else int(end) if end.is_integer() else end)
    whole = slider or row["validation"].startswith("int")
    counted = whole and isinstance(ends[0], int) and ends[0] >= 0
    fields: Fields = {"type": "count" if counted else "real", "range": ends}
    if places := re.search(r"_(\d)dp", row["validation"]):
        fields["decimals"] = int(places[1])
    elif whole and not counted:
        fields["decimals"] = 0
    return fields
