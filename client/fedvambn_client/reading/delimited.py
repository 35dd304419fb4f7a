"""CSV and TSV, as people save them."""

import codecs
import csv
import gzip
import io
import warnings
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fedvambn_client.reading.cells import BLANKS, Texts
from fedvambn_client.reading.findings import Findings
from fedvambn_client.reading.mapping import TableRules
from fedvambn_client.reading.stored import FILE_BYTES, HEADER_WITHIN, Chooser, Stored
from fedvambn_shared.errors import FedvambnError

_HEADER_LENGTH = 2_000_000
_PIECE = 1 << 17  # bytes that stay in the cache
_SEPARATORS = ",;\t|"


def read_delimited(path: Path, rules: TableRules, chooser: Chooser, findings: Findings) -> Stored:
    encoding = rules.encoding or "utf-8"
    try:
        content = _unpacked(path) if path.suffix.lower() == ".gz" else path.read_bytes()
        if codecs.lookup(encoding).name != "utf-8":  # which pandas decodes by itself
            content = content.decode(encoding).encode()
        with warnings.catch_warnings():
            # pandas only warns when it drops the surplus cells of the first row.
            warnings.simplefilter("error", pd.errors.ParserWarning)
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)
            return _read(content, rules.decimal, chooser, findings)
    except UnicodeError as error:
        raise FedvambnError(
            f"{path} is not {encoding} text. Save it as CSV in UTF-8, "
            "or name its encoding, as in --encoding cp1252 or --encoding utf-16."
        ) from error
    except (pd.errors.ParserError, pd.errors.ParserWarning, csv.Error) as error:
        raise FedvambnError(
            f"{path} has a row with too many cells or an unclosed quote (counting from below "
            f"the header: {str(error).strip()}). Put quotes around cells that hold the separator."
        ) from error
    except LookupError as error:
        raise FedvambnError(f"--encoding: {error}. Name one such as utf-8 or cp1252.") from error


def _unpacked(path: Path) -> bytes:
    try:
        with gzip.open(path) as file:
            if file.seek(FILE_BYTES + 1) > FILE_BYTES:  # which holds nothing in memory
                raise FedvambnError(
                    f"{path} unpacks to over the limit of {FILE_BYTES:,} bytes. Leave out rows "
                    "or columns."
                )
            file.seek(0)
            return file.read()
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise FedvambnError(f"{path} is no whole gzip file ({error}). Get a new copy.") from error


def _cells(lines: list[str], separator: str) -> tuple[list[str], int]:
    """The first row, and the number of lines that it takes: a cell may hold a line break."""
    try:
        rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        return next(rows, []), rows.line_num
    except csv.Error:  # an unclosed quote in a title
        return [], 1


def _read(content: bytes, decimal: str | None, chooser: Chooser, findings: Findings) -> Stored:
    file = io.TextIOWrapper(io.BytesIO(content), "utf-8", newline="")
    lines = [file.readline(_HEADER_LENGTH) for _ in range(HEADER_WITHIN)]
    ends = np.cumsum([len(line.encode()) for line in lines])
    lines[0] = lines[0].lstrip("\ufeff")
    tries = [(at, separator) for at in range(len(lines)) for separator in _SEPARATORS]
    rows = [_cells(lines[at:], separator) for at, separator in tries]
    if (best := chooser.header_among([cells for cells, _ in rows])) is None:
        raise FedvambnError(chooser.no_header(findings.source))
    (at, separator), (header, height) = tries[best], rows[best]
    findings.first_row = at + 2
    if not (kinds := chooser.choose(header, findings)):
        return Stored({}, findings)
    if decimal is None and separator == ",":
        decimal = "."
    # The parser's own numbers are the fastest, but only the text shows what '1.000' means.
    parsed = {i for i, kind in kinds.items() if kind == "number" and decimal == "."}
    dtype: dict[Any, Any] = {len(header): "category"} | {
        i: "object" if kind == "number" else kind for i, kind in kinds.items() if i not in parsed
    }
    blanks: dict[Any, list[str]] = {i: [*BLANKS, *map(str.upper, BLANKS)] for i in parsed}
    start, body = int(ends[at + height - 1]), io.BytesIO(content)
    body.seek(start)
    table = pd.read_csv(
        body,
        sep=separator,
        names=range(len(header) + 1),  # the extra one catches rows whose cells have slipped
        index_col=False,
        dtype=dtype,
        keep_default_na=False,
        na_values=blanks,
        skip_blank_lines=False,
        # This slows the parser by half, and matters only before a quote.
        skipinitialspace=content.find(b'"', start) >= 0 and b' "' in content,
    )
    surplus = Texts.of(table[len(header)], spare=True)
    if any(map(str.strip, surplus.distinct)):
        findings.problem(
            np.flatnonzero(surplus.spread(len(text.strip()) for text in surplus.distinct)),
            None,
            f"more cells than the header has. Put quotes around cells that hold {separator!r}.",
        )
    # pandas pads a short row with blanks, which would hide a lost cell or a file cut off.
    separators = sum(
        np.count_nonzero(np.frombuffer(content[at : at + _PIECE], np.uint8) == ord(separator))
        for at in range(start, len(content), _PIECE)
    )
    if separators != len(table) * (len(header) - 1):
        named = max(position for position, name in enumerate(header) if name.strip())
        text = io.TextIOWrapper(io.BytesIO(content[start:]), "utf-8", newline="")
        again = csv.reader(text, delimiter=separator, skipinitialspace=True)
        findings.problem(
            np.flatnonzero([len(row) <= named and any(map(str.strip, row)) for row in again]),
            None,
            "fewer cells than the header has. Complete the row, or remove it.",
        )
    return Stored({position: table[position] for position in kinds}, findings, decimal)
