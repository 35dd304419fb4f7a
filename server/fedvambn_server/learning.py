"""The five stages of a fit: census, marginals, moments, HI-VAE, network."""

import os
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from fedvambn_server import budget
from fedvambn_server.estimation.correlations import Correlations
from fedvambn_server.estimation.effects import Comparisons
from fedvambn_server.estimation.graph import search_graph
from fedvambn_server.estimation.links import Links
from fedvambn_server.estimation.marginals import Marginals
from fedvambn_server.estimation.matching import match, pin_effects
from fedvambn_server.estimation.outline import Outline
from fedvambn_server.estimation.ranks import Ranks
from fedvambn_server.estimation.releases import Release, affordable, measure
from fedvambn_server.estimation.terms import Terms
from fedvambn_server.estimation.training import train_privately, warm_start
from fedvambn_server.estimation.virtual import simulate
from fedvambn_server.sites import Sites
from fedvambn_shared.layout import layout_of
from fedvambn_shared.model.generator import Decoder, Generator
from fedvambn_shared.model.questions import Questions
from fedvambn_shared.statistics import Headcount
from fedvambn_shared.study import Study

Progress = Callable[[str, float], None]


@dataclass(frozen=True)
class Learned:
    generator: Generator
    patients: float
    edges: tuple[tuple[str, str], ...]


def learn(study: Study, sites: Sites, seed: int, progress: Progress) -> Learned:
    with threadpool_limits(1):
        fit = Fit(study, sites, seed, progress)
        fit.census()
        fit.first_marginals()
        fit.moments()
        fit.hivae()
        fit.network()
    generator = fit.virtual.generator
    return Learned(generator, fit.patients, generator.network.edges)


class Fit:
    def __init__(self, study: Study, sites: Sites, seed: int, progress: Progress) -> None:
        self.layout, self.sites, self.progress = layout_of(study), sites, progress
        self.rng = np.random.default_rng(seed)
        self.marginals = Marginals(self.layout)
        self.decoders: dict[str, Decoder] = {}
        self.effects: Release | None = None
        self.shares = budget.Shares()

    def census(self) -> None:
        self.patients = max(
            float(self.sites.ask("census", Headcount(), budget.HEADCOUNT, 1.0)[0]), 20
        )
        self.cells = self.marginals.guess_patients(4000, self.rng)
        self._probe("census", self.shares.gates, self.shares.gates, gates_only=True)

    def first_marginals(self) -> None:
        total = 0.0
        for share in self.shares.marginals:
            self.cells = self.marginals.guess_patients(4000, self.rng)
            total += share
            self._probe("marginals", share, total)

    def moments(self) -> None:
        s = self.shares
        self.questions = Questions(self.layout, list(self.marginals.shares))
        self.outline = Outline(self.questions)
        self.ranks = Ranks(self.questions, self.patients)
        self.cells = self.marginals.guess_patients(10000, self.rng)
        both = self.ranks.second_moments(self.cells)[1]
        pooled = len(self.questions) * self.sites.noise / self.patients > 0.03
        self.correlations = Correlations(Terms(self.ranks, both, self.outline.free, pooled))
        self.comparisons = Comparisons(self.layout, self.marginals.shares, self.marginals.reach())
        effects = 0.0
        if len(self.comparisons):
            c = self.comparisons
            need = (self.sites.noise * c.norm) ** 2 * np.mean(c.sizes**-2.0) / self.patients
            effects = float(np.clip(need / 0.5**2, 0.02, s.effects))
        self.rest = (
            1 - budget.HEADCOUNT - s.gates - sum(s.marginals) - s.late_marginals - s.hivae - effects
        )
        parents = self.outline.saturated()
        mask = self.outline.mask(parents)
        self.links = Links.of(parents, mask, np.zeros(mask.shape), np.ones(len(mask)))
        self._products("moments", self.rest * s.moments)
        self._simulate(16384)
        self._refit(2, 16384)
        self._probe("marginals", s.late_marginals, sum(s.marginals) + s.late_marginals)
        self._simulate(16384)
        if effects:
            self.effects = measure(
                self.sites,
                "moments",
                self.comparisons.statistic(),
                effects,
                self.cells,
                self.patients,
            )
        self.correlations.update(self.cells, self.patients)
        self._refit(1, 16384)

    def hivae(self) -> None:
        s = self.shares
        if os.environ.get("NOVAE"):
            return
        trainees = warm_start(
            self.ranks, self.marginals.shares, self.links.covariance, self.cells, self.rng
        )
        if trainees and s.rounds:
            trainees = train_privately(
                self.sites,
                trainees,
                self.cells,
                self.patients,
                [s.hivae / s.rounds] * s.rounds,
                self.rng,
                lambda: None,
            )
        self.decoders = {module: trainee.decoder(self.rng) for module, trainee in trainees.items()}
        self._simulate(16384)
        self._refit(1, 16384)

    def network(self) -> None:
        self._products("network", self.rest * (1 - self.shares.moments))
        self._refit(1, 32768)
        if not os.environ.get("NOGRAPH"):
            parents = search_graph(self.outline, self.links, self.correlations, self.patients)
            self.links = Links.regressed(parents, self.outline.mask(parents), self.links.covariance)
        self.correlations.update(self.cells, self.patients)
        n = int(np.clip(10 * self.patients, 2**15, 2**18))
        self._refit(1, n)
        self._refit(1, n)

    def _probe(self, stage: str, share: float, total: float, gates_only: bool = False) -> None:
        statistic, probes = self.marginals.design(
            affordable(self.sites, total, self.patients), gates_only
        )
        release = measure(self.sites, stage, statistic, share, self.cells, self.patients)
        self.marginals.rounds.append((release, probes))
        self.marginals.update(self.cells, self.patients)

    def _products(self, stage: str, share: float) -> None:
        statistic, weights = self.correlations.design(
            affordable(self.sites, share, self.patients), self.cells
        )
        release = measure(self.sites, stage, statistic, share, self.cells, self.patients)
        self.correlations.rounds.append((release, weights))
        self.correlations.update(self.cells, self.patients)

    def _simulate(self, n: int) -> None:
        self.virtual = simulate(
            self.questions, self.marginals.shares, self.links, self.decoders, n, self.rng
        )
        self.cells = self.virtual.cells

    def _refit(self, times: int, n: int) -> None:
        for _ in range(times):
            pins = None
            if self.effects:
                wanted, variance = self.effects.means(self.cells, self.patients)
                pins = pin_effects(self.ranks, self.comparisons, wanted, variance, self.virtual)
            moments, weight = self.correlations.target()
            self.links = match(
                self.links,
                self.ranks,
                self.virtual,
                moments,
                weight,
                self.correlations.terms.both,
                pins,
                80,
            )
            self._simulate(n)
