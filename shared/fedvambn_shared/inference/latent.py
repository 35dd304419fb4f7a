"""A model as one normal distribution of all questions' scores, for each combination of arms.

The network is normal as it stands. Each decoder is taken as a rising function of a question's own
place in its node, plus independent noise for what that leaves out; both come from a sample.
"""

import itertools
from functools import cached_property, lru_cache
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.special import ndtr

from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.generation.generator import Generator, decode
from fedvambn_shared.generation.questions import Scores
from fedvambn_shared.inference.intervals import FAR
from fedvambn_shared.likelihoods import MISSING, Cells, Reals
from fedvambn_shared.network import DiscreteNode, GaussianNode

REACH = 3.5  # a value further out says no more about the others than one at this score
MOST_QUESTIONS = 12_000  # their covariance is held whole
_SAMPLE = 6000
_KNOTS = (ndtr(np.linspace(-2.7, 2.7, 19)) * _SAMPLE).astype(int)
_LEAST_WIDTH = 1e-6
_LEAST_PART = 64  # questions; smaller parts are quicker together


class Part(NamedTuple):
    own: NDArray[np.intp]  # its questions, rising
    covariance: Reals
    single: NDArray[np.float32]  # the same, in which factoring it takes half as long

    @classmethod
    def of(cls, whole: Reals, own: NDArray[np.intp]) -> Self:
        covariance = whole if len(own) == len(whole) else whole[np.ix_(own, own)]
        return cls(own, covariance, covariance.astype(np.float32))


