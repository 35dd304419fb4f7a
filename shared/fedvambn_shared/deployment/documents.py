"""Small files with a format version: JSON for machines, TOML for what people edit."""

import shutil
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, ClassVar, Self

import tomli_w
from filelock import FileLock, Timeout
from pydantic import ValidationError

from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.files import atomic_path
from fedvambn_shared.privacy.messages import MAX_MESSAGE_BYTES
from fedvambn_shared.privacy.plan import Frozen
from fedvambn_shared.untrusted import first_fault, read_json

FORMAT = 1
PRIVATE = 0o600


class Document(Frozen):
    what: ClassVar[str]  # such as "a site's card"
    remedy: ClassVar[str] = "Get a new copy from whoever made it."

    format: int = FORMAT

    @classmethod
    def read(cls, path: Path | str) -> Self:
        return cls.parse(read_file(Path(path), cls.remedy), str(path))

    @classmethod
    def parse(cls, content: bytes, source: str) -> Self:
        try:
            toml = source.endswith(".toml")
            fields = tomllib.loads(content.decode("utf-8-sig")) if toml else read_json(content)
            if isinstance(fields, dict) and fields.get("format", FORMAT) != FORMAT:
                raise FedvambnError(
                    f"{source} has another format than {FORMAT}, which this version of fedvambn "
                    "reads. Install the version that wrote it."
                )
            return cls.model_validate(fields)
        except (ValueError, RecursionError) as error:
            raise FedvambnError(
                f"{source} is not {cls.what} ({_cause(error)}). {cls.remedy}"
            ) from error

    @classmethod
    def checked(cls, **fields: Any) -> Self:
        """From what a user typed."""
        try:
            return cls(**fields)
        except ValidationError as error:
            raise FedvambnError(f"Cannot make {cls.what}: {_cause(error)}.") from error

    def write(self, path: Path, mode: int = 0o666) -> None:
        if path.suffix == ".toml":
            text = tomli_w.dumps(self.model_dump(mode="json", exclude_none=True))
        else:
            text = self.model_dump_json(indent=1) + "\n"
        write_file(path, text.encode(), mode)


def _cause(error: Exception) -> str:
    return first_fault(error).replace("Value error, ", "")


def read_file(path: Path, remedy: str = "Check the path.") -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_MESSAGE_BYTES + 1)
    except OSError as error:
        raise FedvambnError(f"Cannot read {path}: {error.strerror}. {remedy}") from error
    if len(content) > MAX_MESSAGE_BYTES:
        raise FedvambnError(f"{path} is over {MAX_MESSAGE_BYTES:,} bytes long. {remedy}")
    return content


def write_file(path: Path, content: bytes, mode: int = 0o666) -> None:
    """Whole, and on the disk when this returns."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_path(path, mode) as part:
            part.write_bytes(content)
    except OSError as error:
        raise FedvambnError(
            f"Cannot write {path}: {error.strerror}. If the disk is full, make room."
        ) from error


def new_folder(path: Path) -> None:
    """For keys, so only its owner may enter. An empty one, such as a mounted volume, will do."""
    if path.is_file():
        raise FedvambnError(f"{path} is a file. Name a new folder.")
    path.mkdir(parents=True, exist_ok=True)
    if any(entry.name != "lost+found" for entry in path.iterdir()):
        raise FedvambnError(f"{path} is not empty, and keys are never replaced. Name a new folder.")
    path.chmod(0o700)


@contextmanager
def scratch_folder(path: Path) -> Iterator[Path]:
    """At a fixed place, so that what a killed process left there is cleared by the next."""
    shutil.rmtree(path, ignore_errors=True)
    path.mkdir(parents=True)
    try:
        yield path
    finally:
        shutil.rmtree(path, ignore_errors=True)


@contextmanager
def sole_run(folder: Path, command: str) -> Iterator[None]:
    """The system lifts the lock when its process ends, however that happens."""
    try:
        held = FileLock(_lock(folder, command)).acquire(timeout=2)
    except Timeout:
        raise FedvambnError(
            f"Another `fedvambn {command}` is using {folder}. Only one may: stop that one first."
        ) from None
    with held:
        yield


def is_running(folder: Path, command: str) -> bool:
    try:
        with FileLock(_lock(folder, command), timeout=0):
            return False
    except Timeout:
        return True


def _lock(folder: Path, command: str) -> Path:
    return folder / f"{command.split()[-1]}.lock"


def now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)
