"""The Gaussian process over time, on patients drawn from one whose kernel is known.

Fits without noise vary only by the coordinator's virtual samples. Going by a handful of runs,
false alarms are estimated at under 1 in 100.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr
from typer.testing import CliRunner

import fedvambn
from fedvambn.cli import app
from fedvambn_client.operation.snapshots import Snapshots
from fedvambn_client.reading import read_cohort
from fedvambn_server.rows.kernels import _weights
from fedvambn_shared.privacy.plan import Terms
from fedvambn_shared.study import parse_study

LENGTH, PATIENTS, VISITS = 60, 400, 7
NUMBER = {"type": "real", "range": [-8, 8], "decimals": 2}
ARMS = {"type": "categorical", "levels": ["placebo", "drug"]}
FIELDS = {
    "name": "s",
    "patient": "id",
    "time": "day",
    "modules": {
        "person": {"role": "baseline", "variables": {"age": NUMBER}},
        "treatment": {"role": "treatment", "randomised": True, "variables": {"arm": ARMS}},
        "clock": {
            "role": "baseline",
            "repeated": True,
            "variables": {"day": {"type": "count", "range": [0, 400]}},
        },
        "labs": {"role": "outcome", "repeated": True, "variables": {"slow": NUMBER, "x": NUMBER}},
    },
}


def kernel(a, b):
    return np.exp(-(np.subtract.outer(a, b) ** 2) / 2 / LENGTH**2)


def patients(count, seed):
    """`slow` is the process. `x` follows age, rises by 1.5 under the drug, and is otherwise new."""
    rng, tables = np.random.default_rng(seed), []
    for patient in range(count):
        day, age = np.sort(rng.choice(400, VISITS, replace=False)), rng.normal()
        slow = rng.multivariate_normal(np.zeros(VISITS), kernel(day, day) + 0.01 * np.eye(VISITS))
        x = 0.7 * age + 1.5 * (patient % 2) * day / 400 + 0.7 * rng.normal(size=VISITS)
        own = {"id": patient, "age": age, "arm": ARMS["levels"][patient % 2], "day": day}
        tables.append(pd.DataFrame(own | {"slow": slow, "x": x}))
    return pd.concat(tables, ignore_index=True).round(2)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("time") / "model"
    fedvambn.fit(FIELDS, patients(PATIENTS, 0), no_privacy=True, out=path)
    return fedvambn.load(path)


@pytest.fixture(scope="module")
def holes():
    """New patients who lack their fourth visit, its truth, and the exact process's guess at it."""
    truth = patients(150, 1)
    held = np.arange(len(truth)) % VISITS == 3
    exact = []
    for _, own in truth.groupby("id"):
        known, day = own.drop(own.index[3]), own["day"].to_numpy()[3]
        prior = kernel(known["day"].to_numpy(), known["day"].to_numpy()) + 0.01 * np.eye(VISITS - 1)
        exact.append(kernel(day, known["day"].to_numpy()) @ np.linalg.solve(prior, known["slow"]))
    return truth.assign(slow=truth["slow"].mask(held)), truth["slow"][held], np.array(exact)


def error(guess, truth):
    return np.sqrt(np.mean((np.asarray(guess, float) - truth) ** 2))


def test_virtual_patients_have_the_kernel(model):
    """The fitted kernel misses by 0.07, and sampling adds a standard error of 0.006."""
    days = [100, 120, 160, 220, 380]
    table = model.sample(20_000, seed=1, days=days).pivot(index="id", columns="day")
    assert table["slow"].corr().to_numpy() == pytest.approx(kernel(days, days), abs=0.1)
    assert table["slow"].std().to_numpy() == pytest.approx(1, abs=0.15)
    assert table["x"][100].corr(table["age"][100]) == pytest.approx(0.69, abs=0.1)
    assert (table["age"].nunique(axis=1) == 1).all()


def test_an_arm_that_parts_over_time_starts_level(model):
    means = [
        model.sample(4000, seed=2, days=[10, 390], do=f"arm={arm}").groupby("day")["x"].mean()
        for arm in ("drug", "placebo")
    ]
    assert (means[0] - means[1]).tolist() == pytest.approx([0.04, 1.46], abs=0.35)


