"""Runs the manual's examples. They share one file, so that one worker makes the demo once."""

import logging
import os
import shutil
import signal
import threading
from contextlib import ExitStack

import pandas as pd
import pytest
from following import Reader
from manual import PAGES, examples

from deploy.testbed import Processes
from fedvambn import coordinator, site
from fedvambn_server.operation.processes import free_port

GUIDES = [f"docs/{whose}-guide.md" for whose in ("coordinator", "site", "researcher")]
ALONE = [
    page
    for page in PAGES
    if page not in ("README.md", *GUIDES) and any(example.runs for example in examples(page))
]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """The folder that following the README leaves."""
    reader = Reader("README.md", tmp_path_factory.mktemp("readme"))
    reader.follow()
    return reader.folder / "trial"


def test_the_readme_ends_with_a_report(demo):
    assert "<svg" in (demo / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("page", ALONE)
def test_a_page_runs_as_it_stands(page, demo, tmp_path):
    """Chance fails the tutorial's bounds, or refutes the audit's claim, in under 1 run in 1,000."""
    Reader(page, tmp_path, None if page == "docs/tutorial.md" else demo).follow()


@pytest.fixture
def deadline():
    """A coordinator would wait for ever for a site that a wrong example has stopped."""
    before = signal.signal(signal.SIGALRM, lambda *_: pytest.fail("the run waits for a site"))
    signal.alarm(300)
    yield
    signal.alarm(0)
    signal.signal(signal.SIGALRM, before)


@pytest.mark.usefixtures("deadline")
def test_the_three_guides_lead_from_nothing_to_virtual_patients(demo, tmp_path, monkeypatch):
    if not shutil.which(os.environ.get("FEDVAMBN_CADDY") or "caddy"):
        pytest.skip("needs Caddy on PATH, or in FEDVAMBN_CADDY")
    for name in "fedvambn_client", "fedvambn_server":  # the commands add a handler to each
        monkeypatch.setattr(logging.getLogger(name), "handlers", [])
    hub, north, researcher = (
        Reader(page, tmp_path / name, demo)
        for page, name in zip(GUIDES, ("hub", "north", "researcher"), strict=True)
    )
    for name, table in pd.read_csv(demo / "data.csv", dtype=str).groupby("site"):
        (tmp_path / name).mkdir(exist_ok=True)
        table.to_csv(tmp_path / name / "data.csv", index=False)
    home, others = hub.folder / "coordinator", [tmp_path / n / "site" for n in ("south", "west")]

    with ExitStack() as stack:

        def leave_running(reader, command):
            words = reader.follow(before=command)
            return stack.enter_context(Processes(reader.folder)).start(*words[1:])

        hub.addresses["hub.example.org:8443"] = f"localhost:{free_port()}"
        hub.follow(through="coordinator init")
        settings = home / "coordinator.toml"
        settings.write_text(settings.read_text().replace(":8444", f":{free_port()}"))
        card = shutil.copy(home / "coordinator.card", north.folder)

        north.follow(through="north.card")
        cards = [shutil.copy(north.folder / "north.card", hub.folder)]
        for folder in others:
            name, data = folder.parent.name, folder.parent / "data.csv"
            site.init(folder, name=name, cohort="PD", cap=4, data=data, coordinator=card)
            for reader in hub, north:
                cards.append(shutil.copy(folder / "site.card", reader.folder / f"{name}.card"))
        for folder in others:
            site.confirm(folder, *cards)
            stop = threading.Event()
            thread = threading.Thread(target=site.run, args=[folder, stop])
            thread.start()
            stack.callback(thread.join)
            stack.callback(stop.set)
        leave_running(north, "site run")

        hub.follow(through="--rehearse")
        plan = shutil.copy(hub.folder / "study.plan", north.folder)
        for folder in others:
            site.approve(site.review(folder, plan))
        north.follow()
        leave_running(hub, "coordinator serve").await_log("The catalogue is at")
        hub.follow()

        (link,) = coordinator.status(home)["published"]
        researcher.addresses["https://models.example.org/pd-2027/model.vambn#sha256=..."] = link
        monkeypatch.setenv("FEDVAMBN_CA", str(home / "ca.pem"))
        monkeypatch.setenv("FEDVAMBN_CACHE", str(tmp_path / "cache"))
        researcher.follow()

    assert "50% of the noise" in (north.folder / "page.txt").read_text(encoding="utf-8")
    assert [plan["state"] for plan in site.status(north.folder / "site")["plans"]] == ["finished"]
    assert pd.read_csv(researcher.folder / "virtual.csv")["patient"].nunique() == 5000
