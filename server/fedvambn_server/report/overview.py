"""The figures of a model's report, each worked out when it is first wanted."""

import math
from functools import cached_property

import numpy as np

from fedvambn_server.report.graphs import Strengths
from fedvambn_server.report.reliability import Reliability, reliability
from fedvambn_server.uncertainty.effects import Estimate, estimate
from fedvambn_server.uncertainty.replica import SEED, replica_of
from fedvambn_server.uncertainty.strengths import edge_shares, usual_searches
from fedvambn_shared.cohort import Cohort
from fedvambn_shared.drawing.canvas import Plot
from fedvambn_shared.drawing.charts import Comparison, Interval, bars
from fedvambn_shared.drawing.cohorts import arm_of
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.model import Model
from fedvambn_shared.progress import Progress, unwatched
from fedvambn_shared.study import Effect

_PATIENTS = 20_000
_VALUES = 15_000_000
_SEARCHES = 200


class Overview:
    """Without `searches`, edge strengths rest on as many as suit the model's size."""

    def __init__(
        self,
        model: Model,
        searches: int | None = None,
        progress: Progress = unwatched,
    ) -> None:
        self.model, self.study, self.progress = model, model.study, progress
        self.searches = usual_searches(model, _SEARCHES) if searches is None else searches
        self.private = model.privacy.epsilon is not None
        self.arm = arm_of(self.study)

    @cached_property
    def virtual(self) -> Cohort:
        size = min(_PATIENTS, max(_VALUES // len(self.study.columns), 2000))
        parts = list(self.model.generator.draw(size, SEED))
        values, attended = zip(*((part.values, part.attended) for part in parts), strict=True)
        # Plots read one column at a time.
        return Cohort(self.study, np.asfortranarray(np.vstack(values)), np.vstack(attended))

    @cached_property
    def strengths(self) -> Strengths:
        """For each of the model's edges, the share of searches that join its ends either way."""
        if not self.searches:
            return dict.fromkeys(self.model.edges, math.nan)
        shares = edge_shares(replica_of(self.model), self.searches, SEED, self.progress)
        return {e: min(shares.get(e, 0) + shares.get(e[::-1], 0), 1.0) for e in self.model.edges}

    @cached_property
    def reliability(self) -> dict[str, Reliability]:
        return reliability(self.model)

    @cached_property
    def effects(self) -> dict[Effect, Estimate | None]:
        """Those declared, then their contrasts in each endpoint; None where there is no answer."""
        study, found = self.study, dict[Effect, Estimate | None]()
        hazards = (
            e.model_copy(update={"outcome": n}) for n in study.endpoints for e in study.effects
        )
        for effect in dict.fromkeys([*study.effects, *hazards]):
            try:
                found[effect] = estimate(replica_of(self.model), effect)
            except FedvambnError:  # a group without events
                found[effect] = None
        return found

    def comparisons(self) -> list[Comparison]:
        return [self._comparison(effect, found) for effect, found in self.effects.items()]

    def _comparison(self, effect: Effect, found: Estimate | None) -> Comparison:
        first, second = effect.contrast
        ratio = effect.outcome in self.study.endpoints
        measure = "hazard ratio"
        if not ratio:
            variable = self.study.columns[self.study.position(effect.outcome)].variable
            measure = variable.unit or "mean"
            if variable.levels:
                measure = f"share {variable.levels[1]}" if len(variable.levels) == 2 else "levels"
        interval = Interval("model", math.nan, math.nan, math.nan)
        if found is not None:
            row, total = found.row(), found.sampling + found.noise
            centre, low, high = np.array([row[k] for k in ("estimate", "low", "high")], float)
            interval = Interval(
                "model", centre, low, high, math.sqrt(found.sampling / (total or 1))
            )
        contrast = f"{effect.group}: {first} {'over' if ratio else 'minus'} {second} ({measure})"
        return Comparison(effect.outcome.replace("@", " at "), contrast, ratio, [interval])

    def budget(self) -> Plot:
        stages = self.model.privacy.stages()
        shares = np.array([stage.rho or 0.0 for stage in stages]) / (self.model.privacy.rho or 1)
        return bars("Where the budget went", [s.name for s in stages], {"share": shares}, 500)
