"""What the study file says of the network before any data: its nodes, order and allowed edges."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedvambn_shared.generation.questions import Questions
from fedvambn_shared.study.graph import Edge, allowed_edges, blocks, required_edges

Mask = NDArray[np.bool_]
Parents = dict[str, tuple[str, ...]]


@dataclass(frozen=True)
class _Node:
    time: float
    rank: int  # breaks ties in time
    values: bool = False  # or gates
    randomised: bool = False


class Outline:
    """`order` lists the nodes so that most allowed edges point forwards."""

    def __init__(self, questions: Questions) -> None:
        self.questions = questions
        layout = questions.layout
        study, nodes = layout.study, self._nodes()
        self.order = sorted(nodes, key=lambda name: (nodes[name].time, nodes[name].rank))
        self.node_of = np.empty(len(questions), np.intp)
        for position, name in enumerate(self.order):
            self.node_of[questions.of_node[name]] = position
        times = np.array([nodes[name].time for name in self.order])
        self._randomised = randomised = np.array([nodes[name].randomised for name in self.order])

        by_role = allowed_edges(study)
        # What is missing may follow anything so far, and may foretell anything to come.
        allowed = np.array(
            [
                [(a, b) in by_role or not (nodes[a].values and nodes[b].values) for b in self.order]
                for a in self.order
            ]
        )
        allowed &= (times[:, None] <= times) & ~np.eye(len(times), dtype=bool)
        allowed[:, randomised] &= np.array(
            [[(a, b) in by_role for b in np.array(self.order)[randomised]] for a in self.order],
            bool,
        ).reshape(len(times), -1)
        # A randomised treatment is unrelated to all that it cannot have caused.
        apart = (randomised[:, None] | randomised) & ~(allowed | allowed.T)
        np.fill_diagonal(apart, False)
        self.free = ~(apart[np.ix_(self.node_of, self.node_of)] | self._never_seen_together())
        linked = self.block_sums(self.free) > 0
        self.allowed: set[Edge] = {
            (self.order[a], self.order[b]) for a, b in np.argwhere(allowed & linked)
        }
        self.required = required_edges(study)
        self.allowed |= self.required

    def block_sums(self, matrix: NDArray[np.generic]) -> NDArray[np.float64]:
        """A matrix of questions, summed to one of nodes."""
        by_node = np.argsort(self.node_of, kind="stable")
        starts = np.searchsorted(self.node_of[by_node], np.arange(len(self.order)))
        ordered = matrix[np.ix_(by_node, by_node)].astype(float)
        return np.add.reduceat(np.add.reduceat(ordered, starts, 0), starts, 1)

    def saturated(self) -> Parents:
        """Every edge that points forwards, whatever the roles, except into what is randomised."""
        return {
            child: tuple(
                name
                for name in self.order[:at]
                if not self._randomised[at] or (name, child) in self.allowed
            )
            for at, child in enumerate(self.order)
        }

    def mask(self, parents: Parents) -> Mask:
        """Child questions by parent questions: the coefficients that a graph lets vary."""
        position = {name: at for at, name in enumerate(self.order)}
        edges = np.zeros((len(position), len(position)), bool)
        for child, names in parents.items():
            edges[position[child], [position[name] for name in names]] = True
        within = np.tril(self.node_of[:, None] == self.node_of, -1)
        return np.asarray((edges[np.ix_(self.node_of, self.node_of)] | within) & self.free)

    def _nodes(self) -> dict[str, _Node]:
        layout = self.questions.layout
        study = layout.study
        block_of = {c: (rank, b) for rank, b in enumerate(blocks(study)) for c in b.columns}
        nodes = {}
        for name, asked in self.questions.of_node.items():
            field = layout.fields[self.questions[asked[0]].field]
            if not field.columns:
                nodes[name] = _Node((field.visit or 0) - 0.1, 0)
                continue
            rank, block = block_of[field.columns[0]]
            values = field.kind == "value"
            randomised = values and bool(study.modules[block.module].randomised)
            nodes[name] = _Node(block.time, 2 * rank + (not values), values, randomised)
        return nodes

    def _never_seen_together(self) -> Mask:
        """A question is asked only after a "no" from its gates and its field's earlier ones."""
        fields = self.questions.layout.fields
        above = np.eye(len(fields), dtype=bool)
        for f, field in enumerate(fields):
            if field.gate is not None:
                above[f] |= above[field.gate]
        of = [question.field for question in self.questions]
        hidden = above[np.ix_(of, of)]
        return np.asarray(hidden | hidden.T)
