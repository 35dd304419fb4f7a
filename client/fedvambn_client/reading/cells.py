"""What the cells of one column mean. Each distinct text is interpreted once."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import product

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedvambn_client.reading.findings import Findings, Rows
from fedvambn_shared.spelling import quoted, suggestion

Floats = NDArray[np.float64]

BLANKS = frozenset({"", "na", "n/a", ".", "null", "nan", "#n/a", "<na>"})
_BLANKS_IN_ANY_CASE = frozenset(
    "".join(letters) for blank in BLANKS for letters in product(*({c, c.upper()} for c in blank))
)
SAS_ZERO = 1e-70  # SAS transport files turn 0 into about 5e-79


def _number_pattern(mark: str, grouping: str) -> re.Pattern[str]:
    whole = rf"(?:[1-9]\d{{0,2}}(?:[{grouping} '\u2019]\d{{3}})+|\d+)"
    return re.compile(rf"[+-]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[+-]?\d+)?", re.ASCII)


_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
_PLAIN = {
    ".": str.maketrans("", "", ", '\u2019"),
    ",": str.maketrans(",", ".", ". '\u2019"),
}
_INVISIBLE = str.maketrans("\u2212", "-", "\u200b\u200e\u200f\ufeff")
_KEPT_AS_TEXT = ("'=", "'+", "'-", "'@", "' ")  # as `table.inert` writes a formula


def folded(text: str) -> str:
    """The text without differences of case, spacing or Unicode form."""
    if text.startswith(_KEPT_AS_TEXT):
        text = text[1:]
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(_INVISIBLE)
    return " ".join(text.rstrip("\0").casefold().split())  # fixed-width exports pad with NUL


def number(text: str, mark: str) -> float:
    """The value of a folded text with this decimal mark, or NaN."""
    if not _NUMBER[mark].fullmatch(text):
        return math.nan
    value = float(text.translate(_PLAIN[mark]))
    return 0.0 if abs(value) < SAS_ZERO else value


def with_point(cell: object) -> object:
    """A number's text with a decimal comma, as it is written with a point. Others stay."""
    if isinstance(cell, str) and _NUMBER[","].fullmatch(text := folded(cell)):
        return text.translate(_PLAIN[","])
    return cell


def meaning(text: str) -> str | float:
    """What two spellings of one level or code have in common: '1.0', '1,0' and '1' are 1."""
    text = folded(text)
    return next((v for mark in ".," if not math.isnan(v := number(text, mark))), text)


def text_of(cell: object) -> str:
    """Many formats store every number as a float, but the id 7 is not '7.0'."""
    if isinstance(cell, float) and (cell.is_integer() or abs(cell) < SAS_ZERO):
        return str(int(cell))
    return str(cell)


@dataclass(frozen=True)
class Texts:
    """A column as its distinct texts, and each row's position among them."""

    distinct: list[str]
    index: Rows
    cells: list[object]  # as they were stored

    @classmethod
    def of(cls, column: pd.Series, spare: bool = False) -> "Texts":
        """With `spare`, which is quicker, some texts may be on no row."""
        if spare and isinstance(column.array, pd.Categorical):
            index, distinct = column.array.codes.astype(np.intp), column.array.categories
        else:
            index, distinct = pd.factorize(column, size_hint=1024)  # a small table stays cached
        cells = distinct.tolist()
        texts = cells if set(map(type, cells)) <= {str} else map(text_of, cells)
        return cls([*texts, ""], index, cells)  # pandas numbers its own blanks -1

    def spread(self, values: Iterable[float]) -> Floats:
        return np.fromiter(values, float, len(self.distinct)).take(self.index, mode="wrap")

    def report(
        self, faulty: Sequence[bool], name: str, findings: Findings, why: Callable[[str], str]
    ) -> None:
        if any(faulty):
            rows = np.flatnonzero(np.array(faulty)[self.index])
            for same in findings.kinds(rows, self.index[rows], name):
                text = self.distinct[self.index[same[0]]]
                findings.problem(same, name, f"{quoted(text)} {why(text)}")


def read_labels(column: pd.Series) -> tuple[Rows, NDArray[np.object_]]:
    """Ids or site labels in order of appearance, and each row's position there, -1 if blank.

    Only outer spaces are ignored, so that '007' and '7' stay apart.
    """
    texts = Texts.of(column)
    stripped = list(map(str.strip, texts.distinct))
    labels = np.array(stripped, object)
    stripped.pop()
    if stripped == texts.cells and _BLANKS_IN_ANY_CASE.isdisjoint(stripped):
        return texts.index, labels[:-1]
    labels[[label in _BLANKS_IN_ANY_CASE for label in labels.tolist()]] = None
    index, distinct = pd.factorize(labels)
    return index[texts.index], distinct


