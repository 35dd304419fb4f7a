"""Record a fit, and replay its requests to a site with one more patient."""

import tracemalloc
from typing import get_args

import numpy as np
import pytest
from hostile_cases import hostile_patients, hostile_request, studies
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from privacy_checks import BUDGET, FALSE_ALARM, check_neighbours, sums_before_noise
from row_cases import ROW_KINDS, row_case
from scipy import stats

from fedvambn.auditing.attacks import record
from fedvambn_client.privacy.clipping import clipped_sum
from fedvambn_shared.privacy.accounting import CLIP_STEPS
from fedvambn_shared.simulation.stand_ins import made_up
from fedvambn_shared.statistics import Headcount, Statistic
from fedvambn_shared.statistics.base import most_work

KINDS = [kind.model_fields["kind"].default for kind in get_args(get_args(Statistic)[0])]


def of_kind(requests, kind):
    found = [request for request in requests if request.statistic.kind == kind]
    assert found, f"the recorded fit never asks for {kind}, so nothing would test it"
    return found


@pytest.fixture
def case(kind, recorded, trial, rng):
    """The requests of a kind, the patients of their fit, and hostile ones."""
    if kind in ROW_KINDS:
        requests, *patients = row_case(ROW_KINDS[kind])
        return of_kind(requests, kind), *patients
    return of_kind(recorded, kind), trial.cohort, hostile_patients(trial.study, rng)


def cheap(requests):
    return [request.model_copy(update={"rho": 1e-6}) for request in requests]


@settings(
    derandomize=True,
    deadline=None,
    max_examples=4,
    phases=[Phase.generate],  # a fit is too slow to shrink
    suppress_health_check=list(HealthCheck),
)
@given(studies(), st.sampled_from([0, 1, 199]), st.integers(0, 2**32))
def test_in_any_study_a_patient_stays_within_the_clip(study, patients, seed):
    rng = np.random.default_rng(seed)
    cohort = made_up(study, 1000, rng, gaps=0.05)
    requests = list({(r.stage, r.statistic.kind): r for r in record(cohort, BUDGET)}.values())
    bent = [hostile_request(request, rng) for request in requests]
    moves = check_neighbours(
        cheap(requests + bent), cohort[:patients], hostile_patients(study, rng)
    )
    assert None not in moves[: len(requests)]


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_request_stays_within_the_clip(case, rng):
    requests, cohort, patients = case
    honest = requests[-2:]
    bent = [hostile_request(honest[-1], rng) for _ in range(10)]
    moves = check_neighbours(cheap(honest + bent), cohort[:150], patients)
    assert None not in moves[: len(honest)]
    assert sum(move is not None and move > 0.99 for move in moves) >= 2  # the clip was put to work


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_request_states_its_work(case):
    """The door sizes its batches by it. Memory that torch holds is not seen here."""
    requests, cohort, _ = case
    if not cohort.study.by_rows:
        cohort = made_up(cohort.study, 2000, np.random.default_rng(0))
    for request in requests:
        work = request.statistic.work(cohort.study)
        tracemalloc.start()
        request.statistic.vectors(cohort)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak <= 4 * work * len(cohort)
        assert work <= most_work(cohort.study) / 10


@pytest.mark.parametrize("others", [0, 300])
def test_a_patients_row_in_a_batch_does_not_follow_the_others(trial, monkeypatch, others):
    """Replay holds the lanes fixed, so they are tested here. False alarms: 1 in a million."""
    cohort = trial.cohort[: others + 1][::-1]
    cohort = type(cohort)(cohort.study, np.zeros(cohort.values.shape), cohort.attended)
    cohort.values[-1] = 1
    monkeypatch.setattr(
        Headcount,
        "vectors",
        lambda _, batch: np.float32(np.arange(len(batch)) / len(batch) * batch.values[:, 0]),
    )
    rows = [clipped_sum(Headcount(), cohort, 1, 1)[0] / CLIP_STEPS for _ in range(400)]
    assert stats.kstest(rows, "uniform").pvalue > FALSE_ALARM


@pytest.mark.parametrize("error", [MemoryError, RuntimeError])
def test_a_request_that_fails_does_so_at_an_empty_site_too(recorded, trial, monkeypatch, error):
    """Even where only one blank lane is the cause, and patients always fill it."""

    def vectors(_, batch):
        if np.isnan(batch.values[7]).all():
            raise error
        return np.ones(len(batch), np.float32)

    monkeypatch.setattr(Headcount, "vectors", vectors)
    monkeypatch.setattr("privacy_checks.crc32", lambda _: 7)
    request = of_kind(recorded, "headcount")[:1]
    replies = [sums_before_noise(request, trial.cohort[:n])[0] for n in (0, 1, 60)]
    assert all(isinstance(reply, str) and "fault of its own" in reply for reply in replies)
