"""The forms in which a site hands over its data, and the tables that they hold."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from fedvambn_client.reading.mapping import MappingLike, SiteMapping, TableEntry, parse_mapping
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.spelling import quoted, suggestion

Table = Path | str | pd.DataFrame


@dataclass(frozen=True, eq=False)
class Joined:
    """Several tables of one site, under the names by which a mapping knows them."""

    tables: tuple[tuple[str, Table], ...]


Source = Table | Joined


def join(*tables: Table, **named: Table) -> Joined:
    """One site's tables, to be joined on the patient. A file is known by its name."""
    names = (
        f"table {number}" if isinstance(table, pd.DataFrame) else Path(table).name
        for number, table in enumerate(tables, 1)
    )
    return Joined((*zip(names, tables, strict=True), *named.items()))


@dataclass(frozen=True, eq=False)
class Part:
    name: str  # for messages
    table: Path | pd.DataFrame
    entry: TableEntry  # what the mapping says of this table alone


def parts_of(source: Source, mapping: SiteMapping) -> list[Part]:
    if isinstance(source, str | Path) and Path(source).is_dir():
        if not mapping.tables or not all(entry.file for entry in mapping.tables):
            raise FedvambnError(
                f"{source} is a folder. Name a file, or give a --map that lists the folder's "
                'files, each as [[tables]] with file = "NAME".'
            )
        return [_part("", Path(source, entry.file or ""), entry) for entry in mapping.tables]
    if not isinstance(source, Joined):
        source = (
            Joined((("The table", source),)) if isinstance(source, pd.DataFrame) else join(source)
        )
    if not source.tables:
        raise FedvambnError("There is no table to read. Give at least one.")
    names = [name for name, _ in source.tables]
    for entry in mapping.tables:
        if entry.file is not None and Path(entry.file).name not in names:
            raise FedvambnError(
                f"The mapping lists the file {quoted(entry.file)}, which was not given. Give the "
                f"folder that holds all its files. {suggestion(entry.file, names)}"
            )
    return [
        _part(name, table, entry)
        for name, table in source.tables
        for entry in [e for e in mapping.tables if Path(e.file or name).name == name]
        or [TableEntry()]
    ]


def _part(name: str, table: Table, entry: TableEntry) -> Part:
    if isinstance(table, pd.DataFrame):
        return Part(name, table, entry)
    return Part(f"{table}, sheet {entry.sheet}" if entry.sheet else str(table), Path(table), entry)


def listed(folder: Path, mapping: MappingLike | None) -> list[Path]:
    """The files that a mapping names in a folder."""
    entries = parse_mapping(mapping)[1].tables if folder.is_dir() else ()
    return [folder / entry.file for entry in entries if entry.file]


def files_of(source: object) -> list[Path]:
    """The paths in a source."""
    if isinstance(source, Joined):
        return [path for _, table in source.tables for path in files_of(table)]
    return [Path(source)] if isinstance(source, str | Path) else []
