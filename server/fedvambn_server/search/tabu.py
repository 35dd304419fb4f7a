"""Tabu search over directed acyclic graphs."""

from collections import deque
from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from fedvambn_server.search.bic import Bic
from fedvambn_shared.network import Array

Edge = tuple[str, str]
Move = tuple[tuple[int, int], ...]  # the (parent, child) edges to toggle: one, or two to reverse

# A smaller gain, as a share of the score, is rounding and no reason to go on.
TOLERANCE = 1e-11


def tabu_search(
    score: Bic,
    allowed: Iterable[Edge] | None = None,
    required: Iterable[Edge] = (),
    *,
    tenure: int = 10,
    patience: int = 20,
) -> dict[str, tuple[str, ...]]:
    """The best graph found, as each node's parents, with the nodes in topological order.

    Edges are (parent, child). `allowed` defaults to all; a required edge is allowed too, and an
    edge from a Gaussian node to a discrete one never is. Each step makes the best addition,
    removal or reversal, even if it lowers the score. A pair of nodes changed in the last `tenure`
    steps is left alone unless changing it beats the best graph so far. The search ends after
    `patience` steps in a row that fail to; with 0 it is plain hill climbing.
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
    best, best_total = list(graph.parents), graph.total
    recent: deque[tuple[int, int]] = deque(maxlen=tenure)
    failures = 0
    while True:
        record = best_total + TOLERANCE * abs(best_total) - graph.total
        gain, move = graph.best_move(recent, record)
        failures = 0 if gain > record else failures + 1
        if not move or failures > patience:
            break
        graph.apply(move)
        recent.append(move[0])
        if not failures:
            best, best_total = list(graph.parents), graph.total
    return {names[node]: tuple(names[p] for p in best[node]) for node in topological_order(best)}


def topological_order(parents: list[tuple[int, ...]]) -> list[int]:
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
        self.parents = [tuple(np.flatnonzero(column).tolist()) for column in fixed.T]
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

    def best_move(self, tabu: Iterable[tuple[int, int]], record: float) -> tuple[float, Move]:
        """The best acyclic move that is not tabu or gains more than `record`, if there is one."""
        n = len(self.gains)
        pairs = np.array([*tabu], np.intp).reshape(-1, 2)
        barred = np.concatenate([pairs @ (1, n), pairs @ (n, 1)])
        toggles = self.gains.copy()
        np.putmask(toggles, self.ancestors.T, -np.inf)
        toggles = toggles.ravel()
        toggles[barred[toggles[barred] <= record]] = -np.inf
        top = int(toggles.argmax())
        gain = float(toggles[top])
        edges = np.flatnonzero(self.edges & self.reversible)
        children, parents = np.divmod(edges, n)
        reversals = self.gains[children, parents] + self.gains[parents, children]
        better = np.flatnonzero(reversals > gain)
        for edge in better[np.argsort(-reversals[better], kind="stable")]:
            parent, child = int(parents[edge]), int(children[edge])
            if reversals[edge] <= record and edges[edge] in barred:
                continue
            # Reversing makes a cycle just when a second path leads through another parent.
            if not (self.ancestors[:, parent] & self.edges[child]).any():
                return float(reversals[edge]), ((parent, child), (child, parent))
        return gain, ((top % n, top // n),) if gain > -np.inf else ()

    def apply(self, move: Move) -> None:
        for parent, child in move:
            self.edges[child, parent] ^= True
            self.parents[child] = tuple(sorted({*self.parents[child]} ^ {parent}))
            below = np.concatenate([[child], np.flatnonzero(self.ancestors[:, child])])
            if self.edges[child, parent]:
                self.ancestors[below] |= self.ancestors[parent]
                self.ancestors[below, parent] = True
            else:
                # A node has more ancestors than any of its ancestors has.
                self._trace(below[self.ancestors[below].sum(axis=1).argsort()].tolist())
            self._rescore(child)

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
