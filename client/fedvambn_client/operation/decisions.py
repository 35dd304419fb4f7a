"""What a site's operator decides: to approve a plan, to withdraw, and what became of the folder."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Unpack

from filelock import FileLock

from fedvambn_client.app import Site
from fedvambn_client.operation.folder import SiteFolder
from fedvambn_client.operation.records import DurableLedger
from fedvambn_client.operation.snapshots import Snapshots
from fedvambn_client.privacy.ledger import Ledger, State
from fedvambn_client.reading import Reading, ReadOptions, Source, read
from fedvambn_shared.deployment.cards import Proposal
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.privacy.plan import Budget, Member, Terms


@dataclass(frozen=True)
class Review:
    """All that an approval would agree to. `reading` holds the very patients that it freezes."""

    folder: SiteFolder
    terms: Terms
    budget: Budget
    source: str
    reading: Reading
    unconfirmed: tuple[Member, ...]
    committed: Fraction  # the cohort's rho before this plan


def review(
    folder: SiteFolder, proposal: Proposal, data: Source | None, **options: Unpack[ReadOptions]
) -> Review:
    """Checks plan, budget and data, and changes nothing."""
    coordinator = folder.settings.coordinator
    if not proposal.is_from(coordinator.identity):
        raise FedvambnError(
            f"The plan does not bear the signature of {coordinator.name}: it was altered, or "
            "comes from someone else. Ask the coordinator for a new copy."
        )
    terms = proposal.terms
    with opened(folder) as ledger:
        if (known := ledger.approval(terms.id)) is not None and known.state == State.OPEN:
            raise FedvambnError(
                f"Plan {terms.id[:8]} is approved already, and `fedvambn site run` answers for it. "
                "Its data are frozen: to change them, withdraw and ask for a new plan."
            )
        ledger.check_room(terms)
        committed = ledger.committed()
        site = Site(folder.identity, ledger, Snapshots(folder.path).load)
        unconfirmed = site.unconfirmed(terms, [card.member for card in folder.confirmed()])
    assert terms.budget is not None  # a ledger with a cap has no room for such a plan
    source = folder.path / folder.settings.data if data is None else data
    if not options.get("mapping") and folder.settings.mapping is not None:
        options["mapping"] = folder.path / "site.toml"
    reading = read(terms.study, source, **options)
    name = str(source) if isinstance(source, str | Path) else "a table in memory"
    return Review(folder, terms, terms.budget, name, reading, tuple(unconfirmed), committed)


def approve(review: Review) -> None:
    folder, terms = review.folder, review.terms
    snapshots = Snapshots(folder.path)
    with FileLock(folder.path / "approve.lock"), opened(folder) as ledger:
        ledger.check_room(terms)  # before the snapshot, so that an approved one is never replaced
        snapshots.freeze(terms.id, review.reading.cohort)
        confirmed = set(terms.sites) - set(review.unconfirmed)
        Site(folder.identity, ledger, snapshots.load).approve(terms, confirmed)


def open_plan(folder: SiteFolder, start_of_id: str | None) -> Terms:
    """Without an id, the only one."""
    with opened(folder) as ledger:
        open_plans = [each.terms for each in ledger.approvals() if each.state == State.OPEN]
    chosen = [terms for terms in open_plans if terms.id.startswith(start_of_id or "")]
    if len(chosen) != 1:
        listed = ", ".join(f"{terms.id[:8]} ({terms.study.name})" for terms in open_plans)
        raise FedvambnError(
            f"Name one of the open plans: {listed}."
            if open_plans
            else "This site has no open plan to withdraw from."
        )
    return chosen[0]


def withdraw(folder: SiteFolder, plan: str | None) -> Terms:
    terms = open_plan(folder, plan)
    with opened(folder) as ledger:
        ledger.end(terms.id, State.WITHDRAWN)
        erase_ended(ledger, Snapshots(folder.path))
    return terms


def recover(folder: SiteFolder, restored: bool) -> None:
    with opened(folder, verify=False) as ledger:
        ledger.recover(restored)
        erase_ended(ledger, Snapshots(folder.path))


def erase_ended(ledger: Ledger, snapshots: Snapshots) -> None:
    snapshots.erase([each.terms.id for each in ledger.approvals() if each.state != State.OPEN])


@contextmanager
def opened(folder: SiteFolder, verify: bool = True) -> Iterator[DurableLedger]:
    try:
        with closing(folder.ledger()) as ledger:
            if verify:
                ledger.verify()
            yield ledger
    except sqlite3.DatabaseError as error:
        raise FedvambnError(
            f"Cannot use the ledger in {folder.path}: {error}. If the disk is full, make room."
        ) from error
