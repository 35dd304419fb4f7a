"""Inputs on which other private synthesizers have leaked or broken."""

import zipfile
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from privacy_checks import BUDGET, ask, check_neighbours, sums_before_noise, zeros

import fedvambn
from fedvambn.federation import federate
from fedvambn_client.privacy import door
from fedvambn_client.reading import read_cohort
from fedvambn_server.protocol.exchange import Exchange
from fedvambn_server.protocol.fitting import fit_model
from fedvambn_shared.privacy.accounting import CLIP_STEPS, epsilon_for
from fedvambn_shared.privacy.messages import MAX_ENTRIES, Action, Refusal
from fedvambn_shared.statistics.lookups import Lookups, Matrix

LEVELS = list("abcde")


def study(**age):
    variables = {"age": {"type": "real", **age}, "kind": {"type": "categorical", "levels": LEVELS}}
    modules = {"start": {"role": "baseline", "variables": variables}}
    return {"name": "s", "patient": "id", "modules": modules}


STUDY = fedvambn.Study.model_validate(study(range=[18, 90], decimals=2))


def table(n, levels=LEVELS):
    rng = np.random.default_rng(n)
    ages = rng.uniform(20, 80, n).round(1)
    return pd.DataFrame({"id": range(n), "age": ages, "kind": rng.choice(levels, n)})


def tapped_fit(monkeypatch, **tables):
    """The model, every sum's request and replies, and each site's ledger entries."""
    traffic, ask_all = [], Exchange.ask_all

    def tap(self, action, body, *rest):
        replies = ask_all(self, action, body, *rest)
        if action == Action.SUM:
            traffic.append((body, replies))
        return replies

    cohorts = {label: read_cohort(STUDY, rows) for label, rows in tables.items()}
    with monkeypatch.context() as patch, federate(STUDY, cohorts, BUDGET) as federation:
        patch.setattr(Exchange, "ask_all", tap)
        model = fit_model(federation.exchange, federation.plan, lambda *_: None)
        entries = {k: [e for _, e in ledger.entries()] for k, ledger in federation.ledgers.items()}
    return model, traffic, entries


def test_a_number_without_a_range_is_refused_before_a_row_is_read(tmp_path):
    with pytest.raises(fedvambn.FedvambnError, match=r"variables\.age: it has no range") as error:
        fedvambn.fit(study(), tmp_path / "absent.csv", epsilon=1)
    assert "absent.csv" not in str(error.value)


def test_an_extreme_value_is_told_to_the_site_and_appears_nowhere_else(tmp_path, caplog, capfd):
    rows, notes = table(200), []
    rows.loc[7, "age"] = 117.31
    model = fedvambn.fit(STUDY, rows, epsilon=1000, out=tmp_path / "model", notify=notes.append)
    assert any("117.31" in note and "clipped" in note for note in notes)
    # The snapshot is all that the door reads, and it is that of a patient aged 90.
    assert np.array_equal(
        read_cohort(STUDY, rows).values, read_cohort(STUDY, rows.replace(117.31, 90)).values
    )
    with zipfile.ZipFile(tmp_path / "model") as archive:
        written = b"".join(map(archive.read, archive.namelist()))
    for spelling in b"117.31,", b"117.31\n", np.float64(117.31).tobytes():
        assert spelling not in written
    assert "117.31" not in caplog.text + "".join(capfd.readouterr())
    assert model.sample(5000)["age"].max() <= 90


def test_replies_have_one_shape_and_one_entry_each_and_compose_to_the_epsilon(monkeypatch):
    """Whether a site has 199 patients, 200, three of five levels, or none."""
    sites = {"a": table(199), "b": table(200), "c": table(90, LEVELS[:3]), "d": table(0)}
    model, traffic, entries = tapped_fit(monkeypatch, **sites)
    for label, own in entries.items():
        assert [len(replies[label]) for _, replies in traffic] == [8 * e.size for e in own]
        assert own == entries["a"]
        assert [e.rho for e in own] == [release.rho for release in model.privacy.releases]
        assert 0.9 < epsilon_for(sum(e.rho for e in own), 1e-5) <= model.privacy.epsilon == 1


