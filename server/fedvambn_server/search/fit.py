"""The maximum-likelihood parameters of a graph."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd
from scipy.linalg import solve_triangular

from fedvambn_server.search.bic import Bic
from fedvambn_server.search.scatter import Cells, cells_of
from fedvambn_server.search.statistics import Statistics
from fedvambn_server.search.tabu import tabu_search, topological_order
from fedvambn_shared.network import Array, DiscreteNode, GaussianNode, Network, Node


def learn_network(rows: pd.DataFrame) -> Network:
    """Search for a graph and fit it; `Statistics.from_rows` says how columns become nodes."""
    statistics = Statistics.from_rows(rows)
    return fit_network(statistics, tabu_search(Bic(statistics)))


def fit_network(statistics: Statistics, parents: Mapping[str, Iterable[str]]) -> Network:
    """A configuration without patients gets the fit that ignores the discrete parents."""
    cells = cells_of(statistics)
    names = [node.name for node in statistics.nodes]
    families = tuple(tuple(map(names.index, parents.get(name, ()))) for name in names)
    order = topological_order(families)
    if len(order) < len(names):
        raise ValueError("The graph has a cycle.")
    origin = np.zeros(cells.sizes.sum()) if statistics.origin is None else statistics.origin
    nodes: list[Node] = []
    for child in order:
        factors = tuple(parent for parent in families[child] if not cells.sizes[parent])
        inputs = tuple(parent for parent in families[child] if cells.sizes[parent])
        discrete, gaussian = (tuple(names[p] for p in kind) for kind in (factors, inputs))
        if cells.sizes[child]:
            fits = [_regression(cells, child, given, inputs, origin) for given in (factors, ())]
            arrays = [
                own if index and statistics.products is None else _fill(cells, factors, own, pooled)
                for index, (own, pooled) in enumerate(zip(*fits, strict=True))
            ]
            nodes.append(GaussianNode(names[child], discrete, gaussian, *arrays))
        else:
            table = _fill(cells, factors, _table(cells, child, factors), _table(cells, child, ()))
            nodes.append(DiscreteNode(names[child], discrete + gaussian, table))
    return Network(tuple(nodes))


def _table(cells: Cells, child: int, factors: tuple[int, ...]) -> Array:
    codes, groups = cells.groups(factors)
    table = np.zeros((groups, cells.levels[child]))
    np.add.at(table, (codes, cells.values[child]), cells.counts)
    return np.asarray(table / table.sum(axis=1, keepdims=True))


def _regression(
    cells: Cells, child: int, factors: tuple[int, ...], inputs: tuple[int, ...], origin: Array
) -> tuple[Array, Array, Array]:
    """Each group's intercept, and each stratum's slopes and root."""
    family = np.concatenate([cells.dimensions[node] for node in (*inputs, child)])
    split = len(family) - cells.sizes[child]
    counts, scatter = cells.rows(factors, family, family)
    covariance = scatter / counts[:, None, None] + np.diag(cells.ridge[family])
    root = np.linalg.cholesky(covariance)
    slopes = solve_triangular(root[:, :split, :split].mT, root[:, split:, :split].mT).mT
    codes, groups = cells.groups(factors)
    sums = np.zeros((groups, len(family)))
    np.add.at(sums, codes, cells.sums[:, family])
    means = sums / np.bincount(codes, cells.counts)[:, None] + origin[family]
    intercept = means[:, split:] - (slopes @ means[:, :split, None])[:, :, 0]
    return intercept, slopes, root[:, split:, split:]


def _fill(cells: Cells, factors: tuple[int, ...], observed: Array, pooled: Array) -> Array:
    """One entry per configuration, from one per observed group."""
    shape = cells.levels[list(factors)]
    filled = np.repeat(pooled, shape.prod(), axis=0)
    places = np.ravel_multi_index(tuple(cells.values[list(factors)]), shape) if factors else 0
    filled[np.unique(places)] = observed
    return filled
