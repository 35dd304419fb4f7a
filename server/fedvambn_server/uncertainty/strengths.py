"""How often the search finds each edge, in releases simulated with their sampling and noise."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from threadpoolctl import threadpool_limits

from fedvambn_server.estimation.correlations import UNMEASURED
from fedvambn_server.estimation.graph import Evidence
from fedvambn_server.estimation.links import Graph
from fedvambn_server.estimation.matching import invert
from fedvambn_server.search import search_together
from fedvambn_server.uncertainty.replica import Replica
from fedvambn_shared.likelihoods import Reals
from fedvambn_shared.model import Model
from fedvambn_shared.progress import Progress
from fedvambn_shared.study.graph import Edge

PATIENCE = 5  # of one search; the many searches explore for it
_POOL = 2000  # virtual patients whose spread stands for that of the real ones
_BATCH_VALUES = 4_000_000
_TOGETHER = 100
_FULL_SIZE = 175
_FEWEST = 5


def usual_searches(model: Model, most: int = 1000) -> int:
    """A search costs about the square of the model's dimensions, so a large model gets fewer."""
    return int(np.clip(most * _FULL_SIZE**2 // len(model.generator.questions) ** 2, _FEWEST, most))


def edge_shares(
    replica: Replica, searches: int, seed: int, progress: Progress
) -> dict[Edge, float]:
    """For each edge that any search found, the share of them that did.

    Each search shrinks its readings afresh. An edge that the fit keeps for the sake of a declared
    effect has to earn its place here.
    """
    outline, rng = replica.outline, np.random.default_rng(seed)
    if not len(replica.terms):
        return dict.fromkeys(outline.required, 1.0)
    correlations, graph = replica.correlations(), Graph(outline, outline.saturated())
    evidence, centre = Evidence(outline, correlations, replica.patients), correlations.theta
    allowed, required = (
        np.array([[(a, b) in edges for b in outline.order] for a in outline.order])
        for edges in (outline.allowed, outline.required)
    )
    by_node, sizes = np.argsort(outline.node_of, kind="stable"), np.bincount(outline.node_of)
    errors, found = _errors(replica, searches, rng), np.zeros(allowed.shape)
    step = int(np.clip(_BATCH_VALUES // len(by_node) ** 2, 1, _TOGETHER))
    # Errors spread a covariance's eigenvalues by about this much. Without the ridge, those that
    # end near zero turn into strong edges.
    doubt = correlations.variance + 1 / (replica.patients * replica.terms.scale)
    ridge = np.sqrt(len(by_node) * np.median(doubt[replica.terms.kinds["level"].span]))
    with threadpool_limits(1):
        for start in range(0, searches, step):
            covariances, penalties = [], []
            for error in islice(errors, step):
                correlations.estimate(centre + error)
                covariance = invert(graph, correlations).covariance + ridge * np.eye(len(by_node))
                covariances.append(covariance[np.ix_(by_node, by_node)])
                penalty = evidence.parameters(covariance) * np.log(evidence.effective) / 2
                # Where both directions fit alike, chance decides and not the nodes' order.
                penalties.append(penalty + 1e-4 * rng.random(penalty.shape))
            found += search_together(
                *(np.array(covariances), sizes, evidence.effective, np.array(penalties)),
                *(allowed, required, PATIENCE),
            ).sum(0)
            progress("searching", min((start + step) / searches, 1))
    names = outline.order
    return {(names[a], names[b]): float(found[a, b]) / searches for a, b in np.argwhere(found)}


def _errors(replica: Replica, count: int, rng: np.random.Generator) -> Iterator[Reals]:
    """Draws of the readings' error. Random weights on patients stand for sampling them anew."""
    noise = replica.measured[1]
    measured, step = noise < UNMEASURED, max(_BATCH_VALUES // len(noise), 1)
    statistic, pool = replica.terms.statistic(measured.astype(float)), replica.cells[:, :_POOL]
    for start in range(0, count, step):
        weights = rng.standard_normal((_POOL, min(step, count - start)), np.float32)
        weights = (weights - weights.mean(0)) / np.float32(np.sqrt(_POOL * replica.patients))
        parts = (slice(at, at + step) for at in range(0, _POOL, step))
        sampling = sum(statistic.of_cells(pool[:, part]) @ weights[part] for part in parts)
        for own in np.asarray(sampling).T:
            error = np.zeros(len(noise))
            error[measured] = own + rng.normal(0, np.sqrt(noise[measured]))
            yield error
