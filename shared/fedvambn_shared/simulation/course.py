"""The course of a made-up trial: first every true value, then what is lost."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import special

from fedvambn_shared.cohort import Cohort
from fedvambn_shared.simulation.blueprint import Bend, Blueprint, Panel
from fedvambn_shared.simulation.shapes import Floats
from fedvambn_shared.study import Study
from fedvambn_shared.study.graph import blocks

_SITE_SHIFT = 0.15  # how far sites differ in each factor
_SICK_LEAVE = 0.9  # log odds of dropping out, per unit of the last score


@dataclass(frozen=True)
class Course:
    values: Floats  # as in a cohort, with nothing missing
    severity: Floats  # the latest score of the blueprint's severity item, at each visit
    edges: frozenset[tuple[str, str]]  # the blocks that each block was computed from
    subtype: NDArray[np.intp]


def unfold(
    blueprint: Blueprint, study: Study, site: NDArray[np.intp], seed: int, arm: int | None = None
) -> Course:
    """With `arm`, the same patients with the same luck all get that treatment."""
    rng = np.random.default_rng([seed, 1])
    patients, last_visit = len(site), max(len(study.visits) - 1, 1)
    values = np.empty((patients, len(study.columns)))
    severity = np.zeros((patients, len(study.visits)))
    panels = {panel.name: panel for panel in blueprint.panels}
    order = {name: index for index, name in enumerate(panels)}
    states = {
        name: _State(panel, site, len(blueprint.sites), rng) for name, panel in panels.items()
    }
    subtype, centres = _plant(blueprint, patients, seed)
    scores: dict[str, Floats] = {}
    latest: dict[str, str] = {}
    edges: set[tuple[str, str]] = set()
    treatment, arms = None, np.zeros(patients, np.intp)
    for block in sorted(blocks(study), key=lambda block: (block.time, order[block.module])):
        panel, state = panels[block.module], states[block.module]
        links = [link for link in panel.links if link.module in latest]
        edges |= {(latest[link.module], block.name) for link in links}
        if panel.name in latest:
            edges.add((latest[panel.name], block.name))
        latest[panel.name] = block.name

        caused = np.zeros_like(state.trait)
        explained = np.zeros(caused.shape[1])
        for link in links:
            caused[:, link.factor] += link.weight * _bent(scores[link.item], link.bend)
            explained[link.factor] += link.weight**2
        inborn = state.advance(rng)
        if panel.role != "treatment":
            centre = centres[panel.name][subtype]
            inborn = (inborn + blueprint.apart * centre) / np.hypot(1, blueprint.apart)
        factors = caused + np.sqrt(np.maximum(1 - explained, 0.2)) * inborn
        elapsed = 1.0 if block.visit is None else block.time / last_visit
        factors[:, 0] += panel.drift * elapsed * state.pace
        if treatment is not None and panel.response:
            factors[:, 0] += np.array(panel.response)[arms] * np.sqrt(elapsed) * state.benefit
            edges.add((treatment, block.name))

        recorded: dict[str, Floats] = {}
        for item, position in zip(panel.items, block.columns, strict=True):
            own = np.sqrt(item.persistence) * state.own[item.name]
            own += np.sqrt(1 - item.persistence) * rng.normal(size=patients)
            loadings = np.array(item.loadings)
            score = factors[:, : len(loadings)] @ loadings + np.sqrt(1 - loadings @ loadings) * own
            value = item.shape.record(score, rng)
            if item.rule is not None and not item.rule.blank:
                value[(recorded[item.rule.item] == 0) == item.rule.when_zero] = 0.0
            if panel.role == "treatment":
                value = value if arm is None else np.full(patients, float(arm))
                treatment, arms = block.name, value.astype(np.intp)
            if item.name == blueprint.severity:
                severity[:, int(block.time) :] = score[:, None]
            scores[item.name], recorded[item.name], values[:, position] = score, value, value
    return Course(values, severity, frozenset(edges), subtype)


def _plant(
    blueprint: Blueprint, patients: int, seed: int
) -> tuple[NDArray[np.intp], dict[str, Floats]]:
    """Each patient's subtype, and each module's centres: subtypes by factors."""
    rng, shares = np.random.default_rng([seed, 4]), np.array(blueprint.subtypes)
    shares /= shares.sum()
    centres = {}
    for panel in blueprint.panels:
        drawn = rng.normal(size=(len(shares), max(len(item.loadings) for item in panel.items)))
        centres[panel.name] = drawn - shares @ drawn
    return rng.choice(len(shares), patients, p=shares), centres


class _State:
    """What a module remembers of each patient between visits."""

    def __init__(
        self, panel: Panel, site: NDArray[np.intp], sites: int, rng: np.random.Generator
    ) -> None:
        patients, factors = len(site), max(len(item.loadings) for item in panel.items)
        self.persistence = panel.persistence
        self.trait = rng.normal(size=(patients, factors))
        self.passing = rng.normal(size=(patients, factors))
        self.at_site = rng.normal(size=(sites, factors))[site] * _SITE_SHIFT
        if panel.role == "treatment":
            self.at_site[:] = 0.0
        self.pace = rng.gamma(2.0, 0.5, patients)
        self.benefit = rng.gamma(4.0, 0.25, patients)
        self.own = {item.name: rng.normal(size=patients) for item in panel.items}

    def advance(self, rng: np.random.Generator) -> Floats:
        """The next visit's factors: part lasting, part fading, so no Markov chain fits them."""
        lasting = self.persistence**2
        fading = self.persistence / (1 + self.persistence)
        shock = rng.standard_t(6, self.passing.shape) / np.sqrt(1.5)
        self.passing = fading * self.passing + np.sqrt(1 - fading**2) * shock
        mixed: Floats = np.sqrt(lasting) * self.trait + np.sqrt(1 - lasting) * self.passing
        return mixed + self.at_site


