"""Many tabu searches in step, one for each of a stack of covariances.

One search spends its time in Python, on small matrices. Here each NumPy call serves a step of all
searches, which is what a bootstrap needs. The score is `Bic`'s for a shared covariance; a discrete
root takes part as the node of its contrasts.
"""

import numpy as np

from fedvambn_server.search.blocks import gram, log_determinant
from fedvambn_shared.network import Array

TENURE = 10
_TOLERANCE = 1e-7
_VALUES = 300_000  # in one batch of families, so that it stays in the cache


def search_together(
    covariances: Array,
    sizes: Array,
    patients: Array,
    penalties: Array,
    allowed: Array,
    required: Array,
    patience: int,
) -> Array:
    """Searches by parents by children: true for the edges of each search's best graph.

    Nodes of `sizes` follow each other along the covariances, and `patients` is each one's
    effective number. `penalties` (searches by parents by children) is what an edge costs in
    log-likelihood. A pair of nodes that a step has changed stays as it is for `TENURE` steps,
    unless changing it gives the best graph yet.
    """
    count, n = len(covariances), len(sizes)
    families = _Families(covariances, sizes, patients)
    free = allowed & ~required & ~required.T & ~np.eye(n, dtype=bool)
    edges, searches = np.tile(required, (count, 1, 1)), np.arange(count)
    best, paths = edges.copy(), np.tile(_paths(required[None]), (count, 1, 1))
    gains, changed = np.zeros(edges.shape), np.full((count, TENURE, 2), 0)
    behind, failures = np.zeros(count), np.zeros(count, int)  # the best score less the present one

    def rescore(search: Array, child: Array) -> None:
        held = edges[search, :, child]
        fit = families.gains(search, child, held)
        gain = fit + np.where(held, 1, -1) * penalties[search, :, child]
        gains[search, :, child] = np.where(free.T[child], gain, -np.inf)

    rescore(searches.repeat(n), np.tile(np.arange(n), count))
    step = 0
    while len(searches):
        moves = _moves(gains[searches], edges[searches], paths[searches])
        own = np.arange(len(searches))
        for a, b in (changed[searches].T, changed[searches].T[::-1]):
            recent = moves[own, :, a, b]
            record = recent > behind[searches, None] + _TOLERANCE
            moves[own, :, a, b] = np.where(record, recent, -np.inf)
        flat = moves.reshape(len(searches), -1)
        chosen = flat.argmax(1)
        gain = flat[own, chosen]
        better = gain > behind[searches] + _TOLERANCE
        failures[searches] = np.where(better, 0, failures[searches] + 1)
        going = (gain > -np.inf) & (failures[searches] <= patience)
        searches, gain, better = searches[going], gain[going], better[going]
        turned, parent, child = np.unravel_index(chosen[going], (2, n, n))

        behind[searches] = np.where(better, 0, behind[searches] - gain)
        changed[searches, step % TENURE] = np.c_[parent, child]
        edges[searches, parent, child] ^= True
        edges[searches, child, parent] |= turned == 1
        best[searches[better]] = edges[searches[better]]
        added = edges[searches, parent, child]
        above, below = paths[searches, :, parent], paths[searches, child]
        paths[searches] |= above[:, :, None] & below[:, None]
        paths[searches[~added]] = _paths(edges[searches[~added]])
        rescore(np.r_[searches, searches[turned == 1]], np.r_[child, parent[turned == 1]])
        step += 1
    return best


def _paths(edges: Array) -> Array:
    """Whether each node is, or leads to, each other."""
    paths = edges | np.eye(edges.shape[1], dtype=bool)
    while True:
        numbers = paths.astype(np.float32)
        if ((longer := numbers @ numbers > 0) == paths).all():
            return np.asarray(paths)
        paths = longer


def _moves(gains: Array, edges: Array, paths: Array) -> Array:
    """Searches by (toggle, reverse) by parents by children: the gain, unless a cycle results."""
    moves = np.full((len(gains), 2, *gains.shape[1:]), -np.inf)
    np.copyto(moves[:, 0], gains, where=~paths.mT)
    search, parent, child = np.nonzero(edges & (gains.mT > -np.inf))
    # Reversing makes a cycle just when a second path leads through another parent.
    alone = (paths[search, parent] & edges[search, :, child]).sum(1) == 1
    search, parent, child = search[alone], parent[alone], child[alone]
    moves[search, 1, parent, child] = gains[search, parent, child] + gains[search, child, parent]
    return moves


class _Families:
    def __init__(self, covariances: Array, sizes: Array, patients: Array) -> None:
        # Nodes of one size lie together, so that their blocks are views.
        self.nodes = np.argsort(sizes, kind="stable")
        self.node_of = self.nodes.repeat(sizes[self.nodes])
        order = np.argsort(sizes.repeat(sizes), kind="stable")
        self.covariances = covariances[:, order[:, None], order]
        self.sizes, self.patients = sizes, patients
        self.groups = []
        for size in np.unique(sizes).tolist():
            spans = np.flatnonzero(sizes[self.node_of] == size).reshape(-1, size)
            blocks = self.covariances[:, spans[:, :, None], spans[:, None]]
            columns = slice(spans[0, 0], spans[-1, -1] + 1)
            self.groups.append((self.node_of[spans[:, 0]], columns, blocks))

    def gains(self, search: Array, child: Array, held: Array) -> Array:
        """Families by nodes: the change in log-likelihood if that parent is added or removed."""
        widths, found = held @ self.sizes + self.sizes[child], np.empty(held.shape)
        order = np.argsort(widths)
        step = max(_VALUES // (len(self.node_of) * int(widths.max(initial=1))), 1)
        for start in range(0, len(order), step):
            some = order[start : start + step]
            found[some] = self._log_ratios(search[some], child[some], held[some])
        return np.asarray(found * self.patients[child, None] / 2)

    def _log_ratios(self, search: Array, child: Array, held: Array) -> Array:
        """As in `Bic`, unit vectors in place of a parent's columns give the inverse's blocks."""
        inputs, own = held[:, self.node_of], self.node_of == child[:, None]
        (before, used), (after, also) = _positions(inputs), _positions(own)
        family, real, split = np.c_[before, after], np.c_[used, also], before.shape[1]
        rows = self.covariances[search[:, None], family] * real[:, :, None]
        square = np.take_along_axis(rows, family[:, None], 2) * real[:, None]
        np.einsum("fii->fi", square)[~real] = 1
        rows *= ~(inputs | own)[:, None]
        each, place = np.nonzero(used)
        rows[each, place, before[used]] = 1
        white = np.linalg.inv(np.linalg.cholesky(square)) @ rows
        found = np.empty(held.shape)
        for nodes, columns, blocks in self.groups:
            part = white[:, :, columns].reshape(*family.shape, *blocks.shape[1:3])
            inside = held[:, nodes, None, None]
            sign = np.where(inside, 1.0, -1.0)
            old = blocks[search] * ~inside + sign * gram(part[:, :split])
            new = old + sign * gram(part[:, split:])
            found[:, nodes] = log_determinant(old, old.shape[-1]) - log_determinant(
                new, old.shape[-1]
            )
        return found


def _positions(chosen: Array) -> tuple[Array, Array]:
    """Where each row is true, padded to one length, and which of those places are real."""
    places = np.argsort(~chosen, axis=1, kind="stable")[:, : chosen.sum(1).max()]
    return places, np.take_along_axis(chosen, places, 1)