def test_without_days_visits_are_like_the_real_ones(model):
    table = model.sample(2000, seed=3)
    assert table.equals(model.sample(2000, seed=3))
    assert table["id"].unique().tolist() == list(range(1, 2001))
    assert (table.groupby("id")["day"].diff().dropna() > 0).all()
    assert 4 < len(table) / 2000 < 8
    assert table["day"].quantile([0.25, 0.75]).tolist() == pytest.approx([100, 300], abs=25)


def test_imputation_is_nearly_that_of_the_true_process(model, holes):
    table, truth, exact = holes
    shuffled = table.sample(frac=1, random_state=0)
    filled = model.impute(shuffled, notify=lambda note: None).set_axis(shuffled.index).sort_index()
    assert error(filled["slow"][truth.index], truth) < 1.25 * error(exact, truth)
    assert filled["slow"].drop(truth.index).tolist() == table["slow"].dropna().tolist()


def test_draws_cover_the_truth(model, holes):
    table, truth, _ = holes
    drawn = model.impute(table, draws=19, seed=0, notify=lambda note: None)
    slow = drawn["slow"].to_numpy(float).reshape(19, -1)[:, truth.index]
    assert 0.78 < ((slow.min(0) <= truth) & (truth <= slow.max(0))).mean() < 0.99


def test_a_private_kernel_beats_the_last_value(holes):
    """The ratio lay between 0.49 and 0.54 in 60 fits. False alarms: under 1%."""
    table, truth, _ = holes
    private = fedvambn.fit(FIELDS, patients(PATIENTS, 0), epsilon=8, notify=lambda note: None)
    filled = private.impute(table, notify=lambda note: None)["slow"][truth.index]
    assert error(filled, truth) < 0.57 * error(table["slow"].ffill()[truth.index], truth)
    stages = private.inspect()["stages"]
    assert sum(stage["rho"] for stage in stages) == pytest.approx(private.inspect()["rho"])


def test_noise_that_hides_what_is_new_in_a_row_does_not_rule_it_out(model):
    """One private fit in twelve reads none. Without any, close visits make guesses overshoot."""
    course = model.fitted.course
    gaps = np.r_[0, course.lengths]
    design = 1 - course.kernels(np.r_[0, gaps])[:, 0, 1:].T
    change, centre = 1 - kernel(0, gaps), np.full(design.shape[1], 1 / design.shape[1])
    assert _weights(design, change, np.full(len(gaps), 0.01), centre)[-1] > 0.009


def test_rows_that_defy_a_stiff_kernel_still_get_sober_guesses(model):
    weights = np.zeros_like(model.fitted.course.weights)
    weights[[0, -2]] = 0.5
    course = replace(model.fitted.course, weights=weights)
    table = patients(20, 6).assign(id=lambda t: t["id"] // 4, age=0, arm="drug")
    table.loc[::5, "slow"] = np.nan
    filled = fedvambn.Model(replace(model.fitted, course=course)).impute(table)
    assert filled["slow"][::5].abs().max() < 2.5


def test_the_command_samples_at_any_day(model, tmp_path):
    model.save(tmp_path / "model")
    words = f"sample {tmp_path}/model -n 3 --day 33 --day 7 --out {tmp_path}/a.csv"
    assert CliRunner().invoke(app, words.split()).exit_code == 0
    assert pd.read_csv(tmp_path / "a.csv")["day"].tolist() == [7, 33] * 3


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"days": [401]}, "from 0 to 400"),
        ({"do": "slow=1"}, "differs between"),
        ({"given": "x>0"}, "differs between"),
        ({"wide": True}, "planned visits"),
    ],
)
def test_what_has_no_meaning_at_irregular_days_is_refused(model, options, words):
    with pytest.raises(fedvambn.FedvambnError, match=words):
        model.sample(5, **options)


def test_rows_survive_reading_and_a_snapshot(tmp_path):
    table, study = patients(5, 0), parse_study(FIELDS)
    messy = pd.concat([table, table[:1]]).sort_values("day", ascending=False)
    checked = fedvambn.check(study, messy)
    assert "exact repeat" in checked.notes[0] and checked.variables()["observed"]["x"] == len(table)
    assert checked.table.sort_values("id", kind="stable")["x"].tolist() == table["x"].tolist()
    cohort, terms = read_cohort(study, table), Terms.draw_up(study, None, {"a": "0" * 64})
    (tmp_path / "snapshots").mkdir()
    Snapshots(tmp_path).freeze(terms.id, cohort)
    np.testing.assert_equal(Snapshots(tmp_path).load(terms).stacked(), cohort.stacked())


