"""The three public files that people hand over: two kinds of card, and the proposal."""

import ssl
from pathlib import Path
from typing import Annotated, Self
from urllib.parse import urlsplit

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from pydantic import AfterValidator, Field

from fedvambn_shared.deployment.documents import Document
from fedvambn_shared.deployment.keys import fingerprint
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.privacy.plan import Hex32, Member, Signature, Terms, signed_by


def _printable(name: str) -> str:
    if not name.isprintable() or name != name.strip():
        raise ValueError("write one line, without control characters or outer spaces")
    return name


def _https(address: str) -> str:
    parts = urlsplit(address)
    plain = address.isascii() and address.isprintable() and " " not in address
    extras = parts.query or parts.fragment or parts.username
    if parts.scheme != "https" or not parts.hostname or parts.port == 0 or extras or not plain:
        raise ValueError("write it like https://example.org:8443")
    return address.rstrip("/")


def _on_the_curve(point: str) -> str:
    _node_key(point)
    return point


def _certificates(pem: str) -> str:
    try:
        trust(pem)
    except (ssl.SSLError, TypeError) as error:
        raise ValueError("it holds no certificate in PEM form") from error
    return pem


Name = Annotated[str, Field(min_length=1, max_length=100), AfterValidator(_printable)]
Address = Annotated[str, Field(max_length=500), AfterValidator(_https)]
Authority = Annotated[str, Field(min_length=1, max_length=10**6), AfterValidator(_certificates)]


class _Card(Document):
    name: Name
    identity: Hex32

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.digest())


class SiteCard(_Card):
    what = "a site's card"

    node_key: Annotated[str, AfterValidator(_on_the_curve)]  # P-256, for the SuperLink's login

    @property
    def member(self) -> Member:
        return Member(label=self.name, identity=self.identity)

    @property
    def node_key_pem(self) -> bytes:
        key = _node_key(self.node_key)
        return key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)

    def file_in(self, folder: Path) -> None:
        """Refuses a second card for a name or a key: one hospital must not count as two."""
        for path in folder.glob("*.card"):
            other = SiteCard.read(path)
            shared = {self.name, self.identity, self.node_key} & set(other.model_dump().values())
            if shared and other != self:
                raise FedvambnError(
                    f"The card of {self.name!r} has the name or a key of {path} ({other.name!r}). "
                    "If it replaces that card, delete that file first."
                )
        self.write(folder / f"{self.identity[:16]}.card")


class CoordinatorCard(_Card):
    what = "a coordinator's card"

    address: Address
    ca: Authority | None  # None where a public authority vouches for the address


class Proposal(Document):
    """Terms, signed by the coordinator, for the sites' operators to approve."""

    what = "a plan"

    terms: Terms
    signature: Signature

    @classmethod
    def sign(cls, identity: Ed25519PrivateKey, terms: Terms) -> Self:
        return cls(terms=terms, signature=identity.sign(_statement(terms)).hex())

    def is_from(self, identity: str) -> bool:
        return signed_by(identity, self.signature, _statement(self.terms))


def read_cards(folder: Path) -> list[SiteCard]:
    return sorted(map(SiteCard.read, folder.glob("*.card")), key=lambda card: card.name)


def trust(ca: str | None) -> ssl.SSLContext:
    """Trusts this authority alone, or without one those of the system."""
    return ssl.create_default_context(cadata=ca)


def _statement(terms: Terms) -> bytes:
    return f"fedvambn proposal {terms.digest()}".encode()


def _node_key(point: str) -> ec.EllipticCurvePublicKey:
    return ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), bytes.fromhex(point))
