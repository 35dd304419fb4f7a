"""The real sites and the real coordinator, joined by the in-process grid."""

import sqlite3
from contextlib import ExitStack

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from scipy.stats import chi2

from fedvambn.federation import federate
from fedvambn_client.app import Site
from fedvambn_client.privacy.ledger import Ledger, State
from fedvambn_client.privacy.masks import Masks, stream
from fedvambn_server.protocol.exchange import Exchange, PlanRefused
from fedvambn_server.protocol.rounds import Rounds
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.flower import body_of, instruction
from fedvambn_shared.privacy.accounting import CLIP_STEPS, epsilon_for
from fedvambn_shared.privacy.messages import Action, Refusal, Refused, Request
from fedvambn_shared.privacy.plan import Budget, Offer, Plan, Terms, public_identity
from fedvambn_shared.statistics import Headcount

BUDGET = Budget.of(1, 1e-5)


@pytest.fixture
def federation_of(study, cohort_of):
    with ExitStack() as stack:

        def build(sizes, budget=BUDGET):
            cohorts = {f"s{site}": cohort_of([1] * size) for site, size in enumerate(sizes)}
            return stack.enter_context(federate(study, cohorts, budget))

        yield build


def request(federation, **changes):
    fields = {"round": 1, "stage": "census", "rho": 0.01, "clip": 1.0, "statistic": Headcount()}
    fields |= {"plan": federation.plan.terms.id, **changes}
    return Request.model_construct(**fields).to_bytes()


def ask(federation, body, action=Action.SUM, site="s0"):
    message = instruction(action, body, federation.exchange.nodes[site])
    (answer,) = federation.exchange.grid.send_and_receive([message])
    try:
        return body_of(answer)
    except Refused as refused:
        return refused.refusal


def is_noise(draws, sigma):
    """Correct code fails this once in a million calls."""
    return 5e-7 < chi2.cdf(((draws / sigma) ** 2).sum(), df=len(draws)) < 1 - 5e-7


def test_the_masked_sum_of_100_sites_at_the_clip_is_the_plain_sum(federation_of, statistic_of):
    federation = federation_of([30] * 100, budget=None)
    statistic = statistic_of(4, lambda values: values * [50, -50, 50, -50])
    total = Rounds(federation.exchange, federation.plan).ask("census", statistic, 1, clip=2)
    assert total.tolist() == [3000, -3000, 3000, -3000]


def test_one_reply_says_nothing(federation_of, statistic_of):
    """Its bits are fair coins, new in each round. Correct code fails once in 10^8 runs."""
    federation = federation_of([5, 5], budget=None)
    statistic_of(1000, lambda values: np.zeros((len(values), 1000)))
    first, second = (
        np.unpackbits(np.frombuffer(ask(federation, request(federation, rho=None, round=r)), "u1"))
        for r in (1, 2)
    )
    assert abs(first.mean() - 0.5) < 0.012
    assert abs((first == second).mean() - 0.5) < 0.012


def test_a_mask_depends_on_the_order_of_its_keys_words():
    key = bytes(range(32))
    assert (stream(key, 8) != stream(key[4:8] + key[:4] + key[8:], 8)).all()


def test_sites_asked_different_things_sum_to_nonsense(federation_of, statistic_of):
    federation = federation_of([5, 5], budget=None)
    statistic_of(50, lambda values: np.ones((len(values), 50)))
    replies = [
        ask(federation, request(federation, rho=None, stage=stage), site=site)
        for site, stage in [("s0", "a"), ("s1", "b")]
    ]
    total = sum(np.frombuffer(reply, "<i8") for reply in replies)
    assert np.median(np.abs(total)) > 2**58


@pytest.mark.parametrize(("sites", "shares"), [(1, 1), (2, 2), (4, 4 / 3)])
def test_the_noise_is_what_was_charged(federation_of, statistic_of, sites, shares):
    federation = federation_of([0] * sites)
    rounds = Rounds(federation.exchange, federation.plan)
    total = rounds.ask("census", statistic_of(8000, None), share=0.25, clip=3.0)
    sigma = 3.0 * np.sqrt(shares / (2 * 0.25 * BUDGET.rho))
    assert is_noise(total, sigma)
    assert rounds.noise * 3.0 / 0.5 == pytest.approx(sigma)
    assert rounds.record().releases[0].sigma == pytest.approx(sigma)


@pytest.mark.parametrize("shares", [[1.0], [0.1] * 10, [1 / 37] * 37, [0.7, 0.2, 0.1 + 1e-9]])
def test_ledgers_compose_to_the_published_epsilon(federation_of, shares):
    federation = federation_of([3, 0, 8])
    rounds = Rounds(federation.exchange, federation.plan)
    for share in shares:
        rounds.ask("census", Headcount(), share, clip=1)
    record = rounds.record()
    for ledger in federation.ledgers.values():
        charges = [entry.rho for _, entry in ledger.entries()]
        assert charges == [release.rho for release in record.releases]
        assert ledger.spent(record.plan) <= record.rho
        assert 1 - 1e-6 < epsilon_for(sum(charges), record.delta) <= record.epsilon == 1
    with pytest.raises(ValueError, match="does not fit"):
        rounds.ask("census", Headcount(), 0.001, clip=1)


