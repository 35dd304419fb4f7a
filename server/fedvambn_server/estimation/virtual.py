"""Virtual patients from the model so far, with its cuts set so that they have the marginals."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from fedvambn_server.estimation.links import Links
from fedvambn_server.estimation.ranks import contrasts
from fedvambn_shared.likelihoods import Cells, Reals
from fedvambn_shared.model.generator import Decoder, Generator, decode
from fedvambn_shared.model.questions import Questions, Scores

_KNOTS = np.linspace(-3, 3, 61)


@dataclass(frozen=True, eq=False)
class Virtual:
    generator: Generator
    cells: Cells
    covariance: Reals  # of the network's nodes in this very sample


def simulate(
    questions: Questions,
    shares: list[Reals],
    links: Links,
    decoders: Mapping[str, Decoder],
    n: int,
    rng: np.random.Generator,
) -> Virtual:
    layout, network = questions.layout, links.network(questions, shares)
    scores = np.empty((len(questions), n), np.float32)
    covariance = np.zeros((len(questions), len(questions)))
    for start in range(0, n, 8192):
        nodes = network.sample(min(8192, n - start), rng)
        chunk = scores[:, start : start + 8192]
        for name, asked in questions.of_node.items():
            field, values = questions[asked[0]].field, nodes[name]
            chunk[asked] = (contrasts(questions, field)[values] if values.ndim == 1 else values).T
        covariance += chunk @ chunk.T / n
        chunk[:] = decode(questions, decoders, nodes, rng)

    cells = np.empty((len(layout.fields), n), np.int16)
    cuts = [np.array([0.5], np.float32)] * len(questions)  # a discrete node's scores are 0 or 1
    for f, field in enumerate(layout.fields):
        reached = np.ones(n, bool) if field.gate is None else cells[field.gate] == 0
        for q in () if field.discrete else questions.of_field[f]:
            cuts[q] = _cuts(scores[q][reached], questions[q].shares(shares[f]))
            reached &= scores[q] <= cuts[q].min(initial=np.inf)
        questions.fill(cells, f, scores, cuts)
    size = np.sqrt(np.diag(covariance)) + 1e-12
    generator = Generator(questions, network, decoders, cuts)
    return Virtual(generator, cells, covariance / np.outer(size, size))


def _cuts(scores: Scores, shares: Reals) -> Scores:
    """The quantiles of the scores of those who are asked, extended smoothly into the tails."""
    wanted = ndtri(np.cumsum(shares)[:-1].clip(1e-11, 1 - 1e-11))
    if len(scores) < 200 or not len(wanted):
        return wanted.astype(np.float32)
    knots = _KNOTS[np.abs(_KNOTS) <= -ndtri(20 / len(scores))]
    quantiles = np.sort(scores)[(ndtr(knots) * len(scores)).astype(int)]
    beyond = (wanted - wanted.clip(knots[0], knots[-1])) * np.ptp(quantiles) / np.ptp(knots)
    return np.asarray(np.interp(wanted, knots, quantiles) + beyond, np.float32)
