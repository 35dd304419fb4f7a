"""Numbers outside their range: a few extreme patients are clipped, all else stops the site."""

import re
from collections.abc import Callable

import numpy as np

from fedvambn_client.reading.cells import Floats
from fedvambn_client.reading.findings import Findings, Rows

_CODE = re.compile(r"-[1-9]|-?(99+[5-9]?|88+|77+|666+)(\.9+)?")
_MOST_OUTSIDE = 0.25  # of a site's values; more than this suggests other units
_PILE = 5  # equal values
_NEAR = 0.15  # of the range's width


def check_range(
    values: Floats,
    rows: Rows,
    sites_of: Callable[[], Rows],
    name: str,
    bounds: tuple[float, float],
    all_real: bool,
    findings: Findings,
) -> Rows:
    """Report on one variable's observed `values`, and return where they are outside `bounds`."""
    low, high = bounds
    span = f"the range {low:.12g} to {high:.12g}"
    _note_codes_inside(values, rows, name, high, findings)
    outside = (values < low) | (values > high)
    if not outside.any():
        return np.zeros(0, np.intp)
    if not all_real:
        otherwise = f"If the values are real, widen the range or give --clip {name}."
        for code in _codes(values, outside, low, high):
            findings.problem(
                rows[values == code],
                name,
                f"{code:.15g} is outside {span} and looks like a code for a missing value. "
                f"If it is, give --missing '{name}={code:.15g}'. {otherwise}",
            )
            outside &= values != code
        sites = sites_of()
        counts = np.bincount(sites, outside)
        off = outside & ((counts > 1) & (counts > _MOST_OUTSIDE * np.bincount(sites)))[sites]
        if off.any():
            findings.problem(
                rows[off],
                name,
                f"over a quarter of a site's values are outside {span}, such as "
                f"{values[off][0]:.15g}. Convert them to the study's unit, or give a "
                f"factor in the mapping. {otherwise}",
            )
    if outside.any():
        findings.note(rows[outside], name, f"clipped to {span}, as {values[outside][0]:.15g} was.")
    return np.flatnonzero(outside)


def _codes(values: Floats, outside: np.ndarray, low: float, high: float) -> list[float]:
    """The commonest outlying values that are more likely codes than measurements."""
    distinct, counts = np.unique(values[outside], return_counts=True)
    if len(distinct) > _PILE and outside.mean() > 0.5 and 2 * counts.max() < counts.sum():
        return []  # other units, where a 99 is just one value among many
    found = []
    for at in np.argsort(-counts, kind="stable")[:100]:
        value, count = float(distinct[at]), counts[at]
        far = max(low - value, value - high) > _NEAR * (high - low)
        piled = count >= _PILE and 2 * count > counts.sum()
        if _CODE.fullmatch(f"{value:.15g}"):
            suspect = far or piled or abs(value) > 100 or value < 0 <= low
        else:
            suspect = piled and (far or value == 0)
        if suspect:
            found.append(value)
    return found[:_PILE]


def _note_codes_inside(
    values: Floats, rows: Rows, name: str, high: float, findings: Findings
) -> None:
    """999 may be a real value, so a heap of them inside the range only earns a note."""
    for code in (99, 999, 9999):
        if code > high or (count := np.count_nonzero(values == code)) < _PILE:
            continue
        if count > 2 * (np.count_nonzero(np.abs(values - code) <= 5) - count) + _PILE:
            findings.note(
                rows[values == code],
                name,
                f"{code} is unusually common, and was read as a value. "
                f"If it means missing, give --missing '{name}={code}'.",
            )
