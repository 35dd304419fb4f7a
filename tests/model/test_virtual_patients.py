"""What virtual patients must be like. Data, noise and samples come from seeds; only the HI-VAEs'
own draws at the sites do not, and every limit here is over five times the spread that they cause.
"""

import json
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fedvambn
from fedvambn_server.learning import learn
from fedvambn_shared.cohort import Cohort
from fedvambn_shared.fidelity import errors
from fedvambn_shared.simulation import simulate
from fedvambn_shared.study import parse_study

VISITS = ["V0", "V1", "V2"]
SCORE = {"type": "count", "range": [0, 30]}
TEST = {"type": "positive", "range": [0.1, 100], "decimals": 1}
YES_NO = {"type": "categorical", "levels": ["no", "yes"]}
STUDY = {
    "name": "clinic",
    "patient": "id",
    "visit": "visit",
    "visits": VISITS,
    "modules": {
        "person": {
            "role": "baseline",
            "variables": {
                "sex": {"type": "categorical", "levels": ["f", "m"]},
                "psa": TEST,
                "never": TEST,
                "one_site": TEST,
            },
        },
        "exam": {"role": "outcome", "visits": VISITS, "variables": {"score": SCORE, "scan": TEST}},
        "end": {"role": "endpoint", "variables": {"died": YES_NO, "at_home": YES_NO}},
    },
}


@pytest.fixture(scope="module")
def real():
    n, rng = 4000, np.random.default_rng(0)
    health, man = rng.normal(size=n), rng.random(n) < 0.5
    died = health + rng.normal(size=n) > 1

    def test_result(taken):
        return np.where(taken, np.exp(rng.normal(1, 0.5, n)).round(1), np.nan)

    once = {
        "id": np.arange(n),
        "site": np.arange(n) % 3,
        "sex": np.where(man, "m", "f"),
        "psa": test_result(man),
        "never": test_result(False),
        "one_site": test_result(np.arange(n) % 3 > 0),
        "died": np.where(died, "yes", "no"),
        "at_home": np.where(died, None, rng.choice(["no", "yes"], n)),
    }
    rows, present = [], np.ones(n, bool)
    for visit in VISITS:
        score = (15 + 5 * health + rng.normal(0, 2, n)).round().clip(0, 30)
        seen = {"score": np.where(rng.random(n) < 0.1, np.nan, score)}
        seen["scan"] = test_result(visit != "V1")
        rows.append(pd.DataFrame(once | seen | {"visit": visit})[present])
        present = present & (rng.random(n) > 1 / (1 + np.exp((22 - score) / 3)))
    return pd.concat(rows)


@pytest.fixture(scope="module")
def model_file(real, tmp_path_factory):
    """Through real sites, whose noise at this epsilon is far below the limits."""
    path = tmp_path_factory.mktemp("model") / "clinic.vambn"
    fedvambn.fit(STUDY, real, epsilon=50, split_by="site", out=path)
    return path


@pytest.fixture(scope="module")
def virtual(model_file):
    return fedvambn.load(model_file).sample(10_000, seed=1)


def test_what_was_never_measured_is_there_and_nearly_empty(virtual):
    assert virtual["never"].notna().mean() < 0.01
    assert virtual.loc[virtual["visit"] == "V1", "scan"].notna().mean() < 0.01
    assert virtual.loc[virtual["visit"] == "V2", "scan"].notna().mean() > 0.95
    assert virtual["one_site"].isna().mean() == pytest.approx(1 / 3, abs=0.04)


def test_a_test_that_women_never_have_is_blank_for_them(virtual):
    taken = virtual["psa"].notna().groupby(virtual["sex"]).mean()
    assert taken["f"] < 0.06 and taken["m"] > 0.94


def test_a_field_is_blank_because_the_patient_died(virtual):
    blank = virtual["at_home"].isna().groupby(virtual["died"]).mean()
    assert blank["yes"] > 0.9 and blank["no"] < 0.04


