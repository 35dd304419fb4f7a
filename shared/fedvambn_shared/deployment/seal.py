"""The coordinator's signature on a published model, kept beside it in `model.vambn.sig`."""

import hashlib
from pathlib import Path
from typing import Annotated, Self

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from pydantic import Field

from fedvambn_shared.deployment.documents import Document
from fedvambn_shared.privacy.plan import Hex32, Signature, public_identity, signed_by

MODEL_FILE = "model.vambn"
SUFFIX = ".sig"
NAME_PATTERN = r"^[a-z0-9][a-z0-9_-]{0,63}$"


class Seal(Document):
    """The name is signed too, so that one published model cannot pass for another."""

    what = "a model's signature"

    name: Annotated[str, Field(pattern=NAME_PATTERN)]
    sha256: Hex32
    size: int = Field(ge=0)
    signer: Hex32
    signature: Signature

    @classmethod
    def sign(cls, identity: Ed25519PrivateKey, name: str, model: Path) -> Self:
        sha256, size = sha256_of(model), model.stat().st_size
        signature = identity.sign(_statement(name, sha256, size)).hex()
        signer = public_identity(identity)
        return cls(name=name, sha256=sha256, size=size, signer=signer, signature=signature)

    def is_genuine(self) -> bool:
        return signed_by(self.signer, self.signature, _statement(self.name, self.sha256, self.size))


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _statement(name: str, sha256: str, size: int) -> bytes:
    return f"fedvambn model {name} {sha256} {size}".encode()
