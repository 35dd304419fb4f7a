"""A well-formed model file with numbers that no fit gives is refused, or else answers soundly."""

import re
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

import fedvambn
from fedvambn.federation import fit_locally
from fedvambn_shared.cohort import Cohort

KEPT = Path(__file__).with_name("0.1.0")


def arrays_of(path):
    with zipfile.ZipFile(path) as archive:
        return dict(sorted(safetensors.numpy.load(archive.read("arrays.safetensors")).items()))


def with_arrays(path, arrays, out):
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as new:
        new.writestr("model.json", old.read("model.json"))
        new.writestr("arrays.safetensors", safetensors.numpy.save(arrays))
    return out


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["visits", "time", "cells"])
def test_each_kind_of_array_at_each_extreme(kind, tmp_path):
    path, patients = KEPT / f"{kind}.vambn", pd.read_csv(KEPT / f"{kind}.csv")
    arrays, answered = arrays_of(path), 0
    for name in {re.sub(r"\d+", "", name): name for name in arrays}.values():
        for number in 0, -1, 9e3, 9e11, 1e300:
            odd = arrays | {name: np.full_like(arrays[name], number)}
            with suppress(fedvambn.FedvambnError):
                model = fedvambn.load(with_arrays(path, odd, tmp_path / "odd.vambn"))
                model.sample(20, seed=1)
                assert np.isfinite(model.embed(patients).iloc[:, 1:]).all(axis=None), (name, number)
                if name.startswith(("readings/", "ranking/")):
                    model.edge_strengths(1)
                answered += 1
    assert answered


def test_slopes_that_compound_are_refused(tmp_path):
    path = KEPT / "visits.vambn"
    steep = {
        name: np.full_like(array, 300) if name.endswith(".slopes") else array
        for name, array in arrays_of(path).items()
    }
    with pytest.raises(fedvambn.FedvambnError, match="far from standard normal"):
        fedvambn.load(with_arrays(path, steep, tmp_path / "steep.vambn"))


@pytest.mark.parametrize(("alike", "epsilon"), [(1, 0.01), (2000, 1000)])
def test_the_model_of_a_degenerate_cohort_opens(alike, epsilon, tmp_path):
    """The checks must never cost a real fit its model."""
    two = fedvambn.simulate(patients=50, modules=3, variables=6, visits=2, sites=1).cohort[:2]
    cohort = Cohort(two.study, two.values.repeat(alike, 0), two.attended.repeat(alike, 0))
    fitted = fit_locally(cohort.study, {"a": cohort}, epsilon, 1e-5, lambda *_: None)
    fedvambn.Model(fitted).save(tmp_path / "model.vambn")
    assert fedvambn.load(tmp_path / "model.vambn").sample(20)[two.study.patient].nunique() == 20