def test_dropout_rises_with_the_last_score(real, virtual):
    def dropout(table):
        first = table[table["visit"] == "V0"].set_index("id")["score"].astype(float)
        gone = table.groupby("id").size() == 1
        return gone.groupby(pd.cut(first, [-1, 12, 18, 30])).mean().to_numpy()

    assert dropout(real)[2] > dropout(real)[0] + 0.4
    np.testing.assert_allclose(dropout(virtual), dropout(real), atol=0.06)


def test_rows_are_in_order_and_none_follows_dropout(virtual):
    position = virtual["visit"].astype(str).map(VISITS.index)
    assert virtual["id"].is_monotonic_increasing and virtual["id"].nunique() == 10_000
    # No real patient came back after a missed visit, so next to no virtual one does.
    assert (position != virtual.groupby("id").cumcount()).mean() < 0.002
    assert (position.groupby(virtual["id"]).diff().dropna() > 0).all()
    once = virtual.groupby("id")[["sex", "psa", "died", "at_home"]].nunique(dropna=False)
    assert (once == 1).all().all()


def test_a_seed_gives_equal_files_in_two_processes_with_whole_scores(model_file, tmp_path):
    def sample(name, *seed):
        command = ["-m", "fedvambn", "sample", model_file, "-n", "500", "--out", tmp_path / name]
        subprocess.run([sys.executable, *command, *seed], check=True, capture_output=True)
        return (tmp_path / name).read_text()

    model = fedvambn.load(model_file)
    model.sample_to_file(tmp_path / "here.csv", 500, seed=7)
    assert sample("there.csv", "--seed", "7") == (tmp_path / "here.csv").read_text()
    assert not model.sample(500).equals(model.sample(500))
    scores = pd.read_csv(tmp_path / "there.csv", dtype=str, keep_default_na=False)["score"]
    assert "" in set(scores) and set(scores) <= {"", *map(str, range(31))}


