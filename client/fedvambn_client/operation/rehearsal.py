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

PATIENTS = 500


class RehearsalSite(Site):
    """Approves any rehearsal by itself, and remembers only the latest."""

    def __init__(self, folder: SiteFolder) -> None:
        path = folder.path / "rehearsal.sqlite"
        path.touch(PRIVATE)
        self._folder, self._database = folder, connect(path)
        if not self._database.execute("PRAGMA user_version").fetchone()[0]:
            self._database.executescript(f"BEGIN; {SCHEMA} COMMIT;")
        super().__init__(folder.identity, Ledger(self._database, cap=None), made_up)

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


def made_up(terms: Terms) -> Cohort:
    """Complete patients whose values are drawn independently from the study's public ranges."""
    study, rng = terms.study, np.random.default_rng(0)
    values = np.empty((PATIENTS, len(study.columns)))
    for position, column in enumerate(study.columns):
        low, high = column.variable.steps
        steps = np.rint(low + rng.beta(2, 2, PATIENTS) * (high - low))
        values[:, position] = steps / 10**column.variable.decimals
    return Cohort(study, values, np.ones((PATIENTS, len(study.visits)), bool))
