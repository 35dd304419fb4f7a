"""The part of a Flower Grid that is the same however the messages travel."""

import math
import time
from collections.abc import Iterable

from fedvambn_shared.flower import Grid, Message, RecordDict, Run


class BaseGrid(Grid):
    """A subclass lists the nodes, pushes messages and pulls their replies."""

    _run = Run.create_empty(0)

    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    def run(self) -> Run:
        return self._run

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        awaited = set(self.push_messages(messages))
        replies: list[Message] = []
        while True:
            replies += self.pull_messages(awaited)
            awaited -= {reply.metadata.reply_to_message_id for reply in replies}
            if not awaited or time.monotonic() > deadline:
                return replies
            time.sleep(0.05)
