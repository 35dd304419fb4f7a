"""The study's declared effects get a release of their own, on the outcome's own scale."""

import numpy as np
from scipy import sparse
from scipy.linalg import orth

from fedvambn_shared.layout import Layout
from fedvambn_shared.likelihoods import MISSING, Cells, Reals
from fedvambn_shared.statistics import Products
from fedvambn_shared.statistics.lookups import Lookups, Matrix


class Comparisons:
    """Entry k is a contrast of the groups times the outcome less its group's mean so far.

    Measuring what is left of an effect keeps errors in the groups' sizes out of it. Effects that
    share a group and an outcome share entries: one for each independent contrast.
    """

    def __init__(self, layout: Layout, shares: list[Reals], virtual: Cells) -> None:
        self.groups: list[tuple[int, Reals]] = []
        self.outcomes: list[tuple[int, Reals]] = []
        expected, seen, sizes, peaks = [], [], [], []
        for (group, outcome), differences in _differences(layout).items():
            centres, own = layout.fields[outcome].likelihood.centres, shares[outcome]
            values = centres - own @ centres
            values /= np.sqrt(own @ values**2 + 1e-5 * np.ptp(values) ** 2 + 1e-12)
            # A rare outcome is large for the few who have it, and must not crowd out the others.
            kurtosis = max(float(own @ values**4), 1)
            weight = kurtosis**-0.25
            both = (virtual[[group, outcome]] != MISSING).all(0)
            levels, size = virtual[group, both], len(shares[group])
            means = np.bincount(levels, values[virtual[outcome, both]], size) / (
                np.bincount(levels, minlength=size) + 1
            )
            root = np.sqrt(np.maximum(shares[group], 1e-3))
            basis = orth((np.array(differences) / root).T).T / root * weight
            for contrast in basis:
                self.groups.append((group, contrast))
                self.outcomes.append((outcome, values))
                expected.append((group, contrast * means))
                seen.append((outcome, np.ones_like(values)))
                sizes.append(weight * np.sqrt(max(both.mean(), 0.01)))
            peaks.append(((basis**2).sum(0) @ shares[group]) * kurtosis)
        self.sizes = np.array(sizes)  # each entry's spread over patients
        self._norm = np.sqrt((max(peaks) + self.sizes @ self.sizes) / 2)  # about the clip to come
        count = len(sizes)
        self.statistic = Products(
            lookups=Lookups.of(self.groups + expected + self.outcomes + seen),
            mix=Matrix.of(sparse.eye_array(4 * count, format="csr")),
            left=np.arange(2 * count, dtype=np.int32),
            right=np.arange(2 * count, 4 * count, dtype=np.int32),
            slots=Matrix.of(sparse.csr_array(np.c_[np.eye(count), -np.eye(count)])),
        )

    def noise_in_errors(self, noise: float, patients: float) -> float:
        """An effect's noise over its sampling error, if it had the whole budget."""
        return float(noise * self._norm * np.sqrt(np.mean(self.sizes**-2.0) / patients))


def _differences(layout: Layout) -> dict[tuple[int, int], list[Reals]]:
    """For each group and outcome field, its effects as +1 and -1 on the group's levels."""
    study, found = layout.study, dict[tuple[int, int], list[Reals]]()
    for effect in study.comparisons:
        group, outcome = (study.position(label) for label in (effect.group, effect.outcome))
        levels = np.array(study.columns[group].variable.levels)
        first, second = (levels == level for level in effect.contrast)
        key = layout.column_fields[group], layout.column_fields[outcome]
        found.setdefault(key, []).append(first * 1.0 - second)
    return found
