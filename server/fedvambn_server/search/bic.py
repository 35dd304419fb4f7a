"""The BIC of a family (a child and its parents), and of all families one parent away from it."""

import math
from collections.abc import Iterable, Mapping
from functools import lru_cache

import numpy as np
from scipy.linalg.blas import dtrsm
from scipy.special import xlogy

from fedvambn_server.search.blocks import gram, log_determinant
from fedvambn_server.search.scatter import cells_of
from fedvambn_server.search.statistics import Statistics
from fedvambn_shared.network import Array

LOG_TWO_PI = math.log(2 * math.pi)


class Bic:
    """Log-likelihood - parameters x ln(patients) / 2; higher is better.

    With cross-products this is bnlearn's `bic-cg`: residual variances are unbiased, and a family
    scores -inf if a configuration has patients but too few for its regression. A shared
    covariance is taken as an estimate already, and gets no such correction.

    `patients` gives a child's effective number of patients, for its likelihood and its penalty.
    `parameters` gives the number that an edge (parent, child) frees. For a child that it names,
    parameters add up over edges, and an edge that it leaves out frees one full block.
    """

    def __init__(
        self,
        statistics: Statistics,
        patients: Mapping[str, float] | None = None,
        parameters: Mapping[tuple[str, str], float] | None = None,
    ) -> None:
        self.names = tuple(node.name for node in statistics.nodes)
        self.positions = {name: position for position, name in enumerate(self.names)}
        self._cells = cells = cells_of(statistics)
        self.discrete = cells.sizes == 0
        self._shared = statistics.covariance is not None
        self._patients = np.full(len(self.names), cells.total)
        for name, count in (patients or {}).items():
            if not 0 < count < math.inf:
                raise ValueError(f"The number of patients for {name!r} must be positive.")
            self._patients[self.positions[name]] = count
        widths = cells.sizes + cells.levels - 1.0
        self._edge_parameters: dict[int, Array] = {}
        for (parent, name), count in (parameters or {}).items():
            if not 0 <= count < math.inf:
                raise ValueError(f"The parameters of {parent!r} -> {name!r} must be 0 or more.")
            child = self.positions[name]
            if child not in self._edge_parameters:
                self._edge_parameters[child] = widths * widths[child]
            self._edge_parameters[child][self.positions[parent]] = count
        self._families: dict[tuple[int, tuple[int, ...]], float] = {}
        self._layout = lru_cache(len(self.names))(self._lay_out)

    def family(self, child: str, parents: Iterable[str] = ()) -> float:
        key = self.positions[child], tuple(sorted(self.positions[parent] for parent in parents))
        if key not in self._families:
            if self.discrete[key[0]] and not self.discrete[list(key[1])].all():
                raise ValueError(f"{child!r} is discrete, so its parents must be discrete too.")
            self._families[key] = self.neighbours(*key, ())[0]
        return self._families[key]

    def total(self, parents: Mapping[str, Iterable[str]]) -> float:
        """The score of a graph; a node that is left out has no parents."""
        return sum(self.family(name, parents.get(name, ())) for name in self.names)

    def neighbours(
        self, child: int, parents: tuple[int, ...], candidates: tuple[int, ...]
    ) -> tuple[float, Array]:
        """A family's score, and by node its score with that candidate added or removed.

        Nodes are positions. One that is no candidate scores -inf.
        """
        cells = self._cells
        factors = tuple(parent for parent in parents if self.discrete[parent])
        toggles, columns, batches = self._layout(candidates)
        # The child's own place in these arrays stands for the family as it is.
        fits = np.full(len(self.names), -np.inf)
        with np.errstate(divide="ignore", invalid="ignore"):
            if self.discrete[child]:
                fits[toggles], fits[child] = self._tables(child, factors, toggles)
            else:
                spans = [cells.dimensions[node] for node in (*parents, child)]
                family = np.concatenate(spans)
                self._sweep(child, factors, family, columns, batches, fits)
                if len(toggles):
                    fits[toggles] = self._regressions(child, factors, family, toggles)
        patients = self._patients[child]
        penalty = self._parameters(child, parents) * (max(math.log(patients), 0) / 2)
        scores = fits * (patients / cells.total) - penalty
        scores[~np.isfinite(scores)] = -np.inf
        current, scores[child] = float(scores[child]), -np.inf
        return current, scores

    def _lay_out(
        self, candidates: tuple[int, ...]
    ) -> tuple[Array, Array, list[tuple[int, Array, Array]]]:
        """The discrete candidates; the others' dimensions, by size of node; and for each size,
        its candidates and their places among all nodes of that size."""
        cells = self._cells
        nodes = np.array(candidates, np.intp)
        sizes = cells.sizes[nodes]
        columns, batches = [np.empty(0, np.intp)], []
        for size in sorted(set(sizes.tolist()) - {0}):
            batch = nodes[sizes == size]
            columns.append((cells.starts[batch, None] + np.arange(size)).ravel())
            batches.append((size, batch, (cells.sizes == size).cumsum()[batch] - 1))
        return nodes[sizes == 0], np.concatenate(columns), batches

    def _parameters(self, child: int, parents: tuple[int, ...]) -> Array:
        """By node, the family's free parameters with that node toggled."""
        sizes, levels = self._cells.sizes, self._cells.levels
        held = np.array(parents, np.intp)
        signs = np.ones(len(sizes))
        signs[held], signs[child] = -1, 0
        size, own = sizes[child], sizes[child] + levels[child] - 1
        spread = size * (size + 1) / 2
        if (edges := self._edge_parameters.get(child)) is not None:
            return np.asarray(own + spread + edges[held].sum() + signs * edges)
        intercepts = levels**signs * math.prod(levels[held].tolist())
        slopes = size * (signs * sizes + sizes[held].sum())
        if self._shared:
            return np.asarray(intercepts * own + slopes + spread)
        return np.asarray(intercepts * (own + slopes + spread))

    def _tables(self, child: int, factors: tuple[int, ...], toggles: Array) -> tuple[Array, float]:
        """A discrete child's log-likelihood with each toggle, and with none."""
        cells = self._cells
        # As its own parent the child would fit exactly, so its row is put back to no change.
        codes, owners = cells.regroup(factors, np.concatenate([[child], toggles]))
        codes[0] = cells.groups(factors)[0]
        codes += cells.values[child] * len(owners)
        weights = np.tile(cells.counts, len(codes))
        table = np.bincount(codes.ravel(), weights, cells.levels[child] * len(owners))
        table = table.reshape(-1, len(owners))
        margins = table.sum(axis=0)
        fits = np.bincount(owners, xlogy(table, table).sum(axis=0) - xlogy(margins, margins))
        return fits[1:], fits[0]

    def _regressions(
        self, child: int, factors: tuple[int, ...], family: Array, toggles: Array
    ) -> Array:
        """A Gaussian child's log-likelihood with each discrete toggle."""
        cells = self._cells
        size = cells.sizes[child]
        owners, (counts, scatter) = cells.squares(factors, tuple(toggles.tolist()), family)
        residual = log_determinant(scatter, size)
        return np.bincount(owners, self._likelihood(counts, residual, size, len(family) - size))

    def _sweep(
        self,
        child: int,
        factors: tuple[int, ...],
        family: Array,
        columns: Array,
        batches: list[tuple[int, Array, Array]],
        fits: Array,
    ) -> None:
        """Fill `fits` for a Gaussian child as it is, and with each Gaussian toggle.

        One Cholesky factor of the family serves every candidate q, because adding q changes the
        child's log-determinant by ln det(q | parents, child) - ln det(q | parents). Removing a
        parent is the same sum on the inverse scatter, whose blocks come (negated) from putting
        unit vectors in place of the parent's columns.
        """
        cells = self._cells
        size = cells.sizes[child]
        inputs = len(family) - size
        counts, rows = cells.rows(factors, family, np.concatenate([columns, family]))
        if not self._shared and counts.min() <= len(family):
            return
        square = rows[:, :, len(columns) :] + counts[:, None, None] * np.diag(cells.ridge[family])
        root = np.linalg.cholesky(square)
        residual = 2 * np.log(root.diagonal(axis1=1, axis2=2)[:, inputs:]).sum(axis=1)
        fits[child] = self._likelihood(counts, residual, size, inputs).sum()
        if not batches:
            return
        held = np.zeros(len(cells.ridge), bool)
        held[family] = True
        held = held[columns]
        rows[:, :, held.nonzero()[0]] = family[:, None] == columns[held]
        if len(root) == 1:
            white = dtrsm(1.0, root[0].T, rows[0].T, side=1, overwrite_b=True).T[None]
        else:
            white = np.linalg.inv(root) @ rows
        end = 0
        for width, nodes, places in batches:
            start, end = end, end + width * len(nodes)
            part = white[:, :, start:end].reshape(len(root), len(family), len(nodes), width)
            absent = ~held[start:end:width]
            signs = 2.0 * absent - 1
            before = cells.blocks(factors, width).take(places, axis=1) * absent[:, None, None]
            before -= gram(part[:, :inputs])
            pair = np.array([before, before - gram(part[:, inputs:])]) * signs[:, None, None]
            old, new = log_determinant(pair, width)
            changed = residual[:, None] + new - old
            each = self._likelihood(counts[:, None], changed, size, inputs + signs * width)
            fits[nodes] = each.sum(axis=0)

    def _likelihood(self, counts: Array, residual: Array, size: int, inputs: Array | int) -> Array:
        """Each stratum's log-likelihood, from the log-determinant of its residual scatter."""
        freedom = counts
        if not self._shared:
            freedom = counts - (inputs + 1)
            freedom = np.where(freedom > size - 1, freedom, np.nan)
        spread = residual + size * (LOG_TWO_PI - np.log(freedom))
        return np.asarray(-0.5 * (counts * spread + size * freedom))
