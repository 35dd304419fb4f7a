"""What was stored with any release must open, whole. Never change those files: migrate them."""

import json
import tarfile
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
from stored import folder_facts, model_facts

import fedvambn
from fedvambn import FedvambnError, coordinator, site
from fedvambn_shared.deployment.cards import CoordinatorCard, Proposal
from fedvambn_shared.deployment.seal import Seal, sha256_of

RELEASES = sorted(Path(__file__).parent.glob("[0-9]*"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request):
    return request.param


@pytest.fixture
def facts(release):
    return json.loads((release / "facts.json").read_text())


@pytest.fixture
def folders(release, tmp_path):
    with tarfile.open(release / "folders.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    site.recover(tmp_path / "site1", restored=False)
    return tmp_path / "site1", tmp_path / "hub"


def assert_holds(found, kept):
    """A later release may add keys, and may round otherwise."""
    if isinstance(kept, dict):
        for key, value in kept.items():
            assert_holds(found[key], value)
    elif isinstance(kept, list):
        for pair in zip(found, kept, strict=True):
            assert_holds(*pair)
    else:
        assert found == pytest.approx(kept)


def test_a_numbered_release_keeps_its_files():
    assert ".dev" in (own := version("fedvambn")) or own in [path.name for path in RELEASES]


@pytest.mark.parametrize("name", ["visits", "time", "cells"])
def test_a_model_means_what_it_meant(release, facts, name):
    """The bounds on draws are six standard errors: other draws fail under once in 10,000 times."""
    found, kept = model_facts(release / f"{name}.vambn"), facts[name]
    for key in "record", "released":
        assert_holds(found[key], kept[key])
    assert found["effects"] == pytest.approx(kept["effects"], rel=0.02)
    for code, values in kept["codes"].items():
        assert found["codes"][code] == pytest.approx(values, abs=0.02)
    for column, spread in kept["spreads"].items():
        assert found["means"][column] == pytest.approx(kept["means"][column], abs=0.06 * spread)
    assert found["with the next"] == pytest.approx(kept["with the next"], abs=0.06)


@pytest.mark.parametrize("name", ["visits", "time", "cells"])
def test_a_model_survives_being_saved_again(release, tmp_path, name):
    old = fedvambn.load(release / f"{name}.vambn")
    old.save(tmp_path / "again.vambn")
    new = fedvambn.load(tmp_path / "again.vambn")
    assert new.sample(50, seed=1).equals(old.sample(50, seed=1))
    for key, array in old.fitted.readings.items():
        np.testing.assert_array_equal(new.fitted.readings[key], array)


def test_ledger_snapshot_and_run_state_are_whole(folders, facts):
    assert_holds(folder_facts(*folders), facts["folders"])


def test_what_was_spent_still_counts_against_the_cap(release, folders):
    site_folder, hub = folders
    study, data = fedvambn.load(release / "visits.vambn").study, release / "visits.csv"
    left = site.status(site_folder)["left"]
    with pytest.raises(FedvambnError, match="past its cap"):
        site.review(site_folder, coordinator.propose(hub, study, epsilon=left + 0.1).proposal, data)
    plan = coordinator.propose(hub, study, epsilon=left - 0.1).proposal
    site.approve(site.review(site_folder, plan, data))
    states = [each["state"] for each in site.status(site_folder)["plans"]]
    assert states == ["finished", "withdrawn", "open", "open"]


def test_signatures_stay_valid(folders):
    hub = folders[1]
    identity = CoordinatorCard.read(hub / "coordinator.card").identity
    plans = [Proposal.read(path) for path in hub.glob("plans/*/proposal.plan")]
    assert [plan.is_from(identity) for plan in plans] == [True] * 3
    model = hub / "catalogue" / "trial" / "model.vambn"
    seal = Seal.read(model.with_name("model.vambn.sig"))
    assert (seal.is_genuine(), seal.signer, seal.sha256) == (True, identity, sha256_of(model))
