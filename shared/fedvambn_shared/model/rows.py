"""Gives virtual patients their rows, in a study whose rows are irregular visits or cells."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from fedvambn_shared.cohort import Cohort, cohort_of_rows
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.likelihoods import Reals
from fedvambn_shared.model import Model
from fedvambn_shared.study import Study, limits

CHUNK_VALUES = 1_000_000  # part of what a seed means


def patient_size(model: Model, days: Sequence[float] | None = None) -> int:
    """About how many values a virtual patient's rows hold."""
    study = model.study
    if not study.by_rows:
        return len(study.variables) * (len(study.visits) or 1)
    shares = np.ones(1) if model.course is None else model.course.rows
    rows = shares @ (1.5 * 2.0 ** np.arange(len(shares))) if days is None else max(len(days), 1)
    return int(rows * len(study.row_names))


class RowSampler:
    """It leaves the patients of any other study as they are."""

    def __init__(self, model: Model, seed: int | None, days: Sequence[float] | None) -> None:
        self._model, self._days = model, None if days is None else checked_days(model.study, days)
        self._step = max(CHUNK_VALUES // patient_size(model, days), 1)
        self._rng = np.random.default_rng(None if seed is None else [seed, 1])

    def parts(self, chunks: Iterable[list[Cohort]]) -> Iterator[list[Cohort]]:
        """Chunks of the same patients under several arms, cut so that their rows fit in memory."""
        for worlds in chunks:
            step = self._step if self._model.study.by_rows else len(worlds[0])
            for at in range(0, len(worlds[0]), step):
                yield [world[at : at + step] for world in worlds]

    def draw(self, patients: Cohort) -> Cohort:
        """Once-only values stay, and repeated ones are drawn."""
        model = self._model
        if not model.study.by_rows:
            return patients
        owners, rows = np.arange(len(patients)), patients.values
        if model.course is not None:
            owners, rows = model.course.draw(patients, self._rng, self._days)
        if model.expression is not None:
            rows = model.expression.draw(rows, self._rng)
        return cohort_of_rows(model.study, owners, rows)


def refuse_rows(study: Study, what: str) -> None:
    if study.by_rows:
        raise FedvambnError(
            f"{what} needs planned visits or none, and the rows of {study.name} are "
            + (
                "cells. Use sample or embed."
                if study.cells
                else "visits at any day. Use sample, impute, embed, predict or add-features."
            )
        )


def refuse_repeated(study: Study, labels: Iterable[str], what: str) -> None:
    """The network holds such a variable at a random row, which is not what a user would mean."""
    for name in {study.columns[at].name for at in study.repeated}.intersection(labels):
        raise FedvambnError(
            f"{what}: {name} differs between a patient's rows. Name a once-only variable, or "
            "analyse the rows that sample writes."
        )


def checked_days(study: Study, days: Sequence[float]) -> Reals:
    """Rising, each once, and at the decimals of the study."""
    if study.time is None:
        raise FedvambnError("--day needs a study with the key time. Leave it out.")
    variable = study.variables[study.time]
    low, high = variable.range or (0, 0)
    if not 0 < len(days) <= limits.VISITS_AT_ANY_DAY or not all(low <= d <= high for d in days):
        raise FedvambnError(
            f"--day: give 1 to {limits.VISITS_AT_ANY_DAY} numbers from {low:g} to {high:g}, which "
            f"is the range of {study.time}."
        )
    return np.unique(np.round(np.array(days, float), variable.decimals))
