"""The sum of the patients' vectors on the integer grid, with each patient's part bounded.

Vectors are computed in batches, and numerical libraries round differently for each shape of batch
and each row in it. A request can blow that rounding up to the whole clip, so a patient who pushed
the others one row on would move the sum by many clips. Here the shape follows from the request
alone, and each patient draws their own row, their *lane*, whoever else is there.

Nothing here is logged: a request could make a message depend on any patient it likes.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from fedvambn_shared.cohort import Cohort
from fedvambn_shared.privacy.accounting import CLIP_STEPS
from fedvambn_shared.statistics import Statistic

Rows = NDArray[np.intp]

_BATCH_NUMBERS = 2**26  # held at once, at 4 bytes each
_MOST_LANES = 512
_CACHE_ENTRIES = 2**15


def clipped_sum(statistic: Statistic, cohort: Cohort, clip: float, size: int) -> NDArray[np.int64]:
    """In steps of `clip / CLIP_STEPS`. Each patient adds a vector no longer than CLIP_STEPS.

    A patient whose vector raises an error, or is not finite, adds zeros.
    """
    width = min(max(_BATCH_NUMBERS // statistic.work(cohort.study), 1), _MOST_LANES)
    lanes = _draw_lanes(cohort, width)
    block = max(_CACHE_ENTRIES // size, 1)
    total = np.zeros(size, np.int64)
    with np.errstate(all="ignore"):
        # A request that fails on blank lanes must fail at every site, however full its batches.
        _in_lanes(statistic, cohort[:0], lanes[:0], (width, size))
        for patients in _batches(lanes):
            for vectors in _vectors(statistic, cohort[patients], lanes[patients], (width, size)):
                for row in range(0, len(vectors), block):
                    total += _to_grid(vectors[row : row + block], clip).sum(axis=0).astype(np.int64)
    return total


def _draw_lanes(cohort: Cohort, width: int) -> Rows:
    return np.random.default_rng().integers(0, width, len(cohort), np.intp)


def _batches(lanes: Rows) -> Iterator[Rows]:
    """The next patient of each lane."""
    order, waiting = np.argsort(lanes), np.bincount(lanes)
    starts = np.cumsum(waiting) - waiting
    for turn in range(waiting.max(initial=0)):
        yield order[starts[waiting > turn] + turn]


def _to_grid(vectors: NDArray[np.float32], clip: float) -> NDArray[np.float64]:
    """Whole numbers, without the rows that fail the check of their length."""
    steps = vectors.astype(np.float64, order="C")
    # NumPy's own sum adds up every row in the same order, which BLAS does not promise.
    steps *= (CLIP_STEPS / np.maximum(np.sqrt(np.square(steps).sum(axis=1)), clip))[:, None]
    np.trunc(steps, out=steps)
    # The guarantee rests on this check alone. It is integer arithmetic: doubles hold whole numbers
    # exactly up to 2^53, and a sum of squares that gets that far has failed anyway. So has NaN.
    within = np.vecdot(steps, steps) <= CLIP_STEPS**2
    return steps if within.all() else steps[within]


def _vectors(
    statistic: Statistic, patients: Cohort, lanes: Rows, shape: tuple[int, int]
) -> Iterator[NDArray[np.float32]]:
    """The vectors of those patients for whom the statistic can be computed."""
    try:
        vectors = _in_lanes(statistic, patients, lanes, shape)
    except MemoryError:
        raise  # The machine's fault, not a patient's: zeros would spoil the round.
    except Exception:
        if len(patients) > 1:
            for half in slice(len(patients) // 2), slice(len(patients) // 2, None):
                yield from _vectors(statistic, patients[half], lanes[half], shape)
    else:
        yield vectors


def _in_lanes(
    statistic: Statistic, patients: Cohort, lanes: Rows, shape: tuple[int, int]
) -> NDArray[np.float32]:
    values = np.full((shape[0], patients.values.shape[1]), np.nan)
    attended = np.zeros((shape[0], patients.attended.shape[1]), bool)
    values[lanes], attended[lanes] = patients.values, patients.attended
    rows = np.full(shape[0], None)
    rows[lanes] = patients.rows
    return statistic.vectors(Cohort(patients.study, values, attended, rows)).reshape(shape)[lanes]
