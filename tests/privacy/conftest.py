import numpy as np
import pytest
from privacy_checks import BUDGET

from fedvambn.auditing.attacks import record
from fedvambn_shared.simulation import simulate


@pytest.fixture(scope="session")
def trial():
    return simulate(patients=600, modules=3, variables=6, visits=3, sites=2, seed=1)


@pytest.fixture(scope="session")
def recorded(trial):
    """The requests of a real fit."""
    return record(trial.cohort, BUDGET)


@pytest.fixture(scope="session")
def one_of_each(recorded):
    """The last request of each stage and kind, since rounds of gradients are all alike."""
    return list({(r.stage, r.statistic.kind): r for r in recorded}.values())


@pytest.fixture
def nobody(trial):
    return trial.cohort[:0]


@pytest.fixture
def rng():
    return np.random.default_rng(0)
