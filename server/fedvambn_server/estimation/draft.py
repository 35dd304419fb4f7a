"""The model so far, which is refitted as each release comes in."""

import numpy as np

from fedvambn_server.estimation.correlations import Correlations
from fedvambn_server.estimation.effects import Comparisons
from fedvambn_server.estimation.links import Graph, Links
from fedvambn_server.estimation.marginals import Marginals
from fedvambn_server.estimation.matching import invert, match, steps_for
from fedvambn_server.estimation.outline import Outline, Parents
from fedvambn_server.estimation.pins import Pins, pin_effects
from fedvambn_server.estimation.ranks import Ranks
from fedvambn_server.estimation.releases import Release
from fedvambn_server.estimation.terms import Terms
from fedvambn_server.estimation.virtual import Virtual, simulate
from fedvambn_shared.generation.generator import Decoder
from fedvambn_shared.generation.questions import Questions
from fedvambn_shared.likelihoods import Cells

QUICK = 16_384  # virtual patients for a step that a later one will refine
TIED = 0.95  # a correlation of normal scores
MOST_SCORES = 40_000_000  # in one sample


class Draft:
    """It has every edge until `restrict`. `virtual` is its latest sample, from the first `refit`.

    A study too large for `match` gets each pair's formula solved alone, and its effects pinned.
    """

    virtual: Virtual

    def __init__(
        self,
        marginals: Marginals,
        questions: Questions,
        guessed: Cells,
        patients: float,
        pooled: bool,
        rng: np.random.Generator,
    ) -> None:
        self.marginals, self.questions, self.patients = marginals, questions, patients
        self.outline = Outline(questions)
        self.ranks = Ranks(questions, patients)
        terms = Terms(self.ranks, self.ranks.second_moments(guessed)[1], self.outline.free, pooled)
        self.correlations = Correlations(terms, patients)
        self.decoders: dict[str, Decoder] = {}
        self.effects: tuple[Comparisons, Release] | None = None
        self._rng, self._matches = rng, steps_for(len(questions)) > 0
        self._inverted_after = -1  # so many rounds of products

    def refit(self) -> None:
        """Move the links towards the releases so far, and sample afresh."""
        rounds = len(self.correlations.rounds)
        if self._inverted_after < (0 if self._matches else rounds):
            self.links = invert(Graph(self.outline, self.outline.saturated()), self.correlations)
            self._inverted_after = rounds
            self.resample()
        if self._matches:
            self.links = match(self.links, self.correlations, self.virtual, self._pins())
            self.resample()

    def resample(self, n: int = QUICK) -> None:
        most = MOST_SCORES // len(self.questions) // (1 if n > QUICK else 4)
        n = min(n, max(most, 2000))
        self.virtual = simulate(self.links, self.marginals.shares, self.decoders, n, self._rng)

    def tied_tracks(self) -> set[int]:
        """Those that another node all but dictates. A decoder's own draws would loosen the tie."""
        node = self.outline.node_of
        tied = ((np.abs(self.links.covariance) > TIED) & (node[:, None] != node)).any(1)
        return {self.questions[int(q)].track for q in np.flatnonzero(tied)}

    def restrict(self, parents: Parents) -> None:
        """Keep only this graph's edges."""
        self.links = Links.regressed(Graph(self.outline, parents), self.links.covariance)

    def polish(self) -> None:
        """The last samples set the cuts, and must be large beside the real study."""
        for _ in range(2):
            if self._matches:
                self.links = match(self.links, self.correlations, self.virtual, self._pins())
            elif pins := self._pins():
                self.links = pins.enforce(self.links)
            self.resample(int(np.clip(10 * self.patients, 2**15, 2**18)))

    def _pins(self) -> Pins | None:
        if self.effects is None:
            return None
        comparisons, release = self.effects
        wanted, variance = release.means(self.virtual.cells, self.patients)
        return pin_effects(comparisons, wanted, variance, self.virtual)
