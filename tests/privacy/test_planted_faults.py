"""Break the code in a way that real systems have been broken, and see a check catch it."""

from dataclasses import replace

import numpy as np
import pytest
from hostile_cases import hostile_patients
from privacy_checks import check_ledgers, check_masks, check_neighbours, check_noise

from fedvambn_client.privacy import clipping, door
from fedvambn_client.privacy.ledger import Ledger
from fedvambn_client.privacy.masks import Masks
from fedvambn_shared.cohort import Cohort
from fedvambn_shared.privacy.accounting import CLIP_STEPS


def no_clip(patch):
    def to_grid(vectors, clip):
        return np.trunc(np.nan_to_num(vectors.astype(float)) * CLIP_STEPS / clip)

    patch(clipping, "_to_grid", to_grid)


def a_clip_per_visit(patch):
    def by_visit(statistic, cohort, clip, size):
        visits = np.eye(len(cohort.study.visits), dtype=bool)
        total = np.zeros(size, np.int64)
        for visit in visits:
            rows = Cohort(cohort.study, cohort.values, cohort.attended & visit)
            total += clipping.clipped_sum(statistic, rows[rows.attended.any(1)], clip, size)
        return total

    patch(door, "clipped_sum", by_visit)


def half_the_noise(patch):
    draw = door.draw_noise
    patch(door, "draw_noise", lambda size, sigma: draw(size, sigma / 2))


def the_sites_own_mean_in_its_scaling(patch):
    def centred(statistic, cohort, clip, size):
        middles = np.array([np.mean(c.variable.range or np.nan) for c in cohort.study.columns])
        seen = np.isfinite(cohort.values)
        means = np.where(seen, cohort.values, 0).sum(0) / np.maximum(seen.sum(0), 1)
        values = cohort.values + np.nan_to_num(middles - means)
        return clipping.clipped_sum(statistic, replace(cohort, values=values), clip, size)

    patch(door, "clipped_sum", centred)


def division_by_the_true_count(patch):
    def mean(statistic, cohort, clip, size):
        return clipping.clipped_sum(statistic, cohort, clip, size) // max(len(cohort), 1)

    patch(door, "clipped_sum", mean)


def a_reused_mask(patch):
    draw = Masks.draw
    patch(Masks, "draw", lambda self, round, digest, size: draw(self, 1, bytes(32), size))


def an_uncharged_round(patch):
    charge = Ledger.charge

    def first_is_free(self, entry, digest, reply):
        charge(self, replace(entry, rho=0.0) if entry.round == 1 else entry, digest, reply)

    patch(Ledger, "charge", first_is_free)


@pytest.fixture
def checks(recorded, one_of_each, trial, nobody, rng):
    patients = hostile_patients(trial.study, rng)[:2]
    return {
        "neighbours": lambda: check_neighbours(one_of_each, trial.cohort[:40], patients),
        "noise": lambda: check_noise(nobody, sites=3, colluders=1),
        "masks": lambda: check_masks(nobody),
        "ledgers": lambda: check_ledgers(recorded, trial.cohort[:40]),
    }


@pytest.mark.parametrize(
    ("fault", "check", "finding"),
    [
        (no_clip, "neighbours", "by more than the clip"),
        (a_clip_per_visit, "neighbours", "by more than the clip"),
        (half_the_noise, "noise", "not what was charged"),
        (the_sites_own_mean_in_its_scaling, "neighbours", "more than the clip|on the others"),
        (division_by_the_true_count, "neighbours", "depends on the others"),
        (a_reused_mask, "masks", "does not hide"),
        (an_uncharged_round, "ledgers", "was not charged"),
    ],
)
def test_a_planted_fault_is_caught(fault, check, finding, checks, monkeypatch):
    checks[check]()
    fault(monkeypatch.setattr)
    with pytest.raises(AssertionError, match=finding):
        checks[check]()
