"""Without noise, effects must be those of the rows. benchmarks/ measures coverage with it."""

import json
from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from statsmodels.duration.hazard_regression import PHReg

import fedvambn
from fedvambn_shared.table import to_wide

PAIR = ("high+x", "control")


@pytest.fixture(scope="module")
def real(clinic, clinic_rows):
    return to_wide(clinic.study, clinic_rows)


def difference(rows, outcome, group, pair):
    groups = rows.groupby(group)[outcome]
    (a, b), (s, t) = (each[list(pair)].to_numpy(float) for each in (groups.mean(), groups.sem()))
    return a - b, np.hypot(s, t)


@pytest.mark.parametrize(
    ("outcome", "group", "pair", "errors"),
    [
        ("x@V1", "arm", PAIR, 0.3),
        ("x@V1", "arm", ("low", "control"), 1),
        ("x@V0", "drug", ("yes", "no"), 2),
        ("income", "drug", ("yes", "no"), 1),
    ],
)
def test_a_difference_is_that_of_the_rows(clinic, real, outcome, group, pair, errors):
    found = clinic.effects(outcome, group, pair, notify=len).iloc[0]
    value, error = difference(real, outcome, group, pair)
    assert found["estimate"] == pytest.approx(value, abs=errors * error)
    assert found["sampling_error"] == pytest.approx(error, rel=0.1)


def test_a_hazard_ratio_is_that_of_a_cox_model_of_the_rows(clinic, real):
    rows = real[real["arm"] != "low"]
    cox = PHReg(rows["days"] + 1, 1.0 * (rows[["arm"]] == PAIR[0]), rows["died"] == "yes").fit()
    found = clinic.effects().set_index("measure").loc["hazard ratio"]
    assert np.log(found["estimate"]) == pytest.approx(cox.params[0], abs=cox.bse[0])
    assert found["sampling_error"] == pytest.approx(cox.bse[0], rel=0.1)


def test_an_adjusted_effect_is_that_of_a_regression(clinic, real):
    rows, notes = real.dropna().assign(treated=1.0 * (real["drug"] == "yes")), []
    fit = sm.OLS(rows["x@V1"], sm.add_constant(rows[["treated", "x@V0", "age"]])).fit()
    found = clinic.effects("x@V1", "drug", adjusted=True, notify=notes.append).iloc[0]
    assert found["estimate"] == pytest.approx(fit.params["treated"], abs=0.1)
    assert found["sampling_error"] == pytest.approx(fit.bse["treated"], rel=0.15)
    assert "x@V0" in found["adjusted_for"] and "causal only if" in notes[0]


def test_an_effect_that_the_graph_left_out_is_still_read(clinic):
    """The readings decide, so moving them must move an estimate that the model holds at zero."""
    stored, questions = clinic.fitted.readings, clinic.fitted.generator.questions
    layout = questions.layout
    pair = sorted(
        questions.of_field[layout.column_fields[clinic.study.position(label)]][0]
        for label in ("income", "drug")
    )
    terms = stored["terms"].copy()
    terms[(terms[:, :3] == [0, *pair]).all(1), 3] += 0.1
    other = fedvambn.Model(replace(clinic.fitted, readings={**stored, "terms": terms}))
    before, after = (
        m.effects("income", "drug", notify=len)["estimate"][0] for m in (clinic, other)
    )
    assert after - before == pytest.approx(2 * 0.1 * 8000, rel=0.1)


def test_noise_widens_the_interval_and_survives_the_file(
    clinic_study, clinic_rows, tmp_path, command
):
    rows = clinic_rows[clinic_rows["patient"] < 1000]
    model = fedvambn.fit(clinic_study, rows, epsilon=1, out=tmp_path / "m", notify=len)
    code, out, _ = command("effects", tmp_path / "m", "--json")
    assert code == 0 and json.loads(out) == model.effects().to_dict("records")
    first = json.loads(out)[0]
    assert first["noise_error"] > first["sampling_error"] / 2
    error = np.hypot(first["noise_error"], first["sampling_error"])
    assert first["high"] - first["low"] == pytest.approx(2 * 1.96 * error, rel=1e-3)


def test_combined_cohorts_have_the_error_of_the_real_study(clinic, real):
    """A spread from 40 cohorts is off by a factor of 1.7 less than once in 5,000 runs."""
    cohorts = clinic.sample(30_000, 1, cohorts=40, wide=True).groupby("cohort")
    for group, pair in (("arm", PAIR), ("drug", ("yes", "no"))):
        each = np.array([difference(rows, "x@V1", group, pair) for _, rows in cohorts])
        found, (value, error) = fedvambn.combine(*each.T), difference(real, "x@V1", group, pair)
        assert error / 1.7 < found["error"] < 1.7 * error
        assert found["estimate"] == pytest.approx(value, abs=2.5 * error)


def test_the_combining_rule_covers():
    """Correct code fails about once in a million runs."""
    rng, covered = np.random.default_rng(0), []
    for within in [0.1, 0.5, 2] * 1000:
        estimates = rng.normal() + rng.normal(size=20) + rng.normal(0, within, 20)
        found = fedvambn.combine(estimates, np.full(20, within))
        covered.append(found["low"] < 0 < found["high"])
    assert 0.93 < np.mean(covered) < 0.99


@pytest.mark.parametrize(
    ("asked", "named"),
    [
        (("survivl",), "Did you mean 'survival'"),
        (("x@V1", "age"), "'age' is a number"),
        (("x@V1", "arm", ("low", "lo")), "'lo' is no level"),
        (("x@V1", "arm", ("low", "low")), "two different levels"),
        (("x@V1", "blood", ("<=0", "A")), "next to no patients with blood=<=0"),
    ],
)
def test_a_faulty_question_is_named(clinic, asked, named):
    with pytest.raises(fedvambn.FedvambnError, match=named):
        clinic.effects(*asked, notify=len)


def test_a_damaged_record_is_refused(clinic):
    stored = clinic.fitted.readings
    for readings in ({}, {**stored, "effect_noise": -1 - stored["effect_noise"]}):
        with pytest.raises(fedvambn.FedvambnError, match="missing or damaged"):
            fedvambn.Model(replace(clinic.fitted, readings=readings)).effects()
