"""The parts from which statistics are built: table lookups and sparse matrices."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import BaseModel, ConfigDict, Field
from scipy import sparse

from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.layout import Layout
from fedvambn_shared.likelihoods import Cells
from fedvambn_shared.statistics.base import Floats, Integers

MOST_ROWS = 2_000_000


def require(condition: bool | np.bool_, what: str) -> None:
    if not condition:
        raise FedvambnError(
            f"The request does not fit the study: {what}. "
            "Check that the coordinator and the site run the same version."
        )


def within(positions: NDArray[np.integer], size: int) -> bool:
    return bool(((positions >= 0) & (positions < size)).all())


class Lookups(BaseModel):
    """Numbers read off a patient's cells: lookup i is `tables[starts[i] + 1 + cell]`.

    Each table begins with the number for a missing cell.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    fields: Integers
    starts: Integers
    tables: Floats

    @classmethod
    def of(cls, lookups: Iterable[tuple[int, ArrayLike]]) -> "Lookups":
        """From pairs of a field and one number per cell. A missing cell reads as zero."""
        fields, starts, known, end = [], [], {}, 0
        for field, table in lookups:
            key = np.r_[0, np.asarray(table)].astype(np.float32).tobytes()
            if key not in known:
                known[key], end = end, end + len(key) // 4
            fields.append(field)
            starts.append(known[key])
        tables = np.frombuffer(b"".join(known), np.float32)
        return cls(fields=np.array(fields), starts=np.array(starts), tables=tables)

    def size(self, layout: Layout) -> int:
        require(len(self.fields) == len(self.starts) <= MOST_ROWS, "lookups of a wrong length")
        require(within(self.fields, len(layout.fields)), "an unknown field")
        cells = np.array([field.likelihood.size for field in layout.fields])[self.fields]
        inside = within(self.starts, len(self.tables)) and within(
            self.starts + cells, len(self.tables)
        )
        require(inside, "a table that is too short")
        return len(self.fields)

    @property
    def work(self) -> int:
        return 5 * len(self.fields)  # a cell, its place in two widths of integer, and the number

    def read(self, cells: Cells) -> NDArray[np.float32]:
        """Lookups by patients."""
        return self.tables.take(cells[self.fields] + (self.starts + 1)[:, None])


class Matrix(BaseModel):
    """A sparse matrix in compressed rows."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    width: int = Field(ge=0, le=8 * MOST_ROWS)
    pointers: Integers
    columns: Integers
    values: Floats

    @classmethod
    def of(cls, matrix: sparse.csr_array) -> "Matrix":
        return cls(
            width=matrix.shape[1],
            pointers=matrix.indptr,
            columns=matrix.indices,
            values=matrix.data,
        )

    def height(self, width: int) -> int:
        ends, entries = self.pointers.astype(np.int64), len(self.values)
        require(self.width == width and len(self.columns) == entries, "a matrix of a wrong shape")
        require(1 < len(ends) <= MOST_ROWS, "a matrix of a wrong height")
        ordered = ends[0] == 0 and ends[-1] == entries and (np.diff(ends) >= 0).all()
        require(ordered and within(self.columns, width), "a malformed matrix")
        return len(ends) - 1

    @property
    def work(self) -> int:
        return len(self.values) + 2 * len(self.pointers)

    def times(self, rows: NDArray[np.float32]) -> NDArray[np.float32]:
        shape = (len(self.pointers) - 1, self.width)
        matrix = sparse.csr_array((self.values, self.columns, self.pointers), shape=shape)
        return np.asarray(matrix @ rows)
