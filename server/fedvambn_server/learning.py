"""The five stages of a fit: census, marginals, moments, HI-VAE, network."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from fedvambn_server import budget
from fedvambn_server.estimation.draft import Draft
from fedvambn_server.estimation.effects import Comparisons
from fedvambn_server.estimation.graph import search_graph
from fedvambn_server.estimation.marginals import Marginals
from fedvambn_server.estimation.releases import affordable, measure
from fedvambn_server.estimation.training import train_privately, warm_start
from fedvambn_server.rows.stages import RowStages
from fedvambn_server.sites import Sites
from fedvambn_server.uncertainty.recording import Readings, record
from fedvambn_shared.course.process import Course
from fedvambn_shared.generation.expression import Expression
from fedvambn_shared.generation.generator import Generator
from fedvambn_shared.generation.questions import Questions
from fedvambn_shared.layout import layout_of
from fedvambn_shared.likelihoods import Cells
from fedvambn_shared.progress import Progress
from fedvambn_shared.statistics import Headcount
from fedvambn_shared.study import Study

FEWEST_PATIENTS = 10  # assumed where the noisy count is lower, or negative
GUESSED = 4000  # virtual patients for the rounds before there is a draft


@dataclass(frozen=True)
class Learned:
    generator: Generator
    patients: float
    readings: Readings
    course: Course | None = None
    expression: Expression | None = None


def learn(study: Study, sites: Sites, seed: int, progress: Progress) -> Learned:
    """On one machine, the same seed and answers give the same requests and the same model."""
    rows = RowStages(study, sites) if study.by_rows else None
    fit = Fit(study, rows or sites, seed, progress)
    generator = fit.run()
    more = rows.finish(generator, seed, progress) if rows else (None, None)
    return Learned(generator, fit.patients, record(fit.draft), *more)


class Fit:
    """Each stage asks what the estimate so far most needs, and refines that estimate."""

    def __init__(
        self,
        study: Study,
        sites: Sites,
        seed: int,
        progress: Progress,
        rule: Callable[[Study, float, float], budget.Shares] = budget.shares_for,
    ) -> None:
        self.layout, self.sites, self.progress, self.rule = layout_of(study), sites, progress, rule
        self.rng = np.random.default_rng(seed)
        self.marginals = Marginals(self.layout)

    def run(self) -> Generator:
        # Most matrices are small: more threads only cost time, and could change the rounding.
        with threadpool_limits(1):
            self.census()
            self.marginal_rounds()
            self.moment_rounds()
            self.hivae_rounds()
            self.network_round()
            self.finish()
        return self.draft.virtual.generator

    def census(self) -> None:
        self.progress("census", 0.0)
        counted = float(self.sites.ask("census", Headcount(), budget.HEADCOUNT, 1.0)[0])
        self.patients = max(counted, FEWEST_PATIENTS)
        self.shares = self.rule(self.layout.study, self.sites.noise, self.patients)
        self._probe("census", self.shares.gates, self._guess(), gates_only=True)

    def marginal_rounds(self) -> None:
        """All but the last, which waits for the draft to tell it how the clip will bite."""
        self.progress("marginals", 0.03)
        for share in self.shares.marginal_rounds()[:-1]:
            self._probe("marginals", share, self._guess())

    def moment_rounds(self) -> None:
        self.progress("moments", 0.12)
        layout, noise, marginals = self.layout, self.sites.noise, self.marginals
        questions, guessed = Questions(layout, list(marginals.shares)), self._guess()
        pooled = budget.pools_visits(len(questions), noise, self.patients)
        self.draft = draft = Draft(marginals, questions, guessed, self.patients, pooled, self.rng)
        effects = 0.0
        if layout.study.effects:
            comparisons = Comparisons(layout, marginals.shares, guessed)
            effects = budget.effects_share(comparisons.noise_in_errors(noise, self.patients))
        first, second, self._network_share = self.shares.product_rounds(effects)

        self._multiply("moments", first, guessed)
        draft.refit()
        self.progress("marginals", 0.2)
        self._probe("marginals", self.shares.marginal_rounds()[-1], draft.virtual.cells)
        self.progress("moments", 0.27)
        draft.refit()
        self._multiply("moments", second, draft.virtual.cells)
        draft.refit()
        if effects:
            cells = draft.virtual.cells
            comparisons = Comparisons(layout, marginals.shares, cells)
            release = measure(
                self.sites, "moments", comparisons.statistic, effects, cells, self.patients
            )
            draft.effects = comparisons, release

    def hivae_rounds(self) -> None:
        self.progress("hivae", 0.35)
        draft, rounds = self.draft, self.shares.gradient_rounds
        cells = draft.virtual.cells
        self.trainees = warm_start(
            draft.ranks, self.marginals.shares, draft.links.covariance, cells, self.rng
        )
        if self.trainees and rounds:
            steps = train_privately(
                self.sites, self.trainees, cells, self.patients, self.shares.hivae, rounds, self.rng
            )
            for done, trained in enumerate(steps, 1):
                self.trainees = trained
                self.progress("hivae", 0.45 + 0.3 * done / rounds)
        tied = draft.tied_tracks()
        draft.decoders = {
            name: each.decoder(tied, self.rng) for name, each in self.trainees.items()
        }
        draft.resample()
        draft.refit()

    def network_round(self) -> None:
        self.progress("network", 0.8)
        draft = self.draft
        self._multiply("network", self._network_share, draft.virtual.cells)
        draft.refit()
        draft.restrict(search_graph(draft.outline, draft.links, draft.correlations, self.patients))

    def finish(self) -> None:
        self.progress("network", 0.9)
        self.draft.polish()
        self.progress("network", 1.0)

    def _guess(self) -> Cells:
        return self.marginals.guess_patients(GUESSED, self.rng)

    def _probe(self, stage: str, share: float, virtual: Cells, gates_only: bool = False) -> None:
        virtual = self.marginals.with_surprises(virtual, self.rng)
        # Earlier rounds probed much the same, so together they decide how fine to go.
        spent = sum(self.shares.marginal_rounds()[: len(self.marginals.rounds)]) or share
        statistic, probes = self.marginals.design(
            affordable(self.sites, spent, self.patients), gates_only
        )
        release = measure(self.sites, stage, statistic, share, virtual, self.patients)
        self.marginals.rounds.append((release, probes))
        self.marginals.update(virtual, self.patients)

    def _multiply(self, stage: str, share: float, virtual: Cells) -> None:
        correlations = self.draft.correlations
        if not len(correlations.terms):
            return  # a study of one question
        statistic, weights = correlations.design(
            affordable(self.sites, share, self.patients), virtual
        )
        release = measure(self.sites, stage, statistic, share, virtual, self.patients)
        correlations.rounds.append((release, weights))
        correlations.update(virtual)
