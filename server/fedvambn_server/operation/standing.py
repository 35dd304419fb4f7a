"""How a run stands: whom it waits for, since when, and why."""

from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Self

from fedvambn_shared.deployment.documents import Document
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.privacy.plan import Frozen


class Wait(Frozen):
    since: datetime
    reason: str


class Standing(Document):
    """Only a report: no run depends on it."""

    what = "a run's status"

    step: str | None = None
    awaited: dict[str, Wait] = {}  # noqa: RUF012 (pydantic copies it)
    processes: dict[str, int] = {}  # noqa: RUF012
    problem: str | None = None

    @classmethod
    def of(cls, plan_folder: Path) -> Self:
        with suppress(FedvambnError):
            return cls.read(plan_folder / "status.json")
        return cls()

    def keep(self, plan_folder: Path) -> None:
        with suppress(FedvambnError):
            self.write(plan_folder / "status.json")
