"""Coordinating a fit between hospitals. Each function takes the coordinator's folder first."""

import threading
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from fedvambn.handover import received
from fedvambn.inputs import StudyLike, as_study
from fedvambn.model import Model, load
from fedvambn_server.catalogue import publishing
from fedvambn_server.catalogue.entry import Entry
from fedvambn_server.operation.folder import CoordinatorFolder, PlanFolder, Settings
from fedvambn_server.operation.journal import DiskJournal
from fedvambn_server.operation.standing import Standing
from fedvambn_shared.deployment.cards import CoordinatorCard, Proposal, SiteCard
from fedvambn_shared.deployment.documents import is_running
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.files import atomic_path
from fedvambn_shared.privacy.plan import Budget
from fedvambn_shared.progress import Progress, unwatched

if TYPE_CHECKING:
    from fedvambn_server.operation.running import Rehearsed

_CATALOGUE_PORT = 8444


def init(
    folder: Path | str,
    *,
    name: str,
    address: str,
    catalogue: str | None = None,
    certificate: Path | str | None = None,
    key: Path | str | None = None,
    ca: Path | str | None = None,
) -> CoordinatorCard:
    """Make keys and settings. The card returned is also `folder`/coordinator.card.

    Sites dial `address`, and researchers `catalogue` (by default port 8444 of the same host).
    Without a `certificate` and its `key`, the coordinator gets an authority of its own.
    """
    settings = Settings.checked(
        name=name,
        address=address,
        catalogue=catalogue or address,
        certificate=str(Path(certificate).absolute()) if certificate else None,
        key=str(Path(key).absolute()) if key else None,
    )
    parts = urlsplit(settings.address)
    if parts.path:
        raise FedvambnError(
            f"Sites cannot dial an address with a path. Give --address https://{parts.netloc}"
        )
    if catalogue is None:
        port = _CATALOGUE_PORT + (parts.port == _CATALOGUE_PORT)
        host = parts.netloc.removesuffix(f":{parts.port}")
        settings = settings.model_copy(update={"catalogue": f"https://{host}:{port}"})
    return CoordinatorFolder.create(Path(folder), settings, Path(ca) if ca else None).card


def enrol(folder: Path | str, *cards: Path | str) -> list[SiteCard]:
    """Let these sites connect, from the next `run` on."""
    coordinator, read = CoordinatorFolder.open(folder), [received(SiteCard, c) for c in cards]
    for card in read:
        coordinator.enrol(card)
    return read


def propose(
    folder: Path | str,
    study: StudyLike,
    *,
    epsilon: float,
    delta: float = 1e-5,
    sites: Sequence[str] = (),
    colluders: int = 1,
    out: Path | str | None = None,
) -> PlanFolder:
    """Draw up a plan for these sites, or all enrolled. Send them its `proposal`, or `out`.

    The promise holds against the coordinator together with `colluders` sites. More add noise.
    """
    coordinator = CoordinatorFolder.open(folder)
    if out is not None and Path(out).is_file():
        try:
            Proposal.read(out)
        except FedvambnError:
            raise FedvambnError(
                f"{out} is not a plan, and would be lost. Name another file."
            ) from None
    with nullcontext() if out is None else atomic_path(Path(out)) as copy:
        plan = coordinator.propose(as_study(study), Budget.of(epsilon, delta), sites, colluders)
        if copy is not None:
            copy.write_bytes(plan.proposal.read_bytes())
    return plan


def run(
    folder: Path | str,
    plan: str | None = None,
    progress: Progress = unwatched,
) -> Model:
    """Run or resume a plan, by default the latest. It waits for the sites for as long as it takes.

    Reports go to the logger `fedvambn_server`.
    """
    from fedvambn_server.operation import running  # loads torch

    coordinator = CoordinatorFolder.open(folder)
    chosen = coordinator.plan(plan)
    running.run(coordinator, chosen, progress)
    return load(chosen.model)


def rehearse(
    folder: Path | str,
    plan: str | None = None,
    progress: Progress = unwatched,
) -> "Rehearsed":
    """Run a plan on made-up patients. It needs no approval, reads no data and spends nothing."""
    from fedvambn_server.operation import running

    coordinator = CoordinatorFolder.open(folder)
    return running.rehearse(coordinator, coordinator.plan(plan), progress)


def status(folder: Path | str) -> dict[str, Any]:
    coordinator = CoordinatorFolder.open(folder)
    return {
        "name": coordinator.settings.name,
        "fingerprint": coordinator.card.fingerprint,
        "address": coordinator.settings.address,
        "running": is_running(coordinator.path, "coordinator run"),
        "sites": [{"name": c.name, "fingerprint": c.fingerprint} for c in coordinator.enrolled()],
        "plans": [_status_of(plan) for plan in coordinator.plans()],
        "published": [entry.link for entry in publishing.published(coordinator)],
    }


def publish(
    folder: Path | str,
    model: Path | str | None = None,
    *,
    name: str | None = None,
    title: str | None = None,
    cite: str | None = None,
) -> Entry:
    """Sign a private model, by default the latest plan's, and add it to the catalogue."""
    coordinator = CoordinatorFolder.open(folder)
    if model is None:
        plan = coordinator.plan(None)
        if not plan.model.exists():
            earlier = [each.model for each in coordinator.plans() if each.model.exists()]
            raise FedvambnError(
                f"The latest plan, {plan.terms.id[:8]}, has no model yet. Run `fedvambn "
                f"coordinator run`, or name a model file{f': {earlier[-1]}' if earlier else '.'}"
            )
        model = plan.model
    return publishing.publish(coordinator, Path(model), name, title, cite)


def serve(folder: Path | str, stop: threading.Event | None = None) -> None:
    """Serve the catalogue, read-only, until `stop` is set."""
    publishing.serve(CoordinatorFolder.open(folder), stop or threading.Event())


def _status_of(plan: PlanFolder) -> dict[str, Any]:
    standing, rounds = Standing.of(plan.path), DiskJournal(plan.path).rounds_done()
    active = is_running(plan.path, "coordinator run")
    if plan.model.exists():
        state = "finished"
    elif active:
        state = "running"
    else:
        state = "stopped" if rounds or standing.problem else "proposed"
    return {
        "id": plan.terms.id,
        "study": plan.terms.study.name,
        "epsilon": plan.terms.budget.epsilon if plan.terms.budget else None,
        "sites": [site.label for site in plan.terms.sites],
        "state": state,
        "rounds": rounds,
        "model": str(plan.model) if plan.model.exists() else None,
        **(standing if active else Standing(problem=standing.problem)).model_dump(
            mode="json", exclude={"format"}
        ),
    }
