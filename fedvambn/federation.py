"""A whole federation in one process: the real sites and protocol, without a network."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from fedvambn_client.app import Site, client_app
from fedvambn_client.privacy.ledger import Ledger
from fedvambn_server.protocol.exchange import Exchange
from fedvambn_server.protocol.rounds import agree
from fedvambn_shared.cohort import Cohort
from fedvambn_shared.flower import ClientApp, Message, context_of
from fedvambn_shared.grid import BaseGrid
from fedvambn_shared.privacy.plan import Budget, Plan, Terms, public_identity
from fedvambn_shared.progress import Progress
from fedvambn_shared.study import Study

if TYPE_CHECKING:
    from fedvambn_shared.model import Model


class LocalGrid(BaseGrid):
    """Calls each node's app in turn. Messages hold only bytes, so no object is shared."""

    def __init__(self, apps: Mapping[int, ClientApp]) -> None:
        self._apps = apps
        self._replies: dict[str, Message] = {}

    def get_node_ids(self) -> Iterable[int]:
        return list(self._apps)

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        ids = []
        for message in messages:
            node = message.metadata.dst_node_id
            ids.append(message.metadata.message_id)
            self._replies[ids[-1]] = self._apps[node](message, context_of(node))
        return ids

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        return [self._replies.pop(message_id) for message_id in message_ids]


@dataclass(frozen=True)
class LocalFederation:
    exchange: Exchange
    plan: Plan
    ledgers: Mapping[str, Ledger]


@contextmanager
def federate(
    study: Study, cohorts: Mapping[str, Cohort], budget: Budget | None, colluders: int = 1
) -> Iterator[LocalFederation]:
    """One site for each cohort, with a throwaway ledger, and a plan that all have agreed to."""
    keys = {label: Ed25519PrivateKey.generate() for label in cohorts}
    identities = {label: public_identity(key) for label, key in keys.items()}
    terms = Terms.draw_up(study, budget, identities, colluders)
    confirmed = set(terms.sites)
    nodes = {label: node for node, label in enumerate(cohorts, start=2)}  # 1 is the coordinator
    with ExitStack() as stack:
        ledgers = {label: stack.enter_context(closing(Ledger.throwaway())) for label in cohorts}

        def app_of(label: str) -> ClientApp:
            site = Site(keys[label], ledgers[label], lambda _: cohorts[label])
            site.approve(terms, confirmed)
            return client_app(site)

        exchange = Exchange(LocalGrid({nodes[label]: app_of(label) for label in cohorts}), nodes)
        yield LocalFederation(exchange, agree(exchange, terms), ledgers)


def fit_locally(
    study: Study,
    cohorts: Mapping[str, Cohort],
    epsilon: float | None,
    delta: float,
    progress: Progress,
) -> "Model":
    """With `epsilon` None the sites take the same path, but add no noise."""
    from fedvambn_server.protocol.fitting import fit_model  # loads torch

    budget = None if epsilon is None else Budget.of(epsilon, delta)
    with federate(study, cohorts, budget) as federation:
        return fit_model(federation.exchange, federation.plan, progress)
