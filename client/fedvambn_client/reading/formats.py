"""Each kind of file through its library. A file's ending says which kind it is."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from fedvambn_client.reading.annotated import read_annotated
from fedvambn_client.reading.cells import text_of
from fedvambn_client.reading.columns import Columns, loosely
from fedvambn_client.reading.delimited import read_delimited
from fedvambn_client.reading.findings import Findings
from fedvambn_client.reading.mapping import TableRules
from fedvambn_client.reading.stored import FILE_BYTES, HEADER_WITHIN, Chooser, Kind, Stored
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.extras import require
from fedvambn_shared.spelling import quoted, suggestion
from fedvambn_shared.writing import parquet_library

_STATISTICAL = {
    ".xpt": "read_xport",
    ".sas7bdat": "read_sas7bdat",
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".por": "read_por",
    ".dta": "read_dta",
}


class _NamedCells:
    """pandas, R and anndata all leave the column of the cells' names without a title."""

    def __init__(self, columns: Columns) -> None:
        self._columns = columns

    def header_among(self, rows: Sequence[Sequence[str]]) -> int | None:
        return self._columns.header_among(rows)

    def choose(self, header: Sequence[str], findings: Findings) -> Mapping[int, Kind]:
        title = self._columns.study.patient
        if header and not header[0] and loosely(title) not in map(loosely, header):
            header = [title, *header[1:]]
        return self._columns.choose(header, findings)

    def no_header(self, source: str) -> str:
        return self._columns.no_header(source)


def read_table(
    source: Path | pd.DataFrame, rules: TableRules, chooser: Chooser, findings: Findings
) -> Stored:
    if isinstance(chooser, Columns) and (cells := chooser.study.cells) and cells.unit == "cell":
        chooser = _NamedCells(chooser)
        if isinstance(source, pd.DataFrame) and source.index.inferred_type == "string":
            source = source if source.index.name else source.rename_axis("")
    if isinstance(source, pd.DataFrame):
        findings.first_row = 0
        return _frame(source, chooser, findings)
    try:
        if source.stat().st_size > FILE_BYTES:
            raise FedvambnError(
                f"{source} is over the limit of {FILE_BYTES:,} bytes. "
                "Leave out the columns that the study does not use."
            )
        return _READERS.get(source.suffix.lower(), read_delimited)(source, rules, chooser, findings)
    except OSError as error:
        raise FedvambnError(f"Cannot read {source}: {error.strerror}. Check the path.") from error


@contextmanager
def _explained(path: Path, *faults: type[Exception]) -> Iterator[None]:
    try:
        yield
    except faults as error:
        raise FedvambnError(
            f"Cannot read {path} as a {path.suffix} file: {error}. Check that it is whole, has no "
            "password and ends in what it is. If its text is the trouble, give --encoding."
        ) from error


def _frame(frame: pd.DataFrame, chooser: Chooser, findings: Findings) -> Stored:
    if named := [n for n in frame.index.names if n is not None and n not in frame.columns]:
        # reset_index would warn of a frame with thousands of columns.
        names = frame.index.to_frame(index=False)[named]
        frame = pd.concat([names, frame.reset_index(drop=True)], axis=1)
    chosen = chooser.choose([str(name) for name in frame.columns], findings)
    return Stored({position: frame.iloc[:, position] for position in chosen}, findings)


def _parquet(path: Path, rules: TableRules, chooser: Chooser, findings: Findings) -> Stored:
    arrow, parquet = parquet_library()
    with _explained(path, arrow.ArrowException), parquet.ParquetFile(path) as file:
        header = file.schema_arrow.names
        chosen = chooser.choose(header, findings)
        table = file.read([header[position] for position in chosen])
        # Whole numbers with gaps would become floats, which merge long ids.
        columns = {
            i: table[header[i]].to_pandas(integer_object_nulls=kind == "object")
            for i, kind in chosen.items()
        }
    return Stored(columns, findings)


def _statistical(path: Path, rules: TableRules, chooser: Chooser, findings: Findings) -> Stored:
    import pyreadstat

    reader = getattr(pyreadstat, _STATISTICAL[path.suffix.lower()])
    # Most of these files name their own encoding, and the library then needs none.
    how = {} if rules.encoding in (None, "utf-8") else {"encoding": rules.encoding}
    with _explained(path, pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError):
        header = reader(path, metadataonly=True, **how)[1].column_names
        if not (chosen := chooser.choose(header, findings)):
            return Stored({}, findings)
        frame, about = reader(path, usecols=[header[position] for position in chosen], **how)
    labels = {i: about.variable_value_labels.get(header[i], {}) for i in chosen}
    return Stored({i: frame[header[i]] for i in chosen}, findings, value_labels=labels)


def _workbook(path: Path, rules: TableRules, chooser: Chooser, findings: Findings) -> Stored:
    from python_calamine import CalamineError, CalamineWorkbook

    tables = {}
    with _explained(path, CalamineError), CalamineWorkbook.from_path(path) as book:
        if rules.sheet is not None and rules.sheet not in book.sheet_names:
            raise FedvambnError(
                f"{path} has no sheet {quoted(rules.sheet)}. "
                + suggestion(rules.sheet, book.sheet_names)
            )
        for name in book.sheet_names if rules.sheet is None else [rules.sheet]:
            rows = book.get_sheet_by_name(name, load_merged_cells=False).to_python(
                skip_empty_area=False
            )
            top = [list(map(text_of, row)) for row in rows[:HEADER_WITHIN]]
            if (at := chooser.header_among(top)) is not None:
                tables[name] = at, top[at], rows[at + 1 :]
    if not tables:
        raise FedvambnError(chooser.no_header(findings.source))
    if len(tables) > 1:
        raise FedvambnError(
            f"{path} has tables on the sheets {', '.join(map(quoted, tables))}. In a mapping, "
            'choose one with sheet = "NAME", or join them with a [[tables]] entry for each.'
        )
    ((at, header, body),) = tables.values()
    findings.first_row = at + 2
    chosen = chooser.choose(header, findings)
    return Stored({i: pd.Series([row[i] for row in body], dtype=object) for i in chosen}, findings)


def _annotated(path: Path, rules: TableRules, chooser: Chooser, findings: Findings) -> Stored:
    require("h5py", str(path), "cells")
    import h5py

    faults = OSError, LookupError, ValueError, TypeError
    with _explained(path, *faults), h5py.File(path) as file:
        return read_annotated(file, chooser, findings)


_READERS: dict[str, Callable[[Path, TableRules, Chooser, Findings], Stored]] = {
    **dict.fromkeys(_STATISTICAL, _statistical),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), _workbook),
    **dict.fromkeys((".parquet", ".pq"), _parquet),
    ".h5ad": _annotated,
}
