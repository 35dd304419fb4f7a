"""A draft from VAMBN 2.0's grouping file and its black and white lists."""

from collections.abc import Sequence
from pathlib import Path

from fedvambn.drafting.lists import positions, rows_of
from fedvambn.drafting.outline import Fields, Outline
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.spelling import quoted, suggestion
from fedvambn_shared.study.loading import BLANK

_TITLES = {"name": ("column names",), "group": ("technical group name",), "type": ("hivae types",)}
_ENDS = {"from": ("from",), "to": ("to",)}
_TYPES: dict[str, Fields] = {
    "real": {"type": "real", "range": BLANK},
    "truncate_norm": {"type": "real", "range": BLANK},
    "pos": {"type": "positive", "range": BLANK},
    "count": {"type": "count", "range": BLANK},
    "categorical": {"type": "categorical", "levels": BLANK},
}


def recognises(header: Sequence[str]) -> bool:
    return positions(header, _TITLES).keys() >= {"name", "group"}


def outline(
    path: Path,
    visits: list[str],
    blacklist: Path | str | None,
    whitelist: Path | str | None,
    encoding: str,
) -> Outline:
    name = path.stem.removeprefix("grouping_")
    found = Outline(name, "SUBJID", "VISIT" if visits else None, visits)
    nodes: dict[str, list[str]] = {}  # the modules that a name in a list stands for
    problems, seen = [], set()
    for place, row in rows_of(path, _TITLES, list(_TITLES), encoding):
        if not row["name"] or not row["group"] or row["name"] in seen:
            problems.append(f"{place}: each column needs one row, with its group. Mend this one.")
        seen.add(row["name"])
        # A standalone variable is a node of its own, and is measured once.
        alone = row["group"].lower().startswith("stalone")
        module = row["name"] if alone else row["group"]
        fields = _TYPES.get(row["type"].lower(), {"type": BLANK})
        found.add(module, [] if alone else visits, row["name"], fields)
        for key in {module, row["group"]}:
            nodes.setdefault(key, []).append(module)
    edges: dict[str, list[tuple[str, str]]] = {"blacklist": [], "whitelist": []}
    for kind, given in (("blacklist", blacklist), ("whitelist", whitelist)):
        beside = path.with_name(f"{kind}_{name}{path.suffix}")
        if given is None and not beside.exists():
            continue
        for place, row in rows_of(Path(given or beside), _ENDS, list(_ENDS), encoding):
            problems += [
                f"{place}: {quoted(end)} is no group or standalone column. {suggestion(end, nodes)}"
                for end in row.values()
                if end not in nodes
            ]
            starts, ends = (dict.fromkeys(nodes.get(row[key], ())) for key in _ENDS)
            edges[kind] += [(a, b) for a in starts for b in ends if a != b]
    if problems:
        raise FedvambnError(*problems)
    required = dict.fromkeys(edges["whitelist"])
    banned = dict.fromkeys(edge for a, b in edges["blacklist"] for edge in ((a, b), (b, a)))
    found.edges = {
        "require": [list(edge) for edge in required],
        "forbid": [list(edge) for edge in banned if edge not in required],
    }
    found.remarks += [
        f"{a} -> {b} is on both lists, and is required." for a, b in required if (a, b) in banned
    ]
    if not visits:
        found.remarks.append("If the data have several visits, draft again with --visits 1,2,3.")
    return found
