"""An operator's decisions, and what becomes of a ledger that is lost or restored."""

import json
import shutil
import sqlite3
import stat
import time
from contextlib import closing

import httpx
import pytest
from typer.testing import CliRunner

from fedvambn import FedvambnError, coordinator, site
from fedvambn.cli import app
from fedvambn_client.operation.decisions import opened
from fedvambn_client.operation.fleet import Disconnected, connect
from fedvambn_client.operation.folder import SiteFolder
from fedvambn_client.operation.snapshots import Snapshots
from fedvambn_client.privacy.ledger import Entry
from fedvambn_server.operation.journal import DiskJournal
from fedvambn_shared.deployment.cards import Proposal, trust
from fedvambn_shared.privacy.messages import Refused, Request
from fedvambn_shared.statistics import Headcount


@pytest.fixture
def a(bed):
    return bed.sites["a"]


@pytest.fixture
def plan(bed, small_trial):
    return bed.propose(small_trial.study, epsilon=2)


@pytest.fixture
def terms(bed, plan):
    bed.approve(plan, "a")
    return Proposal.read(plan).terms


def charge(folder, terms, round):
    with opened(SiteFolder.open(folder)) as ledger:
        entry = Entry(terms.id, round, "census", "headcount", terms.budget.rho / 10, 1.0, 1, 9.0)
        ledger.charge(entry, b"request", b"reply")


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output


def test_the_page_says_what_is_at_stake_and_a_dry_run_changes_nothing(a, plan, small_trial):
    next((a / "confirmed").iterdir()).unlink()
    page = command("site", "approve", plan, "--dir", a, "--dry-run")
    for words in [*small_trial.study.variables, "NOT CONFIRMED", "full noise", "Epsilon 2,"]:
        assert words in page
    with pytest.raises(FedvambnError, match="Nothing was approved"):
        command("site", "approve", plan, "--dir", a)
    assert site.status(a)["plans"] == []
    assert not (a / "snapshots").exists()


def test_an_altered_plan_file_is_refused(a, plan):
    fields = json.loads(plan.read_text())
    fields["terms"]["budget"]["epsilon"] = 2.5
    plan.write_text(json.dumps(fields))
    with pytest.raises(FedvambnError, match="it was altered"):
        site.review(a, plan)


def test_bad_data_stops_an_approval_before_anything_is_set_aside(a, plan, site_tables):
    with pytest.raises(FedvambnError, match="arm"):
        site.review(a, plan, site_tables["a"].drop(columns="arm"))
    assert site.status(a)["committed"] == 0


def test_withdrawing_frees_only_what_was_not_spent(bed, a, terms, small_trial):
    larger = bed.propose(small_trial.study, epsilon=2.5)
    with pytest.raises(FedvambnError, match="past its cap"):
        site.review(a, larger)
    charge(a, terms, 1)
    site.withdraw(a)
    assert site.status(a)["committed"] == pytest.approx(site.ledger(a)["cohort_epsilon"].item())
    assert list((a / "snapshots").iterdir()) == []
    bed.approve(larger, "a")


def test_secrets_are_for_the_owner_alone(bed, a, terms):
    secrets = [
        *a.glob("*.key"),
        *bed.hub.glob("*.key"),
        a / "ledger.sqlite",
        *a.glob("snapshots/*"),
    ]
    assert len(secrets) == 6
    for path in [a, bed.hub, *secrets]:
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0


def test_a_restored_ledger_ends_the_plan_and_forgets_no_spending(bed, a, terms, small_trial):
    charge(a, terms, 1)
    backup = (a / "ledger.sqlite").read_bytes()
    charge(a, terms, 2)
    bed.approve(bed.propose(small_trial.study, epsilon=1), "a")
    committed = site.status(a)["committed"]
    (a / "ledger.sqlite").write_bytes(backup)
    with pytest.raises(Refused, match="has ended"):
        charge(a, terms, 2)
    assert site.status(a)["committed"] == pytest.approx(committed)


