"""The problems and notes of one reading, each with its rows."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from fedvambn_shared.errors import FedvambnError

Rows = NDArray[np.intp]

_ROWS_SHOWN = 5
_KINDS_SHOWN = 5


@dataclass
class Findings:
    source: str
    first_row: int  # what the user calls the table's first row of data
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def problem(self, rows: Rows, column: str | None, text: str) -> None:
        if len(rows):
            self.problems.append(self._placed(rows, column, text))

    def note(self, rows: Rows, column: str | None, text: str) -> None:
        if len(rows):
            self.notes.append(self._placed(rows, column, text))

    def kinds(self, rows: Rows, keys: Rows, column: str | None) -> Iterator[Rows]:
        """Group faulty `rows` by their `keys`: the first few to be named, the rest summed up."""
        for _ in range(_KINDS_SHOWN):
            if not len(rows):
                return
            same = keys == keys[0]
            yield rows[same]
            rows, keys = rows[~same], keys[~same]
        self.problem(rows, column, "more of the same kind. Mend these too.")

    def stop_on_problems(self) -> None:
        if self.problems:
            raise FedvambnError(*self.problems)

    def _placed(self, rows: Rows, column: str | None, text: str) -> str:
        shown = ", ".join(str(row + self.first_row) for row in rows[:_ROWS_SHOWN])
        more = f" and {len(rows) - _ROWS_SHOWN:,} more" if len(rows) > _ROWS_SHOWN else ""
        where = "" if column is None else f", column {column}"
        return f"{self.source}, row{'s' * (len(rows) > 1)} {shown}{more}{where}: {text}"
