"""Cohorts as files. A file's ending says which kind it is."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.extras import require
from fedvambn_shared.files import atomic_path
from fedvambn_shared.study import Study
from fedvambn_shared.table import decimals_of, to_wide, write_csv

_SHEET_ROWS, _SHEET_COLUMNS = 1_048_576, 16_384
# Text under one of these endings would pass for what it is not.
_NOT_TEXT = {
    *(".xlsx", ".xls", ".xlsm", ".xlsb", ".ods", ".parquet", ".pq", ".h5ad"),
    *(".xpt", ".sas7bdat", ".sav", ".zsav", ".por", ".dta", ".zip", ".bz2", ".xz", ".zst"),
}


def write_tables(
    study: Study, tables: Iterable[pd.DataFrame], path: Path, wide: bool = False
) -> None:
    """Write long tables with equal columns as one file, holding one table at a time."""
    if wide:
        tables = (to_wide(study, table) for table in tables)
    ending = path.suffix.lower()
    inner = Path(path.name.lower().removesuffix(".gz")).suffix
    if ending in (".parquet", ".pq"):
        _write_parquet(tables, path)
    elif ending == ".xlsx":
        _write_workbook(study, tables, path)
    elif inner not in _NOT_TEXT:
        write_csv(study, tables, path, "\t" if inner == ".tsv" else ",")
    else:
        raise FedvambnError(
            f"Cannot write {path}. End its name in .csv, .tsv, .csv.gz, .parquet or .xlsx."
        )


def parquet_library() -> tuple[Any, Any]:
    require("pyarrow", "A Parquet file", "parquet")
    import pyarrow.parquet

    return pyarrow, pyarrow.parquet


def _write_parquet(tables: Iterable[pd.DataFrame], path: Path) -> None:
    arrow, parquet = parquet_library()
    batches = (arrow.Table.from_pandas(table, preserve_index=False) for table in tables)
    with atomic_path(path) as part:
        first = next(batches)
        with parquet.ParquetWriter(part, first.schema) as writer:
            writer.write_table(first)
            for batch in batches:
                writer.write_table(batch)


def _write_workbook(study: Study, tables: Iterable[pd.DataFrame], path: Path) -> None:
    from xlsxwriter import Workbook

    decimals, row = decimals_of(study), 0
    with atomic_path(path) as part, Workbook(part, {"constant_memory": True}) as book:
        sheet, bold = book.add_worksheet("patients"), book.add_format({"bold": True})
        places = {d: book.add_format({"num_format": f"{0:.{d}f}"}) for d in set(decimals.values())}
        sheet.freeze_panes(1, 1)
        for table in tables:
            if row + len(table) >= _SHEET_ROWS or table.shape[1] > _SHEET_COLUMNS:
                raise FedvambnError(
                    f"A sheet holds {_SHEET_ROWS:,} rows and {_SHEET_COLUMNS:,} columns, and "
                    f"{path} would need more. Write a .csv or .parquet file."
                )
            for at, name in enumerate(table.columns if row == 0 else ()):
                sheet.set_column(at, at, min(max(len(name) + 2, 10), 40))
                sheet.write_string(0, at, name, bold)
            forms = [places.get(decimals.get(name, -1)) for name in table.columns]
            for cells in table.astype(object).where(table.notna(), None).to_numpy():
                row += 1
                # Never `write`, which takes text that starts with "=" for a formula.
                for at, cell in enumerate(cells):
                    if isinstance(cell, int | float):
                        sheet.write_number(row, at, cell, forms[at])
                    elif cell is not None:
                        sheet.write_string(row, at, str(cell))
