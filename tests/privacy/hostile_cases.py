"""Generated studies, and patients and requests that are meant to break a site."""

import numpy as np
from hypothesis import strategies as st
from pydantic import BaseModel

from fedvambn_shared.cohort import Cohort
from fedvambn_shared.simulation.stand_ins import made_up
from fedvambn_shared.study import Study

VARIABLES = st.sampled_from(
    [
        {"type": "real", "range": [-1e6, 1e9], "decimals": 3},
        {"type": "real", "range": [0, 1]},
        {"type": "positive", "range": [0, 5000]},
        {"type": "count", "range": [0, 1]},
        {"type": "count", "range": [3, 100_000]},
        {"type": "ordinal", "levels": list("abcde")},
        {"type": "categorical", "levels": list("ab")},
        {"type": "categorical", "levels": list("abcdefg")},
    ]
)


@st.composite
def studies(draw):
    visits = [f"v{n}" for n in range(draw(st.integers(0, 4)))]
    modules = {}
    for m in range(draw(st.integers(1, 3))):
        modules[f"m{m}"] = {
            "role": draw(st.sampled_from(["baseline", "biomarker", "outcome", "endpoint"])),
            "visits": [visit for visit in visits if draw(st.booleans())],
            "variables": {f"x{m}{v}": draw(VARIABLES) for v in range(draw(st.integers(1, 3)))},
        }
    fields = {"name": "s", "patient": "id", "visit": "at" if visits else None, "visits": visits}
    if draw(st.booleans()):
        first = modules["m0"]["visits"][-1:]
        arm = {"type": "categorical", "levels": ["a", "b"]}
        modules["treatment"] = {"role": "treatment", "randomised": True, "variables": {"arm": arm}}
        effect = {"outcome": "@".join(["x00", *first]), "group": "arm", "contrast": ["a", "b"]}
        fields["effects"] = [effect]
    return Study.model_validate(fields | {"modules": modules})


def hostile_patients(study, rng):
    """Many hold what the reader would have stopped, since the door must not rely on it."""
    extremes = made_up(study, 2, rng, shape=0.02).values
    wild = [np.nan, np.inf, -np.inf, 1e308, -1e308, 5e-324, 0.5, -1]
    everywhere = np.repeat([[np.nan], [1e308]], len(study.columns), axis=1)
    values = np.r_[extremes, everywhere, rng.choice(wild, extremes.shape), extremes[:1]]
    attended = np.ones((len(values), len(study.visits)), bool)
    attended[-2] = rng.random(len(study.visits)) < 0.5
    attended[-1] = False
    return Cohort(study, values, attended)


def hostile_request(request, rng):
    """With every array of its statistic changed in one way, whatever kind of statistic it is."""
    way = rng.integers(6)
    clip = float(rng.choice([1e-30, 1e-30, 1e-6, request.clip, 1e30]))
    return request.model_copy(
        update={"statistic": _bent(request.statistic, way, rng), "clip": clip}
    )


def _bent(part, way, rng):
    if isinstance(part, BaseModel):
        return part.model_copy(update={name: _bent(value, way, rng) for name, value in part})
    if isinstance(part, tuple):
        return tuple(_bent(item, way, rng) for item in part)
    if not isinstance(part, np.ndarray) or not len(part):
        return part
    if part.dtype.kind == "i":  # odd bins and places, which may or may not pass validation
        return rng.permutation(part) if way == 0 and rng.random() < 0.3 else part
    normal = rng.normal(size=part.shape)
    numbers = [
        normal,
        3 * normal,  # saturates, so that much of a gradient is rounding
        30 * normal,
        rng.choice([3e38, -3e38, 1e19, 1e-45, 0, 1], part.shape),
        normal * 10.0 ** rng.uniform(-30, 30, part.shape),
        np.where(rng.random(part.shape) < 0.01, np.nan, part),
    ]
    return numbers[way].astype(part.dtype)
