"""Statistics of the first and second order: weighted sums of lookups, and of their products."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from fedvambn_shared.cohort import Cohort
from fedvambn_shared.layout import layout_of
from fedvambn_shared.likelihoods import Cells
from fedvambn_shared.statistics.base import BaseStatistic, Integers, encoding_work
from fedvambn_shared.statistics.lookups import MOST_ROWS, Lookups, Matrix, require, within
from fedvambn_shared.study import Study


class _Mixed(BaseStatistic):
    lookups: Lookups
    mix: Matrix

    def size(self, study: Study) -> int:
        return self.mix.height(self.lookups.size(layout_of(study)))

    def work(self, study: Study) -> int:
        return encoding_work(study) + self.lookups.work + self.mix.work

    def vectors(self, cohort: Cohort) -> NDArray[np.float32]:
        return self.of_cells(layout_of(cohort.study).encode(cohort)).T

    def of_cells(self, cells: Cells) -> NDArray[np.float32]:
        """Entries by patients."""
        return self.mix.times(self.lookups.read(cells))


class Sums(_Mixed):
    """`mix` times the lookups: counts, histograms and their smooth kin."""

    kind: Literal["sums"] = "sums"


class Products(_Mixed):
    """`slots` times the products of the mixed lookups `left` and `right`."""

    kind: Literal["products"] = "products"
    left: Integers
    right: Integers
    slots: Matrix

    def size(self, study: Study) -> int:
        factors = super().size(study)
        require(len(self.left) == len(self.right) <= 8 * MOST_ROWS, "products of a wrong length")
        require(within(self.left, factors) and within(self.right, factors), "an unknown factor")
        return self.slots.height(len(self.left))

    def work(self, study: Study) -> int:
        return super().work(study) + 2 * len(self.left) + self.slots.work

    def of_cells(self, cells: Cells) -> NDArray[np.float32]:
        factors = super().of_cells(cells)
        products = factors[self.left]
        products *= factors[self.right]
        return self.slots.times(products)
