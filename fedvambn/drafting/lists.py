"""Reads the headers of tables, and small tables of text such as dictionaries."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from fedvambn_client.reading.cells import Texts, meaning
from fedvambn_client.reading.columns import loosely
from fedvambn_client.reading.findings import Findings
from fedvambn_client.reading.formats import read_table
from fedvambn_client.reading.mapping import TableRules
from fedvambn_client.reading.stored import Kind
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.spelling import quoted

Titles = Mapping[str, Sequence[str]]  # for each wanted column, how its title may start


def positions(header: Sequence[str], titles: Titles) -> dict[str, int]:
    return {
        key: at
        for at, cell in reversed(list(enumerate(header)))
        for key, starts in titles.items()
        if loosely(cell).startswith(tuple(starts))
    }


class _Wanted:
    """A `Chooser` for a table whose columns are not known beforehand."""

    def __init__(self, titles: Titles) -> None:
        self.titles = titles
        self.header: list[str] = []

    def header_among(self, rows: Sequence[Sequence[str]]) -> int | None:
        """The first row that is about as wide as the table, unless it looks like a patient's."""
        filled = [[cell for cell in row if cell.strip()] for row in rows]
        widest = max(map(len, filled), default=0)
        at = next((at for at, row in enumerate(filled) if len(row) > max(widest / 2, 1)), None)
        if at is None or not all(isinstance(meaning(cell), str) for cell in filled[at]):
            return None
        return at

    def choose(self, header: Sequence[str], findings: Findings) -> dict[int, Kind]:
        self.header = [cell.strip() for cell in header]
        return dict.fromkeys(positions(header, self.titles).values(), "object")

    def no_header(self, source: str) -> str:
        return f"{source} does not start with a row of column names. Put one at its top."


def header_of(path: Path, encoding: str) -> list[str]:
    wanted = _Wanted({})
    read_table(path, TableRules(encoding=encoding), wanted, Findings(str(path)))
    return wanted.header


def rows_of(
    path: Path, titles: Titles, needed: Sequence[str], encoding: str
) -> list[tuple[str, dict[str, str]]]:
    """Each row that is not empty, after its place for messages. An absent column is blank."""
    wanted = _Wanted(titles)
    stored = read_table(path, TableRules(encoding=encoding), wanted, Findings(str(path)))
    found = positions(wanted.header, titles)
    if lacking := [titles[key][0] for key in needed if key not in found]:
        raise FedvambnError(f"{path} has no column {quoted(lacking[0])}. Check the file.")
    columns = [Texts.of(stored.columns[at]) for at in found.values()]
    rows = zip(
        *([texts.distinct[i].strip() for i in texts.index] for texts in columns), strict=True
    )
    return [
        (f"{path}, row {number}", dict.fromkeys(titles, "") | dict(zip(found, row, strict=True)))
        for number, row in enumerate(rows, stored.findings.first_row)
        if any(row)
    ]
