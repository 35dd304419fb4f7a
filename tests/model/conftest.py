import numpy as np
import pytest

from fedvambn_server.learning import learn
from fedvambn_shared.cohort import Cohort
from fedvambn_shared.privacy.accounting import noise_level, rho_for


class SeededSites:
    """Clips and adds noise as three sites would, but from a seed, so that tests repeat."""

    def __init__(self, cohort, epsilon, seed=0):
        self.cohort, self.rng, self.asked = cohort, np.random.default_rng(seed), []
        self.noise = noise_level(rho_for(epsilon, 1e-5), 3, 1) if epsilon else 0.0

    def ask(self, stage, statistic, share, clip):
        assert share > 0 and 0 < clip < np.inf
        self.asked.append((stage, share))
        total = self.rng.normal(size=statistic.size(self.cohort.study))
        total *= self.noise * clip / np.sqrt(share)
        if len(self.cohort):
            vectors = statistic.vectors(self.cohort)
            total += clip / np.maximum(np.linalg.norm(vectors, axis=1), clip) @ vectors
        return total


@pytest.fixture(scope="session")
def seeded_sites():
    return SeededSites


@pytest.fixture(scope="session")
def imitate():
    """Fit to a cohort, and draw a virtual one."""

    def imitate(cohort, epsilon, n=20_000, seed=0):
        sites = SeededSites(cohort, epsilon, seed)
        generator = learn(cohort.study, sites, seed, lambda stage, done: None).generator
        assert sum(share for _, share in sites.asked) <= 1 + 1e-12
        parts = list(generator.draw(n, seed))
        values = np.vstack([part.values for part in parts])
        return Cohort(cohort.study, values, np.vstack([part.attended for part in parts]))

    return imitate
