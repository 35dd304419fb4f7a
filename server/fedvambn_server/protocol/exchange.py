"""One message to every site, and every site's reply."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.flower import Grid, body_of, instruction
from fedvambn_shared.privacy.messages import Action, Refusal, Refused

# A site's operator can mend these while the run waits. Any other refusal ends the plan.
_PASSING = {Refusal.NOT_APPROVED, Refusal.VERSION, Refusal.STORAGE, Refusal.FAULT}

# The sites that are still awaited, each with its latest refusal if it gave one.
Awaited = Mapping[str, Refusal | None]


class PlanRefused(FedvambnError):
    """A site will not go on with this plan, however long the coordinator waits."""


@dataclass(frozen=True)
class Exchange:
    """`nodes` gives the node of each site's label.

    With `watch`, which hears who is awaited, a site whose refusal may pass is asked again. That
    costs nothing: the same request gets the same reply.
    """

    grid: Grid
    nodes: Mapping[str, int]
    watch: Callable[[Action, Awaited], None] | None = None

    def ask_all(self, action: Action, body: bytes, patience: float = math.inf) -> dict[str, bytes]:
        """By label. Only if `patience` seconds pass are any missing."""
        began = time.monotonic()
        awaited: dict[str, Refusal | None] = dict.fromkeys(self.nodes)
        due = dict.fromkeys(self.nodes, 0.0)
        asked: dict[str, str] = {}
        replies = {}
        while True:
            waited = time.monotonic() - began
            for label in [label for label, when in due.items() if when <= waited]:
                (sent,) = self.grid.push_messages([instruction(action, body, self.nodes[label])])
                asked[sent] = label
                del due[label]
            for message in self.grid.pull_messages(list(asked)):
                label = asked.pop(message.metadata.reply_to_message_id)
                try:
                    replies[label] = body_of(message)
                    del awaited[label]
                except Refused as refused:
                    if self.watch is None or refused.refusal not in _PASSING:
                        raise PlanRefused(f"Site {label!r} {refused}.") from None
                    awaited[label] = refused.refusal
                    due[label] = waited + min(1 + waited / 10, 60)
            if self.watch is not None:
                self.watch(action, awaited)
            if not awaited or waited > patience:
                return replies
            time.sleep(min(0.02 + waited / 100, 1))
