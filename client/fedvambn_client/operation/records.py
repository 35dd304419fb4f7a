"""The ledger on disk, and how a site notices that it has been put back to an earlier state.

A ledger from a backup would answer old rounds again, with fresh noise under the old masks. So after
each change, and before any reply leaves, a witness file records how far the ledger has got, and the
ledger records that file's time of change, which the system sets and no restore can put back.

- The witness is ahead of the ledger: the ledger was restored. Its open plans end.
- The time differs: the folder was restored, or only moved. The site halts until it is told which.

Rolling back a whole machine or file system leaves no such trace.
"""

import logging
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from fractions import Fraction
from pathlib import Path

from fedvambn_client.privacy.ledger import FORMAT, SCHEMA, Ledger, State
from fedvambn_shared.deployment.documents import PRIVATE, Document
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.privacy.plan import Budget

log = logging.getLogger(__name__)

_LEDGER, _WITNESS = "ledger.sqlite", "ledger.witness"

# `stamp` is NULL from a change until its witness is written. `lost` is rho that a backup lacks.
_CONTINUITY = """
CREATE TABLE continuity (changes INTEGER NOT NULL, stamp INTEGER, lost REAL NOT NULL) STRICT;
INSERT INTO continuity VALUES (0, NULL, 0);
"""


class Witness(Document):
    what = "a ledger's witness"
    remedy = "Delete it, and run `fedvambn site recover`."

    changes: int = 0
    committed: float = 0.0


def connect(path: Path) -> sqlite3.Connection:
    database = sqlite3.connect(path, isolation_level=None, timeout=60)
    database.executescript("PRAGMA synchronous = EXTRA; PRAGMA secure_delete = ON;")
    return database


class DurableLedger(Ledger):
    @staticmethod
    def create(folder: Path) -> None:
        (folder / _LEDGER).touch(PRIVATE, exist_ok=False)
        with closing(connect(folder / _LEDGER)) as database:
            database.executescript(SCHEMA + _CONTINUITY)
        Witness().write(folder / _WITNESS, PRIVATE)

    def __init__(self, folder: Path, cap: Budget) -> None:
        self._folder, self._witness, path = folder, folder / _WITNESS, folder / _LEDGER
        remedy = (
            "Restore it from a backup, which ends the plans that were open. Without one, start a "
            "new site whose cap is lower by all that this cohort has spent."
        )
        if not path.is_file():
            raise FedvambnError(f"The ledger {path} is missing. {remedy}")
        try:
            super().__init__(connect(path), cap)
            (found,) = self._db.execute("PRAGMA user_version").fetchone()
        except sqlite3.DatabaseError as error:
            raise FedvambnError(f"Cannot read the ledger {path}: {error}. {remedy}") from error
        if found != FORMAT:
            raise FedvambnError(
                f"The ledger {path} has format {found}, and this version of fedvambn reads "
                f"format {FORMAT}. Install the version that wrote it."
            )

    def verify(self) -> None:
        """Ends the open plans of a restored ledger. Raises FedvambnError where that is in doubt."""
        with super()._transaction():
            changes, stamp = self._db.execute("SELECT changes, stamp FROM continuity").fetchone()
            if self._witnessed().changes > changes:
                log.error("The ledger is older than its witness, so its open plans have ended.")
                self._write_off()
            elif changes and (self._stamp() is None or stamp not in (None, self._stamp())):
                raise FedvambnError(
                    f"{self._folder} was restored, copied or moved, or its permissions were "
                    "changed, so its ledger may be out of date. The site answers nothing until "
                    "you run `fedvambn site recover --restored` or `--moved`."
                )
        self._bear_witness()

    def recover(self, restored: bool) -> None:
        """On the operator's word, except that a witness that is ahead overrules it."""
        with super()._transaction():
            (changes,) = self._db.execute("SELECT changes FROM continuity").fetchone()
            if restored or self._witnessed().changes > changes:
                self._write_off()
            self._db.execute("UPDATE continuity SET stamp = NULL")
        self._bear_witness()

    def committed(self) -> Fraction:
        (lost,) = self._db.execute("SELECT lost FROM continuity").fetchone()
        return super().committed() + Fraction(lost)

    def stored_reply(self, plan: str, round: int, request_digest: bytes) -> bytes | None:
        self.verify()  # a reply whose witness could not be written has not left yet
        return super().stored_reply(plan, round, request_digest)

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        self.verify()
        with super()._transaction():
            yield
            self._db.execute("UPDATE continuity SET changes = changes + 1, stamp = NULL")
        self._bear_witness()

    def _write_off(self) -> None:
        self._db.execute(
            "UPDATE plans SET state = ?, mask_secret = NULL WHERE state = ?",
            (State.RESTORED, State.OPEN),
        )
        witness = self._witnessed()
        lost = max(witness.committed - float(self.committed()), 0)
        self._db.execute(
            "UPDATE continuity SET changes = max(changes, ?) + 1, stamp = NULL, lost = lost + ?",
            (witness.changes, lost),
        )

    def _bear_witness(self) -> None:
        with super()._transaction():
            changes, stamp = self._db.execute("SELECT changes, stamp FROM continuity").fetchone()
            if stamp is None and changes:
                witness = Witness(changes=changes, committed=float(self.committed()))
                witness.write(self._witness, PRIVATE)
                self._db.execute("UPDATE continuity SET stamp = ?", (self._stamp(),))

    def _witnessed(self) -> Witness:
        return Witness.read(self._witness) if self._witness.exists() else Witness()

    def _stamp(self) -> int | None:
        return self._witness.stat().st_ctime_ns if self._witness.exists() else None
