import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import tomli_w

import fedvambn
from fedvambn import cli, fitting
from fedvambn_shared.table import write_csv


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A small trial's study file and data, and a model of it."""
    folder = tmp_path_factory.mktemp("trial")
    trial = fedvambn.simulate(300, modules=3, variables=6, visits=2, sites=2)
    fields = trial.study.model_dump(exclude_defaults=True) | {"name": "[bold]trial[/red]"}
    (folder / "study.toml").write_text(tomli_w.dumps(fields))
    write_csv(trial.study, [trial.table()], folder / "data.csv")
    fedvambn.fit(fields, trial.table(), epsilon=2, split_by="site", out=folder / "model.vambn")
    return folder


@pytest.fixture
def run(folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)
    monkeypatch.setattr(cli.signal, "signal", lambda *_: None)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["fedvambn", *line.split()])
        with pytest.raises(SystemExit) as stopped:
            cli.main()
        return stopped.value.code, *capsys.readouterr()

    return run


def test_inspect_shows_a_budget_that_its_stages_keep(run):
    code, out, _ = run("inspect model.vambn --json")
    facts = json.loads(out)
    assert (code, facts["epsilon"], facts["delta"]) == (0, 2, 1e-5)
    assert facts["sites"] == ["site1", "site2"]
    assert 0.9 * facts["rho"] < sum(s["rho"] for s in facts["stages"]) <= facts["rho"] * (1 + 1e-9)
    assert facts == fedvambn.load("model.vambn").inspect()
    out = run("inspect model.vambn")[1]
    assert "[bold]trial[/red]" in out
    assert "epsilon 2" in out


def test_sample_repeats_with_a_seed_and_equals_its_python_twin(run):
    for name, seed in (("a", "--seed 1"), ("b", "--seed 1"), ("c", ""), ("d", "")):
        assert run(f"sample model.vambn -n 50 {seed} --out {name}.csv")[0] == 0
    a, b, c, d = (Path(f"{name}.csv").read_text() for name in "abcd")
    assert a == b
    assert len({a, c, d}) == 3
    model = fedvambn.load("model.vambn")
    table = model.sample(50, seed=1)
    assert table["patient"].unique().tolist() == list(range(1, 51))
    write_csv(model.study, [table], Path("twin.csv"))
    assert Path("twin.csv").read_text() == a


def test_each_file_is_a_site_and_a_model_without_privacy_says_so(run):
    for label, rows in pd.read_csv("data.csv", dtype=str).groupby("site"):
        rows.to_csv(f"{label}.csv", index=False)
    rows[:0].to_csv("new.csv", index=False)
    code, out, _ = run(
        "fit study.toml site1.csv site2.csv new.csv --no-privacy --out o.vambn --json"
    )
    facts = json.loads(out)
    assert (code, facts["epsilon"], facts["patients"]) == (0, None, 300)
    assert facts["sites"] == ["site1", "site2", "new"]
    for line in ("inspect o.vambn", "sample o.vambn -n 5 --out o.csv"):
        assert "NO PRIVACY" in run(line)[1]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("fit study.toml data.csv --out m", "There is no default"),
        ("fit study.toml data.csv --epsilon 1 --no-privacy --out m", "either"),
        ("fit study.toml data.csv --epsilon 0 --out m", "psilon"),
        ("fit study.toml data.csv --epsilon nan --out m", "psilon"),
        ("fit study.toml data.csv --epsilon 1 --delta 1 --out m", "elta"),
        ("fit study.toml data.csv --epsilon 1 --out nowhere/m", "Cannot write nowhere/m"),
        ("fit study.toml data.csv --epsilon 1 --out .", "folder"),
        ("fit study.toml data.csv --epsilon 1 --out data.csv", "also an input"),
        ("fit study.toml data.csv data.csv --epsilon 1 --out m", "share 300 patients"),
        ("fit study.toml data.csv --epsilon 1 --split-by sites --out m", "Did you mean 'site'"),
        ("fit study.toml data.csv --epsilon 1 --missing amr=9 --out m", "Did you mean 'arm'"),
        ("fit study.toml absent.csv --epsilon 1 --out m", "Cannot read absent.csv"),
        ("fit data.csv study.toml --epsilon 1 --out m", "not a study file"),
        ("check study.toml data.csv --out data.csv", "also an input"),
        ("check study.toml data.csv --encoding latin-99", "--encoding"),
        ("sample model.vambn -n 0 --out m", "Cannot draw 0"),
        ("sample model.vambn -n 5 --seed -1 --out m", "no seed"),
        ("sample model.vambn -n 5 --out model.vambn", "also an input"),
        ("inspect data.csv", "data.csv"),
        ("inspect absent.vambn", "absent.vambn"),
    ],
)
def test_a_mistake_is_explained_before_anything_is_spent(run, folder, monkeypatch, line, words):
    monkeypatch.setattr(fitting, "fit_locally", lambda *_: pytest.fail("the fit began"))
    before = {path: path.read_bytes() for path in folder.iterdir()}
    code, out, error = run(line)
    assert (code, out) == (1, "")
    assert words in error
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_check_counts_cleans_and_says_that_it_shows_patient_data(run):
    table = pd.read_csv("data.csv", dtype=str)
    table["patient"] = "00" + table["patient"]
    table.to_csv("semicolons.csv", sep=";", index=False)
    code, out, error = run("check study.toml semicolons.csv --json --out clean.csv")
    summary = json.loads(out)
    assert (code, summary["patients"]) == (0, 300)
    assert summary["visits"] == table["visit"].value_counts().to_dict()
    arms = next(v["levels"] for v in summary["variables"] if v["name"] == "arm")
    assert arms == table.groupby("patient")["arm"].first().value_counts().to_dict()
    assert "patient data" in error
    pd.testing.assert_frame_equal(pd.read_csv("clean.csv", dtype=str), table.drop(columns="site"))
    assert fedvambn.check("study.toml", table).variables().loc["arm", "observed"] == 300


def test_check_reports_problems_as_json(run):
    pd.read_csv("data.csv").drop(columns="arm").to_csv("short.csv", index=False)
    code, out, _ = run("check study.toml short.csv --json")
    assert code == 1
    assert "no column 'arm'" in json.loads(out)["problems"][0]


@pytest.mark.parametrize(
    "line",
    [
        "--help",
        "check study.toml data.csv",
        "sample model.vambn -n 10 --out few.csv",
        "impute model.vambn data.csv --out filled.csv",
    ],
)
def test_light_commands_load_neither_torch_nor_flower(folder, line):
    command = [sys.executable, "-X", "importtime", "-m", "fedvambn", *line.split()]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    loaded = {row.rpartition("|")[2].strip() for row in done.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"torch", "flwr"}


def test_the_demo_ends_with_real_beside_virtual_and_leaves_usable_files(run, tmp_path):
    code, out, _ = run(f"demo --out {tmp_path}")
    assert code == 0
    assert "simulated" in out
    ages = next(row for row in out.splitlines() if "Age, mean" in row).split()[-2:]
    # This mean strays by about a tenth of a year: correct code fails under once in a million.
    assert abs(float(ages[0]) - float(ages[1])) < 3
    assert fedvambn.check(tmp_path / "study.toml", tmp_path / "data.csv").patients == 3000
    assert "will not replace" in run(f"demo --out {tmp_path}")[2]
