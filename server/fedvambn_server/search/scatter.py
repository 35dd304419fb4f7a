"""Scatter matrices (sums of squared deviations) within the groups that discrete parents make.

Nodes are known here by their position. A cell is one observed configuration of all discrete
nodes; a group is the cells that agree on some of them; a stratum is the patients who share a
regression: each group, or everyone when the covariance is shared.
"""

from abc import ABC, abstractmethod
from functools import lru_cache

import numpy as np
from scipy.sparse import csc_array

from fedvambn_server.search.statistics import Discrete, Gaussian, Statistics
from fedvambn_shared.network import Array

# Added to each variance, as a share of its mean square, so that exact fits have finite scores.
RIDGE = 1e-13

Nodes = tuple[int, ...]
Strata = tuple[Array, Array]


class Cells(ABC):
    """The cells that hold patients, and where each node is found in them."""

    ridge: Array  # by dimension, for one patient

    def __init__(self, statistics: Statistics) -> None:
        nodes = statistics.nodes
        self.kept = slice(None) if statistics.counts.all() else statistics.counts > 0
        self.counts = statistics.counts[self.kept].astype(float)
        self.sums = statistics.sums[self.kept].astype(float)
        self.total = float(self.counts.sum())
        self.levels = np.array([n.levels if isinstance(n, Discrete) else 1 for n in nodes])
        self.sizes = np.array([n.size if isinstance(n, Gaussian) else 0 for n in nodes])
        self.starts = np.cumsum(self.sizes) - self.sizes
        self.dimensions = np.split(np.arange(self.sizes.sum()), self.starts[1:])
        self.values = np.zeros((len(nodes), len(self.counts)), np.intp)
        self.values[self.sizes == 0] = statistics.configurations[self.kept].T
        self.groups = lru_cache(1024)(self._groups)
        self.blocks = lru_cache(256)(self._blocks)

    def _groups(self, parents: Nodes) -> tuple[Array, int]:
        """Each cell's group, numbered without gaps in C order, and the number of groups."""
        if not parents:
            return np.zeros(len(self.counts), np.intp), 1
        codes = self.groups(parents[:-1])[0] * self.levels[parents[-1]] + self.values[parents[-1]]
        ranks = np.cumsum(np.bincount(codes) > 0)
        return ranks[codes] - 1, int(ranks[-1])

    def regroup(self, parents: Nodes, toggles: Array) -> tuple[Array, Array]:
        """Group the cells once per toggle, with that node added to `parents` or removed.

        Returns each cell's group [toggles, cells], numbered on from one toggle to the next and
        perhaps with gaps, and each group's toggle. A Gaussian toggle changes nothing.
        """
        codes, count = self.groups(parents)
        codes = codes + self.values[toggles] * count
        counts = self.levels[toggles] * count
        for row, node in enumerate(toggles.tolist()):
            if node in parents:
                codes[row], counts[row] = self.groups(tuple(p for p in parents if p != node))
        codes += (counts.cumsum() - counts)[:, None]
        return codes, np.arange(len(toggles)).repeat(counts)

    def _blocks(self, parents: Nodes, size: int) -> Array:
        """The scatter of each node of this size with itself: [strata, such nodes, size, size]."""
        spans = self.starts[self.sizes == size, None] + np.arange(size)
        return self.entries(parents, spans[:, :, None], spans[:, None, :])

    @abstractmethod
    def entries(self, parents: Nodes, rows: Array, columns: Array) -> Array:
        """scatter[:, rows, columns] over the strata."""

    @abstractmethod
    def rows(self, parents: Nodes, dimensions: Array, columns: Array) -> Strata:
        """Each stratum's count, and its scatter of `dimensions` by `columns` without the ridge."""

    @abstractmethod
    def squares(self, parents: Nodes, toggles: Nodes, dimensions: Array) -> tuple[Array, Strata]:
        """For the groupings of `regroup`: each stratum's toggle, count and square scatter."""


