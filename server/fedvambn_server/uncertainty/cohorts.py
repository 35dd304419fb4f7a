"""Other models that the same releases could have come from, to draw several cohorts with."""

from collections.abc import Iterator
from dataclasses import replace
from graphlib import TopologicalSorter

import numpy as np
from scipy.linalg import cholesky, orth

from fedvambn_server.estimation.links import Graph, Links
from fedvambn_server.estimation.ranks import contrasts
from fedvambn_server.uncertainty.differences import field_of
from fedvambn_server.uncertainty.effects import STRAY
from fedvambn_server.uncertainty.replica import Replica
from fedvambn_shared.generation.generator import Generator
from fedvambn_shared.inference.latent import latent_of
from fedvambn_shared.likelihoods import Reals

_SAMPLE = 1000
_FEWEST = 25  # fully informative patients
_WORK = 4e8  # terms times virtual patients


class Plausible:
    """Each draw moves the correlations and marginals by their sampling error and their noise.

    It has every allowed edge, since to leave one out is to be sure that it is zero.
    """

    def __init__(self, replica: Replica) -> None:
        self.replica, self.generator = replica, replica.model.generator
        self.covariance = _covariance(self.generator)
        self.root = cholesky(self.covariance + 1e-8 * np.eye(len(self.covariance)), lower=True)
        self.graph = _complete(replica)
        terms = replica.terms
        curves, self.slope = terms.ranks.curves, np.zeros_like(self.covariance)
        for order, curve in enumerate(curves[:4]):
            self.slope += (order + 1) * np.outer(curve, curve) * self.covariance**order
        # Thresholds and gaps both leave less to learn from than a patient's scores would.
        self.blunt = 1 / np.sqrt(np.outer(curves[0], curves[0]) ** 2 * terms.both + 1e-3)
        self.blunt_mean = 1 / np.sqrt(curves[0] ** 2 * terms.both.diagonal() + 1e-3)
        # A question that hardly anyone answers could be anything, and would drag the others along.
        known = (replica.patients * curves[0] ** 2 * terms.both.diagonal() / _FEWEST).clip(
            0, 1
        ) ** 2
        self.movable = np.outer(known, known) * replica.outline.free
        self.pinned = list(_pinned(replica))
        self.gaps, self.variance = _terms(replica)

    def draw(self, rng: np.random.Generator) -> Generator:
        replica, questions = self.replica, self.replica.questions
        scores = self.root @ rng.standard_normal((len(self.root), _SAMPLE))
        scale, spread = np.sqrt(_SAMPLE / replica.patients), np.sqrt((scores**2).mean(1))
        sampled = scores @ scores.T / _SAMPLE / np.outer(spread, spread) - self.covariance
        moments = replica.terms.correlations(rng.normal(self.gaps, np.sqrt(self.variance)))
        noise = moments * self.slope / (self.slope**2 + 0.003)
        sampled *= scale * self.blunt
        step = sampled + noise
        for group, outcome, projection, error in self.pinned:
            block = np.ix_(group, outcome)
            step[block] += projection @ (error * sampled[block] - step[block])
            step.T[block] = step[block]
        covariance = _valid(self.covariance + step * self.movable, 1 / self.blunt_mean)
        network = Links.factored(self.graph, covariance).network(list(questions.ranking))

        blur = np.sqrt(replica.readings.shifts)
        shifts = rng.normal(scores.mean(1) * scale * self.blunt_mean, blur).clip(-1.5, 1.5)
        cuts = list(self.generator.cuts)
        for q, question in enumerate(questions):
            if not replica.layout.fields[question.field].discrete:
                # A shift settles a single cut; several also have their spread.
                stretch = rng.normal((spread[q] - 1) * scale, blur[q] * 0.7) * (len(cuts[q]) > 1)
                cuts[q] = ((cuts[q] - shifts[q]) / np.exp(stretch)).astype(np.float32)
        return replace(self.generator, network=network, cuts=cuts)


def _valid(correlations: Reals, firmness: Reals) -> Reals:
    """A valid matrix near this one. The questions of which least is known give way the most."""
    weights, floor = np.outer(firmness, firmness), 0.02 * np.eye(len(firmness))
    sizes, directions = np.linalg.eigh((correlations - floor) * weights)
    found = (directions * sizes.clip(0)) @ directions.T / weights + floor
    return np.asarray(found / np.sqrt(np.outer(found.diagonal(), found.diagonal())))


