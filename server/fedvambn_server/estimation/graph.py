"""The graph of modules, by tabu search on statistics estimated from the noisy releases."""

import itertools
import math

import numpy as np

from fedvambn_server.estimation.correlations import Correlations
from fedvambn_server.estimation.links import Links
from fedvambn_server.estimation.outline import Outline, Parents
from fedvambn_server.estimation.ranks import contrasts
from fedvambn_server.search import Bic, Discrete, Gaussian, Statistics, tabu_search
from fedvambn_shared.likelihoods import Reals
from fedvambn_shared.study.graph import Edge


def search_graph(
    outline: Outline, links: Links, correlations: Correlations, patients: float
) -> Parents:
    """`links` has every allowed edge, and so holds all that the releases say."""
    evidence, order = Evidence(outline, correlations, patients), outline.order
    counts, position = (
        evidence.parameters(links.covariance),
        {name: at for at, name in enumerate(order)},
    )
    score = Bic(
        _statistics(outline, links.covariance, patients),
        dict(zip(order, evidence.effective.tolist(), strict=True)),
        {(a, b): float(counts[position[a], position[b]]) for a, b in outline.allowed},
    )
    return tabu_search(score, sorted(outline.allowed), sorted(_required(outline)))


def _required(outline: Outline) -> set[Edge]:
    """The study's own, and one for each declared effect, which the model must be able to show."""
    layout, required = outline.questions.layout, set(outline.required)
    position = {name: at for at, name in enumerate(outline.order)}
    if any(position[a] > position[b] for a, b in required):
        return required  # more forward edges could close a cycle
    for effect in layout.study.comparisons:
        fields = [
            layout.column_fields[layout.study.position(c)] for c in (effect.group, effect.outcome)
        ]
        a, b = sorted((layout.fields[f].node for f in fields), key=position.__getitem__)
        required |= {(a, b)} & outline.allowed
    return required


def _statistics(outline: Outline, covariance: Reals, patients: float) -> Statistics:
    questions = outline.questions
    nodes: list[Discrete | Gaussian] = []
    arms, discrete, gaussian = [], [], []
    for name in outline.order:
        asked = questions.of_node[name]
        field = questions[asked[0]].field
        if questions.layout.fields[field].discrete:
            nodes.append(Discrete(name, len(asked) + 1))
            arms.append((questions.ranking[field], contrasts(questions, field)))
            discrete += asked
        else:
            nodes.append(Gaussian(name, len(asked)))
            gaussian += asked
    levels = list(itertools.product(*(range(len(shares)) for shares, _ in arms)))
    counts = patients * np.array(
        [math.prod(a[0][k] for a, k in zip(arms, c, strict=True)) for c in levels]
    )
    codes = np.array([[x for a, k in zip(arms, c, strict=True) for x in a[1][k]] for c in levels])
    shifts = covariance[np.ix_(discrete, gaussian)]
    return Statistics(
        nodes,
        np.array(levels, np.intp).reshape(len(levels), len(arms)),
        counts,
        counts[:, None] * (codes @ shifts),
        covariance=covariance[np.ix_(gaussian, gaussian)] - shifts.T @ shifts,
    )


class Evidence:
    """BIC must count the noise as well as the patients, or noise turns into edges.

    A node's effective number of patients is the inverse variance of a typical correlation. An edge
    frees the coefficients that stand out. It also pays for itself, for the choice of those among
    its block (as in the extended BIC), and for what the rest would fit by chance.
    """

    def __init__(self, outline: Outline, correlations: Correlations, patients: float) -> None:
        self.outline, self.correlations = outline, correlations
        sampling = 1 / (patients * correlations.terms.scale)
        precision = correlations.by_question(1 / (sampling + correlations.noise)) * outline.free
        typical = [
            np.quantile(precision[outline.node_of == n], 0.8) for n in range(len(outline.order))
        ]
        self.precision, self.effective = precision, np.maximum(typical, 20)

    def parameters(self, covariance: Reals) -> Reals:
        """Parents by children, in the outline's order."""
        outline, correlations, precision = self.outline, self.correlations, self.precision
        inverse, worth = np.linalg.inv(covariance), np.log(self.effective)
        partial = inverse**2 / np.outer(np.diag(inverse), np.diag(inverse))
        clear = outline.block_sums(precision * partial > np.log(np.maximum(precision, 20)))
        # Shrinkage has removed all but this share of each reading's error.
        kept = correlations.by_question(np.minimum(correlations.variance / correlations.noise, 1))
        chance = outline.block_sums(kept**2 * outline.free) / worth
        clear = np.maximum(clear, 1)
        choice = 2 * np.log(np.maximum(outline.block_sums(outline.free) / clear, 1)) / worth
        return np.asarray(1 + clear * (1 + choice) + chance)
