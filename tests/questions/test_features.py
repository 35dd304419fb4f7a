"""Bounds are at least five standard errors: correct code fails less than once in 10,000 runs."""

import json

import numpy as np
import pandas as pd
import pytest

import fedvambn


@pytest.fixture(scope="module")
def others(clinic_rows):
    rows = clinic_rows[clinic_rows["patient"] < 1500]
    return rows[["patient", "visit", "age", "x", "arm"]].reset_index(drop=True)


def test_features_are_drawn_from_the_regression_on_what_is_shared(clinic, others):
    hidden = others.assign(x=others["x"].where(others["visit"] == "V0"), own="kept")
    found = clinic.add_features(hidden, "x@V1,drug", draws=20, seed=1, notify=len)
    assert list(found.columns) == ["draw", *hidden.columns, "drug"]
    assert found.groupby(["draw", "patient"])["drug"].nunique().eq(1).all()
    draws, later = found["x"].to_numpy(float).reshape(20, -1), (others["visit"] == "V1").to_numpy()
    assert (draws[:, ~later] == others["x"].to_numpy()[~later]).all()
    missed = (draws.mean(0) - others["x"])[later]
    assert abs(missed.mean()) < 0.1
    assert missed.std() == pytest.approx(0.75, abs=0.1)
    assert draws[:, later].std(0, ddof=1).mean() == pytest.approx(0.73, abs=0.1)
    assert len(found.attrs["outside"]) < 50


def test_an_effect_is_carried_over_to_observed_values(clinic, others):
    found = clinic.add_features(others, ["x@V1"], do="arm=high+x", seed=1, notify=len)
    assert found["x_observed"].equals(others["x"])
    gains = (found["x"] - others["x"]).groupby([others["visit"], others["arm"]]).mean()
    assert (gains["V0"] == 0).all() and gains["V1", "high+x"] == 0
    assert gains["V1", "control"] == pytest.approx(0.6, abs=0.12)


def test_a_mapping_gives_the_same_draws_and_the_file_keeps_its_text(clinic, tmp_path, command):
    plain = pd.DataFrame({"patient": ["007", "7", "8"], "age": [50, 70, 125], "x@V0": [0.5, 1, -3]})
    plain["drug"] = ["no", "yes", "yes"]
    (tmp_path / "a.csv").write_text("id,months,x,dose\n007,600,5.00,0\n7,840,10,20\n8,1500,-30,5\n")
    (tmp_path / "map.toml").write_text(
        'columns = { patient = "id", age = "months", "x@V0" = "x", drug = "dose" }\n'
        f"factors = {{ age = {1 / 12}, x = 0.1 }}\ncuts.drug = [0]\n"
    )
    clinic.save(tmp_path / "m")
    code, out, errors = command(
        *("add-features", tmp_path / "m", tmp_path / "a.csv", "--map", tmp_path / "map.toml"),
        *("--features", "x@V1", "--seed", 1, "--out", tmp_path / "b.csv", "--json"),
    )
    assert code == 0 and json.loads(out)["outside"] == 1 and "patient data" in errors
    assert "\n007,600,5.00,0," in (tmp_path / "b.csv").read_text()
    expected = clinic.add_features(plain, "x@V1", seed=1, notify=len)
    assert pd.read_csv(tmp_path / "b.csv")["x@V1"].tolist() == expected["x@V1"].tolist()
    assert expected.attrs["outside"] == ["8"]


@pytest.mark.parametrize(
    ("columns", "features", "named"),
    [(["age"], "agee", "no column 'agee'"), (["age"], "", "no feature"), ([], "age", "no value")],
)
def test_a_faulty_request_is_named(clinic, others, columns, features, named):
    with pytest.raises(fedvambn.FedvambnError, match=named):
        clinic.add_features(others[["patient", "visit", *columns]], features, notify=len)


def test_a_records_likelihood_is_its_share_among_virtual_patients():
    rng, n = np.random.default_rng(0), 3000
    scores = rng.normal(size=(n, 3)) + rng.normal(size=(n, 1))
    rows = pd.DataFrame({"a": 1 * (scores[:, 0] > 0), "b": np.digitize(scores[:, 1], [-1, 1])})
    rows["c"] = np.where(rng.random(n) < 0.3, np.nan, scores[:, 2] > 0.5)
    modules = {
        f"of {name}": {
            "role": "history",
            "variables": {name: {"type": "ordinal", "levels": list(range(size))}},
        }
        for name, size in (("a", 2), ("b", 3), ("c", 2))
    }
    study = {"name": "small", "patient": "id", "modules": modules}
    model = fedvambn.fit(study, rows.reset_index(names="id"), no_privacy=True, notify=len)
    shares = model.sample(300_000, 1).value_counts(list("abc"), normalize=True, dropna=False)
    records = shares[shares > 0.005].reset_index().reset_index(names="id")
    found = model.log_likelihood(records, notify=len)["log_likelihood"]
    assert len(records) > 12
    assert found.to_numpy() == pytest.approx(np.log(records["proportion"]), abs=0.15)


def test_the_likelihood_prefers_real_patients_and_is_per_declared_step(clinic, clinic_rows):
    rows = clinic_rows[clinic_rows["patient"] < 1000]
    odd = (rows.assign(age=120 - rows["age"]), rows.assign(income=40000))
    real, mirrored, typical = (
        clinic.log_likelihood(each, notify=len)["log_likelihood"].mean() for each in (rows, *odd)
    )
    assert real > mirrored + 0.5
    assert typical - real == pytest.approx(0.5, abs=0.25)  # a normal's peak over its mean log
