"""Effects, with intervals for both the sampling of patients and the privacy noise.

A declared difference is read off its own release. Any other effect starts from its value in the
model, which shrinkage has pulled towards zero. Each virtual patient's influence on it is regressed
on the statistics that the sites released, and those slopes carry over what the readings say that
the model misses (a one-step estimator), along with the readings' noise.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.linalg import block_diag
from scipy.special import ndtr

from fedvambn_server.uncertainty.differences import (
    Difference,
    difference,
    field_of,
    sides_of,
    span_of,
    values_of,
)
from fedvambn_server.uncertainty.outcomes import Outcome
from fedvambn_server.uncertainty.power import under_both
from fedvambn_server.uncertainty.replica import Replica
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.inference.scenarios import Population
from fedvambn_shared.inference.statements import Setting, level_of
from fedvambn_shared.likelihoods import Reals
from fedvambn_shared.spelling import quoted
from fedvambn_shared.study.schema import Effect

NORMAL_95 = 1.959964
STRAY = 0.3  # how far the model may be from the truth where nothing was read, in spreads
UNREAD = 0.4  # the share of an effect that may lie where no released statistic looks
MOST_CONFOUNDERS = 12
_FEWEST = 10  # virtual patients in a group


@dataclass(frozen=True)
class Estimate:
    """A hazard ratio's `value` and variances are those of its logarithm."""

    effect: Effect
    measure: Literal["difference", "hazard ratio"]
    value: float
    sampling: float
    noise: float
    adjusted_for: tuple[str, ...] | None = None

    def row(self) -> dict[str, object]:
        error = max(np.sqrt(self.sampling + self.noise), 1e-300)
        shown = self.value + NORMAL_95 * error * np.array([0, -1, 1])
        shown = np.exp(shown.clip(-50, 50)) if self.measure == "hazard ratio" else shown
        return {
            "outcome": self.effect.outcome,
            "group": self.effect.group,
            "contrast": list(self.effect.contrast),
            "measure": self.measure,
            **dict(zip(("estimate", "low", "high"), shown.tolist(), strict=True)),
            "p": float(2 * ndtr(-abs(self.value) / error)),
            "sampling_error": float(np.sqrt(self.sampling)),
            "noise_error": float(np.sqrt(self.noise)),
            "adjusted_for": None if self.adjusted_for is None else list(self.adjusted_for),
        }


def estimate(replica: Replica, effect: Effect, adjusted: bool = False) -> Estimate:
    """The groups as observed; if `adjusted`, everyone put in one group and then the other."""
    study, layout, readings = replica.layout.study, replica.layout, replica.readings
    if effect in study.comparisons and not adjusted:
        at, span = study.comparisons.index(effect), span_of(layout, effect.outcome)
        value, sampling = readings.effects[at]
        noise = readings.effect_noise[at, at]
        return Estimate(effect, "difference", value * span, sampling * span**2, noise * span**2)

    outcome, cells = Outcome(layout, effect.outcome), replica.cells
    levels = _levels(replica, effect, outcome)
    sides = sides_of(layout, cells, effect) * outcome.seen(cells)
    for side, level in zip((1, -1), effect.contrast, strict=True):
        if (sides == side).sum() < max(_FEWEST, 2 * replica.size / replica.patients):
            raise FedvambnError(
                f"The model has next to no patients with {effect.group}={level} and a value of "
                f"{effect.outcome}. Ask for another contrast or outcome."
            )
    group, *outcomes = (field_of(layout, label) for label in (effect.group, *outcome.labels))
    of_field = replica.questions.of_field
    causes, results = of_field[group], [q for field in outcomes for q in of_field[field]]
    found, confounders, names = outcome.compared(cells, sides), [], None
    if adjusted:
        confounders = _confounders(replica, effect, group, outcomes[0], found, sides)
        found = _intervened(replica, effect, levels, outcome, confounders, sides)
        columns = (layout.fields[replica.questions[q].field].columns[0] for q in confounders)
        names = tuple(dict.fromkeys(study.columns[column].label for column in columns))
    sampling = found.influence.var() / replica.patients
    if not replica.outline.free[np.ix_(causes, results)].any():
        # The outcome came before a randomised choice, so only chance can part the groups.
        return Estimate(effect, outcome.measure, 0.0, sampling, 0.0, names)
    value, noise = _corrected(replica, effect, found, [*causes, *results, *confounders])
    noise += adjusted * found.influence.var() / replica.size
    return Estimate(effect, outcome.measure, value, sampling, noise, names)


def _levels(replica: Replica, effect: Effect, outcome: Outcome) -> list[int]:
    study, place = replica.layout.study, f"The effect of {quoted(effect.group)}"
    column = study.columns[study.position(effect.group)]
    if not column.variable.levels:
        raise FedvambnError(f"{place}: the group is a number. Name a variable with levels.")
    if effect.group in outcome.labels or len(set(effect.contrast)) < 2:
        raise FedvambnError(f"{place}: name two different levels, and another column as outcome.")
    return [level_of(place, column, level) for level in effect.contrast]


