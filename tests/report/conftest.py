import numpy as np
import pandas as pd
import pytest

import fedvambn

HOSTILE = "=<script>alert(1)</script>\"'&"
VISITS = ["V0", "V1", "V2"]
STUDY = {
    "name": HOSTILE,
    "patient": "id",
    "visit": "visit",
    "visits": VISITS,
    "modules": {
        "<b>entry": {
            "role": "baseline",
            "variables": {
                "age": {
                    "type": "real",
                    "range": [18, 90],
                    "decimals": 1,
                    "label": HOSTILE + "\x07",
                },
                "frailty": {"type": "real", "range": [-6, 6], "decimals": 2},
                "kind": {"type": "categorical", "levels": ["a", "b", HOSTILE]},
                "unmeasured": {"type": "count", "range": [0, 9]},
            },
        },
        "treatment": {
            "role": "treatment",
            "randomised": True,
            "variables": {"arm": {"type": "categorical", "levels": ["placebo", "drug"]}},
        },
        "scores": {
            "role": "outcome",
            "visits": VISITS,
            "variables": {"score": {"type": "real", "range": [-10, 10], "decimals": 2}},
        },
        "end": {
            "role": "endpoint",
            "variables": {
                "days": {"type": "positive", "range": [0, 500], "decimals": 0},
                "relapsed": {"type": "categorical", "levels": ["no", "yes"]},
            },
        },
    },
    "endpoints": {"relapse": {"time": "days", "event": "relapsed", "fatal": False}},
    "effects": [{"outcome": "score@V2", "group": "arm", "contrast": ["drug", "placebo"]}],
}


def made_up(count, seed):
    """The drug lowers the score by 1 at each visit, and a fifth drop out after each."""
    rng = np.random.default_rng(seed)
    frailty, drug = rng.normal(size=count), rng.random(count) < 0.5
    days, last = rng.exponential(200 + 200 * drug), rng.geometric(0.2, count) - 1
    once = pd.DataFrame(
        {
            "id": range(count),
            "age": (55 + 8 * frailty + rng.normal(0, 3, count)).clip(18, 90),
            "frailty": frailty,
            "kind": rng.choice(["a", "b", HOSTILE], count),
            "unmeasured": np.nan,
            "arm": np.where(drug, "drug", "placebo"),
            "days": days.clip(max=400).round(),
            "relapsed": np.where(days < 400, "yes", "no"),
        }
    )
    return pd.concat(
        once.assign(visit=visit, score=frailty - at * drug + rng.normal(size=count))[last >= at]
        for at, visit in enumerate(VISITS)
    )


@pytest.fixture(scope="session")
def trained_on():
    return made_up(1500, 0)


@pytest.fixture(scope="session")
def reported_model(trained_on):
    return fedvambn.fit(STUDY, trained_on, epsilon=30)


@pytest.fixture(scope="session")
def public_report(reported_model):
    return reported_model.report(searches=10)


@pytest.fixture(scope="session")
def site_report(reported_model, trained_on):
    return reported_model.report(real=trained_on, test=made_up(600, 1), searches=0)
