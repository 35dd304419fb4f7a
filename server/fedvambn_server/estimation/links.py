"""The network's coefficients as one matrix over all questions, which is how they are fitted."""

import itertools
from dataclasses import dataclass
from functools import cached_property
from graphlib import TopologicalSorter

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cholesky
from scipy.linalg.lapack import dtrtri

from fedvambn_server.estimation.outline import Outline, Parents
from fedvambn_server.estimation.ranks import contrasts
from fedvambn_shared.likelihoods import Reals
from fedvambn_shared.network import DiscreteNode, GaussianNode, Network, Node


class Graph:
    """A graph of nodes, and the coefficients that it lets vary."""

    def __init__(self, outline: Outline, parents: Parents) -> None:
        self.outline, self.parents = outline, parents
        self.mask = outline.mask(parents)
        self.nodes = list(TopologicalSorter(parents).static_order())
        of_node = outline.questions.of_node
        self.order: NDArray[np.intp] = np.concatenate([of_node[name] for name in self.nodes])

    def reach(self, slopes: Reals) -> Reals:
        """The inverse of 1 - slopes: how far each question's own noise moves every question."""
        ordered, back = np.ix_(self.order, self.order), np.argsort(self.order)
        inverse = dtrtri(-slopes[ordered].T, unitdiag=True, overwrite_c=True)[0].T
        np.fill_diagonal(inverse, 1)
        return np.asarray(inverse[np.ix_(back, back)])


@dataclass(frozen=True, eq=False)
class Links:
    """scores = slopes @ scores + spread * noise = root @ noise, and each has variance 1."""

    graph: Graph
    slopes: Reals
    spread: Reals
    root: Reals

    @cached_property
    def covariance(self) -> Reals:
        return self.root @ self.root.T

    @classmethod
    def of(cls, graph: Graph, slopes: Reals, spread: Reals) -> "Links":
        """Rescales the scores to variance 1."""
        root = graph.reach(slopes) * spread
        size = np.linalg.norm(root, axis=1)
        root /= size[:, None]
        return cls(graph, slopes * size / size[:, None], spread / size, root)

    @classmethod
    def factored(cls, graph: Graph, covariance: Reals) -> "Links":
        """For a graph with nearly all edges, where one factorisation serves every question."""
        ordered = np.ix_(graph.order, graph.order)
        factor = cholesky(covariance[ordered], lower=True, overwrite_a=True)
        slopes, spread = np.empty_like(covariance), np.empty(len(covariance))
        spread[graph.order] = np.diag(factor)
        slopes[ordered] = -np.diag(factor)[:, None] * dtrtri(factor, lower=True)[0]
        return cls.of(graph, slopes * graph.mask, spread)

    @classmethod
    def regressed(cls, graph: Graph, covariance: Reals) -> "Links":
        """The maximum-likelihood coefficients for a covariance."""
        slopes, spread = np.zeros_like(covariance), np.ones(len(covariance))
        for child, row in enumerate(graph.mask):
            known = np.flatnonzero(row)
            slopes[child, known] = np.linalg.solve(
                covariance[np.ix_(known, known)], covariance[known, child]
            )
            spread[child] = np.sqrt(max(1 - slopes[child] @ covariance[child], 1e-4))
        return cls.of(graph, slopes, spread)

    def network(self, shares: list[Reals]) -> Network:
        questions, parents = self.graph.outline.questions, self.graph.parents
        fields = {name: questions[asked[0]].field for name, asked in questions.of_node.items()}
        discrete = {
            name: contrasts(questions, field)
            for name, field in fields.items()
            if questions.field_of(name).discrete
        }
        nodes: list[Node] = []
        for name in self.graph.nodes:
            if name in discrete:
                nodes.append(DiscreteNode(name, (), shares[fields[name]][None]))
                continue
            own = questions.of_node[name]
            within = np.linalg.inv(np.eye(len(own)) - self.slopes[np.ix_(own, own)])
            slopes = within @ self.slopes[own]
            arms = tuple(parent for parent in parents[name] if parent in discrete)
            others = tuple(parent for parent in parents[name] if parent not in discrete)
            shifts = [discrete[arm] @ slopes[:, questions.of_node[arm]].T for arm in arms]
            intercept = [sum(each, np.zeros(len(own))) for each in itertools.product(*shifts)]
            inputs = [q for parent in others for q in questions.of_node[parent]]
            root = within * self.spread[own]
            nodes.append(
                GaussianNode(name, arms, others, np.array(intercept), slopes[:, inputs], root)
            )
        return Network(tuple(nodes))
