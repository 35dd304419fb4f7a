"""What the model of gene counts learns from: each patient's mean over their cells."""

import math
from abc import abstractmethod
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from fedvambn_shared.cohort import Cohort
from fedvambn_shared.generation.expression import (
    MOST_COMPONENTS,
    Expression,
    Numbers,
    blocks,
    expression_shapes,
)
from fedvambn_shared.statistics.base import BaseStatistic, Floats
from fedvambn_shared.statistics.lookups import require
from fedvambn_shared.statistics.rows import Slots, pick_rows
from fedvambn_shared.study import Study


class _OfCells(BaseStatistic):
    """The request holds the model so far."""

    slots: Slots
    levels: Floats
    loadings: Floats
    tightness: Floats
    dropout: Floats

    def vectors(self, cohort: Cohort) -> NDArray[np.float32]:
        study = cohort.study
        shapes = expression_shapes(study).items()
        model = Expression(study, **{n: getattr(self, n).reshape(shape) for n, shape in shapes})
        vectors = np.empty((len(cohort), self.size(study)), np.float32)
        for block in blocks(len(cohort), self.slots * len(self.dropout)):
            rows, weights = pick_rows(cohort[block], self.slots, len(study.row_names))
            self._write(model, rows.reshape(-1, rows.shape[2]), weights, vectors[block])
        return vectors

    @abstractmethod
    def _write(self, model: Expression, rows: Numbers, weights: Numbers, out: Numbers) -> None:
        """`weights` is patients by slots, and `rows` holds a row for each of those."""

    def _check(self, study: Study) -> tuple[int, int]:
        """The numbers of batches and of latents."""
        require(study.cells is not None, "it has no cells")
        shapes = expression_shapes(study)
        fits = all(len(getattr(self, n)) == math.prod(shape) for n, shape in shapes.items())
        require(fits, "a wrong number of weights")
        return shapes["levels"][0], shapes["loadings"][0]

    def _encoding_work(self, study: Study) -> int:
        """Some twenty arrays of a cell's genes are held at once."""
        return 2 * len(study.columns) + 20 * len(self.dropout) + 4 * sum(self._check(study)) ** 2


class GeneGradients(_OfCells):
    """A cell's terms are its batch's indicators and its code. A patient's vector is the mean of:

    1. terms by terms, times `moment_scale`;
    2. (each term's coefficient, tightness, dropout) by genes: gradients, times `scales`, which is
       (log mean, tightness, dropout) by genes.
    """

    kind: Literal["gene gradients"] = "gene gradients"
    scales: Floats

    @property
    def moment_scale(self) -> float:
        return math.sqrt(len(self.dropout)) / 6

    def size(self, study: Study) -> int:
        terms = sum(self._check(study))
        require(len(self.scales) == 3 * len(self.dropout), "a wrong number of scales")
        return terms**2 + (terms + 2) * len(self.dropout)

    def work(self, study: Study) -> int:
        return self.slots * self._encoding_work(study) + 3 * self.size(study)

    def _write(self, model: Expression, rows: Numbers, weights: Numbers, out: Numbers) -> None:
        codes, counts, means = model.encode(rows)
        batches = np.eye(len(model.levels), dtype=np.float32)[model.batches(rows)]
        terms = np.hstack([batches, codes]).reshape(*weights.shape, -1)
        slopes = model.gradients(counts, means) * self.scales.reshape(3, 1, -1)
        slopes = slopes.reshape(3, *weights.shape, -1)
        weighted, size = (terms * weights[..., None]).mT, terms.shape[2]
        out[:, : size**2] = self.moment_scale * (weighted @ terms).reshape(len(out), -1)
        by_gene = out[:, size**2 :].reshape(len(out), size + 2, -1)  # a view
        np.einsum("pts,psg->ptg", weighted, slopes[0], out=by_gene[:, :size])
        np.einsum("ps,kpsg->pkg", weights, slopes[1:], out=by_gene[:, size:])


class CodeMoments(_OfCells):
    """Each cell goes to the nearest of `centres`, and its *offset* is its code less that centre.

    A patient's vector is the mean over their cells of a table with a row for each centre. The
    cell's row holds its batch's indicators, its offset times `scales[0]`, and the upper triangle
    of the offset's products times `scales[1]`. The other rows are zero.
    """

    kind: Literal["code moments"] = "code moments"
    centres: Floats
    scales: Floats

    def size(self, study: Study) -> int:
        batches, latents = self._check(study)
        count, spare = divmod(len(self.centres), latents)
        require(0 < count <= MOST_COMPONENTS and not spare, "a wrong number of centres")
        require(len(self.scales) == 2, "a wrong number of scales")
        return count * (batches + latents * (latents + 3) // 2)

    def work(self, study: Study) -> int:
        cell = self._encoding_work(study) + 4 * len(self.centres)
        return self.slots * cell + 3 * self.size(study)

    def _write(self, model: Expression, rows: Numbers, weights: Numbers, out: Numbers) -> None:
        codes = model.encode(rows)[0] * model.sizes
        centres = self.centres.reshape(-1, codes.shape[1])
        nearest = ((codes[:, None] - centres) ** 2).sum(2).argmin(1)
        offsets, (a, b) = codes - centres[nearest], np.triu_indices(codes.shape[1])
        batches = np.eye(len(model.levels), dtype=np.float32)[model.batches(rows)]
        products = self.scales[1] * offsets[:, a] * offsets[:, b]
        own = np.hstack([batches, self.scales[0] * offsets, products]).reshape(*weights.shape, -1)
        members = nearest.reshape(len(out), 1, -1) == np.arange(len(centres))[:, None]
        out[:] = (members * weights[:, None] @ own).reshape(len(out), -1)
