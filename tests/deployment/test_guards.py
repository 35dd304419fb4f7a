"""What our own sites and proxy refuse, over a real SuperLink on loopback."""

import math
import secrets
import threading
import time
from contextlib import ExitStack, closing, contextmanager
from datetime import timedelta
from types import SimpleNamespace

import httpx
import pytest
from flwr.supernode import node_auth_http_interceptor

from deploy.testbed import Testbed, wait_for
from fedvambn import coordinator, site
from fedvambn_client.operation import fleet
from fedvambn_server.operation.folder import CoordinatorFolder
from fedvambn_server.operation.link_grid import LinkGrid
from fedvambn_server.protocol.exchange import Exchange, PlanRefused
from fedvambn_server.protocol.rounds import Rounds, agree
from fedvambn_shared.deployment.cards import Proposal, trust
from fedvambn_shared.deployment.documents import now
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.flower import instruction, readdressed
from fedvambn_shared.privacy.messages import Action, Request
from fedvambn_shared.privacy.plan import Budget
from fedvambn_shared.statistics import Headcount


@contextmanager
def running(folder):
    stop = threading.Event()
    thread = threading.Thread(target=site.run, args=[folder, stop])
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@pytest.fixture(scope="module")
def live(caddy, tmp_path_factory, small_trial, site_tables):
    with ExitStack() as stack:
        bed = stack.enter_context(Testbed(tmp_path_factory.mktemp("guards"), site_tables))
        terms = Proposal.read(bed.propose(small_trial.study, 1)).terms
        grid = stack.enter_context(closing(LinkGrid(CoordinatorFolder.open(bed.hub), terms)))
        grid.pull_messages([])
        for folder in bed.sites.values():
            stack.enter_context(running(folder))

        def propose(approved=True):
            proposal = bed.propose(small_trial.study, 1)
            if approved:
                bed.approve(proposal)
            return Proposal.read(proposal).terms

        yield SimpleNamespace(
            bed=bed, grid=grid, exchange=Exchange(grid, grid.nodes), propose=propose
        )


@pytest.fixture
def stranger(live, tmp_path):
    card = live.bed.hub / "coordinator.card"
    site.init(tmp_path / "x", name="x", cohort="x", cap=1, data="x.csv", coordinator=card)
    return tmp_path / "x"


def problem_of(folder):
    with running(folder):
        wait_for(lambda: site.status(folder)["problem"], "the site saw no problem")
        return site.status(folder)["problem"]


def ask(live, terms, **fields):
    defaults = {"round": 1, "stage": "census", "rho": 0.01, "clip": 1, "statistic": Headcount()}
    request = Request(plan=terms.id, **defaults | fields)
    return live.exchange.ask_all(Action.SUM, request.to_bytes())


def charges(live, terms, label="a"):
    ledger = site.ledger(live.bed.sites[label])
    return ledger[ledger["plan"] == terms.id]


def test_an_unenrolled_node_is_refused(stranger):
    assert "not enrolled" in problem_of(stranger)


@pytest.mark.parametrize(("seconds", "words"), [(90, "ahead of"), (-900, "behind")])
def test_a_clock_that_is_off_is_named(stranger, monkeypatch, seconds, words):
    """Only this site's thread gets the wrong time, since the others share its process."""
    others = set(threading.enumerate())

    def error():
        return 0 if threading.current_thread() in others else seconds

    monkeypatch.setattr(node_auth_http_interceptor, "now", lambda: now() + timedelta(0, error()))
    monkeypatch.setattr(fleet, "time", SimpleNamespace(time=lambda: time.time() + error()))
    problem = problem_of(stranger)
    assert "clock is" in problem
    assert words in problem


@pytest.mark.parametrize(
    "path",
    [
        "/v1/control/list-nodes",
        "/v1/control/register-node",
        "/v1/control/start-run",
        "/v1/runtime/acquire-task",
        "/v1/fleet/../control/list-nodes",
        "/v1/fleet/%2e%2e/control/list-nodes",
        "/v1/fleet/register-node",
        "/v1/fleet/get-fab",
        "/docs",
    ],
)
def test_the_proxy_passes_only_what_a_site_needs(live, path):
    def status(target):
        headers = {"content-type": "application/protobuf"}
        with httpx.Client(verify=trust((live.bed.hub / "ca.pem").read_text())) as client:
            raw = {"target": target.encode()}  # as written, without tidying
            return client.post(live.bed.address, headers=headers, extensions=raw).status_code

    assert status(path) == 403
    assert status("/v1/fleet/pull-messages") == 401  # the link's own answer


