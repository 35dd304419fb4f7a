"""Each kind of file through its library. A file's ending says which kind it is."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from fedvambn_client.reading.cells import text_of
from fedvambn_client.reading.delimited import read_delimited
from fedvambn_client.reading.findings import Findings
from fedvambn_client.reading.mapping import TableRules
from fedvambn_client.reading.stored import HEADER_WITHIN, Chooser, Stored
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.spelling import quoted, suggestion
from fedvambn_shared.writing import parquet_library

FILE_BYTES = 2_000_000_000

_STATISTICAL = {
    ".xpt": "read_xport",
    ".sas7bdat": "read_sas7bdat",
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".por": "read_por",
    ".dta": "read_dta",
}


def read_table(
    source: Path | pd.DataFrame, rules: TableRules, chooser: Chooser, findings: Findings
) -> Stored:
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
    if named := [name for name in frame.index.names if name and name not in frame.columns]:
        frame = frame.reset_index(named)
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
    """AnnData: the cells' names, their annotations, and the layer `counts` or else X."""
    try:
        import anndata
    except ImportError as error:
        raise FedvambnError(
            f"{path} needs anndata. In your clone of fedvambn, run: pip install '.[cells]'"
        ) from error
    with _explained(path, OSError, KeyError, ValueError, TypeError):
        data = anndata.read_h5ad(path)
        notes = data.obs.reset_index(names=data.obs.index.name or "cell", allow_duplicates=True)
        chosen = chooser.choose([*map(str, notes.columns), *data.var_names], findings)
        genes = [position for position in chosen if position >= notes.shape[1]]
        layer = "counts" if "counts" in data.layers else None
        counts = data[:, [position - notes.shape[1] for position in genes]].to_df(layer)
    columns = {i: notes.iloc[:, i] for i in chosen if i < notes.shape[1]}
    columns |= {i: pd.Series(counts.iloc[:, at].to_numpy()) for at, i in enumerate(genes)}
    findings.first_row = 0
    return Stored(columns, findings)


_READERS: dict[str, Callable[[Path, TableRules, Chooser, Findings], Stored]] = {
    **dict.fromkeys(_STATISTICAL, _statistical),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), _workbook),
    **dict.fromkeys((".parquet", ".pq"), _parquet),
    ".h5ad": _annotated,
}
