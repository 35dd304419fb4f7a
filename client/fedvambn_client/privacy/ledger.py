"""A cohort's ledger: the plans that its operator approved, and every reply with its charge.

It holds no patient's values. Charges are added as exact fractions, so rounding never overspends.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from datetime import UTC, datetime
from enum import StrEnum
from fractions import Fraction
from typing import Self

from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.privacy.accounting import epsilon_for
from fedvambn_shared.privacy.messages import MAX_PLAN_ENTRIES, Refusal, Refused
from fedvambn_shared.privacy.plan import Budget, Terms
from fedvambn_shared.study.rows import refuse_lone_cells

FORMAT = 1

SCHEMA = f"""
PRAGMA user_version = {FORMAT};
CREATE TABLE plans (
    id TEXT PRIMARY KEY, rho REAL, terms BLOB NOT NULL, wary INTEGER NOT NULL, state TEXT NOT NULL,
    approved TEXT NOT NULL, mask_secret BLOB, signed_plan BLOB
) STRICT;
CREATE TABLE releases (
    plan TEXT NOT NULL, round INTEGER NOT NULL, stage TEXT NOT NULL, kind TEXT NOT NULL, rho REAL,
    clip REAL NOT NULL, size INTEGER NOT NULL, sigma REAL NOT NULL, time TEXT NOT NULL,
    request_digest BLOB NOT NULL, reply BLOB NOT NULL, PRIMARY KEY (plan, round)
) STRICT;
"""


class State(StrEnum):
    OPEN = "open"
    FINISHED = "finished"
    WITHDRAWN = "withdrawn"
    RESTORED = "restored"  # it was open in a backup, so what it went on to spend is unknown


@dataclass(frozen=True)
class Approval:
    terms: Terms
    wary: bool
    state: State
    approved: str
    mask_secret: bytes | None  # erased when the plan ends
    signed_plan: bytes | None  # the plan with every site's key, once the run has started


@dataclass(frozen=True)
class Entry:
    """One reply. `sigma` is this site's own noise, in grid steps."""

    plan: str
    round: int
    stage: str
    kind: str
    rho: float | None
    clip: float
    size: int
    sigma: float


