"""Patients' codes, and the subtypes among them. All of it is patient data."""

from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from fedvambn.questions import check_seed, unused
from fedvambn.subtyping.cells import cells_as_patients, encode_cells, per_10000
from fedvambn.subtyping.marks import marks
from fedvambn.subtyping.picture import check_picture, picture
from fedvambn_client.reading import Reading
from fedvambn_shared.cohort import Cohort
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.files import atomic_path
from fedvambn_shared.likelihoods import Reals
from fedvambn_shared.model import Model
from fedvambn_shared.model.codes import Codes, encode

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DRAWS = 12
MOST_SUBTYPES = 12
PATIENTS_PER_SUBTYPE = 10  # at least, on average


@dataclass(frozen=True, eq=False)
class Subtypes:
    """Numbered from 1, the largest first."""

    table: pd.DataFrame  # each patient's id, subtype, its probability, and codes
    marks: pd.DataFrame
    _codes: Reals = field(repr=False)
    _subtype: NDArray[np.intp] = field(repr=False)

    @property
    def sizes(self) -> dict[int, int]:
        return dict(enumerate(np.bincount(self._subtype)[1:].tolist(), 1))

    def draw(self, path: Path | str | None = None, umap: bool = False, seed: int = 0) -> "Figure":
        """A matplotlib figure, which is also written to `path` as PNG, SVG or PDF."""
        path = None if path is None else Path(path)
        check_picture(path, umap)
        figure = picture(self._codes, self._subtype, umap, seed)
        if path is not None:
            with atomic_path(path) as part:
                figure.savefig(part, format=path.suffix[1:].lower())
        return figure


def embed(model: Model, reading: Reading) -> pd.DataFrame:
    reading = cells_as_patients(reading) if model.expression else reading
    return _table(model, reading, _encode(model, reading.cohort, 0, 0), {})


def find_subtypes(model: Model, reading: Reading, count: int | None, seed: int) -> Subtypes:
    from fedvambn.subtyping.cell_types import cell_types
    from fedvambn.subtyping.mixture import memberships, principal

    reading = cells_as_patients(reading) if model.expression else reading
    check_seed(seed)
    if count is not None and not (isinstance(count, Integral) and 1 <= count <= MOST_SUBTYPES):
        raise FedvambnError(f"Cannot find {count!r} subtypes. Give 1 to {MOST_SUBTYPES}, or none.")
    patients, needed = len(reading.cohort), PATIENTS_PER_SUBTYPE * max(count or 0, 2)
    if patients < needed:
        unit = "cells" if model.expression else "patients"
        raise FedvambnError(f"{patients} {unit} are too few for subtypes. Bring {needed} or more.")
    codes = _encode(model, reading.cohort, DRAWS, seed)
    if not codes.names:
        raise FedvambnError("This study has only randomised arms, so its patients have no codes.")
    most = min(MOST_SUBTYPES, patients // PATIENTS_PER_SUBTYPE)
    shown = reading.cohort
    with threadpool_limits(1):  # the matrices are small
        if model.expression:
            draws, batches = codes.draws, model.expression.batches(shown.values)
            shares = cell_types(codes.means, batches, count, most, seed)
            shown = per_10000(model.expression, shown)
        else:
            draws = principal(codes.draws)
            shares = memberships(draws, [count] if count else range(1, most + 1), seed)
    subtype = shares.argmax(1) + 1
    table = _table(model, reading, codes, {"subtype": subtype, "probability": shares.max(1)})
    return Subtypes(table, marks(shown, subtype), draws.mean(0), subtype)


def _encode(model: Model, cohort: Cohort, draws: int, seed: int) -> Codes:
    if model.expression:
        return encode_cells(model.expression, cohort)
    return encode(model.generator, cohort, draws, seed, model.course)


def _table(model: Model, reading: Reading, codes: Codes, added: dict[str, object]) -> pd.DataFrame:
    key = model.study.patient
    columns = added | dict(zip(codes.names, codes.means.T, strict=True))
    return pd.DataFrame({key: reading.ids} | {unused(n, [key]): v for n, v in columns.items()})
