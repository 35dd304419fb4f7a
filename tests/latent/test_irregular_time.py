"""The Gaussian process over time, on patients drawn from one whose kernel is known.

Fits without noise vary only by the coordinator's virtual samples. Going by a handful of runs,
false alarms are estimated at under 1 in 100.
"""

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import fedvambn
from fedvambn.cli import app
from fedvambn_client.operation.snapshots import Snapshots
from fedvambn_client.reading import read_cohort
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
    """The true length lies between two of the model's, whose mixture misses by up to 0.13."""
    days = [100, 120, 160, 220, 380]
    table = model.sample(6000, seed=1, days=days).pivot(index="id", columns="day")
    assert table["slow"].corr().to_numpy() == pytest.approx(kernel(days, days), abs=0.17)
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
    """The ratio is usually 0.56, and was at worst 0.83 in 17 fits. False alarms: under 1%."""
    table, truth, _ = holes
    private = fedvambn.fit(FIELDS, patients(PATIENTS, 0), epsilon=8, notify=lambda note: None)
    filled = private.impute(table, notify=lambda note: None)["slow"][truth.index]
    assert error(filled, truth) < error(table["slow"].ffill()[truth.index], truth)
    stages = private.inspect()["stages"]
    assert sum(stage["rho"] for stage in stages) == pytest.approx(private.inspect()["rho"])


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
