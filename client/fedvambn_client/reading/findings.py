"""The problems and notes of one reading, each with its rows."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from fedvambn_shared.errors import FedvambnError

Rows = NDArray[np.intp]

_ROWS_SHOWN = 5
_KINDS_SHOWN = 20


@dataclass
class Findings:
    source: str
    first_row: int = 1  # what the user calls the table's first row of data
    kept: Rows | None = None  # where the rows stood before some were filtered out
    titles: dict[str, str] = field(default_factory=dict)  # the table's names for variables
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def general(self, text: str) -> None:
        """A problem of the whole table."""
        self.problems.append(f"{self.source} {text}")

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
            raise FedvambnError(*dict.fromkeys(self.problems))

    def _placed(self, rows: Rows, column: str | None, text: str) -> str:
        first = rows[:_ROWS_SHOWN] if self.kept is None else self.kept[rows[:_ROWS_SHOWN]]
        shown = ", ".join(str(row + self.first_row) for row in first)
        more = f" and {len(rows) - _ROWS_SHOWN:,} more" if len(rows) > _ROWS_SHOWN else ""
        where = "" if column is None else f", column {self.titles.get(column, column)}"
        return f"{self.source}, row{'s' * (len(rows) > 1)} {shown}{more}{where}: {text}"
