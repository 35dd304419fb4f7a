import numpy as np
import pytest

from fedvambn_shared.cohort import Cohort
from fedvambn_shared.statistics import Headcount
from fedvambn_shared.study import Study

STUDY = Study.model_validate(
    {
        "name": "tiny",
        "patient": "id",
        "modules": {
            "m": {"role": "baseline", "variables": {"x": {"type": "real", "range": [-9, 9]}}}
        },
    }
)


@pytest.fixture
def study():
    return STUDY


@pytest.fixture
def cohort_of():
    def build(values):
        values = np.array(values, float).reshape(-1, 1)
        return Cohort(STUDY, values, np.zeros((len(values), 0), bool))

    return build


@pytest.fixture
def statistic_of(monkeypatch):
    """Makes the headcount return any vectors, so that they pass through the real messages."""

    def build(size, vectors):
        vectors = vectors or (lambda values: np.zeros((len(values), size)))
        monkeypatch.setattr(Headcount, "size", lambda self, study: size)
        monkeypatch.setattr(
            Headcount, "vectors", lambda self, cohort: np.float32(vectors(cohort.values))
        )
        return Headcount()

    return build
