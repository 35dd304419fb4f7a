"""Each patient's gradient of the model of gene counts, averaged over their cells."""

import math
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from fedvambn_shared.cohort import Cohort
from fedvambn_shared.model.expression import Expression, Numbers, expression_shapes
from fedvambn_shared.statistics.base import BaseStatistic, Floats
from fedvambn_shared.statistics.lookups import require
from fedvambn_shared.statistics.rows import Slots, pick_rows
from fedvambn_shared.study import Study


class GeneGradients(BaseStatistic):
    """A cell's terms are its batch's indicators and its code. A patient's vector is the mean of:

    1. terms by terms, times `moment_scale`;
    2. (each term's coefficient, tightness, dropout) by genes: gradients, times `scales`, which is
       (log mean, tightness, dropout) by genes.
    """

    kind: Literal["gene gradients"] = "gene gradients"
    slots: Slots
    levels: Floats
    loadings: Floats
    tightness: Floats
    dropout: Floats
    scales: Floats

    @property
    def moment_scale(self) -> float:
        return math.sqrt(len(self.dropout)) / 6

    def size(self, study: Study) -> int:
        require(study.cells is not None, "it has no cells")
        shapes = expression_shapes(study)
        fits = all(len(getattr(self, n)) == math.prod(shape) for n, shape in shapes.items())
        require(fits and len(self.scales) == 3 * len(self.dropout), "a wrong number of weights")
        return self._terms**2 + (self._terms + 2) * len(self.dropout)

    @property
    def _terms(self) -> int:
        return (len(self.levels) + len(self.loadings)) // len(self.dropout)

    def work(self, study: Study) -> int:
        """Some twenty arrays of a cell's genes are held at once."""
        cell = 2 * len(study.columns) + 20 * len(self.dropout) + 4 * self._terms**2
        return self.slots * cell + 3 * self.size(study)

    def vectors(self, cohort: Cohort) -> NDArray[np.float32]:
        study = cohort.study
        return self.of_rows(study, *pick_rows(cohort, self.slots, len(study.row_names)))

    def of_rows(self, study: Study, rows: Numbers, weights: Numbers) -> NDArray[np.float32]:
        arrays = {
            n: getattr(self, n).reshape(shape) for n, shape in expression_shapes(study).items()
        }
        model, flat = Expression(study, **arrays), rows.reshape(-1, rows.shape[2])
        codes, counts, means = model.encode(flat)
        batches = np.eye(len(model.levels), dtype=np.float32)[model.batches(flat)]
        terms = np.hstack([batches, codes]).reshape(*weights.shape, -1)
        slopes = model.gradients(counts, means) * self.scales.reshape(3, 1, -1)
        mean, *others = slopes.reshape(3, *weights.shape, -1)
        weighted = (terms * weights[..., None]).mT
        parts = self.moment_scale * weighted @ terms, weighted @ mean
        parts += tuple(weights[:, None] @ other for other in others)
        return np.hstack([part.reshape(len(rows), -1) for part in parts], dtype=np.float32)
