"""The part of a Flower Grid that is the same however the messages travel."""

from collections.abc import Iterable

from fedvambn_shared.flower import Grid, Message, RecordDict, Run


class RoundTripGrid(Grid):
    """For a protocol that only ever calls `send_and_receive`, which a subclass provides."""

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

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        raise NotImplementedError("use send_and_receive")

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        raise NotImplementedError("use send_and_receive")
