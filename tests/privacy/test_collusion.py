"""A colluding site chooses its mask key after it has seen the others'."""

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from privacy_checks import BUDGET, FALSE_ALARM, zeros
from scipy import stats

from fedvambn_client.app import Site
from fedvambn_client.privacy.ledger import Ledger
from fedvambn_shared.privacy.messages import Refused
from fedvambn_shared.privacy.plan import Offer, Plan, Terms, public_identity


def middle_reply(nobody, choose_key):
    """Of three sites, the last offers `choose_key(the first's key)`."""
    keys = [Ed25519PrivateKey.generate() for _ in range(3)]
    identities = {f"s{place}": public_identity(key) for place, key in enumerate(keys)}
    terms = Terms.draw_up(nobody.study, BUDGET, identities)
    honest = [Site(key, Ledger.throwaway(), lambda _: nobody) for key in keys[:2]]
    for site in honest:
        site.approve(terms, terms.sites)
    offers = [Offer.model_validate_json(site.offer(terms.to_bytes())) for site in honest]
    offers.append(Offer.sign(keys[2], terms, choose_key(offers[0].mask_key), wary=False))
    honest[1].start(Plan(terms=terms, offers=offers).to_bytes())
    request = zeros(500, BUDGET.rho).model_copy(update={"plan": terms.id})
    return np.frombuffer(honest[1].sum(request.to_bytes()), "<u8")


@pytest.mark.parametrize("top_bit", [0, 0x80])
def test_a_copied_key_does_not_cancel_a_sites_masks(nobody, top_bit):
    """X25519 ignores the top bit, so equal keys can look different. False alarms: 1 in 10^6."""
    reply = middle_reply(nobody, lambda key: key[:-2] + f"{int(key[-2:], 16) | top_bit:02x}")
    assert stats.kstest(reply / 2.0**64, "uniform").pvalue > FALSE_ALARM


@pytest.mark.parametrize("key", ["00" * 32, "01" + "00" * 31])
def test_a_key_that_gives_a_known_secret_is_refused(nobody, key):
    with pytest.raises(Refused):
        middle_reply(nobody, lambda _: key)
