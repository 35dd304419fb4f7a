"""A conditional-Gaussian Bayesian network whose Gaussian nodes are vectors.

A configuration is one combination of a node's discrete parents' levels. Configurations are
numbered in C order: the last parent varies fastest.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True, eq=False)
class DiscreteNode:
    """A table of probabilities, with one row per configuration."""

    name: str
    parents: tuple[str, ...]
    table: Array  # [configurations, levels]

    KIND: ClassVar = "discrete"
    LINKS: ClassVar = ("parents",)
    ARRAYS: ClassVar = ("table",)

    @property
    def discrete_parents(self) -> tuple[str, ...]:
        return self.parents

    @property
    def levels(self) -> int:
        return int(self.table.shape[1])

    def draw(self, configuration: Array, rng: np.random.Generator) -> Array:
        """One level per patient, from exactly one uniform draw each."""
        uniform = rng.random(len(configuration))
        bounds = np.cumsum(self.table, axis=1, dtype=np.float64)
        bounds /= bounds[:, -1:]  # so that rounding never gives a level of probability 0
        level = np.zeros(len(configuration), np.int64)
        for bound in bounds.T[:-1]:
            level += uniform >= bound[configuration]
        return level


@dataclass(frozen=True, eq=False)
class GaussianNode:
    """intercept + slopes @ (the Gaussian parents, joined in order) + root @ standard normals.

    Discrete parents choose the intercept. A private study cannot pay for slopes that differ too.
    """

    name: str
    discrete_parents: tuple[str, ...]
    gaussian_parents: tuple[str, ...]
    intercept: Array  # [configurations, size]
    slopes: Array  # [size, total size of the Gaussian parents]
    root: Array  # [size, size]

    KIND: ClassVar = "gaussian"
    LINKS: ClassVar = ("discrete_parents", "gaussian_parents")
    ARRAYS: ClassVar = ("intercept", "slopes", "root")

    @property
    def parents(self) -> tuple[str, ...]:
        return (*self.discrete_parents, *self.gaussian_parents)

    @property
    def size(self) -> int:
        return int(self.intercept.shape[1])

    def draw(
        self, configuration: Array, values: Mapping[str, Array], rng: np.random.Generator
    ) -> Array:
        """One vector per patient, from exactly `size` normal draws each."""
        # Patients run along the last axis here, which makes joining the parents a plain copy.
        noise = rng.standard_normal((self.size, len(configuration)), dtype=np.float32)
        value = np.dot(self.root.astype(np.float32), noise)
        if self.gaussian_parents:
            inputs = np.concatenate([values[parent].T for parent in self.gaussian_parents])
            value += np.dot(self.slopes.astype(np.float32), inputs)
        intercept = self.intercept.T.astype(np.float32)
        value += intercept.take(configuration, axis=1) if self.discrete_parents else intercept
        return np.asarray(value.T)


Node = DiscreteNode | GaussianNode


@dataclass(frozen=True, eq=False)
class Network:
    """Nodes in topological order. Raises ValueError unless they make a valid distribution."""

    nodes: tuple[Node, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "nodes", tuple(self.nodes))
        levels: dict[str, int] = {}
        sizes: dict[str, int] = {}
        for node in self.nodes:
            if not isinstance(node.name, str) or node.name in levels or node.name in sizes:
                raise ValueError(f"The node name {node.name!r} is repeated or is not text.")
            if problem := _problem(node, levels, sizes):
                raise ValueError(f"Node {node.name!r}: {problem}.")
            if isinstance(node, DiscreteNode):
                levels[node.name] = node.levels
            else:
                sizes[node.name] = node.size

    @property
    def edges(self) -> tuple[tuple[str, str], ...]:
        """Every (parent, child)."""
        return tuple((parent, node.name) for node in self.nodes for parent in node.parents)

    def sample(self, n: int, rng: np.random.Generator) -> dict[str, Array]:
        """Draw integer levels [n] and float32 vectors [n, size].

        What a node takes from `rng` depends only on its kind and size. So with one seed,
        replacing a node leaves all but that node and its descendants as they were.
        """
        values: dict[str, Array] = {}
        levels: dict[str, int] = {}
        for node in self.nodes:
            configuration = np.zeros(n, np.int64)
            for parent in node.discrete_parents:
                configuration = configuration * levels[parent] + values[parent]
            if isinstance(node, DiscreteNode):
                levels[node.name] = node.levels
                values[node.name] = node.draw(configuration, rng)
            else:
                values[node.name] = node.draw(configuration, values, rng)
        return values

    def describe(self) -> list[dict[str, Any]]:
        """The structure, as plain JSON values."""
        return [
            {"name": node.name, "kind": node.KIND}
            | {field: list(getattr(node, field)) for field in node.LINKS}
            for node in self.nodes
        ]

    def arrays(self) -> dict[str, Array]:
        """The parameters, contiguous and named by their node's position."""
        return {
            f"{position}.{field}": np.ascontiguousarray(getattr(node, field))
            for position, node in enumerate(self.nodes)
            for field in node.ARRAYS
        }

    @classmethod
    def restore(cls, description: Iterable[Any], arrays: Mapping[str, Array]) -> Self:
        """The inverse of `describe` and `arrays`; neither need be trusted."""
        kinds: dict[str, Any] = {kind.KIND: kind for kind in (DiscreteNode, GaussianNode)}
        try:
            nodes = []
            for position, entry in enumerate(description):
                kind = kinds[entry["kind"]]
                links = [tuple(entry[field]) for field in kind.LINKS]
                numbers = [arrays[f"{position}.{field}"] for field in kind.ARRAYS]
                nodes.append(kind(entry["name"], *links, *numbers))
            return cls(tuple(nodes))
        except (KeyError, TypeError) as error:
            raise ValueError(f"The network is incomplete or malformed: {error!r}.") from error


def _problem(node: Node, levels: Mapping[str, int], sizes: Mapping[str, int]) -> str | None:
    """What is wrong with a node, given the discrete and Gaussian nodes before it."""
    for field in node.ARRAYS:
        array = getattr(node, field)
        # Sampling is in float32, so that is where the numbers must be finite.
        if array.dtype.kind not in "fiu" or not (np.abs(array) <= np.finfo(np.float32).max).all():
            return f"its {field} must hold finite numbers"
    if len(set(node.parents)) < len(node.parents):
        return "a parent is named twice"
    if strays := [parent for parent in node.discrete_parents if parent not in levels]:
        return f"its parent {strays[0]!r} is not an earlier discrete node"
    configurations = math.prod(levels[parent] for parent in node.discrete_parents)
    field = node.ARRAYS[0]
    shape = getattr(node, field).shape
    if len(shape) != 2 or shape[0] != configurations or shape[1] == 0:
        return f"its {field} has shape {shape}, not {configurations} rows of one or more numbers"
    if isinstance(node, DiscreteNode):
        if (node.table < 0).any() or np.abs(node.table.sum(axis=1, dtype=float) - 1).max() > 1e-5:
            return "each row of its table must hold probabilities that add up to 1"
        return None
    if strays := [parent for parent in node.gaussian_parents if parent not in sizes]:
        return f"its parent {strays[0]!r} is not an earlier Gaussian node"
    inputs = sum(sizes[parent] for parent in node.gaussian_parents)
    for field, width in (("slopes", inputs), ("root", node.size)):
        shape = getattr(node, field).shape
        if shape != (node.size, width):
            return f"its {field} has shape {shape}, not {node.size, width}"
    return None
