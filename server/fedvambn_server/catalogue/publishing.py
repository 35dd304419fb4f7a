"""Adding a model to the catalogue, and serving it."""

import logging
import re
import shutil
import threading
from datetime import date
from pathlib import Path

from filelock import FileLock

from fedvambn_server.catalogue.entry import Entry
from fedvambn_server.catalogue.pages import index_page, model_page
from fedvambn_server.operation.caddy import file_server
from fedvambn_server.operation.folder import CoordinatorFolder
from fedvambn_shared.deployment.documents import scratch_folder, sole_run, write_file
from fedvambn_shared.deployment.seal import MODEL_FILE, NAME_PATTERN, SUFFIX, Seal
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.model.file import read_model
from fedvambn_shared.spelling import quoted
from fedvambn_shared.study.rows import refuse_lone_cells

log = logging.getLogger(__name__)

_ENTRY = "entry.json"
_SECONDS_PER_SERVER = 24 * 3600  # a fresh one picks up a renewed certificate


def publish(
    folder: CoordinatorFolder, source: Path, name: str | None, title: str | None, cite: str | None
) -> Entry:
    """A name, once published, always means the same file. Its title and citation may change."""
    with (
        FileLock(folder.path / "publish.lock"),
        scratch_folder(folder.path / "running" / "publishing") as scratch,
    ):
        model = read_model(source)
        refuse_lone_cells(model.study)
        privacy = model.privacy
        noisy = all(release.rho is not None and release.sigma > 0 for release in privacy.releases)
        if privacy.epsilon is None or not noisy:
            raise FedvambnError(
                f"{source} was fitted without privacy, so it is patient data and cannot be "
                "published. Fit the study with an epsilon."
            )
        if name is None:
            words = re.findall(r"[a-z0-9]+", model.study.name.lower())
            name = "-".join([*words, privacy.plan[:8]])[-64:].lstrip("-")
        if not re.fullmatch(NAME_PATTERN, name):
            raise FedvambnError(
                f"{quoted(name)} cannot be part of an address. Give a --name of up to 64 "
                "lower-case letters, digits, hyphens and underscores."
            )
        draft, target = scratch / name, folder.catalogue / name
        draft.mkdir()
        shutil.copyfile(source, draft / MODEL_FILE)
        seal = Seal.sign(folder.identity, name, draft / MODEL_FILE)
        earlier = Entry.read(target / _ENTRY) if target.exists() else None
        if earlier and earlier.seal.sha256 != seal.sha256:
            raise FedvambnError(
                f"Another model is published as {name!r}, and may be cited. Give a new --name."
            )
        entry = Entry.checked(
            title=title or (earlier.title if earlier else model.study.name),
            cite=cite or (earlier.cite if earlier else None),
            publisher=folder.settings.name,
            published=earlier.published if earlier else date.today(),
            address=f"{folder.settings.catalogue}/{name}/",
            patients=max(round(model.patients), 0),
            study=model.study,
            privacy=privacy,
            seal=seal,
        )
        place = target if earlier else draft
        seal.write(place / (MODEL_FILE + SUFFIX))
        entry.write(place / _ENTRY)
        write_file(place / "index.html", model_page(entry, model).encode())
        if not earlier:
            folder.catalogue.mkdir(exist_ok=True)
            draft.rename(target)
        _write_index(folder)
    return entry


def published(folder: CoordinatorFolder) -> list[Entry]:
    entries = map(Entry.read, sorted(folder.catalogue.glob(f"*/{_ENTRY}")))
    return sorted(entries, key=lambda entry: entry.published, reverse=True)


def serve(folder: CoordinatorFolder, stop: threading.Event) -> None:
    if not (folder.catalogue / "index.html").exists():
        _write_index(folder)
    with sole_run(folder.path, "coordinator serve"):
        while not stop.is_set():
            _serve_a_while(folder, stop)


def _serve_a_while(folder: CoordinatorFolder, stop: threading.Event) -> None:
    with (
        scratch_folder(folder.path / "running" / "catalogue") as scratch,
        file_server(folder, scratch) as server,
    ):
        log.info("The catalogue is at %s/", folder.settings.catalogue)
        for _ in range(_SECONDS_PER_SERVER):
            if stop.wait(1) or not server.alive:
                break


def _write_index(folder: CoordinatorFolder) -> None:
    page = index_page(folder.settings.name, folder.card.identity, published(folder))
    write_file(folder.catalogue / "index.html", page.encode())
