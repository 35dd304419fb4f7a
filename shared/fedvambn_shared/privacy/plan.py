"""What a run may do, fixed before any patient is touched.

Operators approve the `Terms`. Each site then signs an `Offer` with a fresh mask key, and the terms
with all offers are the `Plan`.
"""

import hashlib
import secrets
from collections.abc import Mapping
from typing import Annotated, Self

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from pydantic import BaseModel, ConfigDict, Field, model_validator

from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.privacy.accounting import DELTA_RANGE, EPSILON_RANGE, epsilon_for, rho_for
from fedvambn_shared.study import Study

MAX_SITES = 1000

PlanId = Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]
Hex32 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Signature = Annotated[str, Field(pattern=r"^[0-9a-f]{128}$")]
Label = Annotated[str, Field(min_length=1, max_length=1000)]


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def to_bytes(self) -> bytes:
        return self.model_dump_json().encode()

    def digest(self) -> str:
        return hashlib.sha256(self.to_bytes()).hexdigest()


class Budget(Frozen):
    epsilon: float = Field(ge=EPSILON_RANGE[0], le=EPSILON_RANGE[1])
    delta: float = Field(ge=DELTA_RANGE[0], le=DELTA_RANGE[1])
    rho: float = Field(gt=0, le=2 * EPSILON_RANGE[1])

    @classmethod
    def of(cls, epsilon: float, delta: float) -> Self:
        return cls(epsilon=epsilon, delta=delta, rho=rho_for(epsilon, delta))

    @model_validator(mode="after")
    def _rho_keeps_the_promise(self) -> Self:
        if epsilon_for(self.rho, self.delta) > self.epsilon:
            raise ValueError("rho is larger than epsilon and delta allow")
        return self


class Member(Frozen):
    label: Label
    identity: Hex32  # the site's long-lived Ed25519 key


class Terms(Frozen):
    """`budget` is None only without privacy, which no ledger with a cap approves."""

    id: PlanId
    study: Study
    budget: Budget | None
    colluders: int = Field(ge=1, le=MAX_SITES)
    sites: tuple[Member, ...] = Field(min_length=1, max_length=MAX_SITES)
    rehearsal: bool = False  # on made-up patients; a signature for one is void for a real plan

    @classmethod
    def draw_up(
        cls, study: Study, budget: Budget | None, identities: Mapping[str, str], colluders: int = 1
    ) -> Self:
        if not 1 <= len(identities) <= MAX_SITES:
            raise FedvambnError(
                f"A plan takes 1 to {MAX_SITES:,} sites, and this has {len(identities):,}. Name "
                "fewer, or give --split-by a column with fewer values."
            )
        sites = tuple(Member(label=label, identity=key) for label, key in identities.items())
        return cls(
            id=secrets.token_hex(16), study=study, budget=budget, colluders=colluders, sites=sites
        )

    def digest(self) -> str:
        """Without defaults, so that a key which a later release adds spoils no stored signature."""
        return hashlib.sha256(self.model_dump_json(exclude_defaults=True).encode()).hexdigest()

    @model_validator(mode="after")
    def _no_site_twice(self) -> Self:
        # A site that was listed twice would be counted on for two shares of the noise.
        labels = {site.label for site in self.sites}
        identities = {site.identity for site in self.sites}
        if not len(labels) == len(identities) == len(self.sites):
            raise ValueError("a site is listed twice")
        return self


class Offer(Frozen):
    """A site's signed word that it approved the terms, and will mask with this X25519 key."""

    mask_key: Hex32
    wary: bool  # it could not confirm every other site, and adds the full noise
    signature: Signature

    @classmethod
    def sign(cls, identity: Ed25519PrivateKey, terms: Terms, mask_key: str, wary: bool) -> Self:
        signature = identity.sign(_statement(terms.digest(), mask_key, wary))
        return cls(mask_key=mask_key, wary=wary, signature=signature.hex())


class Plan(Frozen):
    """It cannot be built or read unless each site in the terms signed its own offer."""

    terms: Terms
    offers: tuple[Offer, ...] = Field(max_length=MAX_SITES)  # in the order of `terms.sites`

    @model_validator(mode="after")
    def _every_site_signed(self) -> Self:
        terms = self.terms.digest()
        for site, offer in zip(self.terms.sites, self.offers, strict=True):
            statement = _statement(terms, offer.mask_key, offer.wary)
            if not signed_by(site.identity, offer.signature, statement):
                raise ValueError(f"the key of site {site.label!r} does not bear its signature")
        return self


def public_identity(key: Ed25519PrivateKey) -> str:
    return key.public_key().public_bytes_raw().hex()


def signed_by(identity: str, signature: str, statement: bytes) -> bool:
    key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(identity))
    try:
        key.verify(bytes.fromhex(signature), statement)
    except (InvalidSignature, ValueError):
        return False
    return True


def _statement(terms_digest: str, mask_key: str, wary: bool) -> bytes:
    return f"fedvambn offer {terms_digest} {mask_key} {wary}".encode()
