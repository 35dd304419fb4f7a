"""The released effects as conditions on the covariance of the questions' normal scores."""

from dataclasses import dataclass

import numpy as np

from fedvambn_server.estimation.effects import Comparisons
from fedvambn_server.estimation.links import Links
from fedvambn_server.estimation.ranks import contrasts, hermite
from fedvambn_server.estimation.virtual import Virtual
from fedvambn_shared.generation.questions import Questions
from fedvambn_shared.likelihoods import MISSING, Reals


@dataclass(frozen=True)
class Pins:
    """Wanted: left[k] @ covariance @ right[k] = value[k], with a weight."""

    left: Reals
    right: Reals
    value: Reals
    weight: Reals

    def misses(self, covariance: Reals) -> Reals:
        return np.asarray(((self.left @ covariance) * self.right).sum(1) - self.value)

    def enforce(self, links: Links) -> Links:
        """One Newton step on the direct coefficients between the groups and their outcomes."""
        direct = (self.left != 0).T @ (self.right != 0)
        child, parent = np.nonzero((direct | direct.T) & links.graph.mask)
        reach, covariance = links.root[:, child] / links.spread[child], links.covariance[:, parent]
        slopes = (self.left @ reach) * (self.right @ covariance)
        slopes += (self.right @ reach) * (self.left @ covariance)
        normal = slopes.T * self.weight @ slopes + np.eye(len(child)) / 0.1**2
        step = np.linalg.solve(normal, slopes.T @ (self.weight * self.misses(links.covariance)))
        moved = links.slopes.copy()
        moved[child, parent] -= step
        return Links.of(links.graph, moved, links.spread)


def pin_effects(comparisons: Comparisons, wanted: Reals, variance: Reals, virtual: Virtual) -> Pins:
    questions = virtual.links.graph.outline.questions
    pairs = list(zip(comparisons.groups, comparisons.outcomes, strict=True))
    both = np.array([np.mean((virtual.cells[[a[0], b[0]]] != MISSING).all(0)) for a, b in pairs])
    left = np.array([_slopes(questions, *group) for group, _ in pairs]) * both[:, None]
    right = np.array([_slopes(questions, *outcome) for _, outcome in pairs])
    now = comparisons.statistic.of_cells(virtual.cells).mean(1, dtype=float)
    value = wanted - now + ((left @ virtual.covariance) * right).sum(1)
    # Shrinking an effect towards what other moments suggest would bias it, so it weighs extra.
    return Pins(left, right, value, 4 / (variance + (0.001 * comparisons.sizes) ** 2))


def _slopes(questions: Questions, field: int, table: Reals) -> Reals:
    """How a function of one field's cells moves with each of its questions' normal scores."""
    found, shares = np.zeros(len(questions)), questions.ranking[field]
    if questions.layout.fields[field].discrete:
        found[questions.of_field[field]] = (shares * table) @ contrasts(questions, field)
        return found
    for q in questions.of_field[field]:
        answers, asked = questions[q].answers, questions[q].answers != MISSING
        mass = np.bincount(answers[asked], shares[asked] + 1e-12)
        means = np.bincount(answers[asked], (shares * table)[asked]) / mass
        found[q] = mass.sum() * hermite(means, mass / mass.sum())[0]
    return found