def test_nothing_follows_the_true_count(monkeypatch):
    """Given the same noisy sums, the coordinator asks and publishes the same of 199 as of 200."""
    monkeypatch.setattr("secrets.token_hex", lambda size: "1" * 2 * size)
    model, traffic, entries = tapped_fit(monkeypatch, a=table(199))
    sums = iter(np.frombuffer(replies["a"], "<i8") for _, replies in traffic)
    true_sum, latest = door.clipped_sum, []

    def watched(*arguments):
        latest[:] = [true_sum(*arguments)]
        return latest[0].copy()

    monkeypatch.setattr(door, "clipped_sum", watched)
    monkeypatch.setattr(door, "draw_noise", lambda size, sigma: next(sums) - latest[0])
    other, again, other_entries = tapped_fit(monkeypatch, a=table(200))
    assert (again, other_entries) == (traffic, entries)
    assert (other.privacy, other.patients) == (model.privacy, model.patients)
    assert fedvambn.Model(other).sample(50, seed=1).equals(fedvambn.Model(model).sample(50, seed=1))


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e308])
def test_a_patient_who_is_not_finite_stays_within_the_clip(one_of_each, trial, value):
    patient = trial.cohort[:1]
    patient = replace(patient, values=np.full_like(patient.values, value))
    assert None not in check_neighbours(one_of_each, trial.cohort[:30], patient)


@pytest.mark.parametrize("count", [-5000, 0, 5000])
def test_sites_with_only_a_header_give_a_finite_model(tmp_path, monkeypatch, count):
    """Whatever the noisy count comes to."""
    draw, first = door.draw_noise, iter([np.array([count * CLIP_STEPS]), np.array([0])])
    monkeypatch.setattr(door, "draw_noise", lambda size, sigma: next(first, draw(size, sigma)))
    for name in "ab":
        (tmp_path / f"{name}.csv").write_text("id,age,kind\n")
    fedvambn.fit(STUDY, sorted(tmp_path.iterdir()), epsilon=1, out=tmp_path / "model", notify=print)
    model = fedvambn.load(tmp_path / "model")
    assert model.fitted.released[0] == [count]
    ages = model.sample(100)["age"]
    assert len(ages) == 100 and ages.dropna().between(18, 90).all()


def test_the_noise_differs_between_runs_and_between_sites(monkeypatch):
    """Two draws agree by chance about once in 10^7, and three may."""
    draw, drawn = door.draw_noise, []
    monkeypatch.setattr(door, "draw_noise", lambda *how: drawn.append(draw(*how)) or drawn[-1])
    first, second = (tapped_fit(monkeypatch, a=table(50), b=table(50))[0] for _ in range(2))
    starts = [int(noise[0]) for noise in drawn]
    assert len(starts) == 2 * (len(first.released) + len(second.released))
    assert len(set(starts)) >= len(starts) - 3


def test_too_much_work_is_refused_whoever_is_there(trial):
    """The reply would be a single number."""
    many, request = np.zeros(500_000, np.int32), zeros(1, 0.001)
    heavy = request.statistic.model_copy(
        update={
            "lookups": Lookups(fields=many, starts=many, tables=np.ones(600)),
            "mix": Matrix(width=len(many), pointers=many[:2], columns=many[:0], values=many[:0]),
        }
    )
    requests = [request.model_copy(update={"statistic": heavy}), zeros(MAX_ENTRIES + 1, 0.001)]
    for patients in 0, 600:
        for reply in sums_before_noise(requests, trial.cohort[:patients]):
            assert Refusal.TOO_LARGE in reply


def test_a_plan_cannot_fill_a_sites_disk(nobody, monkeypatch):
    monkeypatch.setattr("fedvambn_client.privacy.ledger.MAX_PLAN_ENTRIES", 250)
    with federate(nobody.study, {"a": nobody}, BUDGET) as federation:
        replies = [ask(federation, zeros(100, 0.001), round) for round in (1, 2, 3)]
    assert len(replies[1]["a"]) == 800 and Refusal.TOO_LARGE in replies[2]
