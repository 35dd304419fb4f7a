"""Adds to another study's patients the features that only the model's study measured."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Unpack

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedvambn.questions import check_count, check_seed, unused
from fedvambn.questions.filling import MOST_DRAWN, Filling, read_patients
from fedvambn.questions.scenarios import assumptions
from fedvambn_client.reading import ReadOptions, Source
from fedvambn_client.reading.given import as_given
from fedvambn_shared.cohort import Cohort, cohort_of_rows
from fedvambn_shared.course.timeline import timelines
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.inference import transfer
from fedvambn_shared.inference.posterior import condition
from fedvambn_shared.inference.statements import Statements, columns_named, settings
from fedvambn_shared.likelihoods import Reals
from fedvambn_shared.model import Model
from fedvambn_shared.model.rows import refuse_repeated, refuse_rows
from fedvambn_shared.progress import Notify, Progress
from fedvambn_shared.spelling import quoted


class Widening:
    """`outside` holds the ids of the patients who are unlike the model's."""

    def __init__(
        self,
        model: Model,
        data: Source,
        features: str | Sequence[str],
        draws: int | None,
        seed: int | None,
        do: Statements,
        given: Statements,
        notify: Notify,
        progress: Progress,
        **options: Unpack[ReadOptions],
    ) -> None:
        self.study = study = model.study
        if study.time is None or do:
            refuse_rows(study, "add-features --do" if do else "add-features")
        check_seed(seed)
        self.wanted, self.settings = _columns(model, features), settings(study, do)
        reading = read_patients(model, data, notify, **options)
        cohort = _with_facts(reading.cohort, given)
        # With `time`, each row stands where a patient otherwise does.
        self.blank = np.isnan(reading.cohort.stacked()[1])
        most = max(MOST_DRAWN // (len(self.blank) * len(self.wanted)), 1)
        check_count("draws", 1 if draws is None else draws, most)
        self.numbered, self.given = draws is not None, as_given(reading, data, **options)

        self.values = np.empty((draws or 1, len(self.blank), len(self.wanted)))
        done, flags = 0, []
        for drawn, unlike in self._draws(model, cohort, np.random.default_rng(seed)):
            flags.append(unlike)
            self.values[:, done : done + len(drawn[0])] = drawn
            progress("drawing", (done := done + len(drawn[0])) / len(self.blank))
        self.patients, self.outside = len(cohort), reading.ids[np.concatenate(flags)].tolist()
        self.shared = [
            c.label
            for c, blank in zip(study.columns, np.asarray(self.blank.all(0)), strict=True)
            if not blank
        ]
        for note in [*assumptions(model, self.settings), *self._notes(cohort)]:
            notify(note)

    def tables(self) -> Iterator[pd.DataFrame]:
        """The given rows, once for each draw."""
        return Filling(
            *(self.study, self.given, self._titles(), self.wanted, self.values, self.blank),
            numbered=self.numbered,
            overwrite=bool(self.settings),
        ).tables()

    def _draws(
        self, model: Model, cohort: Cohort, rng: np.random.Generator
    ) -> Iterator[tuple[list[Reals], NDArray[np.bool_]]]:
        """For some patients at a time, each draw of their features, and who lies outside."""
        wanted, count = self.wanted, len(self.values)
        if model.course is not None:
            dated = not set(wanted).isdisjoint(self.study.repeated)
            for line in timelines(model.course, cohort, dated):
                yield [own[:, wanted] for own in line.draws(count, rng)], np.array([line.outside()])
            return
        for part, posterior in condition(model.generator, cohort, present=wanted):
            drawn = transfer.drawn(part, posterior, count, rng, self.settings)
            yield [own[:, wanted] for own in drawn], transfer.outside(part, posterior)

    def _titles(self) -> dict[str, list[int]]:
        """A feature goes on its visit's rows. Without such rows it gets a column of its own."""
        study, visit, found = self.study, self.given.visit, dict[str, list[int]]()
        present = set() if visit is None else {study.visits[v] for v in np.unique(visit) if v >= 0}
        for at in self.wanted:
            column = study.columns[at]
            found.setdefault(column.name if column.visit in present else column.label, []).append(
                at
            )
        return found

    def _notes(self, cohort: Cohort) -> Iterator[str]:
        for setting in self.settings:
            column = self.study.columns[setting.column]
            if not setting.shift and np.isnan(cohort.values[:, setting.column]).all():
                yield (
                    f"The data do not say what {column.label} was, so known outcomes move as from "
                    f"the model's own mix of it. If all had one value, state it with --given."
                )
        yield (
            f"{len(self.outside):,} of {self.patients:,} patients lie outside the model's "
            f"population, where {transfer.UNUSUAL:.0%} of its own would. Their features are "
            "extrapolated."
        )


def log_likelihood(
    model: Model, data: Source, notify: Notify, **options: Unpack[ReadOptions]
) -> pd.DataFrame:
    study = model.study
    refuse_rows(study, "log-likelihood")
    reading = read_patients(model, data, notify, partial=False, **options)
    counts = (~np.isnan(reading.cohort.values)).sum(1)
    found = transfer.log_likelihoods(model.generator, reading.cohort, model.patients)
    columns = {"values": counts, "log_likelihood": found}
    return pd.DataFrame(
        {study.patient: reading.ids, **{unused(k, [study.patient]): v for k, v in columns.items()}}
    )


def _columns(model: Model, features: str | Sequence[str]) -> list[int]:
    study = model.study
    if isinstance(features, str):
        whole = (
            features.partition("@")[0] in study.variables and "," not in features.partition("@")[2]
        )
        features = [features] if whole else features.split(",")
    names = [name.strip() for name in features if name.strip()]
    if not names:
        raise FedvambnError("There is no feature to add. Name some with --features.")
    return list(dict.fromkeys(at for name in names for at in columns_named(study, name)))


def _with_facts(cohort: Cohort, given: Statements) -> Cohort:
    """What is true of all these patients, written where their table is silent."""
    owners, values = cohort.stacked()
    values = values.copy()
    for fact in settings(cohort.study, given, "--given"):
        if fact.shift:
            raise FedvambnError(f"--given {quoted(fact.text)}: state one value, with =.")
        refuse_repeated(cohort.study, [cohort.study.columns[fact.column].name], "--given")
        values[np.isnan(values[:, fact.column]), fact.column] = fact.amount
    if cohort.study.by_rows:
        return cohort_of_rows(cohort.study, owners, values)
    return replace(cohort, values=values)
