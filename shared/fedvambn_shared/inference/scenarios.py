"""Virtual patients who meet conditions, as they are or after interventions.

The conditions choose the patients, as inclusion criteria do, and interventions come after. Nothing
random depends on the interventions, so one seed gives the same patients under all of them.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from copy import deepcopy

import numpy as np
from numpy.typing import NDArray

from fedvambn_shared.cohort import Cohort
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.generation.generator import Generator, decode
from fedvambn_shared.inference.intervals import FAR
from fedvambn_shared.inference.interventions import changed, intervene
from fedvambn_shared.inference.latent import Latent, latent_of
from fedvambn_shared.inference.posterior import Posterior
from fedvambn_shared.inference.statements import Condition, Setting
from fedvambn_shared.likelihoods import Reals
from fedvambn_shared.spelling import quoted
from fedvambn_shared.survival import end_at_death

COMMON = 0.02  # a group with this share is sifted from ordinary draws
NEVER = 1e-9
MOST_CASES = 1024
_PATIENCE = 20_000  # patients drawn without one that meets the conditions

Arms = Sequence[Sequence[Setting]]
Box = dict[int, tuple[float, float]]  # bounds on some questions' scores


class Population:
    """The model's patients who meet the conditions, and `share`, their part of all patients."""

    def __init__(self, generator: Generator, given: Sequence[Condition] = ()) -> None:
        self.generator, self.given, self.share = generator, given, 1.0
        if not given:
            return
        latent = latent_of(generator)
        options = [_boxes(latent, condition) for condition in given]
        if math.prod(map(len, options)) > MOST_CASES:
            raise FedvambnError(
                f"--given: the conditions allow over {MOST_CASES:,} combinations of levels. "
                "Allow fewer levels, or filter the table afterwards."
            )
        alone = [_posterior(latent, [boxes]).log_probability[0] for boxes in options]
        for condition, log_share in zip(given, alone, strict=True):
            if log_share < math.log(NEVER):
                raise _impossible([condition])
        self._cases = math.prod(map(len, options)) * len(latent.chances)
        self._posterior = _posterior(latent, options)
        if self._posterior.log_probability[0] - sum(alone) < math.log(NEVER):
            raise _impossible(given)
        self.share = min(math.exp(self._posterior.log_probability[0]), 1)

    def draw(self, n: int, seed: int | None, arms: Arms = ((),)) -> Iterator[list[Cohort]]:
        """Chunks of `n` patients in all. Each holds the same patients under each arm's settings."""
        rng, left, fruitless = np.random.default_rng(seed), n, 0
        while left:
            if self.share >= COMMON:
                size = min(self.generator.chunk, 4096 * 8 if self.given else left)
                drawn, worlds = self._ordinary(size, rng, arms)
            else:
                drawn, worlds = self._rare(rng, arms)
            kept = self._meeting(end_at_death(drawn))[:left]
            left, fruitless = left - len(kept), 0 if len(kept) else fruitless + len(drawn)
            if fruitless > _PATIENCE:
                raise _impossible(self.given)
            if len(kept):
                yield [end_at_death(world[kept]) for world in worlds]

    def _meeting(self, cohort: Cohort) -> NDArray[np.intp]:
        meets = [condition.holds(cohort.values) for condition in self.given]
        return np.flatnonzero(np.all([np.ones(len(cohort), bool), *meets], axis=0))

    def _ordinary(
        self, n: int, rng: np.random.Generator, arms: Arms
    ) -> tuple[Cohort, list[Cohort]]:
        """Takes from `rng` just what `Generator.draw` does."""
        generator, questions = self.generator, self.generator.questions
        nodes, start = generator.network.sample(n, rng), deepcopy(rng)
        scores = decode(questions, generator.decoders, nodes, rng)
        drawn = questions.layout.decode(generator.cut(scores), rng)
        if not any(arms):
            return drawn, [drawn] * len(arms)
        latent, worlds = latent_of(generator), []
        straight = latent.straightened(scores)
        for settings in arms:
            change, again = intervene(latent, settings, straight, drawn), deepcopy(start)
            moved = dict(change.levels)
            for name in nodes.keys() - moved.keys():
                shift = change.moved[questions.of_node[name]].T.astype(np.float32)
                moved[name] = np.add(nodes[name], shift, out=np.empty_like(nodes[name]))
            cells = generator.cut(decode(questions, generator.decoders, moved, again))
            worlds.append(change.written(questions.layout.decode(cells, again)))
        return drawn, worlds

    def _rare(self, rng: np.random.Generator, arms: Arms) -> tuple[Cohort, list[Cohort]]:
        latent = self._posterior.latent
        size = min(max(4 * self.generator.chunk // self._cases, 20), 4096)
        scores, start = self._posterior.scores(rng, size)[:, 0], deepcopy(rng)
        loose = latent.layout.decode(latent.cells(scores), rng)
        drawn = self._tightened(loose, loose)
        worlds = []
        for settings in arms:
            change = intervene(latent, settings, scores, drawn)
            world = self._tightened(changed(latent, scores, change, start), loose)
            worlds.append(change.written(world))
        return drawn, worlds

    def _tightened(self, cohort: Cohort, drawn: Cohort) -> Cohort:
        """A cell can be wider than a condition. Values that are still as drawn are moved inside."""
        values = cohort.values.copy()
        for condition in self.given:
            own = values[:, condition.column]
            ends = np.array([condition.runs[0][0], condition.runs[-1][1]]) / condition.per_unit
            own[:] = np.where(own == drawn.values[:, condition.column], own.clip(*ends), own)
        return Cohort(cohort.study, values, cohort.attended)


def _boxes(latent: Latent, condition: Condition) -> list[Box]:
    """The ways in which scores can give a measured value that meets the condition."""
    questions, fields = latent.questions, latent.layout.fields
    field = latent.layout.column_fields[condition.column]
    reached, gate = Box(), fields[field].gate
    while gate is not None:
        if not questions.of_field[gate] and questions.ranking[gate][0] == 0:
            raise _impossible([condition])
        reached |= {q: (-FAR, latent.cuts[q][0]) for q in questions.of_field[gate]}
        gate = fields[gate].gate
    asked, boxes = questions.of_field[field], []
    for run in condition.runs:
        first, last = fields[field].likelihood.cells(np.array(run) / condition.per_unit)
        spans = [(first, last)] if len(asked) == 1 else [(c, c) for c in range(first, last + 1)]
        for span in spans:
            bounds = {q: latent.bounds(q, np.array(span)) for q in asked}
            boxes.append(reached | {q: (min(a), max(b)) for q, (a, b) in bounds.items()})
    return boxes


def _posterior(latent: Latent, options: Sequence[Sequence[Box]]) -> Posterior:
    """Of one patient, who lies in one of each list's boxes."""
    ways = list(itertools.product(*options))
    bounds: Reals = np.tile([-FAR, FAR], (len(ways), len(latent.questions), 1))
    for own, boxes in zip(bounds, ways, strict=True):
        for box in boxes:
            own[list(box)] = list(box.values())
    return Posterior(latent, bounds[..., 0], bounds[..., 1], np.zeros(len(ways), np.intp))


def _impossible(given: Sequence[Condition]) -> FedvambnError:
    texts = " and ".join(quoted(condition.text) for condition in given)
    return FedvambnError(
        f"--given {texts}: the model has no such patients, so it can say nothing of them. "
        "Loosen the condition."
    )
