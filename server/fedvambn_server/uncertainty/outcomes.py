"""What two groups are compared in: a column's mean, or an endpoint's hazard."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from fedvambn_server.uncertainty.differences import Difference, difference, field_of, values_of
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.layout import Layout
from fedvambn_shared.likelihoods import MISSING, Cells, Reals
from fedvambn_shared.spelling import quoted, suggestion
from fedvambn_shared.survival import happened


class Outcome:
    """`sides` are 1 and -1 for the patients of the two groups who have it, and otherwise 0."""

    def __init__(self, layout: Layout, label: str) -> None:
        study = layout.study
        self.layout, self.label, self.endpoint = layout, label, study.endpoints.get(label)
        known = [*study.endpoints, *(column.label for column in study.columns)]
        if label not in known:
            hint = suggestion(label, known)
            raise FedvambnError(f"The study has no column or endpoint {quoted(label)}. {hint}")
        self.labels = (self.endpoint.time, self.endpoint.event) if self.endpoint else (label,)
        self.measure: Literal["difference", "hazard ratio"] = (
            "hazard ratio" if self.endpoint else "difference"
        )

    def seen(self, cells: Cells) -> NDArray[np.bool_]:
        fields = [field_of(self.layout, label) for label in self.labels]
        return np.asarray((cells[fields] != MISSING).all(0))

    def compared(self, cells: Cells, sides: Reals) -> Difference:
        """The difference in means, or the log hazard ratio of a Cox model."""
        found = difference(sides, self.residuals(cells, sides))
        if self.endpoint is None:
            return found
        from statsmodels.duration.hazard_regression import PHReg  # slow to import

        time, event = (each[sides != 0] for each in self._followed(cells))
        cox = PHReg(time - time.min() + 1, sides[sides != 0, None] / 2, event).fit()
        return Difference(float(cox.params[0]), found.influence)

    def residuals(self, cells: Cells, sides: Reals) -> Reals:
        """The values; for an endpoint, martingale residuals over their group's share of events."""
        if self.endpoint is None:
            return values_of(self.layout, cells, self.label)
        (time, event), found = self._followed(cells), np.full(len(sides), np.nan)
        for own in (sides == 1, sides == -1):
            if not event[own].any():
                raise FedvambnError(
                    f"One group of the model's patients has no events of {self.label}, so there "
                    f"is no hazard ratio. Ask for the difference in {self.endpoint.event}."
                )
            _, turn, leaving = np.unique(time[own], return_inverse=True, return_counts=True)
            hazard = np.cumsum(np.bincount(turn, event[own]) / np.cumsum(leaving[::-1])[::-1])
            found[own] = (event[own] - hazard[turn]) / event[own].mean()
        return found

    def _followed(self, cells: Cells) -> tuple[Reals, Reals]:
        assert self.endpoint is not None
        time, levels = (values_of(self.layout, cells, label) for label in self.labels)
        return time, happened(self.layout.study, self.endpoint, levels)
