"""Patients with many rows, ordinary and hostile, for the kinds of request that only they get."""

from functools import cache

import numpy as np
from hostile_cases import hostile_patients
from privacy_checks import BUDGET

from fedvambn.auditing.attacks import record
from fedvambn_shared.cohort import cohort_of_rows
from fedvambn_shared.simulation.stand_ins import made_up
from fedvambn_shared.study import Study

_TWO = {"type": "categorical", "levels": ["a", "b"]}
_MODULES = {
    "treatment": {"role": "treatment", "randomised": True, "variables": {"arm": _TWO}},
    "row": {
        "role": "biomarker",
        "repeated": True,
        "variables": {"n": {"type": "count", "range": [0, 900]}, "batch": _TWO},
    },
}
_GENES = {"unit": "patient", "genes": list("ghijklmo"), "library": "n", "batch": "batch"}
_KEYS = {"time": "n", "cells": _GENES | {"latents": 2}}

ROW_KINDS = {
    "row counts": "time",
    "row means": "time",
    "changes": "time",
    "gene gradients": "cells",
    "code moments": "cells",
}


def with_rows(study, counts, rng):
    rows = made_up(study, int(counts.sum()), rng, gaps=0.05).values
    genes = rng.poisson(20, (len(rows), len(study.row_names) - rows.shape[1]))
    return cohort_of_rows(study, np.arange(len(counts)).repeat(counts), np.c_[rows, genes])


@cache
def row_case(key):
    """A fit's requests, its cohort, and patients who have more rows than any request has slots."""
    rng = np.random.default_rng(0)
    study = Study(name="s", patient="id", modules=_MODULES, **{key: _KEYS[key]})
    cohort = with_rows(study, rng.integers(4, 8, 600), rng)
    odd = hostile_patients(study, rng).values
    wild = rng.choice([0, 1e6, 1e308, -1, np.nan, np.inf], (len(odd), len(study.row_names)))
    wild = np.c_[odd, wild[:, odd.shape[1] :]]
    rows = np.r_[with_rows(study, np.array([3001]), rng).stacked()[1], wild, wild]
    owners = np.r_[np.zeros(3000, int), 1, np.full(len(wild), 2), 3 + np.arange(len(wild)) // 2]
    return record(cohort, BUDGET), cohort, cohort_of_rows(study, owners, rows)
