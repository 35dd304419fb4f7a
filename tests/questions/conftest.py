import sys

import numpy as np
import pandas as pd
import pytest

import fedvambn
from fedvambn import cli

PATIENTS = 8000


def number(low, high, decimals=0):
    return {"type": "real", "range": [low, high], "decimals": decimals}


def choice(*levels):
    return {"type": "categorical", "levels": list(levels)}


@pytest.fixture(scope="session")
def clinic_study():
    visits = ["V0", "V1"]
    return {
        "name": 'clinic "A"',
        "patient": "patient",
        "visit": "visit",
        "visits": visits,
        "modules": {
            "person": {
                "role": "baseline",
                "variables": {"age": number(0, 130), "blood": choice("A", "B", "O", "<=0")},
            },
            "odd[name]": {"role": "baseline", "variables": {"income": number(0, 90000)}},
            "lab": {"role": "biomarker", "visits": visits, "variables": {"x": number(-9, 9, 1)}},
            "trial": {
                "role": "treatment",
                "randomised": True,
                "variables": {"arm": choice("control", "low", "high+x")},
            },
            "care": {
                "role": "treatment",
                "randomised": False,
                "variables": {"drug": choice("no", "yes")},
            },
            "end": {
                "role": "endpoint",
                "variables": {"days": number(0, 1000), "died": choice("no", "yes")},
            },
        },
        "effects": [{"outcome": "x@V1", "group": "arm", "contrast": ["high+x", "control"]}],
        "endpoints": {
            "survival": {"time": "days", "event": "died", "fatal": True, "visit_times": [0, 100]}
        },
    }


@pytest.fixture(scope="session")
def clinic_rows():
    """x@V1 gains 0.5 from the drug, which those with a low x get, and 0.3 for each step of arm."""
    rng, n = np.random.default_rng(0), PATIENTS
    old, arm = rng.normal(size=n), rng.integers(3, size=n)
    x = 0.5 * old + 0.85 * rng.normal(size=n)
    drug = -0.7 * x + rng.normal(size=n) > 0
    later = 0.8 * x + 0.3 * old + 0.5 * drug + 0.3 * arm + 0.7 * rng.normal(size=n)
    death, leaving = rng.exponential(1200 * np.exp(0.25 * arm)), rng.uniform(400, 1000, n)
    first = pd.DataFrame(
        {
            "patient": np.arange(n),
            "visit": "V0",
            "age": (60 + 10 * old).round(),
            "blood": np.where(old + rng.normal(size=n) > 1, "B", rng.choice(["A", "O"], n)),
            "income": rng.normal(40000, 8000, n).round(),
            "x": x.round(1),
            "arm": np.array(["control", "low", "high+x"])[arm],
            "drug": np.where(drug, "yes", "no"),
            "days": np.minimum(death, leaving).round(),
            "died": np.where(death < leaving, "yes", "no"),
        }
    )
    second = first.assign(visit="V1", x=later.round(1))[first["days"] >= 100]
    return pd.concat([first, second], ignore_index=True)


@pytest.fixture(scope="session")
def clinic(clinic_study, clinic_rows):
    """Only the coordinator's own draws differ between fits. Bounds are five times their effect."""
    return fedvambn.fit(clinic_study, clinic_rows, no_privacy=True)


@pytest.fixture(scope="session")
def crowd(clinic):
    return clinic.sample(200_000, 7, wide=True)


@pytest.fixture
def command(monkeypatch, capsys):
    monkeypatch.setattr(cli.signal, "signal", lambda *_: None)

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["fedvambn", *map(str, words)])
        with pytest.raises(SystemExit) as stopped:
            cli.main()
        return stopped.value.code, *capsys.readouterr()

    return run
