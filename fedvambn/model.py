"""A fitted model, as users hold it."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import pandas as pd

from fedvambn.questions import check_count, check_seed, scenarios
from fedvambn_shared import model as shared
from fedvambn_shared.inference.statements import Statements
from fedvambn_shared.model.file import read_model, write_model
from fedvambn_shared.model.rows import patient_size
from fedvambn_shared.progress import Notify, Progress, unwatched
from fedvambn_shared.study import Study
from fedvambn_shared.writing import write_tables

if TYPE_CHECKING:
    from fedvambn.reporting import Report
    from fedvambn.subtyping import Subtypes
    from fedvambn_client.reading import Reading, ReadOptions, Source

PATIENTS_IN_A_FILE = 100_000_000
VALUES_IN_MEMORY = 500_000_000


@dataclass(frozen=True, repr=False)
class Model:
    """What `fit` and `load` return. Using it spends no privacy."""

    fitted: shared.Model

    @property
    def study(self) -> Study:
        return self.fitted.study

    @property
    def private(self) -> bool:
        return self.fitted.privacy.epsilon is not None

    def sample(
        self,
        n: int,
        seed: int | None = None,
        *,
        do: Statements = (),
        given: Statements = (),
        arms: Sequence[Statements] = (),
        cohorts: int | None = None,
        wide: bool = False,
        days: Sequence[float] | None = None,
        notify: Notify = warnings.warn,
    ) -> pd.DataFrame:
        """`n` virtual patients, one row per patient and attended visit. Equal seeds repeat.

        `given` chooses the patients ("age>=65"), `do` then sets or shifts their values ("arm=ZDV",
        "age+=20"), and `arms` are interventions that they get in turn. With `cohorts`, so many
        cohorts of `n` come from the parameters' uncertainty; see `fedvambn.combine`. `notify` gets
        what the answer assumes. In a study with `time`, each patient has a row on all of `days`.
        """
        most = VALUES_IN_MEMORY // patient_size(self.fitted, days)
        _check_draw(n, seed, cohorts, most, "; `sample_to_file` can write more")
        chunks = scenarios.tables(
            self.fitted, n, seed, do, given, arms, cohorts, wide, notify, days
        )
        return pd.concat((table for table, _ in chunks), ignore_index=True)

    def sample_to_file(
        self,
        path: Path | str,
        n: int,
        seed: int | None = None,
        progress: Progress = unwatched,
        *,
        do: Statements = (),
        given: Statements = (),
        arms: Sequence[Statements] = (),
        cohorts: int | None = None,
        wide: bool = False,
        days: Sequence[float] | None = None,
        notify: Notify = warnings.warn,
    ) -> None:
        """Write what `sample` returns, in flat memory: as CSV, TSV, Parquet or Excel."""
        _check_draw(n, seed, cohorts, PATIENTS_IN_A_FILE)
        chunks = scenarios.tables(
            self.fitted, n, seed, do, given, arms, cohorts, wide, notify, days
        )

        def tables() -> Iterator[pd.DataFrame]:
            for table, done in chunks:
                yield table
                progress("sampling", done)

        write_tables(self.study, tables(), Path(path))

    def power(
        self,
        outcome: str,
        arms: Sequence[Statements],
        n: int,
        *,
        given: Statements = (),
        effect: float | None = None,
        alpha: float = 0.05,
        notify: Notify = warnings.warn,
    ) -> dict[str, Any]:
        """The power of a trial of `n` patients in two arms, for the model's effect or `effect`."""
        return scenarios.power(self.fitted, outcome, arms, n, given, effect, alpha, notify)

    def effects(
        self,
        outcome: str | None = None,
        group: str | None = None,
        contrast: Sequence[object] | None = None,
        *,
        adjusted: bool = False,
        notify: Notify = warnings.warn,
    ) -> pd.DataFrame:
        """Differences and hazard ratios, with 95% intervals for both sampling and noise.

        What is not named is taken from the declared effects. `adjusted` allows for confounders.
        """
        from fedvambn.questions.effects import effects

        return effects(self.fitted, outcome, group, contrast, adjusted, notify)

    def add_features(
        self,
        data: "Source",
        features: str | Sequence[str],
        draws: int | None = None,
        seed: int | None = None,
        *,
        do: Statements = (),
        given: Statements = (),
        notify: Notify = warnings.warn,
        **options: Unpack["ReadOptions"],
    ) -> pd.DataFrame:
        """The rows of `data`, with `features` drawn for each patient. It is patient data.

        With `do`, the features are as they would be after it. `given` states values that all these
        patients have and `data` lacks. `attrs["outside"]` lists those unlike the model's patients.
        """
        from fedvambn.questions.features import Widening

        found = Widening(
            self.fitted, data, features, draws, seed, do, given, notify, unwatched, **options
        )
        table = pd.concat(found.tables(), ignore_index=True)
        table.attrs["outside"] = found.outside
        return table

    def impute(
        self,
        data: "Source",
        draws: int | None = None,
        seed: int | None = None,
        *,
        notify: Notify = warnings.warn,
        **options: Unpack["ReadOptions"],
    ) -> pd.DataFrame:
        """The rows of `data` with the best guess in each blank. It is patient data.

        With `draws`, the rows come so many times, each time with fresh draws.
        """
        from fedvambn.questions.imputation import impute

        filled = impute(self.fitted, data, draws, seed, notify, unwatched, **options)
        return pd.concat(filled.tables(), ignore_index=True)

    def embed(
        self, data: "Source", *, notify: Notify = warnings.warn, **options: Unpack["ReadOptions"]
    ) -> pd.DataFrame:
        """Each patient's codes: the latents of each module at each visit. It is patient data."""
        from fedvambn.subtyping import embed

        return embed(self.fitted, self._read(data, notify, options))

    def subtypes(
        self,
        data: "Source",
        count: int | None = None,
        seed: int = 0,
        *,
        notify: Notify = warnings.warn,
        **options: Unpack["ReadOptions"],
    ) -> "Subtypes":
        """Subtypes among these patients, and what marks each. It is patient data."""
        from fedvambn.subtyping import find_subtypes

        return find_subtypes(self.fitted, self._read(data, notify, options), count, seed)

    def predict(
        self,
        data: "Source",
        targets: str | Sequence[str],
        *,
        through: str | float | None = None,
        days: Sequence[float] | None = None,
        notify: Notify = warnings.warn,
        **options: Unpack["ReadOptions"],
    ) -> pd.DataFrame:
        """For each patient, the probabilities of levels, or the mean and quantiles of numbers.

        A target may also be an event, such as "cd4@W96<200". Neither the targets' own values nor
        those after the visit `through` are looked at. In a study with `time`, `through` is a day,
        and a repeated target is predicted on each of `days`. It is patient data.
        """
        from fedvambn.questions.predictions import predict

        return predict(self.fitted, self._read(data, notify, options), targets, through, days)

    def distribution(
        self,
        data: "Source",
        target: str,
        *,
        through: str | float | None = None,
        day: float | None = None,
        notify: Notify = warnings.warn,
        **options: Unpack["ReadOptions"],
    ) -> pd.DataFrame:
        """As `predict`, but whole: patients by the target's levels, or by its bins' centres."""
        from fedvambn.questions.predictions import distribution

        reading = self._read(data, notify, options)
        found = distribution(self.fitted, reading.cohort, target, through, day)
        values = pd.Index(found.variable.levels or found.likelihood.centres, name=target)
        return pd.DataFrame(found.shares, pd.Index(reading.ids, name=self.study.patient), values)

    def _read(self, data: "Source", notify: Notify, options: "ReadOptions") -> "Reading":
        from fedvambn.questions.filling import read_patients

        return read_patients(self.fitted, data, notify, **options)

    def log_likelihood(
        self, data: "Source", *, notify: Notify = warnings.warn, **options: Unpack["ReadOptions"]
    ) -> pd.DataFrame:
        """For each patient, the log probability of their whole record. It is patient data."""
        from fedvambn.questions.features import log_likelihood

        return log_likelihood(self.fitted, data, notify, **options)

    def edge_strengths(
        self,
        searches: int | None = None,
        seed: int = 0,
        progress: Progress = unwatched,
    ) -> pd.DataFrame:
        """The model's edges, and all others that a bootstrap search found, the strongest first.

        `strength` is the share of the searches that join the two nodes, and `direction` the share
        of those that point from `source` to `target`. There are 1,000 searches, or fewer for a
        large model; `attrs["searches"]` says how many.
        """
        from fedvambn.questions.graphs import edge_strengths

        return edge_strengths(self.fitted, searches, seed, progress)

    def export(
        self,
        format: str,
        path: Path | str,
        searches: int | None = None,
        seed: int = 0,
        progress: Progress = unwatched,
    ) -> int:
        """Write the graph as "graphml", "cytoscape", "dot", "bnlearn" or "pgmpy".

        Returns the number of searches behind its strengths.
        """
        from fedvambn.questions.graphs import export

        return export(self.fitted, format, Path(path), searches, seed, progress)

    def to_pgmpy(self) -> Any:
        """The graph as a `pgmpy.base.DAG`."""
        from fedvambn.questions.graphs import to_pgmpy

        return to_pgmpy(self.fitted)

    def report(self, out: Path | str | None = None, **options: Any) -> "Report":
        """The report, and its plots one by one. It takes the options of `fedvambn.report`."""
        from fedvambn.reporting import report

        return report(self, out, **options)

    def save(self, path: Path | str) -> None:
        write_model(self.fitted, Path(path))

    def inspect(self) -> dict[str, Any]:
        """The privacy record, the noisy number of patients and the graph, as plain data."""
        privacy = self.fitted.privacy
        return {
            "study": self.study.name,
            "private": self.private,
            "epsilon": privacy.epsilon,
            "delta": privacy.delta,
            "rho": privacy.rho,
            "patients": round(self.fitted.patients),
            "sites": list(privacy.sites),
            "colluders": privacy.colluders,
            "stages": [stage._asdict() for stage in privacy.stages()],
            "releases": [release.model_dump() for release in privacy.releases],
            "edges": [list(edge) for edge in self.fitted.edges],
        }

    def promise(self) -> str:
        """One sentence on what protects the patients."""
        privacy = self.fitted.privacy
        if not self.private:
            return "NO PRIVACY: this model and its virtual patients are patient data. Do not share."
        promise = f"Private at epsilon {privacy.epsilon:g}, delta {privacy.delta:g}"
        if self.study.cells and self.study.cells.unit == "cell":
            return f"{promise} for one cell, NOT for a donor of many."
        return f"{promise}."

    def _repr_html_(self) -> str:
        from fedvambn.reporting.notebook import summary

        return summary(self.fitted, self.promise())

    def __repr__(self) -> str:
        return f"<Model of {self.study.name!r}. {self.promise()}>"


def load(path: Path | str, progress: Progress = unwatched) -> Model:
    """From a file, or from the address of a published model, which is verified and cached."""
    if str(path).startswith(("https://", "http://")):
        from fedvambn.downloading import fetch

        path = fetch(str(path), progress)
    return Model(read_model(Path(path)))


def _check_draw(n: int, seed: object, cohorts: int | None, most: int, otherwise: str = "") -> None:
    if cohorts is not None:
        check_count("cohorts", cohorts, scenarios.MOST_COHORTS, least=2)
    check_count("patients", n, min(most, PATIENTS_IN_A_FILE) // (cohorts or 1), otherwise=otherwise)
    check_seed(seed)
