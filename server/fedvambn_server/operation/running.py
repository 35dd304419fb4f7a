"""`coordinator run`: from a proposal to a model, or to a rehearsal's report."""

import logging
import math
import secrets
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from fedvambn_server.operation.caddy import find_caddy
from fedvambn_server.operation.folder import CoordinatorFolder, PlanFolder
from fedvambn_server.operation.journal import DiskJournal
from fedvambn_server.operation.link_grid import LinkGrid
from fedvambn_server.operation.standing import Standing, Wait
from fedvambn_server.protocol.exchange import Awaited, Exchange, PlanRefused
from fedvambn_server.protocol.fitting import fit_model
from fedvambn_server.protocol.rounds import agree
from fedvambn_shared.deployment.documents import Document, now, scratch_folder, sole_run
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.model.file import write_model
from fedvambn_shared.privacy.messages import Action, Refusal
from fedvambn_shared.privacy.plan import Plan
from fedvambn_shared.progress import Progress

log = logging.getLogger(__name__)


_SECONDS_TO_SAY_GOODBYE = 30
_SECONDS_BETWEEN_REPORTS = 1
_SECONDS_BEFORE_LOGGING_A_WAIT = 10


class Agreed(Document):
    what = "an agreed plan"
    remedy = "Delete it and run again: the sites repeat their keys."

    plan: Plan


@dataclass(frozen=True)
class Rehearsed:
    rounds: int
    seconds: float
    wary: tuple[str, ...]  # the sites that have not confirmed all others


def run(folder: CoordinatorFolder, plan: PlanFolder, progress: Progress) -> None:
    """Leaves the model in the plan's folder. Run again after any interruption, it resumes."""
    with sole_run(folder.path, "coordinator run"), _connected(folder, plan, plan) as session:
        exchange, journal = session
        name = f"Plan {plan.terms.id[:8]} ({plan.terms.study.name})"
        if plan.model.exists():
            log.info("%s is finished, and runs only once. Telling the sites so again.", name)
        else:
            log.info("%s is running.", name)
            if done := journal.rounds_done():
                log.info("Resuming after round %d.", done)
            model = fit_model(exchange, _agree(exchange, plan), progress, journal)
            write_model(model, plan.model)
        told = exchange.ask_all(Action.FINISH, plan.terms.to_bytes(), _SECONDS_TO_SAY_GOODBYE)
        for label in exchange.nodes.keys() - told.keys():
            log.warning(
                "%s did not answer, and keeps its snapshot until it hears that the plan is "
                "finished. If `fedvambn site status` there shows the plan as open, run again when "
                "the site is back, or ask its operator to run `fedvambn site withdraw`.",
                label,
            )


def rehearse(folder: CoordinatorFolder, plan: PlanFolder, progress: Progress) -> Rehearsed:
    """The same run under another id, which the sites answer for made-up patients."""
    terms = plan.terms.model_copy(update={"id": secrets.token_hex(16), "rehearsal": True})
    with (
        sole_run(folder.path, "coordinator run"),
        scratch_folder(folder.path / "running" / "rehearsal") as scratch,
        _connected(folder, trial := PlanFolder(scratch, terms), plan) as (exchange, journal),
    ):
        agreed = _agree(exchange, trial)
        began = time.monotonic()
        write_model(fit_model(exchange, agreed, progress, journal), trial.model)
        return Rehearsed(journal.rounds_done(), time.monotonic() - began, _wary(agreed))


def _agree(exchange: Exchange, plan: PlanFolder) -> Plan:
    path = plan.path / "agreed.json"
    if path.exists():
        return Agreed.read(path).plan
    agreed = agree(exchange, plan.terms)
    Agreed(plan=agreed).write(path)
    for label in _wary(agreed):
        log.warning("%s has not confirmed every other site, and adds the full noise.", label)
    return agreed


def _wary(plan: Plan) -> tuple[str, ...]:
    if len(plan.offers) - plan.terms.colluders <= 1:
        return ()  # every site adds the full noise anyway
    sites = zip(plan.terms.sites, plan.offers, strict=True)
    return tuple(site.label for site, offer in sites if offer.wary)


@contextmanager
def _connected(
    folder: CoordinatorFolder, plan: PlanFolder, report_to: PlanFolder
) -> Iterator[tuple[Exchange, DiskJournal]]:
    find_caddy(folder)
    journal = DiskJournal(plan.path)
    try:
        with (
            sole_run(report_to.path, "coordinator run"),  # tells `status` which plan is running
            closing(LinkGrid(folder, plan.terms)) as grid,
        ):
            watch = _Watch(grid, journal, report_to, plan.terms.rehearsal)
            yield Exchange(grid, grid.nodes, watch), journal
    except FedvambnError as error:
        Standing(problem=str(error)).keep(report_to.path)
        if isinstance(error, PlanRefused) and not plan.terms.rehearsal:
            raise PlanRefused(
                f"{error} Plan {plan.terms.id[:8]} cannot go on. Ask the sites to run `fedvambn "
                "site withdraw`, which frees the budget that it has not spent, and propose anew."
            ) from None
        raise
    Standing().keep(report_to.path)


class _Watch:
    """Reports whom the run waits for, to `coordinator status` and to the log."""

    def __init__(
        self, grid: LinkGrid, journal: DiskJournal, plan: PlanFolder, rehearsal: bool
    ) -> None:
        self._grid, self._journal, self._plan, self._rehearsal = grid, journal, plan, rehearsal
        self._reported = Standing.of(plan.path)  # so that "since" outlasts a restart
        self._reported_at = -math.inf
        self._step = self._reported.step
        self._since = min((wait.since for wait in self._reported.awaited.values()), default=now())
        self._began = time.monotonic()
        self._logged: dict[str, str] = {}

    def __call__(self, action: Action, awaited: Awaited) -> None:
        step, clock = self._name(action), time.monotonic()
        if step != self._step:
            self._step, self._since, self._logged = step, now(), {}
            self._began = self._journal.asked_at if action == Action.SUM else clock
        if not awaited and action == Action.SUM:
            log.info("%s took %.3f s.", step.capitalize(), clock - self._began)
        online = set(self._grid.get_node_ids())
        waits = {}
        for label, refusal in awaited.items():
            connected = self._grid.nodes[label] in online
            reason = str(refusal or "has yet to reply") if connected else "is not connected"
            waits[label] = Wait(since=self._since, reason=reason)
            long = clock - self._began > _SECONDS_BEFORE_LOGGING_A_WAIT
            if (long or refusal) and self._logged.get(label) != reason:
                log.info("Waiting for %s, which %s.", label, reason)
                self._logged[label] = reason
            if self._rehearsal and refusal == Refusal.NOT_APPROVED:
                raise PlanRefused(f"Site {label!r} has lost this rehearsal. Rehearse again.")
        standing = Standing(step=step, awaited=waits, processes=self._grid.processes)
        due = clock - self._reported_at > _SECONDS_BETWEEN_REPORTS
        if standing != self._reported and (due or (self._reported.awaited and not waits)):
            standing.keep(self._plan.path)
            self._reported, self._reported_at = standing, clock

    def _name(self, action: Action) -> str:
        request = self._journal.current
        if action == Action.SUM and request is not None:
            name = f"round {request.round} ({request.stage})"
        else:
            name = "finishing" if action == Action.FINISH else "agreeing on keys"
        return f"rehearsal, {name}" if self._rehearsal else name
