"""The coordinator's last view of a study, rebuilt from the published model alone."""

from functools import cached_property, lru_cache

import numpy as np

from fedvambn_server.estimation.correlations import UNMEASURED, Correlations
from fedvambn_server.estimation.outline import Outline
from fedvambn_server.estimation.ranks import Ranks
from fedvambn_server.estimation.terms import Terms
from fedvambn_server.uncertainty.recording import Readings, identities
from fedvambn_shared.likelihoods import Cells, Reals
from fedvambn_shared.model import Model

SEED = 0  # so that one model always gives one answer
MOST_SCORES = 30_000_000


class Replica:
    def __init__(self, model: Model) -> None:
        self.model, self.readings = model, Readings.of(model)
        self.questions, self.patients = model.generator.questions, model.patients
        self.layout = self.questions.layout
        most = max(MOST_SCORES // len(self.questions), 4000)
        self.size = min(int(np.clip(30 * self.patients, 30_000, 200_000)), most)

    @cached_property
    def cells(self) -> Cells:
        """`size` virtual patients."""
        return np.hstack(list(map(self.layout.encode, self.model.generator.draw(self.size, SEED))))

    @cached_property
    def outline(self) -> Outline:
        return Outline(self.questions)

    @cached_property
    def terms(self) -> Terms:
        ranks = Ranks(self.questions, self.patients)
        both = ranks.second_moments(self.cells[:, :8192])[1]
        pooled = bool(self.readings.tracks[0] < len(self.questions))
        return Terms(ranks, both, self.outline.free, pooled)

    @cached_property
    def measured(self) -> tuple[Reals, Reals]:
        """Each term's unshrunk reading, and the variance of its noise."""
        terms, stored = self.terms, self.readings.terms
        digits = np.array([2, 1, 0])
        keys = (x @ len(terms.visits) ** digits for x in (identities(terms), stored[:, :3]))
        _, here, there = np.intersect1d(*keys, return_indices=True)
        readings, noise = np.zeros(len(terms)), np.full(len(terms), UNMEASURED)
        readings[here] = stored[there, 3] / terms.scale[here]
        noise[here] = stored[there, 4] / terms.scale[here] ** 2
        return readings, noise.clip(1e-14, UNMEASURED)

    def correlations(self) -> Correlations:
        """A fresh estimate from the readings."""
        correlations = Correlations(self.terms, self.patients)
        readings, correlations.noise = self.measured
        correlations.estimate(readings)
        return correlations


@lru_cache(maxsize=1)
def replica_of(model: Model) -> Replica:
    return Replica(model)
