"""Each round on disk, so that a restarted coordinator asks the same again and pays only once."""

import time
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedvambn_shared.deployment.documents import Document
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.privacy.messages import Request
from fedvambn_shared.privacy.plan import Hex32


class StoredRound(Document):
    what = "a stored round"
    remedy = "Delete it and run again: the sites repeat their replies at no cost."

    request: Hex32
    total: tuple[int, ...] | None  # the noisy sum in grid steps, once every site has replied


class DiskJournal:
    def __init__(self, plan_folder: Path) -> None:
        self._folder = plan_folder / "rounds"
        self.current: Request | None = None
        self.asked_at = time.monotonic()

    def recall(self, request: Request) -> NDArray[np.int64] | None:
        self.current, self.asked_at = request, time.monotonic()
        path = self._path(request)
        if not path.exists():
            StoredRound(request=request.digest(), total=None).write(path)
            return None
        stored = StoredRound.read(path)
        if stored.request != request.digest():
            raise FedvambnError(
                f"Cannot resume: round {request.round} now comes out as another request than the "
                "sites were sent, and they would refuse it. Run on the machine, and with the "
                "versions of fedvambn and its libraries, with which the run began."
            )
        return None if stored.total is None else np.array(stored.total, np.int64)

    def keep(self, request: Request, total: NDArray[np.int64]) -> None:
        StoredRound(request=request.digest(), total=total.tolist()).write(self._path(request))

    def rounds_done(self) -> int:
        paths = sorted(self._folder.glob("*.json"))
        return len(paths) - (bool(paths) and StoredRound.read(paths[-1]).total is None)

    def _path(self, request: Request) -> Path:
        return self._folder / f"{request.round:05}.json"
