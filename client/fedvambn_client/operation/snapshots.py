"""The cleaned patients of each open plan, frozen at approval. They hold no ids."""

import hashlib
from collections.abc import Collection
from pathlib import Path

import numpy as np
import safetensors.numpy

from fedvambn_shared.cohort import Cohort, cohort_of_rows
from fedvambn_shared.deployment.documents import PRIVATE, write_file
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.privacy.plan import Terms


class Snapshots:
    """A file's name holds its plan and its own SHA-256, so that damage shows."""

    def __init__(self, site_folder: Path) -> None:
        self._folder = site_folder / "snapshots"
        self._loaded: dict[str, Cohort] = {}

    def freeze(self, plan: str, cohort: Cohort) -> None:
        arrays = {"values": cohort.values, "attended": cohort.attended}
        if cohort.rows is not None:
            arrays["owners"], arrays["rows"] = cohort.stacked()
        content = safetensors.numpy.save(
            {name: np.ascontiguousarray(array) for name, array in arrays.items()}, {"format": "1"}
        )
        self.erase([plan])  # of an approval that was interrupted
        write_file(self._folder / _name(plan, content), content, PRIVATE)

    def load(self, terms: Terms) -> Cohort:
        if terms.id not in self._loaded:
            self._loaded[terms.id] = self._read(terms)
        return self._loaded[terms.id]

    def erase(self, plans: Collection[str]) -> None:
        for plan in plans:
            self._loaded.pop(plan, None)
            for path in self._folder.glob(f"{plan}-*"):
                path.unlink(missing_ok=True)

    def _read(self, terms: Terms) -> Cohort:
        for path in self._folder.glob(f"{terms.id}-*"):
            content = path.read_bytes()
            if path.name == _name(terms.id, content):
                arrays = safetensors.numpy.load(content)
                if "rows" in arrays:
                    return cohort_of_rows(terms.study, arrays["owners"], arrays["rows"])
                return Cohort(terms.study, arrays["values"], arrays["attended"])
        raise FedvambnError(
            f"The snapshot of plan {terms.id[:8]} in {self._folder} is missing or damaged. Restore "
            "that one file, or withdraw from the plan."
        )


def _name(plan: str, content: bytes) -> str:
    return f"{plan}-{hashlib.sha256(content).hexdigest()}.safetensors"