class OwnCovariances(Cells):
    """Every group is a stratum."""

    def __init__(self, statistics: Statistics, products: Array) -> None:
        super().__init__(statistics)
        self.products = products[self.kept].astype(float, copy=False)
        self.ridge = _ridge(np.einsum("kii->i", self.products) / self.total)
        self.strata = lru_cache(256)(self._strata)
        self.toggled = lru_cache(64)(self._toggled)

    def _strata(self, parents: Nodes) -> tuple[Array | csc_array, Array, Array]:
        codes, count = self.groups(parents)
        # For a few groups a dense product is quicker than setting up a sparse one.
        adder = np.eye(count).take(codes, axis=1) if count <= 12 else _adder(codes[None], count)
        return adder, adder @ self.counts, adder @ self.sums

    def _toggled(self, parents: Nodes, toggles: Nodes) -> tuple[csc_array, Array, Array]:
        codes, owners = self.regroup(parents, np.array(toggles))
        seen = np.bincount(codes.ravel(), minlength=len(owners)) > 0
        adder = _adder((seen.cumsum() - 1).take(codes), int(seen.sum()))
        return adder, owners[seen], adder @ self.counts

    def entries(self, parents: Nodes, rows: Array, columns: Array) -> Array:
        adder, counts, sums = self.strata(parents)
        products = self.products[:, rows, columns]
        scatter = (adder @ products.reshape(len(products), -1)).reshape(-1, *products.shape[1:])
        scatter -= sums[:, rows] * (sums / counts[:, None])[:, columns]
        return np.asarray(scatter + np.multiply.outer(counts, self.ridge[rows] * (rows == columns)))

    def rows(self, parents: Nodes, dimensions: Array, columns: Array) -> Strata:
        adder, counts, sums = self.strata(parents)
        products = self.products.take(dimensions, axis=1).reshape(len(self.counts), -1)
        scatter = (adder @ products).reshape(len(counts), len(dimensions), -1)
        scatter -= (sums[:, dimensions] / counts[:, None])[:, :, None] * sums[:, None, :]
        return counts, scatter.take(columns, axis=2)

    def squares(self, parents: Nodes, toggles: Nodes, dimensions: Array) -> tuple[Array, Strata]:
        adder, owners, counts = self.toggled(parents, toggles)
        width = len(dimensions)
        pairs = (dimensions[:, None] * len(self.ridge) + dimensions).ravel()
        products = self.products.reshape(len(self.counts), -1).take(pairs, axis=1)
        moments = adder @ np.concatenate([self.sums.take(dimensions, axis=1), products], axis=1)
        weights, sums = counts[:, None, None], moments[:, :width, None]
        scatter = moments[:, width:].reshape(-1, width, width) - sums / weights * sums.mT
        return owners, (counts, scatter + weights * np.diag(self.ridge[dimensions]))


class SharedCovariance(Cells):
    """One stratum, whose scatter is the shared one plus that of the cells within their groups."""

    def __init__(self, statistics: Statistics, covariance: Array) -> None:
        super().__init__(statistics)
        self.within = covariance * np.float64(self.total)
        self.means = self.sums / self.counts[:, None]
        self.ridge = _ridge((self.within.diagonal() + (self._spread(()) ** 2).sum(0)) / self.total)
        self.spread = lru_cache(64)(self._spread)

    def _spread(self, parents: Nodes) -> Array:
        return self._deviations(self.groups(parents)[0], self.means)

    def _deviations(self, codes: Array, means: Array) -> Array:
        """Each cell's mean less its group's, weighted so that their products add to a scatter."""
        counts = self.counts[:, None]
        sums = np.zeros((codes.max() + 1, means.shape[1]))
        np.add.at(sums, codes, means * counts)
        centres = sums[codes] / np.bincount(codes, self.counts)[codes, None]
        return np.asarray((means - centres) * np.sqrt(counts))

    def entries(self, parents: Nodes, rows: Array, columns: Array) -> Array:
        spread = self.spread(parents)
        between = np.einsum("k...,k...->...", spread[:, rows], spread[:, columns])
        ridge = self.total * self.ridge[rows] * (rows == columns)
        return np.asarray(self.within[rows, columns] + between + ridge)[None]

    def rows(self, parents: Nodes, dimensions: Array, columns: Array) -> Strata:
        spread = self.spread(parents)
        scatter = self.within[dimensions, : columns.max() + 1].take(columns, axis=1)
        scatter += np.dot(spread[:, dimensions].T, spread.take(columns, axis=1))
        return np.array([self.total]), scatter[None]

    def squares(self, parents: Nodes, toggles: Nodes, dimensions: Array) -> tuple[Array, Strata]:
        codes, _ = self.regroup(parents, np.array(toggles))
        means = self.means[:, dimensions]
        spread = np.array([self._deviations(row - row.min(), means) for row in codes])
        within = self.within[dimensions[:, None], dimensions]
        scatter = within + np.diag(self.total * self.ridge[dimensions]) + spread.mT @ spread
        return np.arange(len(codes)), (np.full(len(codes), self.total), scatter)


def cells_of(statistics: Statistics) -> Cells:
    if statistics.products is not None:
        return OwnCovariances(statistics, statistics.products)
    assert statistics.covariance is not None
    return SharedCovariance(statistics, statistics.covariance)


def _ridge(mean_squares: Array) -> Array:
    return RIDGE * np.where(mean_squares > 0, mean_squares, 1.0)


def _adder(codes: Array, groups: int) -> csc_array:
    """The matrix that adds each cell into its group in every row of `codes`."""
    pointers = np.arange(0, codes.size + 1, len(codes))
    return csc_array((np.ones(codes.size), codes.T.ravel(), pointers), (groups, codes.shape[1]))
