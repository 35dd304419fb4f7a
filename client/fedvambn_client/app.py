"""The site as a Flower ClientApp. The same app runs in `fit` and between hospitals."""

import hashlib
import logging
import sqlite3
import time
import traceback
from collections.abc import Callable, Collection
from functools import partial
from typing import TypeVar

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from pydantic import BaseModel

from fedvambn_client.privacy.door import release
from fedvambn_client.privacy.ledger import Approval, Ledger, State
from fedvambn_client.privacy.masks import Masks
from fedvambn_shared.cohort import Cohort
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.flower import ClientApp, Context, Message, body_of, reply
from fedvambn_shared.privacy.messages import Action, Refusal, Refused, Request
from fedvambn_shared.privacy.plan import Member, Offer, Plan, Terms, public_identity
from fedvambn_shared.untrusted import read_json

log = logging.getLogger(__name__)

_Parsed = TypeVar("_Parsed", bound=BaseModel)


class Site:
    """Answers for the plans in its ledger. `snapshot` gives the patients frozen for a plan."""

    def __init__(
        self, identity: Ed25519PrivateKey, ledger: Ledger, snapshot: Callable[[Terms], Cohort]
    ) -> None:
        self._identity = identity
        self._ledger = ledger
        self._snapshot = snapshot
        self._masks: dict[str, Masks] = {}

    def unconfirmed(self, terms: Terms, confirmed: Collection[Member]) -> list[Member]:
        """The other sites of the plan that, for all this site knows, the coordinator made up."""
        me = terms.sites[self._place(terms)]
        return [site for site in terms.sites if site != me and site not in confirmed]

    def approve(self, terms: Terms, confirmed: Collection[Member]) -> None:
        """The operator's decision. No message from the coordinator leads here."""
        wary = bool(self.unconfirmed(terms, confirmed))
        self._ledger.approve(terms, wary, X25519PrivateKey.generate().private_bytes_raw())

    def offer(self, body: bytes) -> bytes:
        terms = parse(Terms, body)
        return self._own_offer(self._approval_of(terms)).to_bytes()

    def start(self, body: bytes) -> bytes:
        plan = parse(Plan, body)
        approval = self._approval_of(plan.terms)
        if plan.offers[self._place(plan.terms)] != self._own_offer(approval):
            raise Refused(Refusal.ALTERED)
        if approval.signed_plan not in (None, plan.to_bytes()):
            raise Refused(Refusal.ALTERED)
        self._masks[plan.terms.id] = self._masks_for(plan, approval)
        self._ledger.start(plan.terms.id, plan.to_bytes())
        return b""

    def sum(self, body: bytes) -> bytes:
        request = parse(Request, body)
        approval = self._approval(request.plan)
        if approval.state != State.OPEN:
            self._masks.pop(request.plan, None)
            raise Refused(Refusal.ENDED)
        if approval.signed_plan is None:
            raise Refused(Refusal.NOT_STARTED)
        if request.plan not in self._masks:
            plan = Plan.model_validate_json(approval.signed_plan)
            self._masks[request.plan] = self._masks_for(plan, approval)
        digest, cohort = hashlib.sha256(body).digest(), self._snapshot(approval.terms)
        began = time.monotonic()
        masked = release(request, digest, approval, cohort, self._masks[request.plan], self._ledger)
        name = f"{'Rehearsal' if approval.terms.rehearsal else 'Plan'} {request.plan[:8]}"
        log.info("%s: round %d answered in %.3f s.", name, request.round, time.monotonic() - began)
        return masked

    def finish(self, body: bytes) -> bytes:
        plan = self._approval_of(parse(Terms, body)).terms.id
        self._ledger.end(plan, State.FINISHED)
        self._masks.pop(plan, None)
        return b""

    def _approval(self, plan: str) -> Approval:
        if (approval := self._ledger.approval(plan)) is None:
            raise Refused(Refusal.NOT_APPROVED)
        return approval

    def _approval_of(self, terms: Terms) -> Approval:
        approval = self._approval(terms.id)
        if approval.terms.digest() != terms.digest():
            raise Refused(Refusal.ALTERED)
        return approval

    def _own_offer(self, approval: Approval) -> Offer:
        mask_key = _mask_secret(approval).public_key().public_bytes_raw().hex()
        return Offer.sign(self._identity, approval.terms, mask_key, approval.wary)

    def _masks_for(self, plan: Plan, approval: Approval) -> Masks:
        try:
            return Masks(plan, self._place(plan.terms), _mask_secret(approval))
        except ValueError as error:  # a key of low order, which would make the secret known
            raise Refused(Refusal.MALFORMED) from error

    def _place(self, terms: Terms) -> int:
        identities = [site.identity for site in terms.sites]
        if (me := public_identity(self._identity)) not in identities:
            raise FedvambnError(
                f"This site is not among those of plan {terms.id[:8]}. Send the coordinator this "
                "site's card, and ask for a new plan."
            )
        return identities.index(me)


def client_app(site: Site) -> ClientApp:
    app = ClientApp()
    app.query(Action.OFFER.value)(partial(_answer, site.offer))
    app.query(Action.START.value)(partial(_answer, site.start))
    app.query(Action.SUM.value)(partial(_answer, site.sum))
    app.query(Action.FINISH.value)(partial(_answer, site.finish))
    return app


def _answer(handle: Callable[[bytes], bytes], message: Message, context: Context) -> Message:
    """No error gets past this, because Flower would send its text, which may quote a cell."""
    try:
        return reply(message, handle(body_of(message)))
    except Refused as refused:
        log.warning("Refused the coordinator: this site %s.", refused)
        return reply(message, refused.refusal)
    except sqlite3.OperationalError as error:
        log.error("Cannot write the ledger (%s): the disk is full or failing. Make room.", error)
        return reply(message, Refusal.STORAGE)
    except FedvambnError as error:
        log.error("%s", error)
    except Exception as error:
        # Logs get passed on to people who may not see patients, so the error's text is left out.
        trace = "".join(traceback.format_tb(error.__traceback__))
        log.error("%s while answering:\n%s", type(error).__name__, trace)
    return reply(message, Refusal.FAULT)


def parse(kind: type[_Parsed], body: bytes) -> _Parsed:
    try:
        return kind.model_validate(read_json(body))
    except (ValueError, FedvambnError) as error:
        raise Refused(Refusal.MALFORMED) from error


def _mask_secret(approval: Approval) -> X25519PrivateKey:
    if approval.mask_secret is None:
        raise Refused(Refusal.ENDED)
    return X25519PrivateKey.from_private_bytes(approval.mask_secret)
