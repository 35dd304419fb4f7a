"""The sum of the patients' vectors on the integer grid, with each patient's part bounded."""

import logging
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from fedvambn_shared.cohort import Cohort
from fedvambn_shared.privacy.accounting import CLIP_STEPS
from fedvambn_shared.statistics import Statistic

log = logging.getLogger(__name__)

_BATCH_ENTRIES = 2**22
_CACHE_ENTRIES = 2**15


def clipped_sum(statistic: Statistic, cohort: Cohort, clip: float, size: int) -> NDArray[np.int64]:
    """In steps of `clip / CLIP_STEPS`. Each patient adds a vector no longer than CLIP_STEPS.

    A patient whose vector raises an error, or is not finite, adds zeros.
    """
    batch = 64 * min(max(_BATCH_ENTRIES // size // 64, 1), 8)
    block = max(_CACHE_ENTRIES // size, 1)
    total = np.zeros(size, np.int64)
    counted = 0
    with np.errstate(all="ignore"):
        for first in range(0, len(cohort), batch):
            for vectors in _vectors(statistic, cohort[first : first + batch], batch, size):
                for row in range(0, len(vectors), block):
                    steps = _to_grid(vectors[row : row + block], clip)
                    total += steps.sum(axis=0).astype(np.int64)
                    counted += len(steps)
    if counted < len(cohort):
        log.warning(
            "%d patients add zeros to a sum of %s, because their vectors failed or were not finite",
            len(cohort) - counted,
            statistic.kind,
        )
    return total


def _to_grid(vectors: NDArray[np.float32], clip: float) -> NDArray[np.float64]:
    """Whole numbers, without the rows that fail the check of their length."""
    steps = vectors.astype(np.float64)
    steps *= (CLIP_STEPS / np.maximum(np.sqrt(np.vecdot(steps, steps)), clip))[:, None]
    np.trunc(steps, out=steps)
    # The guarantee rests on this check alone. It is integer arithmetic: doubles hold whole numbers
    # exactly up to 2^53, and a sum of squares that gets that far has failed anyway. So has NaN.
    within = np.vecdot(steps, steps) <= CLIP_STEPS**2
    return steps if within.all() else steps[within]


def _vectors(
    statistic: Statistic, patients: Cohort, batch: int, size: int
) -> Iterator[NDArray[np.float32]]:
    """The vectors of those patients for whom the statistic can be computed."""
    # Numerical libraries round differently for different shapes, and a request could amplify
    # that. So every batch is filled up to one shape, whatever the number of patients.
    filled = patients[np.minimum(np.arange(batch), len(patients) - 1)]
    try:
        vectors = statistic.vectors(filled).reshape(batch, size)
    except MemoryError:
        raise  # The machine's fault, not a patient's: zeros would spoil the round.
    except Exception:
        if len(patients) > 1:
            half = len(patients) // 2
            yield from _vectors(statistic, patients[:half], batch, size)
            yield from _vectors(statistic, patients[half:], batch, size)
    else:
        yield vectors[: len(patients)]
