"""Running a hospital's site. Each function takes the site's folder first."""

import threading
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any, Unpack

import pandas as pd

from fedvambn.handover import received
from fedvambn_client.operation import decisions, node
from fedvambn_client.operation.decisions import Review
from fedvambn_client.operation.folder import SiteFolder
from fedvambn_client.privacy.ledger import Ledger
from fedvambn_client.reading import ReadOptions, Source
from fedvambn_shared.deployment.cards import CoordinatorCard, Proposal, SiteCard
from fedvambn_shared.deployment.documents import is_running, write_file
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.privacy.accounting import CLIP_STEPS, epsilon_for
from fedvambn_shared.privacy.plan import Budget

_LEDGER_COLUMNS = [
    *("time", "plan", "study", "round", "stage", "kind", "rho", "clip", "size", "sigma"),
    "cohort_epsilon",
]


def init(
    folder: Path | str,
    *,
    name: str,
    cohort: str,
    cap: float,
    data: Path | str,
    coordinator: Path | str,
    delta: float = 1e-5,
) -> SiteCard:
    """Make keys, settings and an empty ledger. The card returned is also `folder`/site.card.

    `cap` is the epsilon that the cohort may spend over its lifetime, and `coordinator` its card.
    """
    try:
        budget = Budget.of(cap, delta)
    except FedvambnError as error:
        raise FedvambnError(f"--cap and --delta: {error}") from error
    card = received(CoordinatorCard, coordinator)
    return SiteFolder.create(Path(folder), name, cohort, budget, Path(data), card).card


def confirm(folder: Path | str, *cards: Path | str) -> list[SiteCard]:
    """Vouch for cards that came from the other sites themselves, never through the coordinator."""
    site, read = SiteFolder.open(folder), [received(SiteCard, card) for card in cards]
    if not (others := [card for card in read if card != site.card]):
        raise FedvambnError("That is this site's own card. Name the cards of the other sites.")
    for card in others:
        site.confirm(card)
    return others


def review(
    folder: Path | str, plan: Path | str, data: Source | None = None, **options: Unpack[ReadOptions]
) -> Review:
    """Check a plan, the budget and the data (by default the file in site.toml). Changes nothing."""
    return decisions.review(SiteFolder.open(folder), received(Proposal, plan), data, **options)


def approve(reviewed: Review) -> None:
    """Freeze the patients that were reviewed, and set the plan's budget aside."""
    decisions.approve(reviewed)


def run(folder: Path | str, stop: threading.Event | None = None) -> None:
    """Answer the coordinator until `stop` is set. Reports go to the logger `fedvambn_client`."""
    node.run(SiteFolder.open(folder), stop or threading.Event())


def withdraw(folder: Path | str, plan: str | None = None) -> str:
    """End a plan for good, erase its snapshot, and return its id. What it spent stays spent."""
    return decisions.withdraw(SiteFolder.open(folder), plan).id


def recover(folder: Path | str, *, restored: bool) -> None:
    """Say whether the folder came from a backup, which ends its open plans, or was only moved."""
    decisions.recover(SiteFolder.open(folder), restored)


def status(folder: Path | str) -> dict[str, Any]:
    site = SiteFolder.open(folder)
    running, contact = is_running(site.path, "site run"), node.last_contact(site)
    problem = contact.problem if contact and running else None
    connected = running and contact is not None and problem is None
    with closing(site.ledger()) as records:
        try:
            records.verify()
        except FedvambnError as error:
            problem = str(error)
        cap, committed, plans = site.cap, float(records.committed()), _plans(records)
    return {
        "name": site.card.name,
        "fingerprint": site.card.fingerprint,
        "cohort": site.settings.cohort,
        "coordinator": site.settings.coordinator.address,
        "running": running,
        "connected": connected,
        "since": contact.since.isoformat() if contact and running else None,
        "problem": problem,
        "confirmed": [card.name for card in site.confirmed()],
        "cap": cap.epsilon,
        "delta": cap.delta,
        "committed": epsilon_for(committed, cap.delta),
        "left": epsilon_for(max(cap.rho - committed, 0), cap.delta),
        "plans": plans,
    }


def ledger(folder: Path | str, out: Path | str | None = None) -> pd.DataFrame:
    """One row for each reply that was ever charged. It holds no patient data.

    `sigma` is this site's own noise, in the units of `clip`. `cohort_epsilon` is the cost of all
    rows so far, at the delta of the cap. `out` receives it as CSV.
    """
    site = SiteFolder.open(folder)
    with decisions.opened(site, verify=False) as records:
        entries = records.entries()
        studies = {each.terms.id: each.terms.study.name for each in records.approvals()}
    rows, rho = [], 0.0
    for time, entry in entries:
        rho += entry.rho or 0
        derived = {
            "time": time,
            "study": studies[entry.plan],
            "sigma": entry.sigma * entry.clip / CLIP_STEPS,
            "cohort_epsilon": epsilon_for(rho, site.settings.cap.delta),
        }
        rows.append(asdict(entry) | derived)
    table = pd.DataFrame(rows, columns=_LEDGER_COLUMNS)
    if out is not None:
        _write_ledger(table, Path(out))
    return table


def _write_ledger(table: pd.DataFrame, out: Path) -> None:
    if out.suffix.lower() != ".csv":
        raise FedvambnError(f"{out} would be a CSV file. Give it a name that ends in .csv.")
    if out.is_file():
        header = ",".join(_LEDGER_COLUMNS).encode()
        with out.open("rb") as file:
            if file.read(len(header)) != header:
                raise FedvambnError(f"{out} is not a ledger, and would be lost. Name another file.")
    # The coordinator chose the study's name, and a spreadsheet would run it as a formula. No
    # program matches these names, so the rule can be stricter than that of `table.inert`.
    names = [name if name[:1].isalnum() else f"'{name}" for name in table["study"]]
    write_file(out, table.assign(study=names).to_csv(index=False).encode())


def _plans(records: Ledger) -> list[dict[str, Any]]:
    answered = [entry.plan for _, entry in records.entries()]
    return [
        {
            "id": approval.terms.id,
            "study": approval.terms.study.name,
            "state": approval.state.value,
            "approved": approval.approved,
            "epsilon": budget.epsilon,
            "spent": epsilon_for(float(records.spent(approval.terms.id)), budget.delta),
            "rounds": answered.count(approval.terms.id),
            "full_noise": approval.wary,
        }
        for approval in records.approvals()
        if (budget := approval.terms.budget) is not None
    ]
