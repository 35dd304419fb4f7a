"""A model's report: as one page, or plot by plot."""

import warnings
from functools import cached_property
from pathlib import Path
from typing import Unpack

import pandas as pd

from fedvambn.inputs import protect_inputs
from fedvambn.model import Model, load
from fedvambn.questions import check_count
from fedvambn.questions.graphs import MOST_SEARCHES
from fedvambn.reporting import validation
from fedvambn.reporting.comparison import PATIENT_DATA, Comparison
from fedvambn_client.reading import ReadOptions, Source, read
from fedvambn_server.report import graphs, sections
from fedvambn_server.report.overview import Overview
from fedvambn_shared.cohort import Cohort
from fedvambn_shared.drawing import charts, cohorts
from fedvambn_shared.drawing.canvas import PALETTE, Plot
from fedvambn_shared.drawing.markup import tag
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.files import atomic_path
from fedvambn_shared.model.rows import refuse_rows
from fedvambn_shared.progress import Notify, Progress, unwatched
from fedvambn_shared.spelling import quoted, suggestion
from fedvambn_shared.study import Column
from fedvambn_shared.study.rows import refuse_lone_cells


class Report:
    """Works out each part when it is first wanted. With real patients, it is all patient data."""

    def __init__(self, overview: Overview, comparison: Comparison | None) -> None:
        self._overview, self._comparison, self._study = overview, comparison, overview.study
        plain = None if overview.private else sections.NO_PRIVACY
        self.warning = plain if comparison is None else PATIENT_DATA

    @cached_property
    def html(self) -> str:
        if self._comparison is None:
            return sections.report(self._overview)
        return validation.report(self._comparison)

    def save(self, path: Path | str) -> None:
        """Patient data can be read by the file's owner alone."""
        with atomic_path(Path(path), 0o600 if self.warning else 0o666) as part:
            part.write_text(self.html, encoding="utf-8")

    def distribution(self, variable: str, by: str | None = None) -> Plot:
        """Of `name@visit`, or of a variable at its first visit. `by` splits virtual patients."""
        groups = {"virtual": self._overview.virtual}
        if self._comparison is not None and by is None:
            groups = self._comparison.cohorts
        column = cohorts.columns_of(self._study, variable)[0]
        return self._alone(cohorts.distribution(groups, column, self._group(by) if by else None))

    def course(self, variable: str, by: str | None = None) -> Plot:
        """A variable's mean over the visits, by arm or by the levels of another column."""
        columns = cohorts.columns_of(self._study, variable)
        return self._alone(cohorts.course(self._followed, columns, self._group(by)))

    def dropout(self, by: str | None = None) -> Plot:
        if not self._study.visits:
            raise FedvambnError(
                "The study has no visits, so nobody drops out. Ask for another plot."
            )
        return self._alone(cohorts.dropout(self._followed, self._group(by)))

    def survival(self, endpoint: str | None = None, by: str | None = None) -> Plot:
        """Kaplan-Meier curves, by default of the study's first endpoint."""
        known = self._study.endpoints
        if (name := endpoint or next(iter(known), "")) not in known:
            raise FedvambnError(
                f"The study has no endpoint {quoted(name)}. {suggestion(name, known)}"
            )
        return self._alone(cohorts.survival(self._followed, name, self._group(by)))

    def effects(self) -> Plot:
        if self._comparison is None:
            return self._alone(charts.forest("Effects", self._overview.comparisons()))
        return self._alone(self._comparison.effects())

    def graph(self, by_module: bool = False) -> Plot:
        draw = graphs.between_modules if by_module else graphs.through_time
        return self._alone(draw(self._overview.model, self._overview.strengths))

    def budget(self) -> Plot:
        return self._alone(self._overview.budget())

    def reliability(self) -> pd.DataFrame:
        """For each variable, how much doubt the noise leaves in its distribution and links."""
        keys = ("distribution", "shift", "correlations", "lost")
        rows = {n: [getattr(own, k) for k in keys] for n, own in self._overview.reliability.items()}
        return pd.DataFrame.from_dict(rows, orient="index", columns=list(keys))

    def correlations(self, of: str = "error") -> Plot:
        """Of "real", "virtual" or "decoded" patients, or the "error": virtual minus real."""
        if of not in (found := self._compared.correlations()):
            raise FedvambnError(f"There is no matrix {quoted(of)}. {suggestion(of, found)}")
        return self._alone(found[of])

    def distances(self) -> Plot:
        return self._alone(self._compared.distances())

    def likelihoods(self) -> Plot:
        return self._alone(self._compared.likelihood())

    def figures(self) -> pd.Series:
        """Errors, the classifier's AUC, copies, median distances and mean log-likelihoods."""
        return self._compared.figures()

    @property
    def _compared(self) -> Comparison:
        if self._comparison is None:
            raise FedvambnError(
                "This needs real patients. Give them, as in model.report(real=table)."
            )
        return self._comparison

    @property
    def _followed(self) -> dict[str, Cohort]:
        return (
            self._comparison.followed if self._comparison else {"virtual": self._overview.virtual}
        )

    def _group(self, by: str | None) -> Column | None:
        column = self._overview.arm if by is None else cohorts.columns_of(self._study, by)[0]
        if column is not None and not 0 < len(column.variable.levels) <= len(PALETTE):
            raise FedvambnError(
                f"Cannot split by {by}. Name a variable of 2 to {len(PALETTE)} levels."
            )
        return column

    def _alone(self, plot: Plot) -> Plot:
        return plot.headed(self.warning and self.warning.partition(":")[0])

    def _repr_html_(self) -> str:
        return str(
            tag("iframe", srcdoc=self.html, sandbox="", style="width:100%;height:720px;border:0")
        )

    def __repr__(self) -> str:
        return f"<Report on {self._study.name!r}. {self.warning or 'Released figures only.'}>"


def report(
    model: Model | Path | str,
    out: Path | str | None = None,
    *,
    real: Source | None = None,
    test: Source | None = None,
    searches: int | None = None,
    progress: Progress = unwatched,
    notify: Notify = warnings.warn,
    **options: Unpack[ReadOptions],
) -> Report:
    """A model's report, written to `out` if that is given. It spends no privacy.

    `real` are a site's own patients, and `test` some to whom the model was not fitted; `options`
    say how to read both. `searches` is the number behind the edge strengths.
    """
    if test is not None and real is None:
        raise FedvambnError("Test patients are set beside the real ones. Give --real too.")
    if searches is not None:
        check_count("searches", searches, MOST_SEARCHES, least=0)
    sources = [source for source in (real, test) if source is not None]
    if out is not None:
        protect_inputs(out, [model, *sources], options)
    fitted = (model if isinstance(model, Model) else load(model, progress)).fitted
    refuse_lone_cells(fitted.study)
    if sources:
        refuse_rows(fitted.study, "--real")
    overview = Overview(fitted, searches, progress)
    readings = [read(fitted.study, source, **options) for source in sources]
    for note in (note for reading in readings for note in reading.notes):
        notify(note)
    made = Report(
        overview, Comparison(overview, *(r.cohort for r in readings)) if readings else None
    )
    if out is not None:
        made.save(out)
    return made
