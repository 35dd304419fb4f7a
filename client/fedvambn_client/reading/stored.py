"""What every format is read into: the chosen columns, with their cells still uninterpreted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

import pandas as pd

from fedvambn_client.reading.findings import Findings

Kind = Literal["object", "category", "number"]

HEADER_WITHIN = 100  # rows
FILE_BYTES = 2_000_000_000  # also once it is unpacked


class Chooser(Protocol):
    """Knows which columns are wanted, so that a format can find its header and skip the rest."""

    def header_among(self, rows: Sequence[Sequence[str]]) -> int | None:
        """Which of these rows names the columns, if any does."""

    def choose(self, header: Sequence[str], findings: Findings) -> Mapping[int, Kind]:
        """The positions to read, and what they are expected to hold."""

    def no_header(self, source: str) -> str:
        """The problem, if no row names the columns."""


@dataclass(frozen=True)
class Stored:
    columns: dict[int, pd.Series]
    findings: Findings
    decimal: str | None = None  # None where only the numbers themselves can tell
    value_labels: dict[int, dict[float | str, str]] = field(default_factory=dict)