def _corrected(
    replica: Replica, effect: Effect, found: Difference, questions: list[int]
) -> tuple[float, float]:
    """The value once the readings have had their say, and the variance of what is left unknown."""
    entries, gaps, noise = _released(replica, effect, questions)
    # The model has the released marginals, so their part of the influence needs no correction.
    ranks, cells = replica.terms.ranks, replica.cells
    rows = [(cells[replica.questions[q].field], ranks.tables[q]) for q in questions]
    scores = np.array([np.append(table, 0)[own] for own, table in rows])
    settled = np.vstack([scores, scores**2, [own < 0 for own, _ in rows]])
    covariance = np.cov(np.vstack([found.influence, entries, settled]))
    size = np.sqrt(covariance.diagonal()) + 1e-30
    covariance /= np.outer(size, size)
    among, along = covariance[1:, 1:] + 1e-7 * np.eye(len(size) - 1), covariance[0, 1:]
    noise = block_diag(noise, np.zeros((len(settled),) * 2)) / np.outer(size[1:], size[1:])
    best, slopes = (np.linalg.solve(among + share * noise, along) for share in (0, STRAY**-2))
    value = found.value + size[0] * slopes[: len(gaps)] @ (gaps / size[1 : 1 + len(gaps)])
    unheard = STRAY**2 * (slopes - best) @ among @ (slopes - best)
    unread = max(1 - best @ along, 0)
    variance = size[0] ** 2 * (slopes @ noise @ slopes + unheard + unread / replica.size)
    return float(value), float(variance + unread * (UNREAD * value) ** 2)


def _released(replica: Replica, effect: Effect, questions: list[int]) -> tuple[Reals, Reals, Reals]:
    """The statistics that bear on these questions: each virtual patient's entries, how far the
    readings are from their means, and the covariance of the readings' noise."""
    terms, layout, cells, stored = replica.terms, replica.layout, replica.cells, replica.readings
    involved = np.isin(np.arange(len(terms.visits)), terms.track[questions])
    readings, noise = replica.measured
    chosen = np.concatenate(
        [
            involved[k.first] & involved[k.second] & (k.first != k.second)
            for k in terms.kinds.values()
        ]
    )
    entries = [np.zeros((0, replica.size))]
    if chosen.any():
        entries.append(terms.statistic(1.0 * chosen).of_cells(cells).astype(float))
    gaps, declared = list(readings[chosen] - entries[-1].mean(1)), []
    for at, other in enumerate(layout.study.comparisons):
        asked = replica.questions.of_field[field_of(layout, other.outcome)]
        if other.group == effect.group and involved[terms.track[asked]].any():
            values = values_of(layout, cells, other.outcome) / span_of(layout, other.outcome)
            virtual = difference(sides_of(layout, cells, other), values)
            entries.append(virtual.influence[None])
            gaps.append(stored.effects[at, 0] - virtual.value)
            declared.append(at)
    together = block_diag(np.diag(noise[chosen]), stored.effect_noise[np.ix_(declared, declared)])
    return np.vstack(entries), np.array(gaps), together


def _confounders(
    replica: Replica, effect: Effect, group: int, outcome: int, found: Difference, sides: Reals
) -> list[int]:
    """The questions that could have swayed the group and look most like confounders.

    They need not be its parents in the graph, which leaves out weak edges.
    """
    questions, fields, outline = replica.questions, replica.layout.fields, replica.outline
    node, below = fields[group].node, {fields[group].node}
    for each in replica.model.generator.network.nodes:
        below |= {each.name} if below.intersection(each.parents) else set()
    end = fields[outcome].node
    if end == node or not (end in below or (node, end) in outline.allowed):
        raise FedvambnError(
            f"{effect.group} cannot act on {effect.outcome}, which is in its own module or comes "
            "before it. Ask for a later outcome, or leave out --adjusted."
        )
    if replica.layout.study.modules[fields[group].module].randomised:
        return []
    candidates = [
        q
        for name, asked in questions.of_node.items()
        if name == node or (name not in below and (name, node) in outline.allowed)
        for q in asked
        if fields[questions[q].field].kind == "value" and questions[q].field not in (group, outcome)
    ]
    scores = replica.terms.ranks.scores.read(replica.cells[:, :10_000])[candidates]
    pair = np.array([sides, found.influence * sides])[:, :10_000]
    pair = (pair - pair.mean(1, keepdims=True)) / (pair.std(1, keepdims=True) + 1e-30)
    sway, bearing = np.abs(pair @ scores.T) / pair.shape[1]
    order = np.argsort(-(sway + 0.02) * (bearing + 0.1), kind="stable")
    return [candidates[at] for at in order[:MOST_CONFOUNDERS]]


def _intervened(
    replica: Replica,
    effect: Effect,
    levels: list[int],
    outcome: Outcome,
    confounders: list[int],
    sides: Reals,
) -> Difference:
    """The value under interventions. Its influence is that of a regression on the confounders."""
    layout, cells, own = replica.layout, replica.cells, sides != 0
    arms = [[Setting("", layout.study.position(effect.group), level, False)] for level in levels]
    worlds = under_both(Population(replica.model.generator), arms, outcome)

    tables, fields = replica.terms.ranks.tables, [q.field for q in replica.questions]
    known = [np.append(tables[q], 0)[cells[fields[q], own]] for q in confounders]
    design = np.array([np.ones(own.sum()), *known]).T
    pair = np.c_[sides[own] > 0, outcome.residuals(cells, sides)[own]]
    choice, result = (pair - design @ np.linalg.lstsq(design, pair)[0]).T
    influence, size = np.zeros(len(sides)), choice @ choice + 1e-12
    influence[own] = choice * (result - choice * (choice @ result) / size) * len(sides) / size
    return Difference(outcome.compared(*worlds).value, influence)
