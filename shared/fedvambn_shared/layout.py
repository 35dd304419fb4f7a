"""A patient as a column of cells, one for each *field* of the study.

A field is a variable at a visit, or a *gate*: a yes/no that says that something is missing. Gates
form a tree (dropped out, skipped the visit, lacks the module, lacks the value), and a field is
reached only where its gate says no. All of this follows from the study file alone.
"""

from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Literal

import numpy as np

from fedvambn_shared.cohort import Cohort
from fedvambn_shared.likelihoods import (
    MISSING,
    Categorical,
    Cells,
    Likelihood,
    Ordinal,
    likelihood_of,
)
from fedvambn_shared.study import Study
from fedvambn_shared.study.graph import Block, blocks

Kind = Literal["dropout", "skipped", "no module", "no value", "value"]

MOST_ARMS = 64  # joint levels of the discrete nodes; further treatments become Gaussian nodes


@dataclass(frozen=True)
class Field:
    kind: Kind
    name: str  # of the variable or module; with `kind`, it is the same at every visit
    visit: int | None
    node: str  # the network's node that holds it
    gate: int | None
    likelihood: Likelihood
    module: str = ""
    columns: tuple[int, ...] = ()
    discrete: bool = False


class Layout:
    """A gate comes before all the fields that it hides."""

    def __init__(self, study: Study) -> None:
        self.study = study
        self.fields: list[Field] = []
        self.column_fields = [0] * len(study.columns)
        self._visit_gates = self._add_visits()
        self._arms = 1
        for block in blocks(study):
            self._add_block(block)
        tracks: dict[tuple[Kind, str], list[int]] = {}
        for index, field in enumerate(self.fields):
            tracks.setdefault((field.kind, field.name), []).append(index)
        self.tracks = list(tracks.values())  # the fields of one thing, over its visits

    def encode(self, cohort: Cohort) -> Cells:
        """Fields by patients."""
        values = np.ascontiguousarray(cohort.values.T)
        blank, absent = np.isnan(values), ~cohort.attended.T
        cells = np.empty((len(self.fields), len(cohort)), np.int16)
        for row, field in zip(cells, self.fields, strict=True):
            if field.kind == "value":
                row[:] = field.likelihood.cells(values[field.columns[0]])
            elif field.kind == "dropout":
                row[:] = absent[field.visit :].all(0)
            elif field.kind == "skipped":
                row[:] = absent[field.visit]
            else:
                row[:] = blank[list(field.columns)].all(0)
            if field.gate is not None:
                row[cells[field.gate] != 0] = MISSING
        return cells

    def decode(self, cells: Cells, rng: np.random.Generator) -> Cohort:
        values = [self.fields[f].likelihood.sample(cells[f], rng) for f in self.column_fields]
        attended = (cells[self._visit_gates] == 0).T
        attended[:, :1] |= ~attended.any(1, keepdims=True)  # every patient needs a row
        return Cohort(self.study, np.array(values).T, attended)

    def _add(self, field: Field) -> int:
        self.fields.append(field)
        return len(self.fields) - 1

    def _add_visits(self) -> list[int]:
        gates, dropout = [], None
        for at, visit in enumerate(self.study.visits):
            node = attendance_node(visit)
            if at > 0:
                dropout = self._add(Field("dropout", "", at, node, dropout, Ordinal(2)))
            if dropout is not None and at == len(self.study.visits) - 1:
                gates.append(dropout)  # to skip the last visit is to drop out
            else:
                gates.append(self._add(Field("skipped", "", at, node, dropout, Ordinal(2))))
        return gates

    def _add_block(self, block: Block) -> None:
        at = None if block.visit is None else self.study.visits.index(block.visit)
        gate, gaps = None if at is None else self._visit_gates[at], gaps_node(block.name)
        field = partial(Field, visit=at, node=gaps, likelihood=Ordinal(2), module=block.module)
        if len(block.columns) > 1:
            gate = self._add(field("no module", block.module, gate=gate, columns=block.columns))
        for position in block.columns:
            column = self.study.columns[position]
            gap = self._add(field("no value", column.name, gate=gate, columns=(position,)))
            likelihood = likelihood_of(column.variable)
            if discrete := self._is_arm(block):
                self._arms *= likelihood.size
                likelihood = Categorical(likelihood.size)
            value = Field(
                "value",
                column.name,
                at,
                block.name,
                gap,
                likelihood,
                block.module,
                (position,),
                discrete,
            )
            self.column_fields[position] = self._add(value)

    def _is_arm(self, block: Block) -> bool:
        """A lone randomised choice needs no encoding: it is a discrete node as it stands."""
        levels = len(self.study.columns[block.columns[0]].variable.levels)
        return (
            bool(self.study.modules[block.module].randomised)
            and block.visit is None
            and len(block.columns) == 1
            and 1 < levels <= MOST_ARMS / self._arms
        )


# No module's name holds "@", so these cannot be taken for one.
def attendance_node(visit: str) -> str:
    return f"@missed {visit}"


def gaps_node(block: str) -> str:
    return f"@gaps {block}"


@lru_cache(maxsize=16)
def layout_of(study: Study) -> Layout:
    return Layout(study)