def test_an_unapproved_plan_is_refused(live):
    terms = live.propose(approved=False)
    with pytest.raises(PlanRefused, match="has not approved"):
        agree(live.exchange, terms)
    with pytest.raises(PlanRefused, match="has not approved"):
        ask(live, terms)


def test_an_altered_plan_is_refused(live):
    altered = live.propose().model_copy(update={"budget": Budget.of(2, 1e-5)})
    with pytest.raises(PlanRefused, match="with other terms"):
        agree(live.exchange, altered)


def test_overspending_is_refused(live):
    terms = live.propose()
    agree(live.exchange, terms)
    ask(live, terms, rho=0.75 * terms.budget.rho)
    with pytest.raises(PlanRefused, match="more than the plan's budget"):
        ask(live, terms, round=2, rho=0.26 * terms.budget.rho)
    assert len(charges(live, terms)) == 1


def test_a_second_request_for_a_round_is_refused(live):
    terms = live.propose()
    agree(live.exchange, terms)
    assert ask(live, terms) == ask(live, terms)
    with pytest.raises(PlanRefused, match="another request for this round"):
        ask(live, terms, clip=2)
    assert len(charges(live, terms)) == 1


def test_a_site_that_cannot_confirm_the_others_adds_the_full_noise(live):
    confirmed = live.bed.sites["a"] / "confirmed"
    confirmed.rename(aside := confirmed.with_name("aside"))
    terms = live.propose()
    aside.rename(confirmed)
    rounds = Rounds(live.exchange, agree(live.exchange, terms))
    rounds.ask("census", Headcount(), share=1, clip=1)
    full = 1 / math.sqrt(2 * terms.budget.rho)
    assert charges(live, terms, "a")["sigma"].item() == pytest.approx(full)
    assert charges(live, terms, "b")["sigma"].item() == pytest.approx(full / math.sqrt(2))
    assert rounds.noise == pytest.approx(full * math.sqrt(2))


def test_a_site_names_the_plan_that_awaits_its_approval(live, log):
    terms = live.propose(approved=False)
    with pytest.raises(PlanRefused):
        agree(live.exchange, terms)
    assert f"waits for plan {terms.id[:8]}" in log.text


def test_a_site_that_withdraws_ends_the_plan(live):
    terms = live.propose()
    agree(live.exchange, terms)
    site.withdraw(live.bed.sites["b"], terms.id[:8])
    with pytest.raises(PlanRefused, match="'b' has ended this plan"):
        ask(live, terms)
    assert charges(live, terms, "b").empty


def test_a_message_without_the_coordinators_signature_is_ignored(live, log):
    terms = live.propose()
    link = live.grid._link
    finish = instruction(Action.FINISH, terms.to_bytes(), 0)
    link.push(readdressed(finish, link.nodes[terms.sites[0].identity], link.run, ""))
    wait_for(lambda: "without the signature" in log.text, "the site said nothing")
    assert site.status(live.bed.sites["a"])["plans"][-1]["state"] == "open"


def test_a_real_plan_cannot_pass_for_a_rehearsal_or_the_reverse(live, monkeypatch):
    terms = live.propose()
    rehearsal = terms.model_copy(update={"id": secrets.token_hex(16), "rehearsal": True})
    with pytest.raises(PlanRefused, match="has not approved"):
        agree(live.exchange, rehearsal)
    monkeypatch.setattr(live.grid, "_group", "rehearsal")
    with pytest.raises(PlanRefused, match="cannot read the request"):
        agree(live.exchange, terms)
    before = site.status(live.bed.sites["a"])["committed"]
    rounds = Rounds(live.exchange, agree(live.exchange, rehearsal))
    (made_up,) = rounds.ask("census", Headcount(), share=1, clip=1)
    assert abs(made_up - 1500) < 6 * rounds.noise  # fails twice in 10^9 runs; the real count is 600
    assert charges(live, rehearsal).empty
    assert site.status(live.bed.sites["a"])["committed"] == before


def test_a_second_site_run_on_one_ledger_is_refused(live):
    wait_for(lambda: site.status(live.bed.sites["a"])["connected"], "the site did not connect")
    second = live.bed.start("site", "run", "--dir", "a")
    assert second.wait() == 1
    assert "Another `fedvambn site run` is using a" in second.log


def test_a_second_coordinator_on_the_port_is_refused(live):
    address = live.bed.address
    coordinator.init(live.bed.folder / "other", name="x", address=address, catalogue=address)
    with pytest.raises(FedvambnError, match=f"cannot listen on port {live.bed.port}"):
        coordinator.serve(live.bed.folder / "other")
