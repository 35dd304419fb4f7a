"""A trial whose conditional distributions are known, and a model of it."""

import numpy as np
import pandas as pd
import pytest

import fedvambn

VISITS = ["W0", "W1", "W2"]
NUMBER = {"type": "real", "range": [-8, 8], "decimals": 2}
STUDY = {
    "name": "known",
    "patient": "id",
    "visit": "visit",
    "visits": VISITS,
    "modules": {
        "person": {
            "role": "baseline",
            "variables": {
                "size": NUMBER,
                "kind": {"type": "categorical", "levels": ["small", "$x$ <b>", "large"]},
            },
        },
        "lab": {"role": "biomarker", "visits": VISITS, "variables": {"level": NUMBER}},
        "end": {
            "role": "endpoint",
            "variables": {"event": {"type": "categorical", "levels": [10, 2]}},
        },
    },
}


def patients(n, seed):
    """A standard normal chain with correlation 0.8 a step: size, the levels, the event's score."""
    rng = np.random.default_rng(seed)
    chain = [rng.normal(size=n)]
    for _ in range(4):
        chain.append(0.8 * chain[-1] + 0.6 * rng.normal(size=n))
    kind = np.digitize(chain[0] + 0.3 * rng.normal(size=n), [-0.5, 0.5])
    return pd.DataFrame(
        {
            "id": [f"p{number:04}" for number in range(n)],
            "size": chain[0].round(2),
            "kind": np.array(STUDY["modules"]["person"]["variables"]["kind"]["levels"])[kind],
            **{f"level@{visit}": chain[at].round(2) for at, visit in enumerate(VISITS, 1)},
            "event": np.where(chain[4] > 0, 2, 10),
        }
    )


@pytest.fixture(scope="session")
def study():
    return STUDY


@pytest.fixture(scope="session")
def model():
    return fedvambn.fit(STUDY, patients(2500, 0), no_privacy=True)


@pytest.fixture
def wide():
    return patients(1000, 1)


@pytest.fixture
def long(wide):
    rows = pd.wide_to_long(wide, "level", "id", "visit", sep="@", suffix=r"\w+").reset_index()
    return rows.sample(frac=1, random_state=0, ignore_index=True)
