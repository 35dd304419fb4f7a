"""Tabu search over directed acyclic graphs."""

import heapq
from collections import deque
from collections.abc import Iterable, Iterator
from functools import lru_cache

import numpy as np

from fedvambn_server.search.bic import Bic
from fedvambn_shared.network import Array

Edge = tuple[str, str]
Move = tuple[tuple[int, int], ...]  # the (parent, child) edges to toggle: one, or two to reverse
Parents = tuple[tuple[int, ...], ...]  # a graph, as each node's parents in rising order

# A smaller gain, as a share of the score, is rounding and no reason to go on.
TOLERANCE = 1e-11


def tabu_search(
    score: Bic,
    allowed: Iterable[Edge] | None = None,
    required: Iterable[Edge] = (),
    *,
    tenure: int = 100,
    patience: int = 30,
    detours: int = 30,
) -> dict[str, tuple[str, ...]]:
    """The best graph found, as each node's parents, with the nodes in topological order.

    Edges are (parent, child). `allowed` defaults to all; a required edge is allowed too, and an
    edge from a Gaussian node to a discrete one never is.

    Each step makes the best addition, removal or reversal that does not lead back to one of the
    last `tenure` graphs, even if it lowers the score. After `patience` steps in a row without a
    new best graph, the search returns to the best. A wrongly turned edge is soon held in place by
    others that make up for it, in a valley too deep for such steps. So the search then takes
    `detours`: it forces the cheapest reversal not yet tried, and climbs from there. With no
    patience and no detours it is plain hill climbing.
    """
    names = score.names
    possible = score.discrete[:, None] | ~score.discrete
    fixed = _matrix(score, required)
    for parent, child in np.argwhere(fixed & ~possible):
        raise ValueError(f"Gaussian {names[parent]!r} cannot be a parent of {names[child]!r}.")
    free = possible & ~fixed & ~fixed.T & ~np.eye(len(names), dtype=bool)
    if allowed is not None:
        free &= _matrix(score, allowed)
    graph = _Graph(score, free, fixed)
    _walk(graph, (), tenure, patience)
    tried: set[tuple[Move, Parents]] = set()
    for _ in range(detours):
        for _, move in graph.reversals():
            attempt = move, tuple(graph.parents[node] for node in move[0])
            if attempt not in tried:
                tried.add(attempt)
                _walk(graph, move, tenure, 0)
                break
    order = topological_order(graph.parents)
    return {names[node]: tuple(names[p] for p in graph.parents[node]) for node in order}


def _walk(graph: "_Graph", first: Move, tenure: int, patience: int) -> None:
    """Make the move `first`, go on by tabu steps, and leave the graph at the best one seen."""
    best, record = graph.parents, graph.total
    tabu = deque([best], maxlen=tenure)
    graph.apply(first)
    failures = 0
    while True:
        margin = TOLERANCE * abs(record)
        if graph.total > record + margin:
            best, record, failures = graph.parents, graph.total, 0
        tabu.append(graph.parents)
        steps = (step for step in graph.moves() if graph.after(step[1]) not in tabu)
        gain, move = next(steps, (0.0, ()))
        # Climbing back from a forced move is no failure, but climbing back from a free one is.
        failures += gain <= margin or (not first and graph.total + gain <= record + margin)
        if not move or (failures > patience and graph.total + gain <= record + margin):
            break
        graph.apply(move)
    graph.become(best)


def topological_order(parents: Parents) -> list[int]:
    """Parents first, and otherwise the lowest position first. Nodes behind a cycle are left out."""
    waiting = np.array([len(family) for family in parents])
    children: list[list[int]] = [[] for _ in parents]
    for child, family in enumerate(parents):
        for parent in family:
            children[parent].append(child)
    order = []
    while not waiting[node := int(waiting.argmin())]:
        order.append(node)
        waiting[children[node]] -= 1
        waiting[node] = len(parents) + 1
    return order


