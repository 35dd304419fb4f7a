"""The usual mistakes of an operator: each gets its cause and remedy, and loses nothing."""

import subprocess
import sys

import pytest
import tomli_w
from typer.testing import CliRunner

from fedvambn import FedvambnError, coordinator, site
from fedvambn.cli import app


@pytest.fixture
def study(bed, small_trial):
    path = bed.folder / "study.toml"
    path.write_text(tomli_w.dumps(small_trial.study.model_dump(mode="json", exclude_defaults=True)))
    return path


@pytest.fixture
def command(bed, study, monkeypatch):
    """In a folder where site `a` has approved study.plan."""
    monkeypatch.chdir(bed.folder)
    monkeypatch.setenv("FEDVAMBN_SITE", "a")
    monkeypatch.setenv("FEDVAMBN_COORDINATOR", "hub")
    coordinator.propose("hub", study, epsilon=1, out="study.plan")
    site.approve(site.review("a", "study.plan"))
    return lambda line: CliRunner().invoke(app, line.split(), catch_exceptions=False).output


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock")
    return {path: path.read_bytes() for path in files}


SITE = "site init --name a --cohort all --data a.csv"
PROPOSE = "coordinator propose study.toml --epsilon 1"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (f"{SITE} --cap 1 --coordinator hub/coordinator.card", "a site already.*another cohort"),
        (f"{SITE} --cap 1 --coordinator b/site.card --dir x", "a site's card, not a coordinator's"),
        (f"{SITE} --cap 0 --coordinator hub/coordinator.card --dir x", "--cap"),
        ("site status --dir hub", "no site in .*--dir"),
        ("site confirm a/site.card", "cards of the other sites"),
        ("site confirm b/site.card typo.card", "Cannot read typo.card.*`fedvambn site init`"),
        ("site approve study.toml", "not a plan.*`fedvambn coordinator propose`"),
        ("site approve study.plan --yes", "approved already"),
        ("site ledger --out a.csv", "not a ledger, and would be lost"),
        ("site withdraw", "Nothing was withdrawn.*--yes"),
        ("site recover", "--restored if .* --moved if"),
        ("coordinator init --name x --address https://localhost", "a coordinator already"),
        ("coordinator init --name x --address https://localhost/x --dir x", "with a path"),
        ("coordinator status --dir a", "no coordinator in .*--dir"),
        ("coordinator enrol study.plan", "is a plan, not a site's card"),
        (f"{PROPOSE} --out hub/identity.key", "not a plan, and would be lost"),
        (f"{PROPOSE} --out study.toml", "not a plan, and would be lost"),
        ("coordinator publish", "no model yet"),
    ],
)
def test_a_mistake_is_explained_and_changes_no_file(bed, command, line, words):
    before = contents(bed.folder)
    with pytest.raises(FedvambnError, match=words):
        command(line)
    assert contents(bed.folder) == before


def test_proposing_twice_tells_both_sides_of_the_earlier_plan(command):
    first = site.status("a")["plans"][0]["id"][:8]
    assert f"coordinator run {first}" in command(f"{PROPOSE} --out study.plan")
    assert f"site withdraw {first}" in command("site approve study.plan --dry-run")
    command(f"site withdraw {first} --yes")
    assert site.status("a")["committed"] == 0


def test_confirming_after_approval_says_that_it_is_too_late(bed, command):
    assert "full noise" not in command("site confirm b/site.card")
    next((bed.sites["b"] / "confirmed").iterdir()).unlink()
    command("site approve study.plan --yes --dir b")
    assert "still gets the full noise" in command("site confirm a/site.card c/site.card --dir b")


def test_an_export_of_the_ledger_may_replace_an_earlier_one(command):
    for _ in range(2):
        assert "Wrote 0 releases" in command("site ledger --out ledger.csv")


def test_the_modules_load_on_first_use():
    code = (
        "import sys, fedvambn.cli, fedvambn; assert 'pandas' not in sys.modules; "
        "fedvambn.site.init, fedvambn.coordinator.init; assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
