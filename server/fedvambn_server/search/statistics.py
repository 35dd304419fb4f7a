"""The sufficient statistics of a conditional-Gaussian network."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from fedvambn_shared.network import Array


@dataclass(frozen=True)
class Discrete:
    name: str
    levels: int


@dataclass(frozen=True)
class Gaussian:
    name: str
    size: int = 1


@dataclass(frozen=True, eq=False)
class Statistics:
    """Moments of the Gaussian dimensions in each observed configuration of the discrete nodes.

    Discrete columns and Gaussian dimensions follow the order of `nodes`. Without discrete nodes
    there is one configuration, of no columns. Counts may be fractional or zero.

    Give either `products`, or one `covariance` that every configuration has about its own mean;
    discrete parents then shift intercepts only. Covariances must be positive semidefinite.
    """

    nodes: Sequence[Discrete | Gaussian]
    configurations: Array  # [configurations, discrete nodes], of levels
    counts: Array  # [configurations]
    sums: Array  # [configurations, dimensions]
    products: Array | None = None  # [configurations, dimensions, dimensions]
    covariance: Array | None = None  # [dimensions, dimensions]

    def __post_init__(self) -> None:
        levels = [node.levels for node in self.nodes if isinstance(node, Discrete)]
        sizes = [node.size for node in self.nodes if isinstance(node, Gaussian)]
        if len({node.name for node in self.nodes}) < len(self.nodes) or min([1, *sizes]) < 1:
            raise ValueError("Each node needs a name of its own and a size of at least 1.")
        if (self.products is None) == (self.covariance is None):
            raise ValueError("Give either products or a shared covariance.")
        rows, width = len(self.counts), sum(sizes)
        shapes = {
            "configurations": (rows, len(levels)),
            "counts": (rows,),
            "sums": (rows, width),
            "products": (rows, width, width),
            "covariance": (width, width),
        }
        for field, shape in shapes.items():
            array = getattr(self, field)
            if array is not None and (array.shape != shape or not np.isfinite(array).all()):
                raise ValueError(f"The {field} must be finite and of shape {shape}.")
        if (self.counts < 0).any() or not self.counts.any():
            raise ValueError("No count may be negative, and one must be positive.")
        if ((self.configurations < 0) | (self.configurations >= levels)).any():
            raise ValueError("A configuration holds a level that its node does not have.")

    @classmethod
    def from_rows(cls, rows: pd.DataFrame) -> Self:
        """Float columns become Gaussian nodes and all others discrete ones.

        Levels are numbered in the order of a column's categories, or else in sorted order.
        """
        if rows.empty or rows.isna().to_numpy().any():
            raise ValueError("The table needs at least one row, and no missing values.")
        nodes: list[Discrete | Gaussian] = []
        codes, columns = [], []
        for name, column in rows.items():
            if pd.api.types.is_float_dtype(column):
                nodes.append(Gaussian(str(name)))
                columns.append(column.to_numpy(np.float64))
            else:
                factor = pd.Categorical(column)
                nodes.append(Discrete(str(name), len(factor.categories)))
                codes.append(factor.codes)
        levels = np.array(codes, np.intp).reshape(len(codes), len(rows)).T
        values = np.array(columns).reshape(len(columns), len(rows)).T
        origin = values.mean(axis=0)  # raw squares of large values would drown their variance
        order = np.lexsort(levels.T) if codes else np.arange(len(rows))
        levels, values = levels[order], np.ascontiguousarray(values[order] - origin)
        starts = np.flatnonzero(np.r_[True, (levels[1:] != levels[:-1]).any(axis=1)])
        ends = np.r_[starts[1:], len(rows)]
        products = np.empty((len(starts), len(columns), len(columns)))
        for start, end, product in zip(starts, ends, products, strict=True):
            np.dot(values[start:end].T, values[start:end], out=product)
        sums = np.add.reduceat(values, starts)
        return cls(nodes, levels[starts], (ends - starts) * 1.0, sums, products)
