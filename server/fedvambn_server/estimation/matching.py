"""Chooses the network's coefficients so that its own virtual patients give the released moments.

Encoded or thresholded values understate dependence, so their covariance cannot be plugged in.
A smooth formula predicts the moments from the coefficients, and a sample of virtual patients
tells by how much the formula misses (through decoders, gates and all). Fit and sample alternate.
"""

import numpy as np
from scipy.linalg import eigh
from scipy.optimize import minimize

from fedvambn_server.estimation.correlations import Correlations
from fedvambn_server.estimation.links import Graph, Links
from fedvambn_server.estimation.pins import Pins
from fedvambn_server.estimation.virtual import Virtual
from fedvambn_shared.likelihoods import Reals
from fedvambn_shared.network import Array

# Settles what the moments leave open. It levels off, so that one answer can dictate another.
RIDGE = 0.1
FEW_PATIENTS = 4  # with an answer; at 15, small studies lose real correlations
MOST_STEPS = 100


def steps_for(questions: int) -> int:
    """As many steps as about a second allows. Past some 900 questions that is none."""
    steps = min(MOST_STEPS, int(6e9 / (questions**3 + 800 * questions**2)))
    return steps if steps >= 4 else 0


def invert(graph: Graph, correlations: Correlations) -> Links:
    """A first fit: each pair's formula solved alone, then the nearest valid covariance."""
    wanted = correlations.terms.correlations(correlations.theta).astype(np.float32)
    curves = correlations.terms.ranks.curves[:4].astype(np.float32)
    covariance = np.zeros_like(wanted)
    for rows in np.array_split(np.arange(len(wanted)), len(wanted) // 200 + 1):
        orders, part = curves[:, rows, None] * curves[:, None], covariance[rows]
        for _ in range(4):
            value, slope = _curve(orders, part)
            # Where a correlation barely moves the moment, the moment says little of it.
            part += (slope * (wanted[rows] - value) - 0.003 * part) / (slope**2 + 0.003)
            part = part.clip(-0.95, 0.98)
        covariance[rows] = part
    np.fill_diagonal(covariance, 1)
    sizes, directions = eigh(covariance, overwrite_a=True, driver="evd")
    root = directions * np.sqrt(sizes.clip(0.05))
    root /= np.linalg.norm(root, axis=1, keepdims=True)
    return Links.factored(graph, (root @ root.T).astype(float))


def match(links: Links, correlations: Correlations, virtual: Virtual, pins: Pins | None) -> Links:
    """`virtual` may come from other links; the nearer they are, the better the result."""
    graph, spread, free = links.graph, links.spread, np.nonzero(links.graph.mask)
    if not graph.mask.any():
        return links
    ranks, both = correlations.terms.ranks, correlations.terms.both
    moments, weight = correlations.target()
    products, now_both = ranks.second_moments(virtual.cells)
    orders = ranks.curves[:, :, None] * ranks.curves[:, None] * (now_both / both)
    wanted = moments - products / both + _curve(orders, virtual.covariance)[0]

    # Steps of one size in these units move the moments about equally.
    reach = links.root / spread
    stiffness = (reach**2).T @ (weight * orders[0] ** 2) @ links.covariance**2
    if pins is not None:
        for near, far in ((pins.left, pins.right), (pins.right, pins.left)):
            stiffness += ((near @ reach) ** 2).T * pins.weight @ (far @ links.covariance) ** 2
    own, ridge = spread[free[0]] ** 2, _ridges(correlations)[free]
    unit = 1 / np.sqrt(stiffness[free] + ridge / (own + links.slopes[free] ** 2))

    def slopes_of(x: Reals) -> Reals:
        slopes = np.zeros_like(both)
        slopes[free] = x * unit
        return slopes

    def loss(x: Reals) -> tuple[float, Reals]:
        reach = graph.reach(slopes_of(x))
        root = reach * spread
        raw = root @ root.T
        sizes = np.outer(*[np.diag(raw) ** -0.5] * 2)
        covariance = raw * sizes
        value, slope = _curve(orders, covariance)
        miss = value - wanted
        total, push = (weight * miss**2).sum() / 4, weight * miss * slope / 2
        if pins is not None:
            off = pins.misses(covariance)
            half = (pins.left.T * (pins.weight * off)) @ pins.right / 2
            total, push = total + pins.weight @ off**2 / 2, push + half + half.T
        push = push * sizes - np.diag((push * covariance).sum(1) / np.diag(raw))
        slopes = x * unit
        gradient = 2 * (reach.T @ push @ raw)[free] + ridge * slopes / (own + slopes**2)
        return total + ridge @ np.log1p(slopes**2 / own) / 2, gradient * unit

    options = {"maxiter": steps_for(len(both)), "ftol": 1e-6, "maxcor": 8}
    found = minimize(loss, links.slopes[free] / unit, jac=True, method="L-BFGS-B", options=options)  # type: ignore[call-overload]
    return Links.of(graph, slopes_of(found.x), spread)


def _ridges(correlations: Correlations) -> Reals:
    """For each pair of questions. They are stiff where nearly all patients give one answer.

    The moments say next to nothing of such a question's score, as for a level that nobody has.
    Left loose, it follows their errors, and then confounds what an intervention does.
    """
    terms = correlations.terms
    questions = terms.ranks.questions
    others = np.array([1 - q.shares(questions.ranking[q.field]).max() for q in questions])
    patients = correlations.patients * terms.both.diagonal() * others
    ridges = RIDGE * (1 + (FEW_PATIENTS / patients.clip(0.5)) ** 4)
    return np.asarray(np.maximum.outer(ridges, ridges))


def _curve(orders: Array, covariance: Array) -> tuple[Array, Array]:
    """The rank scores' covariance for this covariance of the normal scores, and its slope."""
    value, slope = np.zeros_like(covariance), np.zeros_like(covariance)
    for order in orders[::-1]:
        value += order
        slope *= covariance
        slope += value
        value *= covariance
    return value, slope
