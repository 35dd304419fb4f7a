"""Two attacks by the coordinator and one site together, on real sites with made-up patients.

Every trial is a new plan with new keys, ledgers and noise. The planted patients are at the first
site, and the last site colludes.
"""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from numpy.typing import NDArray
from scipy import sparse

from fedvambn.federation import federate
from fedvambn_client import app
from fedvambn_client.privacy.clipping import clipped_sum
from fedvambn_client.privacy.masks import Masks
from fedvambn_server.protocol.exchange import Exchange, PlanRefused
from fedvambn_server.protocol.fitting import fit_model
from fedvambn_shared.cohort import Cohort
from fedvambn_shared.layout import layout_of
from fedvambn_shared.likelihoods import Reals
from fedvambn_shared.privacy.messages import Action, Request
from fedvambn_shared.privacy.plan import Budget
from fedvambn_shared.progress import unwatched
from fedvambn_shared.simulation.stand_ins import made_up
from fedvambn_shared.statistics import Sums
from fedvambn_shared.statistics.lookups import Lookups, Matrix
from fedvambn_shared.study import Study

_SLOTS = 500  # patients who may be planted in one crafted request
_CANDIDATES = 24


@dataclass
class _Recorder:
    """A journal that recalls nothing."""

    requests: list[Request] = field(default_factory=list)

    def recall(self, request: Request) -> None:
        return None

    def keep(self, request: Request, total: NDArray[np.int64]) -> None:
        self.requests.append(request)


def record(cohort: Cohort, budget: Budget) -> list[Request]:
    """The requests of a whole fit."""
    recorder = _Recorder()
    with federate(cohort.study, {"site": cohort}, budget) as federation:
        fit_model(federation.exchange, federation.plan, unwatched, recorder)
    return recorder.requests


@dataclass(frozen=True)
class Coalition:
    budget: Budget
    sites: int

    def replay(
        self, study: Study, trials: int, tick: Callable[[], None]
    ) -> tuple[Reals, Reals, int]:
        """Scores with and without some copies of the worst patient, and the number of copies.

        The coordinator asks what a real fit asked, and then starts again until a site refuses.
        """
        rng = np.random.default_rng()
        requests = record(made_up(study, 2000, rng, shape=4, gaps=0.05), self.budget)
        extremes = made_up(study, _CANDIDATES, rng, shape=0.05, gaps=0.05)
        traces = [_trace(requests, extremes[at : at + 1]) for at in range(_CANDIDATES)]
        worst = int(np.argmax([np.linalg.norm(np.concatenate(trace)) for trace in traces]))
        # Enough to stand about ten standard deviations clear of the noise.
        copies = min(math.ceil(10 / math.sqrt(2 * self.budget.rho)), 500)
        known = list(zip(requests, traces[worst], strict=True))

        def score(planted: int) -> float:
            total = 0.0
            with self._facing(extremes[np.full(planted, worst)]) as ask:
                for request, trace in chain(known, known):
                    if (seen := ask(request)) is None:
                        break
                    total += float(seen @ trace) * math.sqrt(request.rho or 0)
            tick()
            return total

        present, absent = np.array([(score(copies), score(0)) for _ in range(trials // 2)]).T
        return present, absent, copies

    def craft(self, runs: int, tick: Callable[[], None]) -> tuple[Reals, Reals]:
        """Scores of the patients who were planted, and of those who were not.

        The coordinator lies. It spends the whole budget on one request, in which each of many
        patients has an entry of their own, far above the clip. A coin decides who is there.
        """
        slot = {"type": "count", "range": [0, _SLOTS - 1]}
        modules = {"planted": {"role": "baseline", "variables": {"slot": slot}}}
        study = Study.model_validate({"name": "slots", "patient": "id", "modules": modules})
        everyone = Cohort(
            study, np.arange(_SLOTS, dtype=float)[:, None], np.zeros((_SLOTS, 0), bool)
        )
        # One table with a single peak, which each lookup reads from another start.
        lookups = Lookups(
            fields=np.full(_SLOTS, layout_of(study).column_fields[0]),
            starts=np.arange(_SLOTS, dtype=np.int32)[::-1],
            tables=np.where(np.arange(2 * _SLOTS) == _SLOTS, 1000, 0).astype(np.float32),
        )
        statistic = Sums(lookups=lookups, mix=Matrix.of(sparse.csr_array(np.eye(_SLOTS))))
        request = Request(
            plan="0" * 32, round=1, stage="audit", rho=self.budget.rho, clip=1, statistic=statistic
        )
        planted = np.random.default_rng().random((runs, _SLOTS)) < 0.5
        scores = np.zeros(planted.shape)
        for row, there in zip(scores, planted, strict=True):
            with self._facing(everyone[there]) as ask:
                row[:] = ask(request)
            tick()
        return scores[planted], scores[~planted]

    @contextmanager
    def _facing(self, planted: Cohort) -> Iterator[Callable[[Request], Reals | None]]:
        """Yields a function that asks a request in the next round, and gives None if refused.

        It shows the honest sites' replies, added up and rid of the masks that the colluder knows.
        """
        cohorts = {f"site{n}": planted[:0] if n else planted for n in range(self.sites)}
        with _unlogged_refusals(), federate(planted.study, cohorts, self.budget) as federation:
            plan, (*honest, colluder) = federation.plan, cohorts
            approval = federation.ledgers[colluder].approval(plan.terms.id)
            assert approval is not None and approval.mask_secret is not None
            secret = X25519PrivateKey.from_private_bytes(approval.mask_secret)
            masks = Masks(plan, len(honest), secret)
            nodes = {label: federation.exchange.nodes[label] for label in honest}
            exchange, asked = Exchange(federation.exchange.grid, nodes), 0

            def ask(request: Request) -> Reals | None:
                nonlocal asked
                asked += 1
                request = request.model_copy(update={"plan": plan.terms.id, "round": asked})
                try:
                    replies = exchange.ask_all(Action.SUM, request.to_bytes())
                except PlanRefused:
                    if asked == 1:
                        raise
                    return None
                seen = np.sum([np.frombuffer(reply, "<u8") for reply in replies.values()], axis=0)
                seen += masks.draw(asked, bytes.fromhex(request.digest()), len(seen))
                return np.asarray(seen.view(np.int64), float)

            yield ask


@contextmanager
def _unlogged_refusals() -> Iterator[None]:
    """The attack provokes one in every trial."""
    level = app.log.level
    app.log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        app.log.setLevel(level)


def _trace(requests: Sequence[Request], patient: Cohort) -> list[Reals]:
    """What a patient adds to each sum, in proportion to that round's noise."""
    return [
        clipped_sum(r.statistic, patient, r.clip, r.statistic.size(patient.study)).astype(float)
        * math.sqrt(r.rho or 0)
        for r in requests
    ]
