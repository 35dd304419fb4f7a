"""A made-up trial that has been run, and the truth behind it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedvambn_shared.cohort import Cohort
from fedvambn_shared.simulation.blueprint import Blueprint
from fedvambn_shared.simulation.course import observe, unfold
from fedvambn_shared.study import Study
from fedvambn_shared.table import to_table


class Truth:
    """What no real trial can tell."""

    def __init__(
        self, blueprint: Blueprint, study: Study, site: NDArray[np.intp], seed: int
    ) -> None:
        self._trial = blueprint, study, site, seed
        self.course = unfold(*self._trial)

    @property
    def edges(self) -> frozenset[tuple[str, str]]:
        """Direct causes between blocks. Lasting traits also tie a module's distant visits."""
        return self.course.edges

    @property
    def subtypes(self) -> NDArray[np.intp]:
        """Each patient's hidden group."""
        return self.course.subtype

    @property
    def module_edges(self) -> frozenset[tuple[str, str]]:
        pairs = ((start.partition("@")[0], end.partition("@")[0]) for start, end in self.edges)
        return frozenset((start, end) for start, end in pairs if start != end)

    @cached_property
    def effects(self) -> tuple[float, ...]:
        """For each of `study.effects`, the causal effect in these very patients.

        All of them get one arm, then the other, and nothing goes missing. The observed difference
        departs from this by chance, by dropout and by confounding.
        """
        study = self._trial[1]
        means: dict[str, NDArray[np.float64]] = {}
        sizes = []
        for effect in study.effects:
            levels = study.columns[study.position(effect.group)].variable.levels
            for level in set(effect.contrast) - set(means):
                means[level] = unfold(*self._trial, levels.index(level)).values.mean(axis=0)
            first, second = (means[level] for level in effect.contrast)
            sizes.append(float((first - second)[study.position(effect.outcome)]))
        return tuple(sizes)


@dataclass(frozen=True)
class Trial:
    study: Study
    cohort: Cohort
    sites: NDArray[np.str_]  # each patient's site
    truth: Truth

    def by_site(self) -> dict[str, Cohort]:
        return {str(label): self.cohort[self.sites == label] for label in np.unique(self.sites)}

    def table(self) -> pd.DataFrame:
        """The long table of all patients, with a column `site`."""
        table = to_table(self.cohort)
        table.insert(1, "site", self.sites[table[self.study.patient].to_numpy() - 1])
        return table


def run(blueprint: Blueprint, patients: int, seed: int) -> Trial:
    study = blueprint.study()
    shares = np.cumsum(list(blueprint.sites.values()))
    site = np.searchsorted(shares / shares[-1], (np.arange(patients) + 0.5) / patients)
    np.random.default_rng([seed, 0]).shuffle(site)
    truth = Truth(blueprint, study, site, seed)
    cohort = observe(blueprint, study, truth.course, site, seed)
    return Trial(study, cohort, np.array(list(blueprint.sites))[site], truth)
