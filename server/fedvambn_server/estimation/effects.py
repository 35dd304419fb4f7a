"""The study's declared effects get a release of their own, on the outcome's own scale."""

import numpy as np
from scipy import sparse
from scipy.linalg import orth

from fedvambn_shared.layout import Layout
from fedvambn_shared.likelihoods import Reals
from fedvambn_shared.statistics import Products
from fedvambn_shared.statistics.lookups import Lookups, Matrix


class Comparisons:
    """Entry k is a contrast of the groups times the standardised outcome, times a weight.

    Effects that share a group and an outcome share entries: one for each independent contrast.
    """

    def __init__(self, layout: Layout, shares: list[Reals], reach: Reals) -> None:
        study = layout.study
        wanted: dict[tuple[int, int], list[Reals]] = {}
        for effect in study.effects:
            group, outcome = (study.position(label) for label in (effect.group, effect.outcome))
            levels = study.columns[group].variable.levels
            first, second = (np.array(levels) == level for level in effect.contrast)
            key = layout.column_fields[group], layout.column_fields[outcome]
            wanted.setdefault(key, []).append(first * 1.0 - second)
        self.groups: list[tuple[int, Reals]] = []
        self.outcomes: list[tuple[int, Reals]] = []
        sizes, peaks = [], {}
        for (group, outcome), differences in wanted.items():
            centres, own = layout.fields[outcome].likelihood.centres, shares[outcome]
            values = centres - own @ centres
            values /= np.sqrt(own @ values**2 + 1e-4 * np.ptp(values) ** 2 / 4 + 1e-12)
            # A rare outcome is large for the few who have it, and must not crowd out the others.
            weight = max(own @ values**4, 1) ** -0.25
            root = np.sqrt(np.maximum(shares[group], 1e-3))
            basis = orth((np.array(differences) / root).T).T / root
            for contrast in basis:
                self.groups.append((group, contrast))
                self.outcomes.append((outcome, values * weight))
                sizes.append(weight * np.sqrt(max(min(reach[group], reach[outcome]), 0.01)))
            peaks[group, outcome] = len(basis) * max(own @ values**4, 1) * weight**2
        self.sizes = np.array(sizes)  # each entry's spread over patients
        largest = max(peaks.values(), default=0)
        self.norm = np.sqrt(largest / 2 + self.sizes @ self.sizes / 2)  # roughly, the clip to come

    def __len__(self) -> int:
        return len(self.groups)

    def statistic(self) -> Products:
        count = len(self)
        return Products(
            lookups=Lookups.of(self.groups + self.outcomes),
            mix=Matrix.of(sparse.eye_array(2 * count, format="csr")),
            left=np.arange(count),
            right=count + np.arange(count),
            slots=Matrix.of(sparse.eye_array(count, format="csr")),
        )
