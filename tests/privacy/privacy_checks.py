"""Checks of the privacy claim, each of which raises AssertionError where it does not hold.

The tests run them on the code as it is, and `test_planted_faults` on code that was broken.
"""

from contextlib import contextmanager
from unittest import mock
from zlib import crc32

import numpy as np
from scipy import sparse, stats

from fedvambn.federation import federate
from fedvambn_client.privacy import clipping, door
from fedvambn_server.protocol.exchange import PlanRefused
from fedvambn_shared.cohort import Cohort
from fedvambn_shared.privacy.accounting import CLIP_STEPS
from fedvambn_shared.privacy.messages import Action, Request
from fedvambn_shared.privacy.plan import Budget
from fedvambn_shared.statistics import Sums
from fedvambn_shared.statistics.lookups import Lookups, Matrix

BUDGET = Budget.of(1, 1e-5)
FALSE_ALARM = 1e-6


def ask(federation, request, round):
    """Each site's reply, or the words of the refusal."""
    request = request.model_copy(update={"plan": federation.plan.terms.id, "round": round})
    try:
        return federation.exchange.ask_all(Action.SUM, request.to_bytes())
    except PlanRefused as refused:
        return str(refused)


def zeros(size, rho):
    """A request to which every patient adds `size` zeros."""
    statistic = Sums(lookups=Lookups.of([]), mix=Matrix.of(sparse.csr_array((size, 0))))
    return Request(plan="0" * 32, round=1, stage="test", rho=rho, clip=1, statistic=statistic)


@contextmanager
def own_draws_held_and_no_noise():
    """A patient gets the same lane in every cohort, and a lane the same latent draws."""
    generator = np.random.default_rng

    def lanes(cohort, width):
        marks = [crc32(row.tobytes()) for row in np.c_[cohort.values, cohort.attended]]
        return np.array(marks, np.intp) % width

    with (
        mock.patch.object(clipping, "_draw_lanes", lanes),
        mock.patch.object(np.random, "default_rng", lambda: generator(0)),
        mock.patch.object(door, "draw_noise", lambda size, sigma: np.zeros(size, np.int64)),
    ):
        yield


def sums_before_noise(requests, cohort):
    """What a lone site, which has no masks, replies to each request."""
    found, answered = [], 0
    with own_draws_held_and_no_noise(), federate(cohort.study, {"a": cohort}, BUDGET) as site:
        for request in requests:
            reply = ask(site, request, answered + 1)
            answered += not isinstance(reply, str)
            found.append(reply if isinstance(reply, str) else np.frombuffer(reply["a"], "<i8"))
    return found


def check_neighbours(requests, cohort, patients):
    """Each of `patients`, put first in `cohort`, adds their own vector and changes nothing else.

    Returns the longest move of each request in clips, or None where it was refused.
    """
    before, longest = sums_before_noise(requests, cohort), [None] * len(requests)
    for at in range(len(patients)):
        patient = patients[at : at + 1]
        values = np.r_[patient.values, cohort.values]
        rows = None if cohort.rows is None else np.r_[patient.rows, cohort.rows]
        joined = Cohort(cohort.study, values, np.r_[patient.attended, cohort.attended], rows)
        after, alone = sums_before_noise(requests, joined), sums_before_noise(requests, patient)
        for round, (old, new, own) in enumerate(zip(before, after, alone, strict=True)):
            if any(isinstance(reply, str) for reply in (old, new, own)):
                assert str(old) == str(new) == str(own), "a refusal depends on the patients"
                continue
            assert old.shape == new.shape == own.shape, "a shape depends on the patients"
            square = sum(int(step) ** 2 for step in new - old)
            assert square <= CLIP_STEPS**2, "a patient moves a sum by more than the clip"
            assert (new - old == own).all(), "a patient's part depends on the others"
            longest[round] = max(longest[round] or 0, square**0.5 / CLIP_STEPS)
    return longest


def check_noise(nobody, sites, colluders):
    """The fewest honest sites add the variance that was charged. False alarms: 1 in a million."""
    size, rho = 6000, BUDGET.rho / 3
    cohorts = {f"s{site}": nobody for site in range(sites)}
    with (
        mock.patch.object(door.Masks, "draw", lambda *_: np.zeros(size, np.uint64)),
        federate(nobody.study, cohorts, BUDGET, colluders) as federation,
    ):
        replies = list(ask(federation, zeros(size, rho), 1).values())
    noise = sum(np.frombuffer(reply, "<i8") for reply in replies[: max(sites - colluders, 1)])
    place = stats.chi2.cdf(((noise / CLIP_STEPS) ** 2).sum() * 2 * rho, size)
    assert FALSE_ALARM / 2 < place < 1 - FALSE_ALARM / 2, "the noise is not what was charged"


def check_masks(nobody):
    """Replies, and differences between them over rounds, sites and plans, are uniform.

    False alarms: 1 in a million.
    """
    replies = []
    for _ in range(2):
        with federate(nobody.study, dict.fromkeys("abc", nobody), BUDGET) as federation:
            for round in 1, 2:
                found = ask(federation, zeros(500, BUDGET.rho / 4), round)
                replies += [np.frombuffer(reply, "<u8") for reply in found.values()]
    views = replies + [a - b for at, a in enumerate(replies) for b in replies[:at]]
    least = min(stats.kstest(view / 2.0**64, "uniform").pvalue for view in views)
    assert least > FALSE_ALARM / len(views), "a mask does not hide its reply"


def check_ledgers(requests, cohort):
    """Asked the same run twice over, sites answer it once, with an entry for every reply."""
    with federate(cohort.study, {"a": cohort, "b": cohort[:0]}, BUDGET) as federation:
        answered = []
        for request in [*requests, *requests]:
            if isinstance(replies := ask(federation, request, len(answered) + 1), str):
                break
            answered.append((request.rho, len(replies["a"]) // 8))
        for ledger in federation.ledgers.values():
            entries = [(entry.rho, entry.size) for _, entry in ledger.entries()]
            assert entries == answered, "a reply was not charged"
        assert len(requests) <= len(answered), "an honest request was refused"
        assert sum(rho for rho, _ in answered) <= BUDGET.rho * (1 + 1e-12), "the plan is overspent"
