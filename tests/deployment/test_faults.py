"""One real run, with separate processes, in which something goes wrong in nearly every round.

Site `a` stops at fixed moments of a round: `before` it computes, `during` its reply (which is
charged, and of which only the first bytes get through), and `after` it. Nothing depends on timing.
"""

import json
import os
import re
import resource
import signal
import socket
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import fedvambn
from deploy.testbed import Testbed, wait_for
from fedvambn import coordinator, site
from fedvambn_shared.privacy.accounting import CLIP_STEPS, epsilon_for

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="limits another process's files")

EPSILON = 60  # so large that the fit takes more rounds than there are faults
MARKER = "PLANTED"
ODD_VALUE = 917.3125
FAULTS = [
    ("kill_coordinator", "before"),
    ("kill_coordinator", "during"),
    ("edit_data_and_kill_site", "before"),
    ("kill_site", "during"),
    ("kill_site", "after"),
    ("kill_superlink", "before"),
    ("kill_superlink", "during"),
    ("kill_superlink", "after"),
    ("cut_line", "during"),
    ("fill_site_disk", "before"),
    ("fill_coordinator_disk", "before"),
    ("kill_proxy", "during"),
    ("raise_error", "raise"),
    ("kill_coordinator", "after"),  # late, so that resuming replays some training
]


class Ordeal:
    def __init__(self, bed, study):
        self.bed, self.gates = bed, bed.folder / "gates"
        self.gates.mkdir()
        schedule = {round: moment for round, (_, moment) in enumerate(FAULTS, 1)}
        (self.gates / "schedule.json").write_text(json.dumps(schedule))
        (self.gates / "marker").write_text(MARKER)
        self.plan = bed.propose(study, epsilon=EPSILON)
        self.sites, self.hubs, self.seen = [], [], {}

    def start_site(self):
        program = (sys.executable, Path(__file__).with_name("gated_site.py"))
        self.sites.append(self.bed.start("site", "run", "--dir", "a", program=program))

    def start_hub(self):
        self.hubs.append(self.bed.start("coordinator", "run", "--dir", "hub"))

    def until(self, condition):
        def met():
            assert self.hubs[-1].popen.poll() is None, self.hubs[-1].log
            return condition()

        wait_for(met, lambda: self.hubs[-1].log + self.sites[-1].log[-3000:])

    def standing(self):
        return coordinator.status(self.bed.hub)["plans"][0]

    def reason(self, label):
        return self.standing()["awaited"].get(label, {}).get("reason", "")

    def run(self):
        self.bed.approve(self.plan, "a", "b")
        (self.gates / "newer").touch()
        self.start_site()
        for label in "bc":
            self.bed.start("site", "run", "--dir", label)
        self.start_hub()
        self.until(lambda: "version" in self.reason("a") and "approved" in self.reason("c"))
        self.seen["status"] = self.bed.start("coordinator", "status", "--dir", "hub").succeed()
        (self.gates / "newer").unlink()
        self.kill_site()
        self.bed.approve(self.plan, "c")

        relay = self.bed.relays["a"]
        for self.round, (fault, moment) in enumerate(FAULTS, 1):
            self.until((self.gates / f"held-{self.round}").exists)
            if moment == "during":
                relay.cut_at = relay.carried["up"] + 200
                self.go()
                self.until(lambda: relay.carried["up"] >= relay.cut_at)
            getattr(self, fault)()
            relay.cut_at = float("inf")
            self.go()
        self.hubs[-1].succeed()
        self.model = fedvambn.load(self.standing()["model"]).fitted

    def go(self):
        (self.gates / f"go-{self.round}").touch()

    def kill_site(self):
        self.sites[-1].kill()
        self.start_site()

    def edit_data_and_kill_site(self):
        data = self.bed.folder / "a.csv"
        data.write_text("".join(data.read_text().splitlines(keepends=True)[:20]))
        self.kill_site()

    def kill_coordinator(self):
        self.hubs[-1].kill()
        self.start_hub()

    def kill_superlink(self, name="SuperLink"):
        def pid():
            return self.standing()["processes"].get(name)

        # The status may still name a server that has been killed since.
        self.until(lambda: pid() and is_child_of(pid(), self.hubs[-1].popen.pid))
        victim = pid()
        os.kill(victim, signal.SIGKILL)
        self.until(lambda: pid() not in (None, victim))

    def kill_proxy(self):
        self.kill_superlink("proxy")

    def cut_line(self):
        self.until(lambda: self.reason("a") == "is not connected")

    def fill_site_disk(self):
        before = limit_files(self.sites[-1], (0, resource.RLIM_INFINITY))
        self.go()
        self.until(lambda: "disk is full" in self.reason("a"))
        self.seen["rows on a full disk"] = (len(site.ledger(self.bed.sites["a"])), self.round)
        limit_files(self.sites[-1], before)

    def fill_coordinator_disk(self):
        limit_files(self.hubs[-1], (0, resource.RLIM_INFINITY))
        self.go()
        self.seen["coordinator on a full disk"] = (self.hubs[-1].wait(), self.hubs[-1].log)
        self.start_hub()

    def raise_error(self):
        self.go()
        self.until(lambda: "fault of its own" in self.hubs[-1].log)


