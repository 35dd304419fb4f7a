"""A Grid over the SuperLink that delivers every message at last, whatever fails in between.

The link hands a message out once, and forgets everything when it dies. So this grid keeps each
message until its reply is in, and sends it again whenever its site connects anew. A site that has
answered already gives the same reply from its ledger.
"""

import logging
import math
import time
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field

import httpx

from fedvambn_server.operation.folder import CoordinatorFolder
from fedvambn_server.operation.superlink import SuperLink, superlink
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.flower import REHEARSAL, Message, is_signed, readdressed, sign
from fedvambn_shared.grid import BaseGrid
from fedvambn_shared.privacy.plan import Member, Terms

log = logging.getLogger(__name__)

_MESSAGES_PER_CALL = 10
_SECONDS_BETWEEN_ROLL_CALLS = 1
_SECONDS_BEFORE_REPEATING = 300
# A fresh link sheds what old messages left in its memory, and picks up a renewed certificate.
_SECONDS_PER_LINK = 24 * 3600
_FAILURES_IN_A_ROW = 5


@dataclass
class _Delivery:
    message: Message
    site: Member
    copies: set[str] = field(default_factory=set)  # their ids at the link
    connection: str | None = None  # of the site, when the last copy was sent
    sent: float = -math.inf


class LinkGrid(BaseGrid):
    """Its node ids follow the plan's list of sites, and outlast those of any one link."""

    def __init__(self, folder: CoordinatorFolder, terms: Terms) -> None:
        self._folder, self._group = folder, REHEARSAL if terms.rehearsal else ""
        self._sites = dict(enumerate(terms.sites, start=2))  # 1 is the coordinator
        self.nodes = {site.label: node for node, site in self._sites.items()}
        self._enrolled = folder.enrolled()
        members = [card.member for card in self._enrolled]
        if gone := [repr(site.label) for site in terms.sites if site not in members]:
            raise FedvambnError(
                f"Plan {terms.id[:8]} needs {', '.join(gone)}, no longer enrolled with the same "
                "keys. Enrol that card again, or propose a new plan."
            )
        self._deliveries: dict[str, _Delivery] = {}
        self._stack = ExitStack()
        self._link: SuperLink | None = None
        self._online: dict[int, str] = {}
        self._started = self._roll_called = -math.inf
        self._failures = 0

    def close(self) -> None:
        self._stack.close()
        self._link, self._online, self._roll_called = None, {}, -math.inf
        for delivery in self._deliveries.values():
            delivery.copies.clear()

    @property
    def processes(self) -> dict[str, int]:
        return {server.name: server.pid for server in self._link.servers} if self._link else {}

    def get_node_ids(self) -> Iterable[int]:
        """Those that were connected at the last look."""
        links = self._link.nodes if self._link else {}
        return [n for n, site in self._sites.items() if links.get(site.identity) in self._online]

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        """They go out with the next pull."""
        new = {
            message.metadata.message_id: _Delivery(
                message, self._sites[message.metadata.dst_node_id]
            )
            for message in messages
        }
        self._deliveries |= new
        return list(new)

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        deliveries = [self._deliveries[message_id] for message_id in message_ids]
        try:
            link = self._working_link()
            due = [copy for each in deliveries if (copy := self._copy_if_due(link, each))]
            for first in range(0, len(due), _MESSAGES_PER_CALL):
                link.push(*due[first : first + _MESSAGES_PER_CALL])
            replies = self._collect(link, deliveries)
        except httpx.HTTPError as error:
            self._failures += 1
            if self._failures == _FAILURES_IN_A_ROW:
                raise FedvambnError(
                    f"The SuperLink keeps failing ({error}). See the logs in "
                    f"{self._folder.path / 'logs'}, then run again: the run will resume."
                ) from error
            log.warning("The SuperLink has failed (%s). Starting another.", type(error).__name__)
            self.close()
            return []
        self._failures = 0
        return replies

    def _working_link(self) -> SuperLink:
        now = time.monotonic()
        if self._link is not None:
            if dead := [server.name for server in self._link.servers if not server.alive]:
                log.warning("The %s has stopped. Starting another.", dead[0])
            if dead or now - self._started > _SECONDS_PER_LINK:
                self.close()
        if self._link is None:
            self._link = self._stack.enter_context(superlink(self._folder, self._enrolled))
            self._started = now
            log.info("Sites can connect to %s.", self._folder.settings.address)
        if now - self._roll_called > _SECONDS_BETWEEN_ROLL_CALLS:
            self._online, self._roll_called = self._link.online(), now
        return self._link

    def _copy_if_due(self, link: SuperLink, delivery: _Delivery) -> Message | None:
        node = link.nodes[delivery.site.identity]
        if (connection := self._online.get(node)) is None:
            return None
        overdue = time.monotonic() - delivery.sent > _SECONDS_BEFORE_REPEATING
        if delivery.copies and connection == delivery.connection and not overdue:
            return None
        copy = readdressed(delivery.message, node, link.run, self._group)
        sign(copy, self._folder.identity)
        delivery.copies.add(copy.metadata.message_id)
        delivery.connection, delivery.sent = connection, time.monotonic()
        return copy

    def _collect(self, link: SuperLink, deliveries: list[_Delivery]) -> list[Message]:
        by_copy = {copy: delivery for delivery in deliveries for copy in delivery.copies}
        replies = []
        for answer in link.pull(by_copy) if by_copy else []:
            copy = answer.metadata.reply_to_message_id
            if (delivery := by_copy.get(copy)) is None:
                continue
            delivery.copies.discard(copy)
            original = delivery.message
            # The link itself answers, unsigned, for a node that has gone.
            if is_signed(answer, delivery.site.identity):
                if self._deliveries.pop(original.metadata.message_id, None):
                    replies.append(Message(answer.content, reply_to=original))
            elif answer.has_content():
                log.warning("Ignored a reply without the signature of %s.", delivery.site.label)
        return replies
