"""The fit is noisy. Margins are set at five or more times a figure's expected spread, at which
correct code would fail less than once in 100,000 runs."""

import json
import sys
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.duration.survfunc import SurvfuncRight

import fedvambn
from fedvambn import FedvambnError, cli
from fedvambn.reporting import likeness
from fedvambn_client.reading import read_cohort
from fedvambn_shared.drawing import charts
from fedvambn_shared.drawing.cohorts import kaplan_meier


def test_effects_are_those_of_the_effects_command(public_report, reported_model):
    keys = ["estimate", "low", "high"]
    np.testing.assert_allclose(public_report.effects().data[keys], reported_model.effects()[keys])


def test_edge_strengths_are_those_of_the_model(public_report, reported_model):
    theirs = reported_model.edge_strengths(10).query("in_model")
    both = public_report.graph().data.merge(theirs, on=["source", "target"])
    assert len(both) == len(reported_model.fitted.edges) > 0
    np.testing.assert_allclose(both["strength_x"], both["strength_y"])


def test_courses_dropout_and_budget_show_what_was_planted(public_report):
    course = public_report.course("score").data.set_index(["series", "x"])["y"]
    assert course["drug", "V2"] - course["placebo", "V2"] == pytest.approx(-2, abs=0.5)
    staying = public_report.dropout().data.groupby("x")["y"].mean()
    np.testing.assert_allclose(staying, [1, 0.8, 0.64], atol=0.07)
    assert public_report.budget().data["share"].sum() == pytest.approx(1, abs=0.01)


def test_real_figures_equal_those_of_pandas_and_statsmodels(site_report, trained_on):
    course = site_report.course("score").data.set_index(["series", "x"])["y"]
    for (arm, visit), mean in trained_on.groupby(["arm", "visit"])["score"].mean().items():
        assert course[f"{arm}, real", visit] == pytest.approx(mean)
    once = trained_on.query("visit == 'V0'")
    shares = site_report.distribution("kind").data["real"]
    assert shares.to_dict() == pytest.approx(once["kind"].value_counts(normalize=True).to_dict())
    matrix = site_report.correlations("real").data
    spearman = once["age"].corr(once["score"], method="spearman")
    assert matrix.loc[("age", ""), ("score@V0", "")] == pytest.approx(spearman)
    cox = PHReg(once["days"] + 1, 1.0 * (once[["arm"]] == "drug"), once["relapsed"] == "yes").fit()
    ratio = site_report.effects().data.query("outcome == 'relapse' and series == 'real'").iloc[0]
    assert np.log(ratio["estimate"]) == pytest.approx(cox.params[0], abs=0.01)
    assert np.log(ratio["high"] / ratio["low"]) / 3.92 == pytest.approx(cox.bse[0], rel=0.15)


def test_decoded_patients_resemble_their_own_originals(site_report):
    cohorts = site_report._comparison.cohorts
    real, decoded = cohorts["real"].values, cohorts["decoded"].values
    np.testing.assert_array_equal(np.isnan(real), np.isnan(decoded))
    assert 0.4 < np.corrcoef(real[:, 0], decoded[:, 0])[0, 1] < 0.99


def test_a_sound_model_passes_its_checks(site_report):
    found = site_report.figures()
    assert found["copies"] == 0
    assert found["virtual marginal error"] < 0.06
    assert found["virtual distance"] > 0.8 * found["real distance"]
    assert found["real log-likelihood"] == pytest.approx(found["test log-likelihood"], rel=0.1)


def test_the_checks_catch_copies_and_a_broken_link(reported_model, trained_on):
    real = read_cohort(reported_model.study, trained_on)
    first, second = real[:750], real[750:]
    assert likeness.classifier_auc(first, second)["auc"] == pytest.approx(0.5, abs=0.08)
    unlinked = second.values.copy()
    unlinked[:, 0] = unlinked[::-1, 0]
    assert likeness.classifier_auc(first, replace(second, values=unlinked))["auc"] > 0.75
    near = likeness.nearness(first, real[700:900], None)
    assert (near.copies, near.twins) == (50, 0)
    assert (near.distances["virtual"] < 0.005).sum() == 50
    assert near.distances["real"].min() > 0.005


def test_heavy_noise_is_flagged_and_light_noise_is_not(public_report):
    trial = fedvambn.simulate(150, modules=3, variables=6, visits=0)
    model = fedvambn.fit(trial.study, trial.table(), epsilon=0.1, notify=print)
    drowned = model.report(searches=2)
    assert set(drowned.reliability()["correlations"]) == {"unreliable"}
    assert "good" not in set(drowned.reliability()["distribution"])
    assert "chip unreliable" in drowned.html
    light = public_report.reliability().drop("unmeasured")
    assert set(light["distribution"]) == set(light["correlations"]) == {"good"}


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 9), st.booleans()), min_size=1, max_size=30))
def test_kaplan_meier_equals_statsmodels(patients):
    time, event = np.array([(3, True), *patients], float).T
    times, free = kaplan_meier(time, event)
    theirs = SurvfuncRight(time, event)
    np.testing.assert_allclose(
        free[np.isin(times, theirs.surv_times)], theirs.surv_prob, atol=1e-12
    )


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.text(), st.lists(st.floats(-1e12, 1e12).map(round) | st.just(np.nan), max_size=9))
def test_any_name_and_values_give_a_well_formed_picture(name, values):
    values = np.array(values, float)
    line = charts.Line(name, "red", np.arange(float(len(values))), values)
    for plot in (
        charts.histogram(name, {name: values, "other": values[:1]}, 1),
        charts.lines(name, [line, line]),
    ):
        root = ElementTree.fromstring(plot.headed(None).svg)
        assert not any("nan" in part.get("d", "") for part in root.iter())


def test_plots_of_patients_are_marked_and_saved(site_report, public_report, tmp_path):
    for plot in (site_report.survival(), site_report.distances(), site_report.likelihoods()):
        plot.save(tmp_path / "plot.svg")
        assert "PATIENT DATA" in ElementTree.parse(tmp_path / "plot.svg").getroot().itertext()
    assert "PATIENT DATA" not in public_report.survival().svg + public_report.html
    with pytest.raises(FedvambnError, match="needs real patients"):
        public_report.distances()
    with pytest.raises(FedvambnError, match="Did you mean 'score'"):
        public_report.course("scor")


def test_a_notebook_gets_a_summary_with_text_as_text(reported_model):
    html = reported_model._repr_html_()
    assert all(words in html for words in ("epsilon 30", "drug minus placebo", "&lt;script&gt;"))
    assert "<script>" not in html


def test_the_command_keeps_patient_data_to_its_owner(
    reported_model, trained_on, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cli.signal, "signal", lambda *_: None)
    reported_model.save("model.vambn")
    trained_on.query("id < 12").to_csv("real.csv")

    def run(rest):
        line = f"fedvambn report model.vambn --searches 0 --real real.csv {rest}"
        monkeypatch.setattr(sys, "argv", line.split())
        with pytest.raises(SystemExit) as stopped:
            cli.main()
        return stopped.value.code, *capsys.readouterr()

    code, out, error = run("--out site.html --json")
    assert (code, json.loads(out)["figures"]["copies"]) == (0, 0)
    assert "PATIENT DATA" in error
    assert (tmp_path / "site.html").stat().st_mode & 0o077 == 0
    assert "also an input" in run("--out real.csv")[2]
