"""The network's coefficients as one matrix over all questions, which is how they are fitted."""

import itertools
from dataclasses import dataclass
from graphlib import TopologicalSorter

import numpy as np

from fedvambn_server.estimation.outline import Mask
from fedvambn_server.estimation.ranks import contrasts
from fedvambn_shared.likelihoods import Reals
from fedvambn_shared.model.questions import Questions
from fedvambn_shared.network import DiscreteNode, GaussianNode, Network, Node

Parents = dict[str, tuple[str, ...]]


@dataclass(frozen=True, eq=False)
class Links:
    """scores = slopes @ scores + spread * noise, and every score has variance 1."""

    parents: Parents
    mask: Mask
    slopes: Reals
    spread: Reals
    covariance: Reals

    @classmethod
    def of(cls, parents: Parents, mask: Mask, slopes: Reals, spread: Reals) -> "Links":
        """Rescales the scores to variance 1."""
        root = np.linalg.inv(np.eye(len(mask)) - slopes) * spread
        size = np.linalg.norm(root, axis=1)
        root /= size[:, None]
        return cls(parents, mask, slopes * size / size[:, None], spread / size, root @ root.T)

    @classmethod
    def regressed(cls, parents: Parents, mask: Mask, covariance: Reals) -> "Links":
        """The maximum-likelihood coefficients for a covariance."""
        slopes, spread = np.zeros_like(covariance), np.ones(len(mask))
        for child, row in enumerate(mask):
            known = np.flatnonzero(row)
            slopes[child, known] = np.linalg.solve(
                covariance[np.ix_(known, known)], covariance[known, child]
            )
            spread[child] = np.sqrt(max(1 - slopes[child] @ covariance[child], 1e-4))
        return cls.of(parents, mask, slopes, spread)

    def network(self, questions: Questions, shares: list[Reals]) -> Network:
        fields = {name: questions[asked[0]].field for name, asked in questions.of_node.items()}
        discrete = {
            name: contrasts(questions, field)
            for name, field in fields.items()
            if questions.layout.fields[field].discrete
        }
        nodes: list[Node] = []
        for name in TopologicalSorter(self.parents).static_order():
            if name in discrete:
                nodes.append(DiscreteNode(name, (), shares[fields[name]][None]))
                continue
            own = questions.of_node[name]
            within = np.linalg.inv(np.eye(len(own)) - self.slopes[np.ix_(own, own)])
            slopes = within @ self.slopes[own]
            arms = tuple(parent for parent in self.parents[name] if parent in discrete)
            others = tuple(parent for parent in self.parents[name] if parent not in discrete)
            shifts = [discrete[arm] @ slopes[:, questions.of_node[arm]].T for arm in arms]
            intercept = [sum(each, np.zeros(len(own))) for each in itertools.product(*shifts)]
            inputs = [q for parent in others for q in questions.of_node[parent]]
            root = within * self.spread[own]
            nodes.append(
                GaussianNode(
                    name, arms, others, np.array(intercept), slopes[None][..., inputs], root[None]
                )
            )
        return Network(tuple(nodes))
