"""A quick stand-in for the sites, for experiments that need many fits.

It clips as a site does and adds Gaussian noise of the same variance, but on pooled rows and from
NumPy's generator. It protects nobody.
"""

from pathlib import Path

import numpy as np
import pandas as pd

from fedvambn_client.reading import read_cohort
from fedvambn_server.learning import Fit
from fedvambn_shared.cohort import Cohort
from fedvambn_shared.fidelity import errors
from fedvambn_shared.privacy.accounting import noise_level, rho_for
from fedvambn_shared.study import load_study

DELTA = 1e-5
VIRTUAL = 20_000
MEASURES = ["marginal", "correlation", "pairs", "effect"]


class PooledSites:
    """`noisy` names the stages that get noise; the requests are made as if all did."""

    def __init__(self, cohort, sites, epsilon, seed, noisy=None):
        self.cohort, self.rng, self.noisy = cohort, np.random.default_rng([seed, 1]), noisy
        self.noise = noise_level(rho_for(epsilon, DELTA), sites, 1) if epsilon else 0.0

    def ask(self, stage, statistic, share, clip):
        total = np.zeros(statistic.size(self.cohort.study))
        for start in range(0, len(self.cohort), 1000):
            vectors = statistic.vectors(self.cohort[start : start + 1000])
            total += clip / np.maximum(np.linalg.norm(vectors, axis=1), clip) @ vectors
        if self.noisy is None or stage in self.noisy:
            total += self.rng.normal(0, self.noise * clip / np.sqrt(share), len(total))
        return total


def start_fit(cohort, sites, epsilon, seed, kind=Fit, noisy=None, **options):
    pooled = PooledSites(cohort, sites, epsilon, seed, noisy)
    return kind(cohort.study, pooled, seed, lambda stage, done: None, **options)


def errors_of(generator, cohort, seed):
    parts = list(generator.draw(VIRTUAL, seed))
    values, attended = (
        np.vstack([getattr(p, name) for p in parts]) for name in ("values", "attended")
    )
    return errors(cohort, Cohort(cohort.study, values, attended))


def read_study(folder: Path):
    """The patients in a study's folder, and how many sites hold them."""
    data = folder / "data.csv"
    sites = pd.read_csv(data, usecols=["site"])["site"].nunique()
    return read_cohort(load_study(folder / "study.toml"), data), sites


def geometric_mean(table):
    return np.exp(np.log(table).mean())