def _bent(score: Floats, bend: Bend) -> Floats:
    """Each bend keeps a standard normal score near mean 0 and variance 1."""
    if bend == "threshold":
        return (np.maximum(score, 0) - 0.4) / 0.58
    if bend == "saturating":
        return np.tanh(2 * score) / 0.8
    if bend == "u-shaped":
        return (np.abs(score - 0.3) - 0.83) / 0.63
    return score


def observe(
    blueprint: Blueprint, study: Study, course: Course, site: NDArray[np.intp], seed: int
) -> Cohort:
    """Lose values to dropout, skipped visits, skipped modules, rules and single gaps."""
    rng = np.random.default_rng([seed, 2])
    patients = len(site)
    attended = np.ones((patients, len(study.visits)), bool)
    enrolled, last_score = np.ones(patients, bool), np.zeros(patients)
    for visit in range(1, len(study.visits)):
        last_score = np.where(attended[:, visit - 1], course.severity[:, visit - 1], last_score)
        leaving = special.expit(special.logit(blueprint.dropout) + _SICK_LEAVE * last_score)
        enrolled &= rng.random(patients) >= leaving
        attended[:, visit] = enrolled & (rng.random(patients) >= blueprint.skipped)

    values = course.values.copy()
    panels = {panel.name: panel for panel in blueprint.panels}
    carelessness = rng.gamma(2.0, 0.5, patients)  # gaps gather in some patients
    for block in blocks(study):
        panel = panels[block.module]
        absent = rng.random(patients) < panel.skipped
        if block.visit is not None:
            absent |= ~attended[:, study.visits.index(block.visit)]
        positions = {item.name: at for item, at in zip(panel.items, block.columns, strict=True)}
        for item in panel.items:
            lost = absent | (rng.random(patients) < item.gaps * carelessness)
            if item.unmeasured_at is not None:
                lost |= site == item.unmeasured_at
            if item.rule is not None and item.rule.blank:
                lost |= (course.values[:, positions[item.rule.item]] == 0) == item.rule.when_zero
            values[lost, positions[item.name]] = np.nan
    return Cohort(study, values, attended)
