"""Output files that appear whole or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fedvambn_shared.errors import FedvambnError


@contextmanager
def atomic_path(path: Path, mode: int = 0o666) -> Iterator[Path]:
    """Yield an empty file beside `path`, which becomes `path` if the block succeeds.

    The file exists on entry, so a place that cannot be written is refused before any work is
    done. It has the permissions `mode`, less the umask, from the start.
    """
    target = Path(os.path.realpath(path))  # write through a link, not over it
    temporary = target.parent / f".{secrets.token_hex(8)}.part"
    with _explained(path):
        if target.exists() and not target.is_file():
            raise FedvambnError(f"Cannot write {path}: it is a folder or a device. Name a file.")
        temporary.touch(mode, exist_ok=False)
    try:
        yield temporary
        with _explained(path):
            _sync(temporary, os.O_RDWR)
            temporary.replace(target)
            if os.name == "posix":
                _sync(target.parent, os.O_RDONLY)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FedvambnError(
            f"Cannot write {path}: {error.strerror}. "
            "Choose a folder that exists, has room and lets you write."
        ) from error


def _sync(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
