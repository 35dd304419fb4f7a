"""From a CSV file or a DataFrame to the study's columns, with their cells still uninterpreted."""

import csv
import io
import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd

from fedvambn_client.reading.cells import BLANKS, Texts, folded, meaning
from fedvambn_client.reading.findings import Findings
from fedvambn_client.reading.options import Declared
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.spelling import nearest, quoted
from fedvambn_shared.study import Study

Source = Path | str | pd.DataFrame

FILE_BYTES = 2_000_000_000
_HEADER_WITHIN = 100  # lines
_HEADER_LENGTH = 2_000_000
_SEPARATORS = ",;\t|"


@dataclass(frozen=True)
class Sheet:
    columns: dict[str, pd.Series]
    decimal: str | None  # None where only the numbers themselves can tell
    findings: Findings


def load_sheet(study: Study, source: Source, split_by: str | None, declared: Declared) -> Sheet:
    keys = [key for key in (study.patient, study.visit, split_by) if key is not None]
    wanted = list(dict.fromkeys([*keys, *study.variables]))
    if isinstance(source, pd.DataFrame):
        if study.patient in source.index.names and study.patient not in source.columns:
            source = source.reset_index()
        at = _locate(wanted, [str(name) for name in source.columns], "The table")
        columns = {name: source.iloc[:, position] for name, position in at.items()}
        return Sheet(columns, declared.decimal, Findings("The table", first_row=0))
    # Categories are faster than text, but pandas would turn a category '01' into the number 1.
    levels = {study.visit: study.visits} | {n: v.levels for n, v in study.variables.items()}
    types = dict.fromkeys(wanted, "object")
    for name in (name for name in wanted if name in levels and name != split_by):
        if not levels[name]:
            types[name] = "number"
        elif all(isinstance(meaning(level), str) for level in levels[name]):
            types[name] = "category"
    try:
        with open(source, encoding=declared.encoding) as file, warnings.catch_warnings():
            # pandas only warns when it drops the surplus cells of the first row.
            warnings.simplefilter("error", pd.errors.ParserWarning)
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)
            if os.fstat(file.fileno()).st_size > FILE_BYTES:
                raise FedvambnError(
                    f"{source} is over the limit of {FILE_BYTES:,} bytes. "
                    "Leave out the columns that the study does not use."
                )
            return _read_csv(file, str(source), types, declared.decimal)
    except OSError as error:
        raise FedvambnError(f"Cannot read {source}: {error.strerror}. Check the path.") from error
    except UnicodeError as error:
        raise FedvambnError(
            f"{source} is not {declared.encoding} text. Save it as CSV in UTF-8, "
            "or name its encoding, as in --encoding cp1252 or --encoding utf-16."
        ) from error
    except (pd.errors.ParserError, pd.errors.ParserWarning, csv.Error) as error:
        raise FedvambnError(
            f"{source} has a row with too many cells or an unclosed quote (counting from below "
            f"the header: {str(error).strip()}). Put quotes around cells that hold the separator."
        ) from error
    except LookupError as error:
        raise FedvambnError(f"--encoding: {error}. Name one such as utf-8 or cp1252.") from error


def _read_csv(file: TextIO, source: str, types: dict[str, str], decimal: str | None) -> Sheet:
    wanted = list(types)
    line, separator, header = _find_header(file, wanted, source)
    at = _locate(wanted, header, source)
    if decimal is None and separator == ",":
        decimal = "."
    # The parser's own numbers are the fastest, but only the text shows what '1.000' means.
    parsed = [at[name] for name in wanted if types[name] == "number" and decimal == "."]
    dtype: dict[Any, Any] = {len(header): "category"} | {
        at[name]: "object" if kind == "number" else kind
        for name, kind in types.items()
        if at[name] not in parsed
    }
    blanks: dict[Any, list[str]] = {i: [*BLANKS, *map(str.upper, BLANKS)] for i in parsed}
    body = file.read().encode()
    table = pd.read_csv(
        io.BytesIO(body),
        sep=separator,
        names=range(len(header) + 1),  # the extra one catches rows whose cells have slipped
        index_col=False,
        dtype=dtype,
        keep_default_na=False,
        na_values=blanks,
        skip_blank_lines=False,
        skipinitialspace=True,
    )
    findings = Findings(source, first_row=line + 1)
    surplus = Texts.of(table[len(header)])
    findings.problem(
        np.flatnonzero(surplus.spread(len(text.strip()) for text in surplus.distinct)),
        None,
        f"more cells than the header has. Put quotes around cells that hold {separator!r}.",
    )
    # pandas pads a short row with blanks, which would hide a lost cell or a file cut off.
    separators = np.count_nonzero(np.frombuffer(body, np.uint8) == ord(separator))
    if separators != len(table) * (len(header) - 1):
        named = max(position for position, name in enumerate(header) if name.strip())
        lines = io.TextIOWrapper(io.BytesIO(body), "utf-8")
        rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        findings.problem(
            np.flatnonzero([len(row) <= named and any(map(str.strip, row)) for row in rows]),
            None,
            "fewer cells than the header has. Complete the row, or remove it.",
        )
    return Sheet({name: table[position] for name, position in at.items()}, decimal, findings)


def _loosely(name: str) -> str:
    return folded(name.replace("_", " "))


def _find_header(file: TextIO, wanted: list[str], source: str) -> tuple[int, str, list[str]]:
    """Read up to the line that names all wanted columns, or else give the one that names most."""
    names = set(map(_loosely, wanted))
    best, most = None, 0
    for number in range(1, _HEADER_WITHIN + 1):
        line = file.readline(_HEADER_LENGTH).lstrip("\ufeff")
        for separator in _SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            if (count := len(names.intersection(map(_loosely, cells)))) > most:
                best, most = (number, separator, cells), count
        if most == len(names):
            break
    if best is None:
        raise FedvambnError(
            f"{source} has no header in its first {_HEADER_WITHIN} lines. It must be a CSV file "
            f"with a row that names the study's columns, such as {quoted(wanted[0])}."
        )
    return best


def _locate(wanted: list[str], header: Sequence[str], source: str) -> dict[str, int]:
    """Each wanted column's position: under its exact name, or else in another case or spacing."""
    exact: dict[str, list[int]] = {name: [] for name in wanted}
    loose: dict[str, list[int]] = {}
    for position, cell in enumerate(header):
        if cell.strip() in exact:
            exact[cell.strip()].append(position)
        else:
            loose.setdefault(_loosely(cell), []).append(position)
    found = {name: exact[name] or loose.pop(_loosely(name), []) for name in wanted}
    unused = [header[positions[0]] for positions in loose.values()]
    problems = []
    for name, positions in found.items():
        if len(positions) > 1:
            problems.append(f"{source} has {len(positions)} columns named {name}. Keep one.")
        elif not positions:
            close = nearest(name, unused) if len(problems) < 50 else None
            hint = f"If {quoted(close)} is it, rename that. Otherwise add" if close else "Add"
            problems.append(
                f"{source} has no column {quoted(name)}. {hint} it, empty if it was not measured."
            )
    if problems:
        raise FedvambnError(*problems)
    return {name: positions[0] for name, positions in found.items()}
