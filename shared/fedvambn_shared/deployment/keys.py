"""Private keys on disk, and fingerprints that people can read to each other."""

from pathlib import Path
from typing import TypeVar

from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_pem_private_key,
)

from fedvambn_shared.deployment.documents import PRIVATE, read_file, write_file
from fedvambn_shared.errors import FedvambnError

_Key = TypeVar("_Key")


def write_key(path: Path, key: PrivateKeyTypes) -> None:
    write_file(path, key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()), PRIVATE)


def read_key(path: Path, kind: type[_Key]) -> _Key:
    remedy = "Restore that file from a backup."
    try:
        key = load_pem_private_key(read_file(path, remedy), password=None)
    except (ValueError, TypeError) as error:
        raise FedvambnError(f"{path} is not a private key. {remedy}") from error
    if not isinstance(key, kind):
        raise FedvambnError(f"{path} holds the wrong kind of key. {remedy}")
    return key


def fingerprint(digest: str) -> str:
    """The first 128 bits of a hash in hex, in groups of four."""
    return " ".join(digest[start : start + 4] for start in range(0, 32, 4))
