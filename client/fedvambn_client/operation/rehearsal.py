"""A site that answers for made-up patients. It is handed no data and not the cohort's ledger."""

import numpy as np

from fedvambn_client.app import Site, parse
from fedvambn_client.operation.folder import SiteFolder
from fedvambn_client.operation.records import connect
from fedvambn_client.privacy.ledger import SCHEMA, Ledger
from fedvambn_shared.cohort import Cohort
from fedvambn_shared.deployment.documents import PRIVATE
from fedvambn_shared.privacy.messages import Refusal, Refused
from fedvambn_shared.privacy.plan import Terms
from fedvambn_shared.simulation.stand_ins import made_up

PATIENTS = 500


class RehearsalSite(Site):
    """Approves any rehearsal by itself, and remembers only the latest."""

    def __init__(self, folder: SiteFolder) -> None:
        path = folder.path / "rehearsal.sqlite"
        path.touch(PRIVATE)
        self._folder, self._database = folder, connect(path)
        if not self._database.execute("PRAGMA user_version").fetchone()[0]:
            self._database.executescript(f"BEGIN; {SCHEMA} COMMIT;")
        super().__init__(folder.identity, Ledger(self._database, cap=None), _stand_ins)

    def offer(self, body: bytes) -> bytes:
        terms = parse(Terms, body)
        if not terms.rehearsal:
            raise Refused(Refusal.MALFORMED)
        if self._ledger.approval(terms.id) is None:
            self._database.executescript("DELETE FROM releases; DELETE FROM plans;")
            self._masks.clear()
            self.approve(terms, [card.member for card in self._folder.confirmed()])
        return super().offer(body)

    def close(self) -> None:
        self._ledger.close()


def _stand_ins(terms: Terms) -> Cohort:
    return made_up(terms.study, PATIENTS, np.random.default_rng(0))
