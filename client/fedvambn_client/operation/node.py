"""`site run`: dials out, answers for approved plans, and connects again whatever happens."""

import logging
import ssl
import threading
import time
from contextlib import closing, suppress
from datetime import datetime

from fedvambn_client.app import Site, client_app, parse
from fedvambn_client.operation.decisions import erase_ended, opened
from fedvambn_client.operation.fleet import Connection, Disconnected, connect
from fedvambn_client.operation.folder import SiteFolder
from fedvambn_client.operation.rehearsal import RehearsalSite
from fedvambn_client.operation.snapshots import Snapshots
from fedvambn_client.privacy.ledger import Ledger
from fedvambn_shared.deployment.cards import trust
from fedvambn_shared.deployment.documents import Document, now, sole_run
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.flower import REHEARSAL, Message, body_of, context_of, is_signed, reply, sign
from fedvambn_shared.privacy.messages import Action, Refusal, Refused
from fedvambn_shared.privacy.plan import Terms

log = logging.getLogger(__name__)

_TYPES = {f"query.{action}": action for action in Action}


class Contact(Document):
    """How the node last stood with the coordinator."""

    what = "a site's note of its connection"

    since: datetime
    node: int | None
    problem: str | None


def last_contact(folder: SiteFolder) -> Contact | None:
    with suppress(FedvambnError):
        return Contact.read(folder.path / "contact.json")
    return None


def run(folder: SiteFolder, stop: threading.Event) -> None:
    with (
        sole_run(folder.path, "site run"),
        opened(folder) as ledger,
        closing(RehearsalSite(folder)) as rehearsal,
    ):
        _Node(folder, ledger, rehearsal, stop).keep_connected()


class _Node:
    def __init__(
        self, folder: SiteFolder, ledger: Ledger, rehearsal: Site, stop: threading.Event
    ) -> None:
        self._folder, self._ledger, self._stop = folder, ledger, stop
        self._coordinator = folder.settings.coordinator
        self._snapshots = Snapshots(folder.path)
        self._app = client_app(Site(folder.identity, ledger, self._snapshots.load))
        self._rehearsal = client_app(rehearsal)
        contact = last_contact(folder)
        self._node = contact.node if contact else None
        self._problem: str | None = None
        self._asked_for: str | None = None

    def keep_connected(self) -> None:
        address = self._coordinator.address
        try:
            authority = trust(self._folder.ca)
        except (ssl.SSLError, TypeError, ValueError) as error:
            raise FedvambnError(
                f"{self._coordinator.ca}, the `ca` in site.toml, holds no certificate in PEM form. "
                "Get it again from the coordinator."
            ) from error
        erase_ended(self._ledger, self._snapshots)
        name = self._folder.card.name
        log.info("%s dials out to %s, which listens only while it runs a plan.", name, address)
        connected = time.monotonic()
        while not self._stop.is_set():
            try:
                with connect(address, authority, self._folder.node_key, self._node) as connection:
                    self._node = connection.node
                    self._note(None)
                    log.info("Connected to %s.", self._coordinator.name)
                    try:
                        self._serve(connection)
                    finally:
                        connected = time.monotonic()
            except Disconnected as cause:
                if str(cause) != self._problem:
                    self._note(str(cause))
                    log.warning("%s Trying again until it works.", cause)
                self._stop.wait(min(0.5 + (time.monotonic() - connected) / 30, 10))

    def _serve(self, connection: Connection) -> None:
        busy = time.monotonic()
        while not self._stop.is_set():
            asked = time.monotonic()
            if (message := connection.receive()) is None:
                # The fleet API cannot wait for a message. Ask often only while rounds are coming,
                # and less often when the link is slow, since idle sites would crowd out replies.
                slow = time.monotonic() - asked
                self._stop.wait(min(0.05 + slow + (asked - busy) / 100, 2))
            elif is_signed(message, self._coordinator.identity):
                answer = self._answer(message, connection.node)
                sign(answer, self._folder.identity)
                connection.send(answer)
                busy = time.monotonic()
            else:
                log.warning("Ignored a message without the signature of the coordinator.")

    def _answer(self, message: Message, node: int) -> Message:
        if (action := _TYPES.get(message.metadata.message_type)) is None:
            return reply(message, Refusal.VERSION)
        if message.metadata.group_id == REHEARSAL:
            return self._rehearsal(message, context_of(node))
        answer = self._app(message, context_of(node))
        if action != Action.SUM:
            erase_ended(self._ledger, self._snapshots)
        if action == Action.OFFER:
            self._ask_for_approval(message)
        return answer

    def _ask_for_approval(self, message: Message) -> None:
        """Names the plan, once: the operator may have approved an earlier one of the same study."""
        with suppress(Refused):
            plan = parse(Terms, body_of(message)).id
            if plan != self._asked_for and self._ledger.approval(plan) is None:
                self._asked_for = plan
                log.warning(
                    "The coordinator waits for plan %s. To take part, give its file to "
                    "`fedvambn site approve`.",
                    plan[:8],
                )

    def _note(self, problem: str | None) -> None:
        self._problem = problem
        with suppress(FedvambnError):  # a full disk must not stop the node from saying so
            contact = Contact(since=now(), node=self._node, problem=problem)
            contact.write(self._folder.path / "contact.json")
