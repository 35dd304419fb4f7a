"""A fitted model, as users hold it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any

import pandas as pd

from fedvambn_shared import model as shared
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.model.file import read_model, write_model
from fedvambn_shared.study import Study
from fedvambn_shared.table import to_tables, to_wide
from fedvambn_shared.writing import write_tables

PATIENTS_IN_A_FILE = 100_000_000
VALUES_IN_MEMORY = 500_000_000


@dataclass(frozen=True, repr=False)
class Model:
    """What `fit` and `load` return. Using it spends no privacy."""

    fitted: shared.Model

    @property
    def study(self) -> Study:
        return self.fitted.study

    @property
    def private(self) -> bool:
        return self.fitted.privacy.epsilon is not None

    def sample(self, n: int, seed: int | None = None, *, wide: bool = False) -> pd.DataFrame:
        """`n` virtual patients, one row per patient and attended visit. Equal seeds repeat."""
        most = VALUES_IN_MEMORY // (len(self.study.variables) * (len(self.study.visits) or 1))
        _check_draw(n, seed, min(most, PATIENTS_IN_A_FILE), "; `sample_to_file` can write more")
        table = pd.concat(to_tables(self.fitted.generator.draw(n, seed)), ignore_index=True)
        return to_wide(self.study, table) if wide else table

    def sample_to_file(
        self,
        path: Path | str,
        n: int,
        seed: int | None = None,
        progress: Callable[[str, float], None] = lambda stage, done: None,
        *,
        wide: bool = False,
    ) -> None:
        """Write what `sample` returns, in flat memory: as CSV, TSV, Parquet or Excel."""
        _check_draw(n, seed, PATIENTS_IN_A_FILE)

        def tables() -> Iterator[pd.DataFrame]:
            for table in to_tables(self.fitted.generator.draw(n, seed)):
                yield table
                progress("sampling", table[self.study.patient].to_numpy().max(initial=0) / n)

        write_tables(self.study, tables(), Path(path), wide)

    def save(self, path: Path | str) -> None:
        write_model(self.fitted, Path(path))

    def inspect(self) -> dict[str, Any]:
        """The privacy record, the noisy number of patients and the graph, as plain data."""
        privacy = self.fitted.privacy
        stages = []
        for stage in dict.fromkeys(release.stage for release in privacy.releases):
            releases = [release for release in privacy.releases if release.stage == stage]
            stages.append(
                {
                    "name": stage,
                    "rounds": len(releases),
                    "numbers": sum(release.size for release in releases),
                    "rho": sum(r.rho or 0.0 for r in releases) if self.private else None,
                }
            )
        return {
            "study": self.study.name,
            "private": self.private,
            "epsilon": privacy.epsilon,
            "delta": privacy.delta,
            "rho": privacy.rho,
            "patients": round(self.fitted.patients),
            "sites": list(privacy.sites),
            "colluders": privacy.colluders,
            "stages": stages,
            "releases": [release.model_dump() for release in privacy.releases],
            "edges": [list(edge) for edge in self.fitted.edges],
        }

    def promise(self) -> str:
        """One sentence on what protects the patients."""
        privacy = self.fitted.privacy
        if not self.private:
            return "NO PRIVACY: this model and its virtual patients are patient data. Do not share."
        return f"Private at epsilon {privacy.epsilon:g}, delta {privacy.delta:g}."

    def __repr__(self) -> str:
        return f"<Model of {self.study.name!r}. {self.promise()}>"


def load(
    path: Path | str, progress: Callable[[str, float], None] = lambda stage, done: None
) -> Model:
    """From a file, or from the address of a published model, which is verified and cached."""
    if str(path).startswith(("https://", "http://")):
        from fedvambn.downloading import fetch

        path = fetch(str(path), progress)
    return Model(read_model(Path(path)))


def _check_draw(n: object, seed: object, most: int, otherwise: str = "") -> None:
    if not isinstance(n, Integral) or not 1 <= int(n) <= most:
        raise FedvambnError(
            f"Cannot draw {n!r} patients. Give a whole number from 1 to {most:,}{otherwise}."
        )
    if seed is not None and not (isinstance(seed, Integral) and 0 <= int(seed) < 2**63):
        raise FedvambnError(f"{seed!r} is no seed. Give a whole number from 0 to 2^63 - 1.")