@pytest.mark.parametrize(
    ("column", "value", "words"), [("day", None, "no day"), ("age", 7, "once")]
)
def test_a_faulty_row_is_named(column, value, words):
    table = patients(2, 0).astype({"day": float})
    table.loc[3, column] = value
    with pytest.raises(fedvambn.FedvambnError, match=f"3.*{words}"):
        fedvambn.check(FIELDS, table)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"time": "age"}, "no number in a module with repeated"),
        ({"time": None}, "needs the key time"),
        ({"visit": "at", "visits": ["a"]}, "Keep one"),
        ({"effects": [{"outcome": "x", "group": "arm", "contrast": ARMS["levels"]}]}, "repeated"),
    ],
)
def test_mistakes_in_the_study(change, words):
    with pytest.raises(fedvambn.FedvambnError, match=words):
        parse_study(FIELDS | change)


def test_sites_without_patients_give_a_model():
    model = fedvambn.fit(FIELDS, patients(1, 0)[:0], epsilon=1, notify=lambda note: None)
    assert model.sample(5, days=[0, 9]).shape == (10, 6)


def test_the_sick_leave_early_as_they_did_in_the_study():
    """All rise by 2 over the visits, but those who start high stop coming."""
    rng = np.random.default_rng(4)
    level, day = rng.normal(size=600).repeat(7), np.tile(np.arange(0, 400, 60), 600)
    real = patients(1, 0).loc[np.zeros(len(day), int)].reset_index(drop=True)
    real = real.assign(id=np.arange(600).repeat(7), day=day, x=rng.normal(size=len(day)))
    real["slow"] = level + day / 180 + 0.2 * rng.normal(size=len(day))
    real = real[(day == 0) | (level < 1.8 - day / 140)]
    model = fedvambn.fit(FIELDS, real, no_privacy=True, notify=lambda note: None)
    virtual, stayed = model.sample(5000, seed=0), model.sample(5000, seed=0, days=[360])
    assert (virtual.groupby("id")["day"].min() == 0).mean() > 0.9
    late = [table["slow"][table["day"] >= 300].mean() for table in (real, virtual)]
    assert late[1] == pytest.approx(late[0], abs=0.5)
    assert stayed["slow"].mean() > late[0] + 0.8


def test_a_patients_code_follows_their_own_mean(model):
    table = patients(60, 2)
    codes = model.subtypes(table).table.astype({"id": int}).set_index("id")
    assert [name for name in codes if ":" in name] == ["person:z1", "labs:z1"]
    assert codes.filter(like=":").to_numpy() == pytest.approx(model.embed(table).iloc[:, 1:])
    means = table.groupby("id")[["slow", "x"]].mean().assign(one=1)
    fitted = means @ np.linalg.lstsq(means, codes["labs:z1"])[0]
    assert fitted.corr(codes["labs:z1"]) > 0.95


def test_the_command_imputes_at_a_day_without_a_visit(model, tmp_path):
    model.save(tmp_path / "model")
    (tmp_path / "a.csv").write_text("id,day,slow,note\n7,110,,asked\n8,5,-1.00,\n7,100,1.50,\n")
    words = f"impute {tmp_path}/model {tmp_path}/a.csv --out {tmp_path}/b.csv"
    assert CliRunner().invoke(app, words.split()).exit_code == 0
    filled = pd.read_csv(tmp_path / "b.csv")
    assert filled["slow"].tolist() == pytest.approx([1.45, -1, 1.5], abs=0.25)
    assert filled["note"][0] == "asked"
    with pytest.raises(fedvambn.FedvambnError, match="Give each row its day"):
        model.impute(pd.DataFrame({"id": [1, 1], "age": 0.5}), notify=lambda note: None)