class Levels:
    """Finds a text among a variable's levels and their other spellings."""

    def __init__(self, levels: Sequence[str], spellings: Mapping[str, Sequence[str]]) -> None:
        self.names = levels
        # Where 1 stands for the level 0, a 0 in the table is a fault and not that level.
        own = {
            level: at
            for at, level in enumerate(levels)
            if level not in spellings or isinstance(meaning(level), str)
        }
        meanings = Counter(map(meaning, own))
        self._exact: dict[str, float] = dict(own)
        self._loose: dict[str | float, float] = dict.fromkeys(BLANKS, math.nan)
        self._loose |= {
            meaning(t): at if meanings[meaning(t)] == 1 else -1 for t, at in own.items()
        }
        for level, texts in spellings.items():
            self._set(texts, levels.index(level))

    def _set(self, texts: Iterable[str], value: float) -> None:
        for text in texts:
            self._exact[text.strip()] = self._loose[meaning(text)] = value

    def declare_missing(self, codes: Iterable[str]) -> None:
        self._set(codes, math.nan)

    def find(self, text: str) -> float:
        """The level's position; NaN for a missing value, and -1 for an unknown one."""
        return self._exact.get(text.strip(), self._loose.get(meaning(text), -1))


def read_levels(
    column: pd.Series,
    name: str,
    levels: Levels,
    value_labels: Mapping[float | str, str],
    findings: Findings,
    what: str = "level",
    faulty: float = math.nan,
) -> Floats:
    """Each row's position in `levels`; NaN where it is missing, and `faulty` where it is."""
    texts = Texts.of(column, spare=True)
    values = list(map(levels.find, texts.distinct))
    if value_labels:
        # SPSS and Stata hold codes and their labels, and the study may declare either.
        labels = {text_of(code): label for code, label in value_labels.items()}
        named = replace(texts, distinct=[labels.get(text, text) for text in texts.distinct])
        by_label = [
            value if math.isnan(value) else levels.find(text)
            for value, text in zip(values, named.distinct, strict=True)
        ]
        if by_label.count(-1) <= values.count(-1):
            texts, values = named, by_label
    texts.report(
        [value == -1 for value in values],
        name,
        findings,
        lambda text: (
            f"is no {what} of the study. {suggestion(text, levels.names)} Correct it, map it"
            + (f", or declare it with --missing {quoted(f'{name}={text}')}." * (what == "level"))
            + (", or remove the row." * (what != "level"))
        ),
    )
    return texts.spread(faulty if value == -1 else value for value in values)


def holds_numbers(column: pd.Series) -> bool:
    return pd.api.types.is_float_dtype(column) or pd.api.types.is_integer_dtype(column)


def decimal_mark(columns: Iterable[pd.Series]) -> str | None:
    """The one mark that a table's numbers show, as '2,5' does and '2,500' does not."""
    shown = set()
    for column in columns:
        if holds_numbers(column):
            continue
        for text in (folded(cell) for cell in Texts.of(column).cells if isinstance(cell, str)):
            if len(marks := [mark for mark in ".," if _NUMBER[mark].fullmatch(text)]) == 1:
                shown.update(marks)
    return shown.pop() if len(shown) == 1 else None


def read_numbers(
    column: pd.Series, name: str, mark: str | None, codes: Sequence[str], findings: Findings
) -> Floats:
    """Each row's number, NaN where it is missing or faulty. Numeric codes are left in."""
    blanks = BLANKS | set(map(folded, codes))
    if holds_numbers(column):
        values = column.to_numpy(float, na_value=np.nan, copy=True)
        if column.dtype.kind != "f":
            return values
        values[(values < SAS_ZERO) & (values > -SAS_ZERO)] = 0.0
    else:
        texts = Texts.of(column)
        plain = list(map(folded, texts.distinct))
        readings = np.array([[number(text, m) for text in plain] for m in mark or ".,"])
        for at, cell in enumerate(texts.cells):
            if isinstance(cell, float | Decimal):  # a workbook mixes true numbers with text
                readings[:, at] = float(cell)
        least, most = np.fmin.reduce(readings), np.fmax.reduce(readings)
        texts.report(
            [math.isnan(v) and text not in blanks for v, text in zip(least, plain, strict=True)],
            name,
            findings,
            lambda text: (
                f"is not a number{f' with the decimal mark {mark!r}' * bool(mark)}. Write a plain "
                f"number, set --decimal, or declare it with --missing {quoted(f'{name}={text}')}."
            ),
        )
        texts.report(
            (least < most).tolist(),
            name,
            findings,
            lambda _: "may hold a decimal or a thousands mark. Give --decimal '.' or ','.",
        )
        values = texts.spread(np.where(least < most, np.nan, least))
    infinite = np.flatnonzero(np.isinf(values))
    if "inf" not in blanks:
        findings.problem(
            infinite, name, f"an infinite value. Correct it, or give --missing '{name}=inf'."
        )
    values[infinite] = np.nan
    return values
