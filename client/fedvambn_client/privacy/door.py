"""The one door: nothing else puts a number into a reply.

A reply is, modulo 2^64, the sum of three vectors of integers:

1. the patients' vectors, none longer than CLIP_STEPS (`clipping`), so that adding or removing a
   patient moves their sum by no more than that;
2. this site's share of the noise that makes such a sum rho-zCDP (`noise`);
3. masks that cancel only when every site has answered the very same request (`masks`).

It leaves only once the `ledger` holds both the charge and the reply.
"""

import numpy as np

from fedvambn_client.privacy.clipping import clipped_sum
from fedvambn_client.privacy.ledger import Approval, Entry, Ledger
from fedvambn_client.privacy.masks import Masks
from fedvambn_client.privacy.noise import draw_noise, site_sigma
from fedvambn_shared.cohort import Cohort
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.privacy.accounting import variance_share
from fedvambn_shared.privacy.messages import MAX_ENTRIES, Refusal, Refused, Request
from fedvambn_shared.privacy.plan import Terms
from fedvambn_shared.statistics.base import most_work


def release(
    request: Request,
    digest: bytes,
    approval: Approval,
    cohort: Cohort,
    masks: Masks,
    ledger: Ledger,
) -> bytes:
    """The reply to a request, whose bytes have the SHA-256 `digest`. No refusal reads a patient."""
    terms = approval.terms
    if (stored := ledger.stored_reply(terms.id, request.round, digest)) is not None:
        return stored

    size = _size(request, terms)
    share = 1.0 if approval.wary else variance_share(len(terms.sites), terms.colluders)
    # The ledger admits a request without a rho only under terms without privacy.
    sigma = 0.0 if request.rho is None else site_sigma(request.rho, share)
    entry = Entry(
        terms.id,
        request.round,
        request.stage,
        request.statistic.kind,
        request.rho,
        request.clip,
        size,
        sigma,
    )
    ledger.admit(entry)

    total = clipped_sum(request.statistic, cohort, request.clip, size)
    if request.rho is not None:
        total += draw_noise(size, sigma)
    masked = total.view(np.uint64) + masks.draw(request.round, digest, size)
    reply = masked.astype("<u8").tobytes()
    ledger.charge(entry, digest, reply)
    return reply


def _size(request: Request, terms: Terms) -> int:
    try:
        size = request.statistic.size(terms.study)
    except FedvambnError as error:
        raise Refused(Refusal.MALFORMED) from error
    if size > MAX_ENTRIES or request.statistic.work(terms.study) > most_work(terms.study):
        raise Refused(Refusal.TOO_LARGE)
    return size