def test_predictions_at_a_day_are_those_of_the_true_process(model):
    """From the rows up to day 200, though the table also has later ones and one on day 230.

    The truth has a spread of 0.72 around the exact mean. Ours missed that mean by 0.148 in 30 fits,
    with a standard deviation of 0.002, so correct code fails under once in a million runs.
    """
    table = patients(80, 3)
    table = pd.concat([table, table.groupby("id").head(1).assign(day=230, slow=7.0)])
    found = model.predict(table, ["slow", "slow>0"], days=[230, 215], through=200)
    exact = []
    for _, own in table.groupby("id"):
        day, slow = own[own["day"] <= 200][["day", "slow"]].to_numpy().T
        weights = np.linalg.solve(kernel(day, day) + 0.01 * np.eye(len(day)), kernel(day, 230))
        exact.append((weights @ slow, np.sqrt(1.01 - weights @ kernel(day, 230))))
    mean, spread = np.array(exact).T
    assert error(found["slow@230 mean"], mean) < 0.16
    assert error(found["slow@230>0"], ndtr(mean / spread)) < 0.08
    widths = [found[f"slow@{day} 95%"] - found[f"slow@{day} 5%"] for day in (215, 230)]
    assert widths[0].mean() < widths[1].mean() == pytest.approx(3.29 * spread.mean(), rel=0.15)
    whole = model.distribution(table, "slow", day=230, through=200)
    assert (whole @ whole.columns).tolist() == pytest.approx(found["slow@230 mean"], abs=0.05)


def test_a_target_is_hidden_on_its_day_alone(model):
    table = pd.DataFrame({"id": [1, 1, 2], "day": [100, 103, 100], "slow": [1.5, -3, 1.5]})
    found = model.predict(table, "slow", days=[103])["slow@103 mean"]
    assert found.tolist() == pytest.approx([1.48, 1.48], abs=0.15)


def test_once_only_targets_are_predicted_from_the_rows(model):
    table = patients(150, 4)
    truth = table.groupby("id").first()
    assert error(model.predict(table, "age")["age mean"], truth["age"].to_numpy()) < 0.5
    drug = model.predict(table, "arm")["arm=drug"].to_numpy()
    assert np.mean((drug > 0.5) == (truth["arm"] == "drug")) > 0.8


def test_the_command_predicts_for_patients_without_a_visit(model, tmp_path):
    model.save(tmp_path / "model")
    (tmp_path / "a.csv").write_text("id,age,arm\n7,1,drug\n8,1,placebo\n")
    words = f"predict {tmp_path}/model {tmp_path}/a.csv --target x --day 390 --out {tmp_path}/b.csv"
    assert CliRunner().invoke(app, words.split()).exit_code == 0
    found = pd.read_csv(tmp_path / "b.csv")["x@390 mean"]
    assert found.tolist() == pytest.approx([2.16, 0.7], abs=0.3)


@pytest.mark.parametrize(
    ("target", "options", "words"),
    [
        ("slow", {}, "Say when"),
        ("slow", {"days": [500]}, "from 0 to 400"),
        ("age", {"days": [5]}, "measured once"),
        ("day", {"days": [5]}, "says when a row is"),
        ("age", {"through": "W20"}, "is no day"),
    ],
)
def test_a_prediction_without_meaning_is_refused(model, target, options, words):
    with pytest.raises(fedvambn.FedvambnError, match=words):
        model.predict(patients(2, 0), target, **options)


def test_a_steady_patient_gets_narrower_predictions(model):
    noise = np.random.default_rng(0).normal(size=20)
    table = pd.DataFrame({"id": np.repeat([1, 2], 20), "day": np.tile(np.arange(20) * 5, 2)})
    table = table.assign(age=0, arm="placebo", x=np.r_[0.2 * noise, 0.7 * noise].round(2))
    found = model.predict(table, "x", days=[102])
    widths = (found["x@102 95%"] - found["x@102 5%"]).tolist()
    assert widths == pytest.approx(3.29 * noise.std() * np.array([0.2, 0.7]), rel=0.35)


def test_features_are_added_to_each_row(model):
    table, quiet = patients(100, 5).sample(frac=1, random_state=0), {"notify": lambda note: None}
    table.loc[table["id"] == 3, "slow"] = 7.5
    wider = model.add_features(
        table.drop(columns=["x", "arm"]), "x", seed=0, given="arm=drug", **quiet
    )
    assert wider["day"].tolist() == table["day"].tolist()
    slopes = np.linalg.lstsq(np.c_[wider["age"], wider["day"] / 400], wider["x"].astype(float))[0]
    assert slopes == pytest.approx([0.7, 1.5], abs=0.25)
    assert "3" in wider.attrs["outside"] and len(wider.attrs["outside"]) < 8
    undated = model.add_features(table[["id", "arm"]], "age", draws=2, seed=0, **quiet)
    assert len(undated) == 2 * len(table)
    assert (undated.groupby(["draw", "id"])["age"].nunique() == 1).all()
    with pytest.raises(fedvambn.FedvambnError, match="--do needs planned visits"):
        model.add_features(table, "x", do="arm=drug")
