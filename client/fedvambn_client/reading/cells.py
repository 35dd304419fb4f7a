"""What the cells of one column mean. Each distinct text is interpreted once."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedvambn_client.reading.findings import Findings, Rows
from fedvambn_shared.spelling import quoted, suggestion

Floats = NDArray[np.float64]

BLANKS = frozenset({"", "na", "n/a", ".", "null", "nan", "#n/a", "<na>"})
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


def folded(text: str) -> str:
    """The text without differences of case, spacing or Unicode form."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(_INVISIBLE)
    return " ".join(text.casefold().split())


def number(text: str, mark: str) -> float:
    """The value of a folded text with this decimal mark, or NaN."""
    if not _NUMBER[mark].fullmatch(text):
        return math.nan
    value = float(text.translate(_PLAIN[mark]))
    return 0.0 if abs(value) < SAS_ZERO else value


def meaning(text: str) -> str | float:
    """What two spellings of one level or code have in common: '1.0', '1,0' and '1' are 1."""
    text = folded(text)
    return next((v for mark in ".," if not math.isnan(v := number(text, mark))), text)


@dataclass(frozen=True)
class Texts:
    """A column as its distinct texts, and each row's position among them."""

    distinct: list[str]
    index: Rows

    @classmethod
    def of(cls, column: pd.Series) -> "Texts":
        index, distinct = pd.factorize(column, size_hint=1024)  # a small table stays in the cache
        return cls([*map(str, distinct.tolist()), ""], index)  # pandas numbers its own blanks -1

    def spread(self, values: Iterable[float]) -> Floats:
        return np.fromiter(values, float, len(self.distinct))[self.index]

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
    labels = np.array([text.strip() for text in texts.distinct], object)
    labels[[label.lower() in BLANKS for label in labels.tolist()]] = None
    if labels[:-1].tolist() == texts.distinct[:-1]:
        return texts.index, labels[:-1]
    index, distinct = pd.factorize(labels)
    return index[texts.index], distinct


def read_levels(
    column: pd.Series,
    name: str,
    levels: Sequence[str],
    codes: Sequence[str],
    findings: Findings,
    what: str = "level",
) -> Floats:
    """Each row's position in `levels`; NaN where it is missing, -1 where it is faulty."""
    meanings = Counter(map(meaning, levels))
    loose: dict[str | float, float] = {blank: math.nan for blank in BLANKS}
    for position, level in enumerate(levels):
        loose[meaning(level)] = position if meanings[meaning(level)] == 1 else -1
    exact: dict[str, float] = {level: position for position, level in enumerate(levels)}
    for code in codes:
        exact[code.strip()] = loose[meaning(code)] = math.nan
    texts = Texts.of(column)
    values = [exact.get(text.strip(), loose.get(meaning(text), -1)) for text in texts.distinct]
    texts.report(
        [value == -1 for value in values],
        name,
        findings,
        lambda text: (
            f"is no {what} of the study. {suggestion(text, levels)} Correct it"
            + (f", or declare it with --missing {quoted(f'{name}={text}')}." * (what == "level"))
            + (", or remove the row." * (what != "level"))
        ),
    )
    return texts.spread(values)


def holds_numbers(column: pd.Series) -> bool:
    return pd.api.types.is_float_dtype(column) or pd.api.types.is_integer_dtype(column)


def decimal_mark(columns: Iterable[pd.Series]) -> str | None:
    """The one mark that a table's numbers show, as '2,5' does and '2,500' does not."""
    shown = set()
    for column in columns:
        if holds_numbers(column):
            continue
        for text in map(folded, Texts.of(column).distinct):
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
        values[(values < SAS_ZERO) & (values > -SAS_ZERO)] = 0.0
    else:
        texts = Texts.of(column)
        plain = list(map(folded, texts.distinct))
        readings = np.array([[number(text, m) for text in plain] for m in mark or ".,"])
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
