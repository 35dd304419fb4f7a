"""What the product rounds say of every term, and which terms the next round should measure."""

import numpy as np

from fedvambn_server.estimation.allocation import precisions
from fedvambn_server.estimation.releases import Release, mean_squares
from fedvambn_server.estimation.shrinkage import shrink, shrink_matrix
from fedvambn_server.estimation.terms import Terms
from fedvambn_shared.likelihoods import Cells, Reals
from fedvambn_shared.network import Array
from fedvambn_shared.statistics import Products

MOST_TERMS = 60_000  # in one round; each costs every site a draw of noise
SURPRISE = 0.2  # the size of a correlation that nothing foretold
UNMEASURED = 1e3  # the variance of a reading that was never taken


class Correlations:
    def __init__(self, terms: Terms, patients: float) -> None:
        self.terms, self.patients = terms, patients
        self.rounds: list[tuple[Release, Reals]] = []
        self.noise = np.full(len(terms), UNMEASURED)  # the variance of each term's reading
        self.estimate(np.zeros(len(terms)))

    def design(self, budget: float, virtual: Cells) -> tuple[Products, Reals]:
        """The statistic that makes the most of a budget, and each term's weight in it."""
        terms, cost = self.terms, self.terms.rough_cost()
        # A term that the prior calls small must still get the chance to prove it wrong.
        unsure = self.variance + 0.5 / (1 / SURPRISE**2 + 1 / self.noise)
        need = precisions(terms.importance, unsure, cost, 10 * budget)
        best = np.argsort(-need * unsure, kind="stable")[:MOST_TERMS]
        best, weights = np.sort(best[need[best] > 0]), np.zeros(len(terms))
        weights[best] = 1
        squares = mean_squares(terms.statistic(weights), virtual[:, :2000])
        # A small sample misses rare pairs, so it cannot make an entry look very cheap.
        cost = np.maximum(squares, np.minimum(cost, 1 / terms.scale)[best])
        precision = precisions(terms.importance[best], unsure[best], cost, budget)
        weights[best] = np.sqrt(precision / (precision @ cost))
        return terms.statistic(weights), weights

    def update(self, virtual: Cells) -> None:
        """Estimate afresh from all rounds, undoing their clips with these virtual patients."""
        total, precision = np.zeros(len(self.terms)), np.full(len(self.terms), 1 / UNMEASURED)
        for release, weights in self.rounds:
            mean, variance = release.means(virtual, self.patients)
            chosen = weights > 0
            total[chosen] += weights[chosen] * mean / variance
            precision[chosen] += weights[chosen] ** 2 / variance
        self.noise = 1 / precision
        self.estimate(total / precision)

    def target(self) -> tuple[Reals, Reals]:
        """The questions' correlations, and the weight that each deserves in a fit."""
        terms = self.terms
        # Few patients, real or virtual, say little about a pair that is seldom seen together.
        doubt = self.by_question(self.variance) + 1 / (min(self.patients, 1e4) * terms.both)
        weight = np.outer(terms.worth, terms.worth) * terms.free / (doubt + 0.04**2)
        moments, error = terms.correlations(self.theta), np.sqrt(self.by_question(self.noise))
        # One answer often rules another out, or leaves it blank. A reading that could be such a
        # rule, and could hardly be chance, is taken for one.
        readings = self.by_question(self.readings)
        for bound in terms.ranks.bounds():
            rule = (np.abs(readings - bound) < 2 * error + 0.02) & (np.abs(bound) > 6 * error + 0.1)
            moments = np.where(rule & terms.free, bound, moments)
            weight = weight * (1 + 4 * rule)
        return moments, weight

    def by_question(self, values: Reals) -> Reals:
        """The values of the level terms, at every pair of questions that they stand for."""
        level = self.terms.kinds["level"]
        half = self.terms.spread(level, values[level.span])
        return np.maximum(half, half.T)

    def estimate(self, readings: Reals) -> None:
        terms, noise = self.terms, self.noise
        theta, variance = np.zeros(len(terms)), np.zeros(len(terms))

        def settle(chosen: Array | slice, centre: Reals | float, spread: Reals | float) -> None:
            theta[chosen], variance[chosen] = shrink(
                readings[chosen], noise[chosen], centre, spread
            )

        level, same = terms.kinds["level"], terms.kinds["same visit"]
        own = np.flatnonzero(level.first == level.second)
        lasting = np.zeros(len(terms.visits))
        for gates, usual in ((False, 0.55), (True, 0.15)):
            chosen = own[terms.gate[level.first[own]] == gates]
            trust = 1 / (noise[chosen] + 0.2**2)
            settle(chosen, (trust @ readings[chosen] + usual * 25) / (trust.sum() + 25), 0.15)
            lasting[level.first[chosen]] = theta[chosen].clip(0, 0.98)

        # Levels are shrunk as the correlations of each track's mean over visits.
        size = np.sqrt(lasting + (1 - lasting) / terms.visits)
        other = np.flatnonzero(level.first != level.second)
        a, b = level.first[other], level.second[other]
        unit = size[a] * size[b]
        matrix, doubt = (
            np.zeros((len(size), len(size))),
            np.full((len(size), len(size)), UNMEASURED),
        )
        matrix[a, b] = matrix[b, a] = readings[other] / unit
        doubt[a, b] = doubt[b, a] = noise[other] / unit**2
        matrix, doubt = shrink_matrix(matrix, doubt, self._kin())
        theta[other], variance[other] = matrix[a, b] * unit, doubt[a, b] * unit**2

        a, b = same.first, same.second
        passing = np.sqrt((1 - lasting[a]) * (1 - lasting[b]))
        strength = np.sqrt(matrix**2 + doubt)
        settle(same.span, 0.4 * matrix[a, b] * passing, passing * (0.03 + 0.25 * strength[a, b]))
        trend = terms.kinds["trend"]
        settle(trend.span, 0, 0.02 + 0.3 * strength[trend.first, trend.second])
        settle(terms.kinds["decay"].span, 0.2 * lasting[terms.kinds["decay"].first], 0.06)
        self.readings, self.theta, self.variance = readings, theta, variance

    def _kin(self) -> Reals:
        """Which tracks belong to one module, or are both gates."""
        questions = self.terms.ranks.questions
        layout, groups = questions.layout, np.empty(len(self.terms.visits), object)
        for question, track in zip(questions, self.terms.track, strict=True):
            field = layout.fields[question.field]
            groups[track] = field.module if field.kind == "value" else "@"
        return np.asarray(groups[:, None] == groups, float)
