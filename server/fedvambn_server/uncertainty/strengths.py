"""How often the search finds each edge, in releases simulated with their sampling and noise."""

from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np
from threadpoolctl import threadpool_limits

from fedvambn_server.estimation.correlations import UNMEASURED
from fedvambn_server.estimation.graph import score_of
from fedvambn_server.estimation.links import Graph
from fedvambn_server.estimation.matching import invert
from fedvambn_server.search import tabu_search
from fedvambn_server.uncertainty.replica import Replica
from fedvambn_shared.likelihoods import Reals
from fedvambn_shared.study.graph import Edge

PATIENCE = 5  # of one search; the many searches explore for it
_POOL = 2000  # virtual patients whose spread stands for that of the real ones
_BATCH_VALUES = 4_000_000


def edge_shares(
    replica: Replica, searches: int, seed: int, progress: Callable[[str, float], None]
) -> dict[Edge, float]:
    """For each edge that any search found, the share of them that did.

    Each search shrinks its readings afresh. An edge that the fit keeps for the sake of a declared
    effect has to earn its place here.
    """
    outline, found = replica.outline, Counter[Edge]()
    if not len(replica.terms):
        return dict.fromkeys(outline.required, 1.0)
    correlations, graph = replica.correlations(), Graph(outline, outline.saturated())
    allowed, required = sorted(outline.allowed), sorted(outline.required)
    centre = correlations.theta
    with threadpool_limits(1):
        for done, error in enumerate(_errors(replica, searches, np.random.default_rng(seed)), 1):
            correlations.estimate(centre + error)
            score = score_of(outline, invert(graph, correlations), correlations, replica.patients)
            parents = tabu_search(score, allowed, required, patience=PATIENCE, detours=0)
            found.update((parent, child) for child in parents for parent in parents[child])
            progress("searching", done / searches)
    return {edge: times / searches for edge, times in found.items()}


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
