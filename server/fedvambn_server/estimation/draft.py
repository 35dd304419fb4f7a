"""The model so far, which is refitted as each release comes in."""

import numpy as np

from fedvambn_server.estimation.correlations import Correlations
from fedvambn_server.estimation.effects import Comparisons
from fedvambn_server.estimation.links import Links, Parents
from fedvambn_server.estimation.marginals import Marginals
from fedvambn_server.estimation.matching import match, pin_effects
from fedvambn_server.estimation.outline import Outline
from fedvambn_server.estimation.ranks import Ranks
from fedvambn_server.estimation.releases import Release
from fedvambn_server.estimation.terms import Terms
from fedvambn_server.estimation.virtual import Virtual, simulate
from fedvambn_shared.model.generator import Decoder
from fedvambn_shared.model.questions import Questions

QUICK = 16_384  # virtual patients for a step that a later one will refine


class Draft:
    """It starts with the marginals alone and every allowed edge. `virtual` is its latest sample."""

    def __init__(
        self, marginals: Marginals, patients: float, pooled: bool, rng: np.random.Generator
    ) -> None:
        self.marginals, self.patients, self._rng = marginals, patients, rng
        self.questions = Questions(marginals.layout, list(marginals.shares))
        self.outline = Outline(self.questions)
        self.ranks = Ranks(self.questions, patients)
        self.decoders: dict[str, Decoder] = {}
        self.effects: tuple[Comparisons, Release] | None = None
        parents = self.outline.saturated()
        mask = self.outline.mask(parents)
        self.links = Links(
            parents, mask, np.zeros(mask.shape), np.ones(len(mask)), np.eye(len(mask))
        )
        self.virtual = self._simulate(QUICK)
        both = self.ranks.second_moments(self.virtual.cells)[1]
        self.correlations = Correlations(
            Terms(self.ranks, both, self.outline.free, pooled), patients
        )

    def resample(self, n: int = QUICK) -> None:
        self.virtual = self._simulate(n)

    def refit(self, n: int = QUICK) -> None:
        """One more turn of matching the moments, then a fresh sample of n."""
        pins = None
        if self.effects:
            comparisons, release = self.effects
            wanted, variance = release.means(self.virtual.cells, self.patients)
            pins = pin_effects(self.ranks, comparisons, wanted, variance, self.virtual)
        self.links = match(self.links, self.correlations, self.virtual, pins)
        self.resample(n)

    def restrict(self, parents: Parents) -> None:
        """Keep only this graph's edges."""
        self.links = Links.regressed(parents, self.outline.mask(parents), self.links.covariance)

    def _simulate(self, n: int) -> Virtual:
        shares = self.marginals.shares
        return simulate(self.questions, shares, self.links, self.decoders, n, self._rng)
