"""A published model from its address: downloaded once, verified each time, and kept.

An address may end in `#sha256=...`, which accepts that one file, or `#signer=...`, which accepts
whatever that key signed under the address's name. With neither, the key that a catalogue showed
first is remembered, and any other is refused.
"""

import hashlib
import os
import re
import ssl
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urldefrag, urljoin, urlsplit

import httpx
from platformdirs import user_cache_path

from fedvambn_shared.deployment.cards import trust
from fedvambn_shared.deployment.connections import explain
from fedvambn_shared.deployment.documents import read_file, write_file
from fedvambn_shared.deployment.seal import MODEL_FILE, SUFFIX, Seal, sha256_of
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.files import atomic_path
from fedvambn_shared.progress import Progress, unwatched

MOST_BYTES = 1_100_000_000
_SEAL_BYTES = 10_000


def fetch(address: str, progress: Progress) -> Path:
    """The verified file in the cache. FEDVAMBN_CA names an authority to trust for the download."""
    url, fragment = urldefrag(address)
    if url.endswith(("/", "/index.html")):  # the address of the model's page
        url = urljoin(url, MODEL_FILE)
    pin = re.fullmatch(r"(sha256|signer)=([0-9a-f]{64})", fragment.lower())
    if fragment and pin is None:
        raise FedvambnError(
            f"After the '#' of {url}, write sha256= or signer= and 64 hexadecimal digits. Copy the "
            "whole address from the model's page."
        )
    if pin is None and urlsplit(url).scheme != "https":
        raise FedvambnError(
            f"Anyone on the way could replace {url}. Use https, or the address that ends in "
            "#sha256=... on the model's page."
        )
    cache = Path(os.environ.get("FEDVAMBN_CACHE") or user_cache_path("fedvambn"))
    if pin and pin[1] == "sha256":
        sha256, most = pin[2], MOST_BYTES
    else:
        seal = _seal(url, pin[2] if pin else None, cache)
        sha256, most = seal.sha256, min(seal.size, MOST_BYTES)
    path = cache / "models" / f"{sha256}.vambn"
    if path.exists() and sha256_of(path) == sha256:
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_path(path) as part:
        with part.open("wb") as file:
            file.writelines(_download(url, most, progress))
        if sha256_of(part) != sha256:
            raise FedvambnError(
                f"{url} is not the file that was published: its SHA-256 differs. It was damaged or "
                "tampered with, and has been discarded. Try again, then tell the publisher."
            )
    return path


def _seal(url: str, signer: str | None, cache: Path) -> Seal:
    path = urlsplit(url).path
    seal_url = urlsplit(url)._replace(path=path + SUFFIX).geturl()
    try:
        seal = Seal.parse(b"".join(_download(seal_url, _SEAL_BYTES, unwatched)), "It")
    except _NotThere as error:
        raise FedvambnError(
            f"There is no signed model at {url}. Check the address; for a file that is not in a "
            "catalogue, add #sha256= and its SHA-256."
        ) from error
    if not seal.is_genuine() or path.split("/")[-2:-1] != [seal.name]:
        raise FedvambnError(
            f"The signature of {url} is not valid for that address. It was tampered with or "
            "renamed. Tell the publisher."
        )
    catalogue = urljoin(url, "..")
    known = cache / "signers" / hashlib.sha256(catalogue.encode()).hexdigest()
    expected = signer or (known.read_text() if known.exists() else seal.signer)
    if seal.signer != expected:
        raise FedvambnError(
            f"{url} is signed with the key {seal.signer}, not with {expected}, which "
            f"{'you named' if signer else 'signed this catalogue before'}. Ask the publisher which "
            "is theirs, and add #signer= and that key to the address."
        )
    write_file(known, seal.signer.encode())
    return seal


class _NotThere(FedvambnError):
    pass


def _download(url: str, most: int, progress: Progress) -> Iterator[bytes]:
    secure = urlsplit(url).scheme == "https"

    def stay_secure(request: httpx.Request) -> None:
        if secure and request.url.scheme != "https":
            raise FedvambnError(f"{url} leads on to an address without https. Tell the publisher.")

    try:
        with (
            httpx.Client(
                verify=_authorities(),
                follow_redirects=True,
                timeout=60,
                headers={"accept-encoding": "identity"},
                event_hooks={"request": [stay_secure]},
            ) as client,
            client.stream("GET", url) as response,
        ):
            if not response.is_success:
                kind = _NotThere if response.status_code == 404 else FedvambnError
                raise kind(f"{url} answers with status {response.status_code}. Check the address.")
            length = int(response.headers.get("content-length", 0)) or most
            for chunk in response.iter_raw():
                if response.num_bytes_downloaded > most:
                    raise FedvambnError(
                        f"{url} is longer than the {most:,} bytes that it may have. It was "
                        "tampered with, or is no model. Tell the publisher."
                    )
                progress("download", response.num_bytes_downloaded / max(length, 1))
                yield chunk
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        to_trust = "If the publisher has its own authority, set FEDVAMBN_CA to its ca.pem."
        raise FedvambnError(explain(error, url, to_trust)) from error


def _authorities() -> ssl.SSLContext:
    context = trust(None)
    if path := os.environ.get("FEDVAMBN_CA"):
        remedy = "Set FEDVAMBN_CA to the publisher's ca.pem."
        try:
            context.load_verify_locations(cadata=read_file(Path(path), remedy).decode("ascii"))
        except (ssl.SSLError, ValueError) as error:
            raise FedvambnError(f"{path} holds no certificate in PEM form. {remedy}") from error
    return context
