import json
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

import fedvambn
from fedvambn import FedvambnError, cli
from fedvambn.subtyping.marks import marks
from fedvambn_client.reading import read_cohort

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    trial = fedvambn.simulate(600, 8, 40, 0, 1, seed=104, subtypes=2)
    trial.table().to_csv(folder / "data.csv", index=False)
    fedvambn.fit(trial.study, trial.table(), epsilon=10, out=folder / "model")
    return folder, trial


@pytest.fixture
def run(planted, monkeypatch, capsys):
    monkeypatch.chdir(planted[0])
    monkeypatch.setattr(cli.signal, "signal", lambda *_: None)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["fedvambn", *line.split()])
        with pytest.raises(SystemExit) as stopped:
            cli.main()
        return stopped.value.code, *capsys.readouterr()

    return run


def test_planted_subtypes_are_found_described_and_drawn(planted, run):
    """The subtypes lie over four standard deviations apart, and the index is about 0.97."""
    code, out, err = run("embed model data.csv --clusters --plot a.svg --out codes.csv --json")
    assert code == 0 and "patient data" in err
    found, facts = pd.read_csv("codes.csv"), json.loads(out)
    assert adjusted_rand_score(planted[1].truth.subtypes, found["subtype"]) > 0.8
    assert facts["sizes"] == found["subtype"].value_counts().tolist()
    assert {mark["subtype"] for mark in facts["marks"]} == {1, 2}
    assert "Subtype 2" in (planted[0] / "a.svg").read_text()
    assert "Subtype 3" in run("embed model data.csv --clusters --count 3 --out codes.csv")[1]


def test_few_levels_and_dropout_make_no_subtypes(model, wide):
    """Under one normal distribution, a second centre gains about 5 nats and is charged 14, and must
    also lie 2.6 standard deviations away. The data and the draws are seeded."""
    wide.loc[::2, ["level@W1", "level@W2", "event"]] = np.nan
    assert model.subtypes(wide).sizes == {1: len(wide)}


def test_other_visits_speak_for_a_missing_one(model, wide):
    """The true correlations are 1, and 0.88 from the neighbours, give or take 0.01."""
    whole, lacking = model.embed(wide), model.embed(wide.drop(columns="level@W1"))
    assert abs(whole["lab@W1:z1"].corr(wide["level@W1"])) > 0.97
    assert lacking["lab@W1:z1"].corr(whole["lab@W1:z1"]) == pytest.approx(0.88, abs=0.05)


def test_codes_depend_on_their_own_patient_alone(model, wide):
    assert np.allclose(model.embed(wide[:3]).iloc[:, 1:], model.embed(wide).iloc[:3, 1:])


def test_marks_are_the_measured_differences(model, wide):
    high = wide["level@W2"] > 0.5
    found = marks(read_cohort(model.study, wide), high.to_numpy() + 1).set_index("subtype").loc[2]
    first, event = found.iloc[0], found[found["column"] == "event"].iloc[0]
    assert first["column"] == "level@W2" and first["within"] == wide["level@W2"][high].median()
    assert event["level"] == "2" and event["others"] == (wide["event"][~high] == 2).mean()
    assert found["column"].str.startswith("level").sum() == 1


@pytest.mark.parametrize(("patients", "count"), [(19, None), (29, 3), (1000, 0), (1000, 13)])
def test_impossible_subtypes_are_refused(model, wide, patients, count):
    with pytest.raises(FedvambnError, match="subtypes"):
        model.subtypes(wide[:patients], count)


@pytest.mark.parametrize(
    ("lacking", "options", "said"),
    [
        ("matplotlib", "--clusters --plot b.png", "'.[plots]'"),
        ("umap", "--clusters --plot b.png --umap", "'.[umap]'"),
        ("", "--clusters --plot b.doc", ".png"),
        ("", "--count 2", "--clusters"),
    ],
)
def test_a_refusal_names_the_remedy_and_writes_nothing(
    planted, run, monkeypatch, lacking, options, said
):
    monkeypatch.setitem(sys.modules, lacking, None)
    code, _, err = run(f"embed model data.csv --out b.csv {options}")
    assert code == 1 and said in err and not list(planted[0].glob("b.*"))


def test_impute_and_predict_write_patient_data_and_spare_their_input(planted, run):
    given = pd.read_csv("data.csv", dtype=str)
    code, out, err = run("impute model data.csv --out filled.csv --json")
    filled = pd.read_csv("filled.csv", dtype=str)
    assert code == 0 and "patient data" in err
    assert json.loads(out)["filled"] == given.isna().sum(axis=None).sum() > 0
    assert filled.notna().all(axis=None) and filled.mask(given.isna()).equals(given)
    code, _, err = run("predict model data.csv --target arm --out arms.csv")
    assert code == 0 and "patient data" in err
    assert np.allclose(pd.read_csv("arms.csv").iloc[:, 1:].sum(axis=1), 1)
    for command in ("impute", "embed", "predict --target arm"):
        assert "also an input" in run(f"{command} model data.csv --out data.csv")[2]
