"""Everything that defines a made-up trial, apart from its patients."""

from dataclasses import dataclass
from typing import Any, Literal

from fedvambn_shared.simulation.shapes import Shape
from fedvambn_shared.study import Study
from fedvambn_shared.study.schema import Role

Bend = Literal["linear", "threshold", "saturating", "u-shaped"]


@dataclass(frozen=True)
class Rule:
    """Where the module's earlier item `item` is (not) zero, this one is zero or left blank."""

    item: str
    when_zero: bool
    blank: bool = False


@dataclass(frozen=True)
class Item:
    """A variable. Its score is a mix of its module's factors and a part of its own."""

    name: str
    shape: Shape
    loadings: tuple[float, ...]  # on the factors; their squares sum to less than 1
    persistence: float = 0.5  # the share of its own part that a patient keeps for good
    gaps: float = 0.0
    rule: Rule | None = None
    unmeasured_at: int | None = None  # a site
    label: str | None = None
    unit: str | None = None


@dataclass(frozen=True)
class Link:
    """The latest score of an earlier module's item acts on one factor."""

    module: str
    item: str
    weight: float
    factor: int = 0
    bend: Bend = "linear"


@dataclass(frozen=True)
class Panel:
    """A module. A treatment's one item is the arm; with links it is confounded."""

    name: str
    role: Role
    items: tuple[Item, ...]
    links: tuple[Link, ...] = ()
    visits: tuple[str, ...] = ()
    persistence: float = 0.75  # of its factors, from one visit to the next
    drift: float = 0.0  # of its first factor, from the study's first visit to the last
    response: tuple[float, ...] = ()  # the first factor's full shift in each arm
    skipped: float = 0.0  # the share of visits at which the whole module is missing


@dataclass(frozen=True)
class Blueprint:
    """`panels` are in causal order."""

    name: str
    visits: tuple[str, ...]
    panels: tuple[Panel, ...]
    sites: dict[str, float]  # their shares of the patients
    effects: tuple[tuple[str, str, tuple[str, str]], ...] = ()  # outcome, group, contrast
    severity: str | None = None  # the item whose last score drives dropout
    dropout: float = 0.0  # before each later visit, at a score of 0
    skipped: float = 0.0  # the share of later visits that those still in the study miss
    subtypes: tuple[float, ...] = (1.0,)  # hidden groups, by their shares of the patients
    apart: float = 0.0  # the spread of their centres in each factor, beside 1 within a group

    def study(self) -> Study:
        modules: dict[str, Any] = {}
        for panel in self.panels:
            modules[panel.name] = {
                "role": panel.role,
                "randomised": not panel.links if panel.role == "treatment" else None,
                "visits": panel.visits,
                "variables": {
                    item.name: item.shape.declaration() | {"label": item.label, "unit": item.unit}
                    for item in panel.items
                },
            }
        return Study.model_validate(
            {
                "name": self.name,
                "patient": "patient",
                "visit": "visit" if self.visits else None,
                "visits": self.visits,
                "modules": modules,
                "effects": [{"outcome": o, "group": g, "contrast": c} for o, g, c in self.effects],
            }
        )
