import json
import sys

import numpy as np
import pytest
from scipy import stats

import fedvambn
from fedvambn.auditing.bounds import bound_by_counts, bound_by_shift, gaussian_epsilon
from fedvambn.auditing.membership import auc
from fedvambn.cli import main
from fedvambn_client.privacy import door
from fedvambn_shared.generation.generator import Generator
from fedvambn_shared.table import to_table


def run(monkeypatch, capsys, *arguments):
    monkeypatch.setattr(sys, "argv", ["fedvambn", "audit", *map(str, arguments)])
    monkeypatch.setattr("signal.signal", lambda *_: None)
    with pytest.raises(SystemExit) as end:
        main()
    return end.value.code, *capsys.readouterr()


def test_the_audit_has_teeth_and_the_claim_stands():
    """Correct code fails about once in 10,000 runs."""
    found = fedvambn.audit(epsilon=1, trials=60, confidence=0.9999)
    assert 0.3 <= found["lower_bound"].max() < 1
    assert not found["refuted"].any()


def test_both_attacks_refute_a_tenth_of_the_noise(monkeypatch, capsys):
    """The bounds come out many standard errors above 1."""
    draw = door.draw_noise
    monkeypatch.setattr(door, "draw_noise", lambda size, sigma: draw(size, sigma / 10))
    code, out, err = run(monkeypatch, capsys, "--epsilon", 1, "--trials", 20, "--json")
    assert code == 1 and "refuted" in err
    assert [row["lower_bound"] > 1 for row in json.loads(out)] == [True, True]


@pytest.mark.parametrize(
    "arguments", [(), ("--model", "m"), ("--epsilon", 1, "--sites", 1), ("--epsilon", 0)]
)
def test_a_mistaken_audit_is_told_what_to_give(monkeypatch, capsys, arguments):
    code, out, err = run(monkeypatch, capsys, *arguments)
    assert (code, out) == (1, "") and err.startswith("Error:")


@pytest.mark.parametrize("shift", [0.05, 0.25, 3])
def test_the_gaussians_epsilon_is_that_of_its_best_threshold(shift):
    thresholds = np.linspace(-5, 15, 200_001)
    ratios = (stats.norm.sf(thresholds - shift) - 1e-5) / stats.norm.sf(thresholds)
    assert gaussian_epsilon(shift, 1e-5) == pytest.approx(np.log(ratios.max()), rel=1e-6)


def test_the_bounds_are_too_high_no_more_often_than_they_say(rng):
    """Randomised response has an epsilon of exactly 1, and no slack for the bound to hide in."""
    truth = np.e / (1 + np.e)
    counted, shifted = [], []
    for _ in range(300):
        present, absent = (1.0 * (rng.random(2000) < p) for p in (truth, 1 - truth))
        counted.append(bound_by_counts(present, absent, 1e-9, 0.05))
        shifted.append(bound_by_shift(rng.normal(5, 1, 50), rng.normal(0, 1, 50), 20, 1e-5, 0.05))
    for bounds, epsilon in (counted, 1), (shifted, gaussian_epsilon(0.25, 1e-5)):
        assert np.mean(np.array(bounds) > epsilon) <= 0.05
        assert np.median(bounds) > 0.7 * epsilon


def test_the_auc_is_a_count_of_pairs_and_its_interval_covers(rng):
    members, others = rng.integers(9, size=(2, 60))
    pairs = np.sign(members[:, None] - others).mean() / 2 + 0.5
    assert auc(members, others, 0.95)["auc"] == pytest.approx(pairs)
    found = [auc(rng.normal(1, 1, 150), rng.normal(0, 1, 80), 0.95) for _ in range(1000)]
    truth = stats.norm.cdf(0.5**0.5)
    assert 0.92 < np.mean([f["low"] < truth < f["high"] for f in found]) < 0.98


@pytest.fixture(scope="module")
def halves():
    """A few members with many variables, where membership shows most."""
    trial = fedvambn.simulate(patients=2150, modules=5, variables=30, visits=2, sites=1, seed=2)
    return trial, to_table(trial.cohort[:150]), to_table(trial.cohort[150:])


def test_membership_shows_without_privacy_and_not_with_it(halves, tmp_path, monkeypatch, capsys):
    """The ceiling is several standard errors above what the attacks reach at epsilon 1."""
    trial, members, others = halves
    naked = fedvambn.fit(trial.study, members, no_privacy=True, notify=print)
    assert fedvambn.audit_membership(naked, members, others)["low"].max() > 0.6

    fedvambn.fit(trial.study, members, epsilon=1, out=tmp_path / "model", notify=print)
    members.to_csv(tmp_path / "members", index=False)
    others.to_csv(tmp_path / "others", index=False)
    capsys.readouterr()
    files = [
        part for name in ("model", "members", "others") for part in (f"--{name}", tmp_path / name)
    ]
    code, out, err = run(monkeypatch, capsys, *files, "--json")
    assert code == 0 and "patient data" in err
    assert all(row["low"] < row["ceiling"] < 0.57 for row in json.loads(out))

    monkeypatch.setattr(Generator, "draw", lambda *_, **__: [trial.cohort[:150]])
    copying = fedvambn.audit_membership(naked, members, others).set_index("attack")
    assert copying.loc["nearest patient", "auc"] > 0.99