class Latent:
    """Arrays run over `questions`. An arm's questions have their answer as mean, and no spread."""

    def __init__(self, generator: Generator) -> None:
        self.generator, self.questions = generator, generator.questions
        self.layout = self.questions.layout
        nodes = generator.network.nodes
        self.arms = {node.name: node for node in nodes if isinstance(node, DiscreteNode)}
        self.nodes = [node for node in nodes if isinstance(node, GaussianNode)]
        self.discrete = np.array([self.layout.fields[q.field].discrete for q in self.questions])
        combinations = list(itertools.product(*(range(arm.levels) for arm in self.arms.values())))
        self.levels = dict(zip(self.arms, np.array(combinations, np.intp).T, strict=True))
        self.chances = np.ones(len(combinations))  # of each combination of arms
        for name, arm in self.arms.items():
            self.chances *= arm.table[self.configuration(arm, self.levels), self.levels[name]]
        self._knots: dict[int, tuple[Reals, Reals]] = {}
        self.cuts, self.blur = self._calibrate()  # `blur` is the spread that a decoder adds

    def configuration(
        self, node: DiscreteNode | GaussianNode, levels: dict[str, NDArray[np.intp]]
    ) -> NDArray[np.intp]:
        """The row of a node's table or intercept, for these levels of the arms."""
        found = np.zeros(1, np.intp)
        for parent in node.discrete_parents:
            found = found * self.arms[parent].levels + levels[parent]
        return found

    def inputs(self, node: GaussianNode) -> list[int]:
        """The questions that a node's slopes multiply."""
        return [q for parent in node.gaussian_parents for q in self.questions.of_node[parent]]

    @cached_property
    def means(self) -> Reals:
        """Combinations of arms by questions."""
        means = np.zeros((len(self.chances), len(self.questions)))
        for name, levels in self.levels.items():
            for q in self.questions.of_node[name]:
                means[:, q] = self.questions[q].answers[levels]
        for node in self.nodes:
            means[:, self.questions.of_node[node.name]] = (
                node.intercept[self.configuration(node, self.levels)]
                + means[:, self.inputs(node)] @ node.slopes.T
            )
        return means

    @cached_property
    def covariance(self) -> Reals:
        """Within a combination of arms. Less `blur` squared, it is that of the network's nodes."""
        size = len(self.questions)
        if size > MOST_QUESTIONS:
            raise FedvambnError(
                f"This model has {size:,} dimensions, and conditioning takes {MOST_QUESTIONS:,} at "
                "most. Fit a study with fewer variables, levels or visits."
            )
        covariance = np.zeros((size, size))
        for node in self.nodes:
            own, inputs = self.questions.of_node[node.name], self.inputs(node)
            rows = node.slopes @ covariance[inputs]
            rows[:, own] = rows[:, inputs] @ node.slopes.T + node.root @ node.root.T
            covariance[own], covariance[:, own] = rows, rows.T
        covariance[np.diag_indices(size)] += self.blur**2
        return covariance

    @cached_property
    def parts(self) -> list[Part]:
        """They are independent, given the arms. Few patients leave a wide model with many."""
        links = sparse.lil_array((len(self.questions),) * 2, dtype=np.int8)
        for node in self.nodes:
            own = self.questions.of_node[node.name]
            links[own[0], own + self.inputs(node)] = 1
        labels = connected_components(links, directed=False)[1]
        groups: list[list[int]] = [[]]
        for label in np.argsort(np.bincount(labels), kind="stable"):
            if len(groups[-1]) >= _LEAST_PART:
                groups.append([])
            groups[-1] += np.flatnonzero(labels == label).tolist()
        return [Part.of(self.covariance, np.sort(group)) for group in groups]

    def wander(self, n: int, rng: np.random.Generator) -> Reals:
        """Questions by patients: draws with mean zero and `covariance`."""
        scores = np.zeros((len(self.questions), n))
        for node in self.nodes:
            own = node.root @ rng.standard_normal((node.size, n))
            own += node.slopes @ scores[self.inputs(node)]
            scores[self.questions.of_node[node.name]] = own
        return scores + self.blur[:, None] * rng.standard_normal(scores.shape)

    def bounds(self, question: int, cells: Cells, reach: float = FAR) -> tuple[Reals, Reals]:
        """Where a question's score lies, for each of these cells of its field."""
        answers = np.where(cells == MISSING, MISSING, self.questions[question].answers[cells])
        edges, asked = np.r_[-FAR, self.cuts[question], FAR], answers != MISSING
        low = np.where(asked, edges[answers], -FAR)
        high = np.where(asked, np.maximum(edges[answers + 1], low + _LEAST_WIDTH), FAR)
        low, high = np.where(high < -reach, -FAR, low), np.where(low > reach, FAR, high)
        return low.clip(max=reach), high.clip(-reach)

    def shares(self, field: int, means: Reals, variances: Reals) -> Reals:
        """Patients by a field's cells, from patients by its questions' normal scores.

        The questions of a variable with unordered levels are taken as independent here.
        """
        found = np.ones((len(means), self.layout.fields[field].likelihood.size))
        for q, mean, variance in zip(
            self.questions.of_field[field], means.T, variances.T, strict=True
        ):
            below = ndtr((self.cuts[q] - mean[:, None]) / np.sqrt(variance)[:, None])
            shares, answers = np.diff(below, prepend=0, append=1), self.questions[q].answers
            found *= np.where(answers == MISSING, 1, shares[:, answers])
        return found

    def straightened(self, scores: Scores) -> Reals:
        """The decoders' scores on this scale, where `cuts` give them the same cells."""
        found = scores.astype(float)
        for q, knots in self._knots.items():
            found[q] = _through(found[q], *knots)
        return found

    def cells(self, scores: Reals, gaps: bool = True) -> Cells:
        """Fields by patients. Without `gaps`, no gate hides anything."""
        cells = np.zeros((len(self.layout.fields), scores.shape[1]), np.int16)
        for field in range(len(cells)) if gaps else self.layout.column_fields:
            self.questions.fill(cells, field, scores, self.cuts)  # type: ignore[arg-type]
        return cells

    def _calibrate(self) -> tuple[list[Reals], Reals]:
        generator, rng = self.generator, np.random.default_rng(0)
        cuts, blur = [c.astype(float) for c in generator.cuts], np.zeros(len(self.questions))
        nodes = generator.network.sample(_SAMPLE, rng)
        scores = decode(self.questions, generator.decoders, nodes, rng)
        for node in self.nodes:
            field = self.questions.field_of(node.name)
            if field.kind != "value" or field.module not in generator.decoders:
                continue
            for q, own in zip(self.questions.of_node[node.name], nodes[node.name].T, strict=True):
                knots = [np.sort(each)[_KNOTS].astype(float) for each in (scores[q], own)]
                agreement = max(np.corrcoef(_through(scores[q], *knots), own)[0, 1], 0.1)
                blur[q] = own.std() * np.sqrt(max(agreement**-2 - 1, 0))
                self._knots[q] = knots[0], own.mean() + (knots[1] - own.mean()) / agreement
                cuts[q] = _through(cuts[q], *self._knots[q])
        return cuts, blur


def _through(points: NDArray[np.floating], xs: Reals, ys: Reals) -> Reals:
    """The broken line through the knots, which goes on at its mean slope."""
    beyond = (points - points.clip(xs[0], xs[-1])) * np.ptp(ys) / (np.ptp(xs) + 1e-12)
    return np.asarray(np.interp(points, xs, ys) + beyond)


@lru_cache(maxsize=2)
def latent_of(generator: Generator) -> Latent:
    return Latent(generator)