class Ledger:
    def __init__(self, database: sqlite3.Connection, cap: Budget | None) -> None:
        """`database` must be in autocommit mode. Only a ledger without a cap allows no privacy."""
        self._db = database
        self.cap = cap

    @classmethod
    def throwaway(cls, cap: Budget | None = None) -> Self:
        database = sqlite3.connect(":memory:", isolation_level=None)
        database.executescript(SCHEMA)
        return cls(database, cap)

    def close(self) -> None:
        self._db.close()

    def check_room(self, terms: Terms) -> None:
        """Raises FedvambnError unless these terms can be approved."""
        if (known := self.approval(terms.id)) is not None:
            raise FedvambnError(
                f"Plan {terms.id[:8]} is in the ledger already ({known.state}), and a plan runs "
                "only once. To run the study again, ask the coordinator to propose it anew."
            )
        if self.cap is None:
            return
        if terms.budget is None:
            raise FedvambnError("This plan has no privacy budget. A site never runs without one.")
        if terms.rehearsal:
            raise FedvambnError("This is a rehearsal, which needs no approval and no patients.")
        refuse_lone_cells(terms.study)
        total = self.committed() + Fraction(terms.budget.rho)
        if total > self.cap.rho:
            raise FedvambnError(
                f"This plan would take the cohort to epsilon "
                f"{epsilon_for(float(total), self.cap.delta):.3g} over its lifetime, past its cap "
                f"of {self.cap.epsilon:g}. Ask the coordinator for a plan with a smaller epsilon, "
                "or withdraw from a plan that will not run."
            )

    def approve(self, terms: Terms, wary: bool, mask_secret: bytes) -> None:
        """Sets the plan's whole budget aside."""
        rho = terms.budget.rho if terms.budget else None
        with self._transaction():
            self.check_room(terms)
            self._db.execute(
                "INSERT INTO plans VALUES (?, ?, ?, ?, ?, ?, ?, NULL)",
                (terms.id, rho, terms.to_bytes(), wary, State.OPEN, _now(), mask_secret),
            )

    def start(self, plan: str, signed_plan: bytes) -> None:
        """Pins the sites' keys. The first to be pinned stay."""
        with self._transaction():
            self._db.execute(
                "UPDATE plans SET signed_plan = ? WHERE id = ? AND signed_plan IS NULL",
                (signed_plan, plan),
            )

    def end(self, plan: str, state: State) -> None:
        """For good: without its secret, the plan's masks can never be made again."""
        with self._transaction():
            self._db.execute(
                "UPDATE plans SET state = ?, mask_secret = NULL WHERE id = ? AND state = ?",
                (state, plan, State.OPEN),
            )

    def stored_reply(self, plan: str, round: int, request_digest: bytes) -> bytes | None:
        row = self._db.execute(
            "SELECT request_digest, reply FROM releases WHERE plan = ? AND round = ?", (plan, round)
        ).fetchone()
        if row is None:
            return None
        if row[0] != request_digest:
            raise Refused(Refusal.ROUND_TAKEN)
        return bytes(row[1])

    def admit(self, entry: Entry) -> None:
        """Raises Refused unless this is the next round of an open plan, and within its budget."""
        row = self._db.execute("SELECT state, rho FROM plans WHERE id = ?", (entry.plan,))
        state, budget = row.fetchone()
        if state != State.OPEN:
            raise Refused(Refusal.ENDED)
        charges = self._charges(entry.plan)
        if entry.round <= len(charges):
            raise Refused(Refusal.ROUND_TAKEN)
        if entry.round > len(charges) + 1:
            raise Refused(Refusal.ROUND_SKIPPED)
        sent = self._db.execute("SELECT total(size) FROM releases WHERE plan = ?", (entry.plan,))
        if sent.fetchone()[0] + entry.size > MAX_PLAN_ENTRIES:
            raise Refused(Refusal.TOO_LARGE)
        if budget is None:
            return
        if entry.rho is None or sum(charges) + Fraction(entry.rho) > budget:
            raise Refused(Refusal.OVERSPENT)

    def charge(self, entry: Entry, request_digest: bytes, reply: bytes) -> None:
        """Stores charge and reply together, or neither."""
        with self._transaction():
            self.admit(entry)  # again, since the operator may have withdrawn in the meantime
            self._db.execute(
                "INSERT INTO releases VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                (*astuple(entry), _now(), request_digest, reply),
            )

    def approval(self, plan: str) -> Approval | None:
        row = self._db.execute(
            "SELECT terms, wary, state, approved, mask_secret, signed_plan FROM plans WHERE id = ?",
            (plan,),
        ).fetchone()
        if row is None:
            return None
        terms, wary, state, *rest = row
        return Approval(Terms.model_validate_json(terms), bool(wary), State(state), *rest)

    def approvals(self) -> list[Approval]:
        plans = self._db.execute("SELECT id FROM plans ORDER BY rowid").fetchall()
        return [approval for (plan,) in plans if (approval := self.approval(plan))]

    def entries(self) -> list[tuple[str, Entry]]:
        """Every reply with its time, oldest first."""
        rows = self._db.execute(
            "SELECT time, plan, round, stage, kind, rho, clip, size, sigma FROM releases "
            "ORDER BY rowid"
        )
        return [(time, Entry(*fields)) for time, *fields in rows]

    def spent(self, plan: str) -> Fraction:
        return sum(self._charges(plan), Fraction())

    def committed(self) -> Fraction:
        """What counts against the cap: all that ended plans spent, and open ones may spend."""
        total = Fraction()
        for plan, rho, state in self._db.execute("SELECT id, rho, state FROM plans").fetchall():
            settled = state in (State.FINISHED, State.WITHDRAWN)
            total += self.spent(plan) if settled else Fraction(rho or 0)
        return total

    def _charges(self, plan: str) -> list[Fraction]:
        rows = self._db.execute("SELECT rho FROM releases WHERE plan = ?", (plan,))
        return [Fraction(rho or 0) for (rho,) in rows]

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        self._db.execute("BEGIN IMMEDIATE")
        with self._db:  # commits, or rolls back on an error
            yield


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
