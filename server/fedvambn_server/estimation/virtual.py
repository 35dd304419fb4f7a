"""Virtual patients from the model so far, with its cuts set so that they have the marginals."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

from fedvambn_server.estimation.links import Links
from fedvambn_server.estimation.ranks import contrasts
from fedvambn_shared.generation.generator import Decoder, Generator, decode
from fedvambn_shared.generation.questions import Questions, Scores
from fedvambn_shared.likelihoods import Cells, Reals
from fedvambn_shared.network import Array

CHUNK = 8192
_KNOTS = np.linspace(-3, 3, 61)


@dataclass(frozen=True, eq=False)
class Virtual:
    links: Links
    shares: list[Reals]
    decoders: Mapping[str, Decoder]
    cuts: list[Scores]
    cells: Cells
    covariance: Reals  # of the network's nodes in this very sample

    @cached_property
    def generator(self) -> Generator:
        questions = self.links.graph.outline.questions
        return Generator(questions, self.links.network(self.shares), self.decoders, self.cuts)


def simulate(
    links: Links,
    shares: list[Reals],
    decoders: Mapping[str, Decoder],
    n: int,
    rng: np.random.Generator,
) -> Virtual:
    questions, root = links.graph.outline.questions, links.root.astype(np.float32)
    arms = {
        name: questions[asked[0]].field
        for name, asked in questions.of_node.items()
        if questions.field_of(name).discrete
    }
    scores = np.empty((len(questions), n), np.float32)
    covariance = np.zeros_like(root)
    for start in range(0, n, CHUNK):
        size = min(CHUNK, n - start)
        noise = rng.standard_normal((len(root), size), np.float32)
        levels: dict[str, Array] = {}
        for name, field in arms.items():
            levels[name] = np.digitize(rng.random(size), shares[field].cumsum()[:-1])
            noise[questions.of_node[name]] = contrasts(questions, field)[levels[name]].T
        values = root @ noise
        covariance += values @ values.T
        nodes = {name: values[asked].T for name, asked in questions.of_node.items()} | levels
        scores[:, start : start + CHUNK] = decode(questions, decoders, nodes, rng)
    spread = np.sqrt(np.diag(covariance), dtype=float) + 1e-12
    cuts, cells = _calibrate(questions, shares, scores)
    return Virtual(
        links, list(shares), decoders, cuts, cells, covariance / spread / spread[:, None]
    )


def _calibrate(
    questions: Questions, shares: list[Reals], scores: Scores
) -> tuple[list[Scores], Cells]:
    n = scores.shape[1]
    cells = np.empty((len(shares), n), np.int16)
    cuts = [np.array([0.5], np.float32)] * len(questions)  # a discrete node's scores are 0 or 1
    for f, field in enumerate(questions.layout.fields):
        reached = np.ones(n, bool) if field.gate is None else cells[field.gate] == 0
        for q in () if field.discrete else questions.of_field[f]:
            cuts[q] = _cuts(scores[q][reached], questions[q].shares(shares[f]))
            reached &= scores[q] <= cuts[q].min(initial=np.inf)
        questions.fill(cells, f, scores, cuts)
    return cuts, cells


def _cuts(scores: Scores, shares: Reals) -> Scores:
    """The quantiles of the scores of those who are asked, extended smoothly into the tails."""
    wanted = ndtri(np.cumsum(shares)[:-1].clip(1e-11, 1 - 1e-11))
    if len(scores) < 200:
        return np.asarray(wanted + (scores.mean() if len(scores) > 10 else 0), np.float32)
    knots = _KNOTS[np.abs(_KNOTS) <= -ndtri(20 / len(scores))]
    quantiles = np.sort(scores)[(ndtr(knots) * len(scores)).astype(int)]
    beyond = (wanted - wanted.clip(knots[0], knots[-1])) * np.ptp(quantiles) / np.ptp(knots)
    return np.asarray(np.interp(wanted, knots, quantiles) + beyond, np.float32)