def test_a_model_that_is_cut_off_or_from_a_later_format_is_refused(model_file, tmp_path):
    cut, later = tmp_path / "cut.vambn", tmp_path / "later.vambn"
    cut.write_bytes(model_file.read_bytes()[:5000])
    with zipfile.ZipFile(later, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("model.json", json.dumps({"format": 99}))
    with pytest.raises(fedvambn.FedvambnError, match="cut off"):
        fedvambn.load(cut)
    with pytest.raises(fedvambn.FedvambnError, match=r"format 99.*Upgrade"):
        fedvambn.load(later)


def test_errors_fall_or_level_off_as_epsilon_grows(imitate):
    cohort = simulate(1500, 4, 12, 2, seed=1).cohort
    found = pd.DataFrame(errors(cohort, imitate(cohort, e)) for e in (0.5, 2, 8, 100, None))
    found = found[["marginal", "correlation", "pairs"]]
    assert (found.iloc[1:].to_numpy() < 1.3 * found.iloc[:-1].to_numpy()).all()
    assert (found.iloc[-1] < 0.55 * found.iloc[0]).all()


def test_the_user_hears_that_noise_will_dominate_before_anything_is_spent():
    trial = simulate(176, 8, 80, 0, seed=2)

    def stop_at_the_first_round(stage, done):
        assert stage == "reading"

    def hear(note):
        if note.startswith("Noise will dominate"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fedvambn.fit(
            trial.study, trial.table(), epsilon=1, progress=stop_at_the_first_round, notify=hear
        )


def test_every_private_fit_runs_five_stages_and_spends_the_whole_budget(seeded_sites):
    cohort = simulate(300, 4, 10, 2, seed=4).cohort
    sites = seeded_sites(cohort, 1)
    learned = learn(cohort.study, sites, 0, lambda stage, done: None)
    stages = dict.fromkeys(stage for stage, _ in sites.asked)
    assert list(stages) == ["census", "marginals", "moments", "hivae", "network"]
    assert sum(share for _, share in sites.asked) == pytest.approx(1)
    assert set(learned.generator.decoders) == set(cohort.study.modules) - {"treatment"}


def test_the_graph_keeps_to_the_study_file(real):
    edges = {"require": [["person", "end"]], "forbid": [["exam", "end"]]}
    model = fedvambn.fit(STUDY | {"edges": edges}, real[real["id"] < 800], no_privacy=True)
    found = {tuple(edge) for edge in model.inspect()["edges"]}
    assert {("person", "end"), ("exam@V0", "exam@V1")} <= found
    assert not {("exam@V0", "end"), ("exam@V2", "end"), ("exam@V1", "exam@V0")} & found


VARIABLES = [
    {"type": "real", "range": [-1, 1], "decimals": 0},
    {"type": "real", "range": [-1e6, -3], "decimals": 3},
    {"type": "positive", "range": [0, 1e9], "decimals": 2},
    {"type": "count", "range": [0, 1]},
    {"type": "count", "range": [5, 400]},
    {"type": "ordinal", "levels": list("abc")},
    {"type": "categorical", "levels": list("abcdefg")},
    YES_NO,
]


@st.composite
def odd_cohorts(draw):
    visits = [f"V{v}" for v in range(draw(st.sampled_from([0, 1, 3])))]
    modules = {}
    for m in range(draw(st.integers(1, 3))):
        role = draw(st.sampled_from(["baseline", "treatment", "outcome", "endpoint"]))
        kinds = draw(st.lists(st.sampled_from(VARIABLES), min_size=1, max_size=2))
        module = {"role": role, "variables": {f"x{m}{v}": kind for v, kind in enumerate(kinds)}}
        module |= {"randomised": draw(st.booleans())} if role == "treatment" else {}
        modules[f"m{m}"] = module | ({"visits": visits} if visits and draw(st.booleans()) else {})
    fields = {"name": "odd", "patient": "id", "modules": modules}
    study = parse_study(fields | ({"visit": "visit", "visits": visits} if visits else {}))
    groups = [column for column in study.columns[1:] if column.variable.levels]
    if groups:
        effect = {"outcome": study.columns[0].label, "group": groups[0].label}
        effect["contrast"] = groups[0].variable.levels[:2]
        study = parse_study(study.model_dump(exclude_defaults=True) | {"effects": [effect]})
    n, rng = draw(st.sampled_from([0, 1, 40, 600])), np.random.default_rng(draw(st.integers(0, 99)))
    attended = rng.random((n, len(visits))) < draw(st.sampled_from([0.05, 0.7, 1]))
    attended[:, :1] |= ~attended.any(1, keepdims=True)
    values = np.full((n, len(study.columns)), np.nan)
    for values_of, column in zip(values.T, study.columns, strict=True):
        low, high = column.variable.steps
        seen = rng.random(n) < draw(st.sampled_from([0, 0.5, 1, 1]))
        seen &= attended[:, visits.index(column.visit)] if column.visit else True
        ticks = rng.integers(low, draw(st.sampled_from([low, high])), n, endpoint=True)
        values_of[seen] = ticks[seen] / 10**column.variable.decimals
    return Cohort(study, values, attended)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(cohort=odd_cohorts(), epsilon=st.sampled_from([0.05, 1, 500, None]))
def test_any_study_and_patients_give_valid_virtual_patients(imitate, cohort, epsilon):
    virtual = imitate(cohort, epsilon, n=300)
    study = cohort.study
    assert len(virtual) == 300 and (not study.visits or virtual.attended.any(1).all())
    for values, column in zip(virtual.values.T, study.columns, strict=True):
        seen, (low, high) = ~np.isnan(values), column.variable.steps
        ticks = values[seen] * 10**column.variable.decimals
        assert np.allclose(ticks, ticks.round(), rtol=1e-14, atol=1e-6)
        assert ((low <= ticks.round()) & (ticks.round() <= high)).all()
        if column.visit:
            assert virtual.attended[seen, study.visits.index(column.visit)].all()
