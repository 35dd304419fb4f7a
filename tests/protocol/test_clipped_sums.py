import math

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fedvambn_client.privacy.clipping import clipped_sum
from fedvambn_shared.privacy.accounting import CLIP_STEPS


def test_the_sum_is_a_plain_loops(cohort_of, statistic_of):
    table = np.random.default_rng(0).normal(size=(1300, 200)).astype(np.float32)
    statistic = statistic_of(200, lambda values: table[np.nan_to_num(values[:, 0]).astype(int)])
    clip = 14.0  # about half of the patients are longer
    expected = sum(row * min(1, clip / math.hypot(*row)) for row in table.astype(float))
    total = clipped_sum(statistic, cohort_of(range(1300)), clip, 200)
    assert np.abs(total - expected * CLIP_STEPS / clip).max() < 1300  # a step for each patient


@settings(
    derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture]
)
@given(st.lists(st.floats(width=32), min_size=1, max_size=40), st.floats(1e-30, 1e30))
def test_no_patient_moves_the_sum_past_the_clip(cohort_of, statistic_of, vector, clip):
    statistic = statistic_of(len(vector), lambda values: np.tile(vector, (len(values), 1)))
    total = clipped_sum(statistic, cohort_of([0]), clip, len(vector))
    length = math.sqrt(sum(int(step) ** 2 for step in total))
    if all(map(math.isfinite, vector)):
        wanted = min(math.hypot(*vector) / clip, 1) * CLIP_STEPS
        assert wanted - math.sqrt(len(vector)) - 1e-6 <= length <= CLIP_STEPS
    else:
        assert length == 0


def test_a_failing_patient_adds_zeros_and_harms_nobody(cohort_of, statistic_of, caplog):
    def vectors(values):
        if (values == 7).any():
            raise ValueError("MARKER")
        return values

    values = np.ones(1200)
    values[[0, 511, 512, 1199]] = 7
    values[[3, 600]] = np.nan, np.inf
    assert clipped_sum(statistic_of(1, vectors), cohort_of(values), 1.0, 1) == 1194 * CLIP_STEPS
    assert caplog.text == ""


def test_a_statistic_cannot_see_how_many_patients_there_are(cohort_of, statistic_of):
    statistic = statistic_of(1, lambda values: np.full((len(values), 1), len(values)))
    each = {
        clipped_sum(statistic, cohort_of([0] * count), 1024.0, 1)[0] / count
        for count in (1, 199, 200, 513)
    }
    assert len(each) == 1
