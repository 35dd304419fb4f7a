"""Pairwise masks, under which only the sum of all sites' replies can be read.

Each pair of sites agrees on a secret by X25519. HKDF turns it into one ChaCha20 key for each plan,
round and request. Of the pair, the site listed first adds the key's stream and the other subtracts
it. Sites that were told different plans, or asked different things, have unrelated streams.

The key also names the pair. A colluder could otherwise offer another site's key as its own, and a
site listed between the two would add and subtract the same stream.
"""

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher
from cryptography.hazmat.primitives.ciphers.algorithms import ChaCha20
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from numpy.typing import NDArray

from fedvambn_shared.privacy.plan import Plan


class Masks:
    def __init__(self, plan: Plan, place: int, secret: X25519PrivateKey) -> None:
        """For the site at this place in the plan's list."""
        self._plan = bytes.fromhex(plan.digest())
        self._place = place
        self._shared = {
            other: secret.exchange(X25519PublicKey.from_public_bytes(bytes.fromhex(key)))
            for other, key in enumerate(offer.mask_key for offer in plan.offers)
            if other != place
        }

    def draw(self, round: int, request_digest: bytes, size: int) -> NDArray[np.uint64]:
        context = b"fedvambn mask" + round.to_bytes(8) + request_digest
        total = np.zeros(size, np.uint64)
        for other, shared in self._shared.items():
            pair = b"".join(place.to_bytes(4) for place in sorted((self._place, other)))
            key = HKDF(SHA256(), 32, salt=self._plan, info=context + pair).derive(shared)
            total = total + stream(key, size) if self._place < other else total - stream(key, size)
        return total


def stream(key: bytes, size: int) -> NDArray[np.uint64]:
    # No key is used for two streams, so the nonce can be constant.
    cipher = Cipher(ChaCha20(key, bytes(16)), mode=None).encryptor()
    return np.frombuffer(cipher.update(bytes(8 * size)), "<u8")
