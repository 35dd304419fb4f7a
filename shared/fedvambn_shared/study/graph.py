"""The nodes of a study's graph, and the edges that its roles and `[edges]` permit."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fedvambn_shared.study.schema import Role, Study

Edge = tuple[str, str]

_ROLES = ("baseline", "history", "treatment", "biomarker", "outcome", "imaging", "endpoint")
_AFTER_BASELINE = frozenset(_ROLES[1:])
_MAY_PRECEDE = {
    "baseline": frozenset(_ROLES),
    "history": _AFTER_BASELINE,
    "treatment": _AFTER_BASELINE,
    "biomarker": _AFTER_BASELINE,
    "outcome": frozenset({"outcome", "imaging", "endpoint"}),
    "imaging": frozenset({"imaging", "endpoint"}),
    "endpoint": frozenset({"endpoint"}),
}


@dataclass(frozen=True)
class Block:
    """One module at one visit. `columns` are positions in `study.columns`."""

    name: str
    module: str
    visit: str | None
    role: Role
    time: float
    columns: tuple[int, ...]


@lru_cache(maxsize=16)
def blocks(study: Study) -> tuple[Block, ...]:
    """Each module at each visit where it has columns, by time, then role, then as declared."""
    positions: dict[tuple[str, str | None], list[int]] = defaultdict(list)
    for position, column in enumerate(study.columns):
        positions[column.module, column.visit].append(position)
    found = []
    for (module, visit), columns in positions.items():
        role = study.modules[module].role
        name = module if visit is None else f"{module}@{visit}"
        found.append(Block(name, module, visit, role, _time(study, role, visit), tuple(columns)))
    return tuple(sorted(found, key=lambda block: (block.time, _ROLES.index(block.role))))


def _time(study: Study, role: Role, visit: str | None) -> float:
    if role == "endpoint" and visit is None:
        return float(max(len(study.visits), 1))
    if not study.visits:
        # There is no first visit for a treatment to follow, and it must be able to reach the
        # outcomes. Roles alone order such a study.
        return 0.0
    at = 0 if visit is None else study.visits.index(visit)
    return at + {"treatment": 0.5, "endpoint": 0.75}.get(role, 0.0)


def allowed_edges(study: Study) -> set[Edge]:
    """The edges that a search may use. They include the required ones."""
    nodes = blocks(study)
    by_role = {(a.name, b.name) for a in nodes for b in nodes if _may_precede(study, a, b)}
    return (by_role - forbidden_edges(study)) | required_edges(study)


def required_edges(study: Study) -> set[Edge]:
    return {edge for pair in study.edges.require for edge in required_by(study, *pair)}


def forbidden_edges(study: Study) -> set[Edge]:
    return {
        (source.name, target.name)
        for start, end in set(study.edges.forbid)
        for source, target in product(_named(study, start), _named(study, end))
    }


def required_by(study: Study, start: str, end: str) -> list[Edge]:
    """To each block of `end`, an edge from the latest block of `start` that is not after it."""
    sources, edges = _named(study, start), []
    for target in _named(study, end):
        before = [block for block in sources if block.time <= target.time and block is not target]
        if before:
            edges.append((before[-1].name, target.name))
    return edges


def _named(study: Study, name: str) -> list[Block]:
    return [block for block in blocks(study) if name in (block.name, block.module)]


def _may_precede(study: Study, source: Block, target: Block) -> bool:
    if source is target or source.time > target.time:
        return False
    if source.module == target.module:
        return True
    if study.modules[target.module].randomised:
        return False
    if target.role == "treatment" and source.time < target.time:
        return True
    if (source.role, target.role) == ("treatment", "history"):
        return source.time < target.time
    return target.role in _MAY_PRECEDE[source.role]
