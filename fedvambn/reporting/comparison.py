"""A model beside a site's real patients. All of this is patient data."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from fedvambn.reporting import likeness
from fedvambn.reporting.decoding import decoded
from fedvambn_server.report.overview import Overview
from fedvambn_server.uncertainty.differences import sides_of
from fedvambn_server.uncertainty.effects import NORMAL_95
from fedvambn_server.uncertainty.outcomes import Outcome
from fedvambn_shared import fidelity
from fedvambn_shared.cohort import Cohort
from fedvambn_shared.drawing import charts
from fedvambn_shared.drawing.canvas import Plot
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.inference.transfer import log_likelihoods
from fedvambn_shared.layout import layout_of
from fedvambn_shared.likelihoods import Reals
from fedvambn_shared.study import Effect

PATIENT_DATA = "PATIENT DATA: computed from real patients, without noise. Keep it at the site."

_MATRIX = 140  # columns of a correlation matrix that are drawn
_NAMED = 24  # variables; the rows of a larger matrix are labelled by module
_SCORED = 2000  # patients in each group whose likelihood is worked out
_SCORING_WORK = 3e11  # patients times the cube of the number of questions


class Comparison:
    """`test` holds patients to whom the model was not fitted."""

    def __init__(self, overview: Overview, real: Cohort, test: Cohort | None = None) -> None:
        for name, cohort in (("real", real), ("test", test)):
            if cohort is not None and (len(cohort) < 2 or np.isnan(cohort.values).all()):
                raise FedvambnError(f"--{name} has too few patients to compare. Give two or more.")
        self.overview, self.real, self.test = overview, real, test

    @cached_property
    def cohorts(self) -> dict[str, Cohort]:
        virtual = self.overview.virtual
        passed = decoded(self.overview.model.generator, self.real, virtual)
        return {"virtual": virtual, "real": self.real, "decoded": passed}

    @property
    def followed(self) -> dict[str, Cohort]:
        """Decoded patients have the real ones' visits, so that curves need only these two."""
        return {"real": self.real, "virtual": self.overview.virtual}

    @cached_property
    def errors(self) -> dict[str, dict[str, float]]:
        """Of each cohort from the real one. The test patients' is what chance alone gives."""
        others = {name: self.cohorts[name] for name in ("virtual", "decoded")}
        others |= {} if self.test is None else {"test": self.test}
        most = max(8_000_000 // len(self.real.study.columns), 2000)
        real = likeness.some(self.real, 10 * most)
        return {n: fidelity.errors(real, likeness.some(c, most)) for n, c in others.items()}

    @cached_property
    def auc(self) -> dict[str, float]:
        return likeness.classifier_auc(self.real, self.overview.virtual)

    @cached_property
    def nearness(self) -> likeness.Nearness:
        return likeness.nearness(self.real, self.overview.virtual, self.test)

    @cached_property
    def likelihoods(self) -> dict[str, Reals]:
        generator, patients = self.overview.model.generator, self.overview.model.patients
        most = int(np.clip(_SCORING_WORK / len(generator.questions) ** 3, 15, _SCORED))
        groups = {"virtual": self.overview.virtual, "real": self.real, "test": self.test}
        return {
            name: log_likelihoods(generator, likeness.some(cohort, most), patients)
            for name, cohort in groups.items()
            if cohort is not None
        }

    def correlations(self) -> dict[str, Plot]:
        """In a large study, of variables at their first visit, evenly picked."""
        columns = self.real.study.columns
        chosen = np.arange(len(columns))
        if len(chosen) > _MATRIX:
            chosen = np.sort(np.unique([c.name for c in columns], return_index=True)[1])
            chosen = chosen[:: math.ceil(len(chosen) / _MATRIX)]
        found = {
            n: fidelity.correlations(self.cohorts[n], chosen)
            for n in ("real", "virtual", "decoded")
        }
        titles = {name: f"Correlations of {name} patients" for name in found}
        found["error"], titles["error"] = found["virtual"] - found["real"], "Virtual minus real"
        few = len(self.real.study.variables) <= _NAMED
        group = {column.label: column.name if few else column.module for column in columns}
        groups = [group[label] for label in found["real"].index.get_level_values("column")]
        return {
            name: charts.heatmap(titles[name], matrix, groups) for name, matrix in found.items()
        }

    def effects(self) -> Plot:
        rows = []
        for effect, row in zip(self.overview.effects, self.overview.comparisons(), strict=True):
            own = [_interval(name, self.cohorts[name], effect) for name in ("real", "decoded")]
            rows.append(replace(row, intervals=[*row.intervals, *own]))
        return charts.forest("Effects", rows)

    def distances(self) -> Plot:
        title = "Distance to the nearest real patient"
        return charts.histogram(title, self.nearness.distances, size=charts.LARGE)

    def likelihood(self) -> Plot:
        return charts.histogram("Log-likelihood of a patient", self.likelihoods, size=charts.LARGE)

    def figures(self) -> pd.Series:
        """The report's main numbers."""
        found = {f"{n} {k} error": v for n, own in self.errors.items() for k, v in own.items()}
        found |= {"classifier auc": self.auc["auc"], "copies": self.nearness.copies}
        found |= {f"{n} distance": float(np.median(d)) for n, d in self.nearness.distances.items()}
        found |= {f"{n} log-likelihood": float(each.mean()) for n, each in self.likelihoods.items()}
        return pd.Series(found, name="patient data")


def _interval(name: str, cohort: Cohort, effect: Effect) -> charts.Interval:
    hazard = effect.outcome in cohort.study.endpoints
    size, error = (
        _log_hazard_ratio(cohort, effect) if hazard else fidelity.effect_size(cohort, effect)
    )
    ends = size + NORMAL_95 * error * np.array([0, -1, 1])
    return charts.Interval(name, *(np.exp(ends.clip(-50, 50)) if hazard else ends))


def _log_hazard_ratio(cohort: Cohort, effect: Effect) -> tuple[float, float]:
    layout = layout_of(cohort.study)
    cells, outcome = layout.encode(cohort), Outcome(layout, effect.outcome)
    try:
        found = outcome.compared(cells, sides_of(layout, cells, effect) * outcome.seen(cells))
    except FedvambnError:  # a group without events
        return math.nan, math.nan
    return found.value, math.sqrt(found.influence.var() / len(cohort))
