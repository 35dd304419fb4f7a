"""Fills the blanks of a site's table from each patient's other variables and visits."""

from typing import Unpack

import numpy as np

from fedvambn.questions import Notify, Progress, check_count, check_seed
from fedvambn.questions.filling import MOST_DRAWN, Filling, read_patients
from fedvambn_client.reading import ReadOptions, Source
from fedvambn_client.reading.given import as_given
from fedvambn_shared.inference.guesses import best_guesses
from fedvambn_shared.inference.posterior import condition
from fedvambn_shared.model import Model
from fedvambn_shared.model.rows import refuse_rows


def impute(
    model: Model,
    data: Source,
    draws: int | None,
    seed: int | None,
    notify: Notify,
    progress: Progress,
    **options: Unpack[ReadOptions],
) -> Filling:
    refuse_rows(model.study, "impute")
    check_seed(seed)
    reading = read_patients(model, data, notify, **options)
    cohort, given = reading.cohort, as_given(reading, data, **options)
    wanted = sorted({at for columns in given.holds.values() for at in columns})
    most = max(MOST_DRAWN // (len(cohort) * len(wanted)), 1)
    check_count("draws", 1 if draws is None else draws, most)

    values = np.empty((draws or 1, len(cohort), len(wanted)))
    rng, done = np.random.default_rng(seed), 0
    for part, posterior in condition(model.generator, cohort):
        for draw in values:
            filled = posterior.fill(part, rng) if draws else best_guesses(part, posterior)
            draw[done : done + len(part)] = filled.values[:, wanted]
        progress("imputing", (done := done + len(part)) / len(cohort))
    blank = np.isnan(cohort.values)
    return Filling(model.study, given, given.holds, wanted, values, blank, draws is not None)