class _Graph:
    """A graph, with the gain of toggling each edge. Matrices are indexed [child, parent]."""

    def __init__(self, score: Bic, free: Array, fixed: Array) -> None:
        n = len(free)
        candidates = [tuple(np.flatnonzero(column).tolist()) for column in free.T]
        self.neighbours = lru_cache(16 * n)(
            lambda child, parents: score.neighbours(child, parents, candidates[child])
        )
        self.parents: Parents = tuple(tuple(np.flatnonzero(column).tolist()) for column in fixed.T)
        self.edges = fixed.T.copy()
        self.reversible = free & free.T
        order = topological_order(self.parents)
        if len(order) < n:
            stuck = [name for node, name in enumerate(score.names) if node not in order]
            raise ValueError(f"The required edges make a cycle among {', '.join(stuck)}.")
        self.ancestors = np.zeros((n, n), bool)
        self._trace(order)
        self.scores, self.gains = np.zeros(n), np.zeros((n, n))
        for child in range(n):
            if self.neighbours(child, self.parents[child])[0] == -np.inf:
                raise ValueError(f"There are too few patients to fit {score.names[child]!r}.")
            self._rescore(child)

    @property
    def total(self) -> float:
        return float(self.scores.sum())

    def moves(self) -> Iterator[tuple[float, Move]]:
        """Every move that makes no cycle, with its gain, the best first."""
        return heapq.merge(self.toggles(), self.reversals(), key=lambda step: -step[0])

    def toggles(self) -> Iterator[tuple[float, Move]]:
        gains = np.where(self.ancestors.T, -np.inf, self.gains)
        while True:
            child, parent = divmod(int(gains.argmax()), len(gains))
            if gains[child, parent] == -np.inf:
                return
            yield gains[child, parent], ((parent, child),)
            gains[child, parent] = -np.inf

    def reversals(self) -> Iterator[tuple[float, Move]]:
        children, parents = np.divmod(np.flatnonzero(self.edges & self.reversible), len(self.edges))
        gains = self.gains[children, parents] + self.gains[parents, children]
        for edge in np.argsort(-gains, kind="stable"):
            if gains[edge] == -np.inf:
                return
            parent, child = int(parents[edge]), int(children[edge])
            # Reversing makes a cycle just when a second path leads through another parent.
            if not any(self.ancestors[other, parent] for other in self.parents[child]):
                yield gains[edge], ((parent, child), (child, parent))

    def after(self, move: Move) -> Parents:
        parents = list(self.parents)
        for parent, child in move:
            parents[child] = tuple(sorted({*parents[child]} ^ {parent}))
        return tuple(parents)

    def apply(self, move: Move) -> None:
        """Toggle the edges in turn; none of them may close a cycle."""
        for parent, child in move:
            self.parents = self.after(((parent, child),))
            self.edges[child, parent] ^= True
            below = np.concatenate([[child], np.flatnonzero(self.ancestors[:, child])])
            if self.edges[child, parent]:
                self.ancestors[below] |= self.ancestors[parent]
                self.ancestors[below, parent] = True
            else:
                # A node has more ancestors than any of its ancestors has.
                self._trace(below[self.ancestors[below].sum(axis=1).argsort()].tolist())
        for child in {child for _, child in move}:
            self._rescore(child)

    def become(self, parents: Parents) -> None:
        families = list(enumerate(zip(map(set, self.parents), map(set, parents), strict=True)))
        removed = [(parent, child) for child, (old, new) in families for parent in old - new]
        added = [(parent, child) for child, (old, new) in families for parent in new - old]
        self.apply((*removed, *added))

    def _trace(self, nodes: list[int]) -> None:
        """Work out the ancestors of these nodes, which come in topological order."""
        for node in nodes:
            inherited = self.ancestors.take(self.parents[node], axis=0).any(axis=0)
            self.ancestors[node] = inherited | self.edges[node]

    def _rescore(self, child: int) -> None:
        self.scores[child], toggled = self.neighbours(child, self.parents[child])
        self.gains[child] = toggled - self.scores[child]


def _matrix(score: Bic, edges: Iterable[Edge]) -> Array:
    """True at [parent, child] for each edge."""
    matrix = np.zeros((len(score.names), len(score.names)), bool)
    for parent, child in edges:
        if parent not in score.positions or child not in score.positions:
            raise ValueError(f"The edge {parent!r} -> {child!r} names an unknown node.")
        matrix[score.positions[parent], score.positions[child]] = True
    return matrix