@pytest.mark.parametrize(("restored", "state"), [(True, "restored"), (False, "open")])
def test_a_copied_folder_halts_until_it_is_explained(a, terms, tmp_path, restored, state):
    time.sleep(0.05)  # file times move in ticks
    copy = shutil.copytree(a, tmp_path / "copy")
    with pytest.raises(FedvambnError, match="site recover"):
        charge(copy, terms, 1)
    assert "site recover" in site.status(copy)["problem"]
    command("site", "recover", "--dir", copy, "--restored" if restored else "--moved")
    status = site.status(copy)
    assert (status["problem"], status["plans"][0]["state"]) == (None, state)
    assert status["committed"] == pytest.approx(2)


def test_a_lost_ledger_is_not_replaced_by_an_empty_one(a, terms):
    (a / "ledger.sqlite").unlink()
    with pytest.raises(FedvambnError, match="is missing"):
        site.run(a)


def test_files_of_another_format_are_named(bed, a):
    with closing(sqlite3.connect(a / "ledger.sqlite")) as ledger:
        ledger.execute("PRAGMA user_version = 2")
    with pytest.raises(FedvambnError, match="has format 2"):
        site.status(a)
    card = a / "site.card"
    card.write_text(card.read_text().replace('"format": 1', '"format": 2'))
    with pytest.raises(FedvambnError, match="another format"):
        coordinator.enrol(bed.hub, card)


def test_a_damaged_snapshot_is_not_used(a, terms):
    (snapshot,) = a.glob("snapshots/*")
    snapshot.write_bytes(snapshot.read_bytes()[:-1] + b"\x07")
    with pytest.raises(FedvambnError, match="missing or damaged"):
        Snapshots(a).load(terms)


def test_one_name_or_key_cannot_count_twice(bed, a, tmp_path):
    card = bed.hub / "coordinator.card"
    site.init(tmp_path / "new", name="b", cohort="x", cap=1, data="x.csv", coordinator=card)
    for file_it, folder in (site.confirm, a), (coordinator.enrol, bed.hub):
        with pytest.raises(FedvambnError, match="has the name or a key of"):
            file_it(folder, tmp_path / "new" / "site.card")
    with pytest.raises(FedvambnError, match="keys are never replaced"):
        site.init(a, name="a", cohort="x", cap=1, data="x.csv", coordinator=card)


@pytest.mark.parametrize("name", ["=1+1", "+1+1"])
def test_a_studys_name_stays_text_in_the_export(bed, a, small_trial, tmp_path, name):
    plan = bed.propose(small_trial.study.model_copy(update={"name": name}), epsilon=1)
    command("site", "approve", plan, "--dir", a, "--yes")
    charge(a, Proposal.read(plan).terms, 1)
    command("site", "ledger", "--dir", a, "--out", tmp_path / "ledger.csv")
    assert f",'{name}," in (tmp_path / "ledger.csv").read_text()


def test_a_resumed_run_that_would_ask_something_else_stops(tmp_path):
    request = Request(plan="0" * 32, round=1, stage="a", rho=0.1, clip=1, statistic=Headcount())
    assert DiskJournal(tmp_path).recall(request) is None
    with pytest.raises(FedvambnError, match="Cannot resume"):
        DiskJournal(tmp_path).recall(request.model_copy(update={"clip": 2.0}))


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ({"status_code": 200, "content": iter([bytes(2**20)] * 70)}, "bytes long"),
        ({"status_code": 200, "headers": {"content-encoding": "gzip"}}, "compressed"),
        ({"status_code": 307, "headers": {"location": "https://localhost:1/"}}, "status 307"),
        ({"status_code": 200, "content": iter([b"<html>"])}, "does not answer as"),
    ],
)
def test_a_site_takes_no_odd_answer_from_its_coordinator(a, monkeypatch, answer, words):
    monkeypatch.setattr(
        httpx.HTTPTransport,
        "handle_request",
        lambda *_: httpx.Response(**{"content": iter([])} | answer),
    )
    key = SiteFolder.open(a).node_key
    with (
        pytest.raises(Disconnected, match=words),
        connect("https://localhost", trust(None), key, None),
    ):
        pass


def test_the_mapping_in_the_settings_is_used(a, plan, site_tables):
    renamed = site_tables["a"].rename(columns={"arm": "Gruppe"})
    with (a / "site.toml").open("a") as settings:
        settings.write('\n[mapping.columns]\narm = "Gruppe"\n')
    cohort = site.review(a, plan, renamed).reading.cohort
    assert set(cohort.values[:, cohort.study.position("arm")]) >= {0, 1}
