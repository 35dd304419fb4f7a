"""What both sides must have in common before they may talk."""

import hashlib
from pathlib import Path


def _digest_of_shared_source() -> str:
    package, digest = Path(__file__).parent.parent, hashlib.sha256()
    for path in sorted(package.rglob("*.py")):
        digest.update(path.read_text(encoding="utf-8").encode())
    return digest.hexdigest()[:16]


# A site whose statistics meant something slightly different would spoil the model without any
# error. A number raised by hand can be forgotten, so the version is that of the code itself.
PROTOCOL_VERSION = _digest_of_shared_source()