def test_a_round_is_answered_once(federation_of):
    federation = federation_of([4, 4])
    first = ask(federation, request(federation))
    assert ask(federation, request(federation)) == first
    assert ask(federation, request(federation, clip=2.0)) == Refusal.ROUND_TAKEN
    assert len(federation.ledgers["s0"].entries()) == 1


@pytest.mark.parametrize(
    ("changes", "refusal"),
    [
        ({"rho": BUDGET.rho * (1 + 1e-15)}, Refusal.OVERSPENT),
        ({"rho": None}, Refusal.OVERSPENT),
        ({"rho": float("inf")}, Refusal.OVERSPENT),  # JSON has null for it
        ({"rho": 0.0}, Refusal.MALFORMED),
        ({"rho": -1.0}, Refusal.MALFORMED),
        ({"rho": 1e-300}, Refusal.MALFORMED),
        ({"clip": 0.0}, Refusal.MALFORMED),
        ({"clip": float("nan")}, Refusal.MALFORMED),
        ({"round": 2}, Refusal.ROUND_SKIPPED),
        ({"plan": "0" * 32}, Refusal.NOT_APPROVED),
    ],
)
def test_a_refused_request_costs_nothing(federation_of, changes, refusal):
    federation = federation_of([4, 4])
    assert ask(federation, request(federation, **changes)) == refusal
    assert federation.ledgers["s0"].entries() == []


def test_an_unknown_statistic_is_refused(federation_of):
    federation = federation_of([4])
    assert ask(federation, request(federation).replace(b"headcount", b"rows")) == Refusal.MALFORMED


def test_altered_terms_and_keys_are_refused(federation_of):
    federation = federation_of([4, 4])
    plan = federation.plan
    looser = plan.terms.model_copy(update={"budget": Budget.of(2, 1e-5)})
    assert ask(federation, looser.to_bytes(), Action.OFFER) == Refusal.ALTERED
    forged = Offer.sign(Ed25519PrivateKey.generate(), plan.terms, "09" * 32, wary=False)
    swapped = plan.model_copy(update={"offers": (plan.offers[0], forged)})
    assert ask(federation, swapped.to_bytes(), Action.START) == Refusal.MALFORMED


def test_an_ended_plan_answers_no_more(federation_of):
    federation = federation_of([4, 4])
    federation.ledgers["s1"].end(federation.plan.terms.id, State.WITHDRAWN)
    with pytest.raises(PlanRefused, match="'s1' has ended this plan"):
        Rounds(federation.exchange, federation.plan).ask("census", Headcount(), 0.5, 1)


def test_a_missing_site_is_noticed(federation_of, statistic_of):
    federation = federation_of([0, 0, 0])
    two = Exchange(federation.exchange.grid, dict(list(federation.exchange.nodes.items())[:2]))
    with pytest.raises(PlanRefused, match="masks do not cancel"):
        Rounds(two, federation.plan).ask("census", statistic_of(5, None), 0.5, 1)


def test_no_reply_leaves_without_its_charge(federation_of, monkeypatch):
    def fail(*_):
        raise sqlite3.OperationalError("database or disk is full")

    federation = federation_of([4])
    monkeypatch.setattr(Ledger, "charge", fail)
    assert ask(federation, request(federation)) == Refusal.STORAGE


def test_invented_sites_get_the_full_noise(study, cohort_of, statistic_of):
    """The coordinator holds every other key, takes all masks off, and still sees full noise."""
    keys = [Ed25519PrivateKey.generate() for _ in range(5)]
    terms = Terms.draw_up(study, BUDGET, {f"s{n}": public_identity(k) for n, k in enumerate(keys)})
    site = Site(keys[0], Ledger.throwaway(), lambda _: cohort_of([]))
    site.approve(terms, confirmed=terms.sites[1:4])
    secrets = [X25519PrivateKey.generate() for _ in keys[1:]]
    offers = [Offer.model_validate_json(site.offer(terms.to_bytes()))] + [
        Offer.sign(key, terms, secret.public_key().public_bytes_raw().hex(), wary=False)
        for key, secret in zip(keys[1:], secrets, strict=True)
    ]
    plan = Plan(terms=terms, offers=offers)
    site.start(plan.to_bytes())
    asked = Request(
        plan=terms.id, round=1, stage="a", rho=0.02, clip=1, statistic=statistic_of(4000, None)
    )
    seen = np.frombuffer(site.sum(asked.to_bytes()), "<u8")
    for place, secret in enumerate(secrets, start=1):
        seen = seen + Masks(plan, place, secret).draw(1, bytes.fromhex(asked.digest()), 4000)
    assert is_noise(seen.view(np.int64), CLIP_STEPS / np.sqrt(2 * 0.02))


def test_the_cap_holds_over_a_cohorts_lifetime(study):
    ledger = Ledger.throwaway(cap=Budget.of(1.2, 1e-5))
    first, second, naked = (
        Terms.draw_up(study, b, {"a": "0" * 64}) for b in (BUDGET, BUDGET, None)
    )
    ledger.approve(first, False, bytes(32))
    with pytest.raises(FedvambnError, match="past its cap"):
        ledger.approve(second, False, bytes(32))
    with pytest.raises(FedvambnError, match="no privacy budget"):
        ledger.approve(naked, False, bytes(32))
    ledger.end(first.id, State.WITHDRAWN)
    with pytest.raises(FedvambnError, match="only once"):
        ledger.approve(first, False, bytes(32))
    ledger.approve(second, False, bytes(32))
    assert ledger.committed() == BUDGET.rho
