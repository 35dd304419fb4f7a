"""A study in the making, and its text: TOML with one line for each variable."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from fedvambn_shared.study import limits
from fedvambn_shared.study.loading import BLANK

Fields = dict[str, object]

_ADVICE = f"""\
# A draft. It does not load until every {BLANK} is replaced.
# This file will be public: take ranges and levels from the protocol, never from patients' rows.
#   type    real, positive or count, with range = [lowest, highest];
#           ordinal or categorical, with levels = ["no", "yes"]
#   role    baseline, history, treatment, biomarker, outcome, imaging or endpoint. Check each: it
#           decides which edges are allowed. A treatment also says randomised = true or false.
#   visits  remove them from a module that is measured once
"""


@dataclass
class Outline:
    name: str
    patient: str
    visit: str | None = None
    visits: list[str] = field(default_factory=list)
    modules: dict[str, Fields] = field(default_factory=dict)
    variables: dict[str, dict[str, Fields]] = field(default_factory=dict)  # by module
    edges: dict[str, list[list[str]]] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)

    def add(self, module: str, visits: list[str], name: str, fields: Fields) -> None:
        repeated: Fields = {"role": "biomarker", "visits": visits}
        self.modules.setdefault(module, repeated if visits else {"role": "baseline"})
        self.variables.setdefault(module, {})[name] = fields

    def text(self) -> str:
        top: Fields = {"name": self.name, "patient": self.patient}
        if self.visit is not None:
            top |= {"visit": self.visit, "visits": self.visits or BLANK}
        lines = [_ADVICE, *_lines(top)]
        for module, fields in self.modules.items():
            lines += ["", f"[modules.{_key(module)}]", *_lines(fields)]
            lines += [f"variables.{line}" for line in _lines(self.variables[module])]
        if edges := {key: pairs for key, pairs in self.edges.items() if pairs}:
            lines += ["", "[edges]"]
            for key, pairs in edges.items():
                lines += [f"{key} = [", *(f"    {_value(pair)}," for pair in pairs), "]"]
        if self.remarks:
            lines += ["", *(f"# {plain(remark)}" for remark in self.remarks)]
        return "\n".join(lines) + "\n"


def plain(text: str) -> str:
    """On one line, and no longer than a study allows."""
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())[: limits.TEXT]


def _lines(fields: Mapping[str, object]) -> list[str]:
    return [f"{_key(key)} = {_value(value)}" for key, value in fields.items()]


def _key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else _value(key)


def _value(value: object) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(_lines(value))} }}"
    if isinstance(value, list):
        return f"[{', '.join(map(_value, value))}]"
    return json.dumps(plain(value) if isinstance(value, str) else value, ensure_ascii=False)
