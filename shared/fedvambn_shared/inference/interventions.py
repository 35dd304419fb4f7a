"""Sets or shifts values in patients who have been drawn, and passes that on to the descendants.

A value stands for an interval of scores. The patient's score moves into the new interval, to the
quantile that it had in its old one, given its parents and the rest of its module. Over patients
that is the g-formula; a score fixed at one point would understate the effect of a yes or no.
"""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass

import numpy as np

from fedvambn_shared.cohort import Cohort
from fedvambn_shared.inference.intervals import quantile, share_below
from fedvambn_shared.inference.latent import REACH, Latent
from fedvambn_shared.inference.statements import Setting
from fedvambn_shared.likelihoods import Cells, Reals
from fedvambn_shared.network import Array, GaussianNode


@dataclass(frozen=True)
class Change:
    moved: Reals  # questions by patients: how far its ancestors move each score
    levels: dict[str, Array]  # of each arm
    values: dict[Setting, Reals]

    def written(self, cohort: Cohort) -> Cohort:
        """A set value is there at every attended visit. A shifted one stays blank where it was."""
        study, values = cohort.study, cohort.values.copy()
        for setting, own in self.values.items():
            visit = study.columns[setting.column].visit
            seen = True if visit is None else cohort.attended[:, study.visits.index(visit)]
            seen = ~np.isnan(values[:, setting.column]) if setting.shift else seen
            values[:, setting.column] = np.where(seen, own, values[:, setting.column])
        return Cohort(study, values, cohort.attended)


def intervene(latent: Latent, settings: Sequence[Setting], scores: Reals, drawn: Cohort) -> Change:
    """`scores` are those of the patients in `drawn`, on the scale of `latent`."""
    layout, questions = latent.layout, latent.questions
    cells = latent.cells(scores, gaps=False)
    before = {name: cells[questions[questions.of_node[name][0]].field] for name in latent.arms}
    change = Change(np.zeros_like(scores), dict(before), {})
    passed = np.zeros_like(scores)  # a set score reaches the children, and not its own decoder
    by_node: dict[str, list[Setting]] = {}
    for setting in settings:
        node = layout.fields[layout.column_fields[setting.column]].node
        by_node.setdefault(node, []).append(setting)
        if node in latent.arms:
            change.values[setting] = _wanted(latent, setting, before[node], drawn)
            change.levels[node] = change.values[setting].astype(np.intp)
    for child in latent.nodes:
        own, inputs = questions.of_node[child.name], latent.inputs(child)
        old, new = (
            child.intercept[latent.configuration(child, x)] for x in (before, change.levels)
        )
        change.moved[own] = passed[own] = (new - old).T + child.slopes @ passed[inputs]
        if child.name in by_node:
            unexplained = scores[own] - old.T - child.slopes @ scores[inputs]
            now = scores + change.moved
            for setting in by_node[child.name]:
                field = layout.column_fields[setting.column]
                questions.fill(cells, field, now, latent.cuts)  # type: ignore[arg-type]
                change.values[setting] = _wanted(latent, setting, cells[field], drawn)
                wanted = layout.fields[field].likelihood.cells(change.values[setting])
                for q in questions.of_field[field]:
                    passed[q] += _jump(latent, child, q, now[q], unexplained, cells[field], wanted)
    return change


def changed(
    latent: Latent, scores: Reals, change: Change, rng: np.random.Generator, gaps: bool = True
) -> Cohort:
    """The patients after a change. `rng` places values within cells, and is left as it was."""
    cells = latent.cells(scores + change.moved, gaps)
    return change.written(latent.layout.decode(cells, deepcopy(rng)))


def _wanted(latent: Latent, setting: Setting, cells: Cells, drawn: Cohort) -> Reals:
    if not setting.shift:
        return np.full(len(cells), setting.amount)
    likelihood = latent.layout.fields[latent.layout.column_fields[setting.column]].likelihood
    own, variable = drawn.values[:, setting.column], drawn.study.columns[setting.column].variable
    start = np.where(likelihood.cells(own) == cells, own, likelihood.centres[cells])
    per_unit = 10.0**variable.decimals
    return np.asarray(np.rint((start + setting.amount) * per_unit).clip(*variable.steps) / per_unit)


def _jump(
    latent: Latent,
    node: GaussianNode,
    question: int,
    score: Reals,
    unexplained: Reals,
    old: Cells,
    new: Cells,
) -> Reals:
    """How far a question's place in its node moves when its field goes from one cell to another."""
    own = latent.questions.of_node[node.name]
    at, blur = own.index(question), latent.blur[own] ** 2 + 1e-10
    precision = np.linalg.inv(node.root @ node.root.T + np.diag(blur))[at]
    centre, spread = score - precision @ unexplained / precision[at], precision[at] ** -0.5
    start, end = (
        [(bound - centre) / spread for bound in latent.bounds(question, cells, REACH)]
        for cells in (old, new)
    )
    place = ((score - centre) / spread).clip(*start)
    share = share_below(start[0], start[1], place).clip(1e-4, 1 - 1e-4)
    jump = (quantile(end[0], end[1], share) - place) * spread * (1 - blur[at] * precision[at])
    return np.where(old == new, 0, jump)