def _covariance(generator: Generator) -> Reals:
    """Of the network's nodes over all arms, with each arm as its contrasts."""
    latent, questions = latent_of(generator), generator.questions
    means = latent.means.copy()
    for name, levels in latent.levels.items():
        asked = questions.of_node[name]
        means[:, asked] = contrasts(questions, questions[asked[0]].field)[levels]
    means -= latent.chances @ means
    total = latent.covariance - np.diag(latent.blur**2) + means.T * latent.chances @ means
    size = np.sqrt(total.diagonal() + 1e-12)
    return np.asarray(total / np.outer(size, size))


def _complete(replica: Replica) -> Graph:
    """All allowed edges, in an order that agrees with the model's own graph and with time."""
    outline = replica.outline
    sorter = TopologicalSorter(
        {node.name: node.parents for node in replica.model.generator.network.nodes}
    )
    sorter.prepare()
    position = {name: at for at, name in enumerate(outline.order)}
    order: list[str] = []
    ready: set[str] = set()
    while ready := ready | set(sorter.get_ready()):
        order.append(min(ready, key=position.__getitem__))
        ready.remove(order[-1])
        sorter.done(order[-1])
    parents = {
        child: tuple(name for name in order[:at] if (name, child) in outline.allowed)
        for at, child in enumerate(order)
    }
    return Graph(outline, parents)


def _pinned(replica: Replica) -> Iterator[tuple[list[int], list[int], Reals, float]]:
    """For each group and outcome with a release of their own: their questions, the projection on
    the measured contrasts, and the whole error of those over their sampling error."""
    layout, questions, readings = replica.layout, replica.questions, replica.readings
    pairs: dict[tuple[int, int], list[tuple[Reals, float]]] = {}
    for at, effect in enumerate(layout.study.comparisons):
        group, outcome = field_of(layout, effect.group), field_of(layout, effect.outcome)
        levels = layout.study.columns[layout.study.position(effect.group)].variable.levels
        first, second = contrasts(questions, group)[[levels.index(c) for c in effect.contrast]]
        ratio = readings.effect_noise[at, at] / (readings.effects[at, 1] + 1e-30)
        pairs.setdefault((group, outcome), []).append((first - second, ratio))
    for (group, outcome), own in pairs.items():
        basis = orth(np.array([direction for direction, _ in own]).T)
        error = np.sqrt(1 + np.mean([ratio for _, ratio in own]).clip(0, 1e4))
        yield questions.of_field[group], questions.of_field[outcome], basis @ basis.T, error


def _terms(replica: Replica) -> tuple[Reals, Reals]:
    """How far each term is expected to be from the model's, and the variance of that.

    Those of treatments and compared groups are hardly shrunk, since they are what gets tested. All
    could not be: together their noise would leave no valid covariance.
    """
    terms, layout, study = replica.terms, replica.layout, replica.layout.study
    if not len(terms):
        return np.zeros(0), np.zeros(0)
    cells = replica.cells[:, : max(int(_WORK / len(terms)), 2000)]
    statistic, step = terms.statistic(np.ones(len(terms))), max(4_000_000 // len(terms), 1)
    parts = (statistic.of_cells(cells[:, at : at + step]) for at in range(0, cells.shape[1], step))
    own = sum(part.sum(1, dtype=float) for part in parts) / cells.shape[1]

    groups = {field_of(layout, effect.group) for effect in study.effects}
    groups |= {
        field
        for field, column in zip(layout.column_fields, study.columns, strict=True)
        if study.modules[column.module].role == "treatment"
    }
    tracks = terms.track[[q for field in groups for q in replica.questions.of_field[field]]]
    kinds = terms.kinds.values()
    tested = np.concatenate([np.isin(k.first, tracks) | np.isin(k.second, tracks) for k in kinds])
    shrunk = replica.correlations()
    tested &= shrunk.noise < STRAY**2
    gain = STRAY**2 / (STRAY**2 + shrunk.noise)
    gaps = np.where(tested, gain * (shrunk.readings - own), shrunk.theta - own)
    # A gap that chance cannot explain is one that no model of this shape can close.
    chance = 4 * np.sqrt(shrunk.noise + 1 / (replica.patients * terms.scale))
    gaps[~tested & (np.abs(gaps) > chance)] = 0
    return gaps, np.where(tested, gain * shrunk.noise, shrunk.variance)
