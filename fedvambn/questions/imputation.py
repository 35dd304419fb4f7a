"""Fills the blanks of a site's table from each patient's other variables and visits."""

from collections.abc import Iterable, Iterator
from typing import Unpack

import numpy as np

from fedvambn.questions import check_count, check_seed
from fedvambn.questions.filling import MOST_DRAWN, Filling, read_patients
from fedvambn_client.reading import ReadOptions, Source
from fedvambn_client.reading.given import as_given
from fedvambn_shared.cohort import Cohort
from fedvambn_shared.course.timeline import timelines
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.inference.guesses import best_guesses
from fedvambn_shared.inference.posterior import condition
from fedvambn_shared.inference.transfer import drawn
from fedvambn_shared.likelihoods import Reals
from fedvambn_shared.model import Model
from fedvambn_shared.progress import Notify, Progress


def impute(
    model: Model,
    data: Source,
    draws: int | None,
    seed: int | None,
    notify: Notify,
    progress: Progress,
    **options: Unpack[ReadOptions],
) -> Filling:
    if model.study.cells:
        raise FedvambnError("A matrix of counts has no blanks to fill. Use embed or sample.")
    check_seed(seed)
    reading = read_patients(model, data, notify, **options)
    cohort, given = reading.cohort, as_given(reading, data, **options)
    known = cohort.stacked()[1]  # with `time`, each row stands where a patient otherwise does
    wanted = sorted({at for columns in given.holds.values() for at in columns})
    most = max(MOST_DRAWN // (len(known) * len(wanted)), 1)
    check_count("draws", 1 if draws is None else draws, most)

    values = np.empty((draws or 1, len(known), len(wanted)))
    done = 0
    for filled in _filled(model, cohort, draws, np.random.default_rng(seed)):
        for own, rows in zip(values, filled, strict=True):
            own[done : done + len(rows)] = rows[:, wanted]
        progress("imputing", (done := done + len(rows)) / len(known))
    blank = np.isnan(known)
    return Filling(model.study, given, given.holds, wanted, values, blank, draws is not None)


def _filled(
    model: Model, cohort: Cohort, draws: int | None, rng: np.random.Generator
) -> Iterator[Iterable[Reals]]:
    """For some patients at a time, their rows with each draw, or once with the best guess."""
    if model.course is not None:
        for line in timelines(model.course, cohort):
            yield line.draws(draws, rng) if draws else [line.best_guess()]
        return
    for part, posterior in condition(model.generator, cohort):
        if draws:
            yield drawn(part, posterior, draws, rng)
        else:
            yield [best_guesses(part, posterior).values]
