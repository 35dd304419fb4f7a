"""One message to every site, and every site's reply."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.flower import Grid, body_of, instruction
from fedvambn_shared.privacy.messages import Action, Refusal, Refused

# A site's operator can mend these while the run waits. Any other refusal ends the plan.
_PASSING = {Refusal.NOT_APPROVED, Refusal.VERSION, Refusal.STORAGE, Refusal.FAULT}
_SECONDS_BEFORE_ASKING_AGAIN = 2.0


class PlanRefused(FedvambnError):
    """A site will not go on with this plan, however long the coordinator waits."""


@dataclass(frozen=True)
class Exchange:
    """`nodes` gives the node of each site's label.

    With `on_refusal`, a refusal that may pass is reported to it and the site is asked again, which
    costs nothing: the same request gets the same reply.
    """

    grid: Grid
    nodes: Mapping[str, int]
    on_refusal: Callable[[str, Refusal], None] | None = None

    def ask_all(self, action: Action, body: bytes) -> dict[str, bytes]:
        awaited = {node: label for label, node in self.nodes.items()}
        replies = {}
        while True:
            messages = [instruction(action, body, node) for node in awaited]
            for message in self.grid.send_and_receive(messages):
                node = message.metadata.src_node_id
                try:
                    replies[awaited[node]] = body_of(message)
                    del awaited[node]
                except Refused as refused:
                    if self.on_refusal is None or refused.refusal not in _PASSING:
                        raise PlanRefused(f"Site {awaited[node]!r} {refused}.") from None
                    self.on_refusal(awaited[node], refused.refusal)
            if not awaited:
                return replies
            time.sleep(_SECONDS_BEFORE_ASKING_AGAIN)
