"""Chooses the network's coefficients so that its own virtual patients give the released moments.

Encoded or thresholded values understate dependence, so their covariance cannot be plugged in.
A smooth formula predicts the moments from the coefficients, and a sample of virtual patients
tells by how much the formula misses (through decoders, gates and all). Fit and sample alternate.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from fedvambn_server.estimation.correlations import Correlations
from fedvambn_server.estimation.effects import Comparisons
from fedvambn_server.estimation.links import Links
from fedvambn_server.estimation.ranks import Ranks, contrasts, hermite
from fedvambn_server.estimation.virtual import Virtual
from fedvambn_shared.likelihoods import MISSING, Reals

STEPS = 120
RIDGE = 0.1  # on each coefficient over its child's own spread; settles what the moments leave open


@dataclass(frozen=True)
class Pins:
    """Wanted: left[k] @ covariance @ right[k] = value[k], with a weight."""

    left: Reals
    right: Reals
    value: Reals
    weight: Reals


def _curve(curves: Reals, covariance: Reals) -> tuple[Reals, Reals]:
    """The scores' covariance for this covariance of the normal scores, and its slope."""
    value, slope = np.zeros_like(covariance), np.zeros_like(covariance)
    for curve in curves[::-1]:
        value += np.outer(curve, curve)
        slope *= covariance
        slope += value
        value *= covariance
    return value, slope


def pin_effects(
    ranks: Ranks, comparisons: Comparisons, wanted: Reals, variance: Reals, virtual: Virtual
) -> Pins:
    questions = ranks.questions

    def slopes(field: int, table: Reals) -> Reals:
        """How a function of one field moves with each of its questions' normal scores."""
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

    pairs = list(zip(comparisons.groups, comparisons.outcomes, strict=True))
    both = [np.mean((virtual.cells[[a[0], b[0]]] != MISSING).all(0)) for a, b in pairs]
    left = np.array([slopes(*group) * share for (group, _), share in zip(pairs, both, strict=True)])
    right = np.array([slopes(*outcome) for _, outcome in pairs])
    now = comparisons.statistic.of_cells(virtual.cells).mean(1, dtype=float)
    value = wanted - now + ((left @ virtual.covariance) * right).sum(1)
    return Pins(left, right, value, 4 / (variance + (0.001 * comparisons.sizes) ** 2))


def match(links: Links, correlations: Correlations, virtual: Virtual, pins: Pins | None) -> Links:
    """`virtual` may come from other links; the nearer they are, the better the result."""
    ranks, both = correlations.terms.ranks, correlations.terms.both
    moments, weight = correlations.target()
    products, now_both = ranks.second_moments(virtual.cells)
    scale = now_both / both
    wanted = moments - products / both + scale * _curve(ranks.curves, virtual.covariance)[0]
    mask, spread = links.mask, links.spread
    identity, free = np.eye(len(mask)), np.nonzero(links.mask)
    # Steps of one size in these units move the moments about equally.
    reach = np.linalg.inv(identity - links.slopes)
    pull = weight * (scale * np.outer(ranks.curves[0], ranks.curves[0])) ** 2
    stiffness = (reach**2).T @ pull @ links.covariance**2 + RIDGE / spread[:, None] ** 2
    if pins is not None:
        for near, far in ((pins.left, pins.right), (pins.right, pins.left)):
            stiffness += ((near @ reach) ** 2).T * pins.weight @ (far @ links.covariance) ** 2
    unit = 1 / np.sqrt(stiffness[free])

    def slopes_of(x: Reals) -> Reals:
        slopes = np.zeros_like(identity)
        slopes[free] = x * unit
        return slopes

    def loss(x: Reals) -> tuple[float, Reals]:
        slopes = slopes_of(x)
        reach = np.linalg.inv(identity - slopes)
        raw = (reach * spread**2) @ reach.T
        sizes = np.outer(*[np.diag(raw) ** -0.5] * 2)
        covariance = raw * sizes
        value, slope = _curve(ranks.curves, covariance)
        miss = scale * value - wanted
        total, push = (weight * miss**2).sum() / 4, weight * miss * scale * slope / 2
        if pins is not None:
            off = ((pins.left @ covariance) * pins.right).sum(1) - pins.value
            half = (pins.left.T * (pins.weight * off)) @ pins.right / 2
            total, push = total + pins.weight @ off**2 / 2, push + half + half.T
        push = push * sizes - np.diag((push * covariance).sum(1) / np.diag(raw))
        ridge = RIDGE * slopes / spread[:, None] ** 2
        gradient = 2 * reach.T @ push @ raw + ridge
        return total + (ridge * slopes).sum() / 2, gradient[free] * unit

    if not mask.any():
        return links
    options = {"maxiter": STEPS, "ftol": 1e-6, "maxcor": 8}
    found = minimize(loss, links.slopes[free] / unit, jac=True, method="L-BFGS-B", options=options)  # type: ignore[call-overload]
    return Links.of(links.parents, mask, slopes_of(found.x), spread)
