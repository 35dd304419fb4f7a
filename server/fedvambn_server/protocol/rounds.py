"""The sites as the estimators see them: a share of the budget in, a noisy sum out."""

import math
from fractions import Fraction
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from fedvambn_server.protocol.exchange import Exchange, PlanRefused
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.privacy.accounting import CLIP_STEPS, noise_level
from fedvambn_shared.privacy.messages import MAX_ENTRIES, MAX_MESSAGE_BYTES, Action, Request
from fedvambn_shared.privacy.plan import Offer, Plan, Terms
from fedvambn_shared.privacy.record import PrivacyRecord, Release
from fedvambn_shared.statistics import Statistic
from fedvambn_shared.untrusted import first_fault, read_json

# No true sum comes near this many patients. Masks that fail to cancel nearly always pass it.
_MAX_PATIENTS = 2**27


class Journal(Protocol):
    """Keeps rounds for a coordinator that is restarted."""

    def recall(self, request: Request) -> NDArray[np.int64] | None:
        """The sum, if this round was completed. Otherwise notes that it is about to be asked."""

    def keep(self, request: Request, total: NDArray[np.int64]) -> None: ...


def agree(exchange: Exchange, terms: Terms) -> Plan:
    """Collects the sites' signed keys and hands them round. This spends nothing."""
    replies = exchange.ask_all(Action.OFFER, terms.to_bytes())
    try:
        offers = tuple(Offer.model_validate(read_json(replies[s.label])) for s in terms.sites)
        plan = Plan(terms=terms, offers=offers)
    except ValueError as error:
        raise PlanRefused(f"A site's offer is not valid: {first_fault(error)}.") from None
    exchange.ask_all(Action.START, plan.to_bytes())
    return plan


class Rounds:
    """Implements `Sites`, and remembers what was released."""

    def __init__(self, exchange: Exchange, plan: Plan, journal: Journal | None = None) -> None:
        self._exchange = exchange
        self._plan = plan
        self._journal = journal
        self._spent = Fraction()
        self._shares = 0.0
        self._releases: list[Release] = []
        self.released: list[NDArray[np.float64]] = []

    @property
    def noise(self) -> float:
        budget = self._plan.terms.budget
        return self._noise_at(budget.rho if budget else None)

    def ask(
        self, stage: str, statistic: Statistic, share: float, clip: float
    ) -> NDArray[np.float64]:
        terms = self._plan.terms
        size = statistic.size(terms.study)
        rho = self._take(share)
        request = Request(
            plan=terms.id,
            round=len(self._releases) + 1,
            stage=stage,
            rho=rho,
            clip=clip,
            statistic=statistic,
        )
        steps = self._noise_at(rho) * CLIP_STEPS
        total = self._journal.recall(request) if self._journal else None
        if total is None:
            total = self._collect(request, size, _MAX_PATIENTS * CLIP_STEPS + 20 * steps)
            if self._journal:
                self._journal.keep(request, total)
        step = request.clip / CLIP_STEPS
        self._releases.append(
            Release(
                stage=stage, kind=statistic.kind, rho=rho, clip=clip, size=size, sigma=steps * step
            )
        )
        self.released.append(total.astype(np.float64) * step)
        return self.released[-1].copy()

    def record(self) -> PrivacyRecord:
        terms, budget = self._plan.terms, self._plan.terms.budget
        return PrivacyRecord(
            epsilon=budget.epsilon if budget else None,
            delta=budget.delta if budget else None,
            rho=budget.rho if budget else None,
            plan=terms.id,
            sites=tuple(site.label for site in terms.sites),
            colluders=terms.colluders,
            releases=tuple(self._releases),
        )

    def _noise_at(self, rho: float | None) -> float:
        if rho is None:
            return 0.0
        wary = sum(offer.wary for offer in self._plan.offers)
        return noise_level(rho, len(self._plan.offers), self._plan.terms.colluders, wary)

    def _take(self, share: float) -> float | None:
        """The rho of a share. Where shares add up to 1 but for rounding, the last gives way."""
        share = float(share)
        if not share > 0 or self._shares + share > 1 + 1e-6:
            raise ValueError(f"a share of {share} does not fit after {self._shares}")
        self._shares += share
        if (budget := self._plan.terms.budget) is None:
            return None
        left = Fraction(budget.rho) - self._spent
        rho = min(share * budget.rho, math.nextafter(float(left), 0))
        self._spent += Fraction(rho)
        return rho

    def _collect(self, request: Request, size: int, bound: float) -> NDArray[np.int64]:
        body = request.to_bytes()
        if size > MAX_ENTRIES or len(body) > MAX_MESSAGE_BYTES:
            raise FedvambnError(
                f"The study is too large: stage {request.stage!r} needs {size:,} sums and a "
                f"request of {len(body):,} bytes, and sites take at most {MAX_ENTRIES:,} and "
                f"{MAX_MESSAGE_BYTES:,}. Leave out variables or visits."
            )
        masked = np.zeros(size, np.uint64)
        for label, reply in self._exchange.ask_all(Action.SUM, body).items():
            if len(reply) != 8 * size:
                raise PlanRefused(f"Site {label!r} sent a reply of the wrong length.")
            masked += np.frombuffer(reply, "<u8")
        total = masked.view(np.int64)
        if np.abs(total.astype(np.float64)).max() > bound:
            raise PlanRefused(
                f"The sites' masks do not cancel in round {request.round}: a reply was damaged, or "
                "a site does not follow the protocol."
            )
        return total