def limit_files(process, limits):
    """With a limit of 0, every write to a file fails, as on a full disk."""
    return resource.prlimit(process.popen.pid, resource.RLIMIT_FSIZE, limits)


def is_child_of(pid, ancestor):
    try:
        while pid not in (ancestor, 0):
            pid = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
    except OSError:
        return False
    return pid == ancestor


@pytest.fixture(scope="module")
def ordeal(caddy, tmp_path_factory, small_trial, site_tables):
    study = small_trial.study
    marked = site_tables["a"].copy()
    marked[study.patient] = MARKER + marked[study.patient].astype(str)
    marked["remark"] = MARKER
    number = next(
        name
        for name, variable in study.variables.items()
        if variable.type in ("real", "positive") and variable.range[1] < ODD_VALUE
    )
    marked[number] = marked[number].astype(float)
    marked.loc[marked[study.patient] == marked[study.patient].iloc[0], number] = ODD_VALUE
    with Testbed(tmp_path_factory.mktemp("faults"), {**site_tables, "a": marked}, cap=100) as bed:
        ordeal = Ordeal(bed, study)
        ordeal.run()
    return ordeal


def test_the_model_is_whole(ordeal, small_trial):
    assert len(ordeal.model.privacy.releases) > len(FAULTS)
    table = fedvambn.Model(ordeal.model).sample(500, seed=0)
    assert table[small_trial.study.patient].nunique() == 500
    sigma = ordeal.model.privacy.releases[0].sigma
    assert abs(ordeal.model.released[0][0] - 600) < 6 * sigma  # fails twice in 10^9 runs


def test_no_round_is_charged_twice(ordeal):
    privacy = ordeal.model.privacy
    for folder in ordeal.bed.sites.values():
        ledger = site.ledger(folder)
        assert list(ledger["round"]) == list(range(1, len(privacy.releases) + 1))
        assert list(ledger["rho"]) == [release.rho for release in privacy.releases]
        assert epsilon_for(ledger["rho"].sum(), privacy.delta) <= privacy.epsilon == EPSILON


def test_the_released_sums_are_those_in_the_ledgers(ordeal):
    replies = []
    for folder in ordeal.bed.sites.values():
        with closing(sqlite3.connect(folder / "ledger.sqlite")) as ledger:
            rows = ledger.execute("SELECT reply FROM releases ORDER BY round")
            replies.append([np.frombuffer(reply, "<i8") for (reply,) in rows])
    rounds = zip(ordeal.model.privacy.releases, ordeal.model.released, *replies, strict=True)
    for release, released, *masked in rounds:
        np.testing.assert_allclose(released, sum(masked) * (release.clip / CLIP_STEPS))


def test_editing_the_data_file_changes_nothing(ordeal, small_trial, site_tables):
    patients = site_tables["a"][small_trial.study.patient].nunique()
    for process in ordeal.sites[1:]:
        assert set(re.findall(r"patients: (\d+)", process.log)) == {str(patients)}


def test_a_version_mismatch_and_a_missing_approval_are_named(ordeal):
    assert re.search(r"Awaited since \d.*: a runs another version", ordeal.seen["status"])
    assert re.search(r"Awaited since \d.*: c has not approved", ordeal.seen["status"])
    assert "runs another version of fedvambn" in ordeal.sites[0].log


def test_a_full_disk_is_named(ordeal):
    rows, round = ordeal.seen["rows on a full disk"]
    assert rows == round - 1
    assert "the disk is full" in ordeal.sites[-1].log
    status, said = ordeal.seen["coordinator on a full disk"]
    assert status == 1
    assert "disk is full" in said.splitlines()[-1]


def test_no_marker_reaches_the_coordinator(ordeal):
    from_the_site = "".join(process.log for process in ordeal.sites)
    assert from_the_site.count("push-messages") > len(FAULTS)
    assert "ValueError while answering" in from_the_site
    files = [path.read_bytes() for path in ordeal.bed.hub.rglob("*") if path.is_file()]
    for seen in [from_the_site.encode(), *(hub.log.encode() for hub in ordeal.hubs), *files]:
        for marker in MARKER.encode(), str(ODD_VALUE).encode():
            assert marker not in seen


def test_nothing_is_left_behind(ordeal):
    assert not any("Traceback" in process.log for process in ordeal.bed.started)
    for folder in ordeal.bed.sites.values():
        assert list((folder / "snapshots").iterdir()) == []
        assert site.status(folder)["plans"][0]["state"] == "finished"
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", ordeal.bed.port))
