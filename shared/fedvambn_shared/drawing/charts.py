"""The kinds of chart. They know nothing of studies."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fedvambn_shared.drawing.canvas import (
    LETTER,
    PALETTE,
    Axes,
    Plot,
    Span,
    extent,
    key,
    number,
    text,
    ticks,
)
from fedvambn_shared.drawing.markup import tag
from fedvambn_shared.likelihoods import Reals

SMALL: Span = (330, 170)
LARGE: Span = (500, 250)

_BINS = 24
_BARS = 10
_SHADES = 10


@dataclass(frozen=True, eq=False)
class Line:
    name: str
    colour: str
    x: Reals
    y: Reals
    dashed: bool = False


def _legend(entries: Sequence[tuple[str, str, bool]]) -> Sequence[tuple[str, str, bool]]:
    return entries if len(entries) > 1 else ()


def lines(
    title: str,
    series: Sequence[Line],
    x_ticks: Mapping[float, str] | None = None,
    y_ticks: Mapping[float, str] | None = None,
    percent: bool = False,
    size: Span = SMALL,
    band: Reals | None = None,
) -> Plot:
    """With `x_ticks`, the lines join measured points. `band` has a low and high edge at each."""
    x_span = extent(list(x_ticks)) if x_ticks else extent(*(s.x for s in series), zero=True)
    heights = [*(s.y for s in series), *(() if band is None else band)]
    y_span = extent(*heights, list(y_ticks or ()), zero=percent)
    y_span = (y_span[0], min(y_span[1], 1.0)) if percent else y_span
    parts, top = key(_legend([(s.name, s.colour, s.dashed) for s in series]), size[0])
    size = size[0], size[1] + max(top - 18, 0)
    y_ticks = y_ticks or ticks(y_span, 5, percent)
    axes = Axes(size, top, x_span, y_span, x_ticks or ticks(x_span, 6), y_ticks)
    parts += axes.parts
    if band is not None and (edge := axes.points(series[0].x, band[0])):
        edge += axes.points(series[0].x, band[1])[::-1]
        parts.append(tag("path", d="M" + " ".join(edge), fill=PALETTE[-1], opacity=0.13))
    for s in series:
        if points := axes.points(s.x, s.y):
            dashes = "5 4" if s.dashed else None
            path = tag("path", d="M" + " ".join(points), stroke_width=2, stroke_dasharray=dashes)
            dots = "".join(f"M{point}h0" for point in points if x_ticks and not s.dashed)
            marks = tag("path", d=dots, stroke_width=5.5, stroke_linecap="round")
            parts.append(tag("g", path, marks, stroke=s.colour, fill="none"))
    rows = [
        (s.name, (x_ticks or {}).get(x, x), y)
        for s in series
        for x, y in zip(s.x, s.y, strict=True)
    ]
    return Plot(title, *size, parts, pd.DataFrame(rows, columns=["series", "x", "y"]))


def histogram(title: str, groups: Mapping[str, Reals], step: float = 0, size: Span = SMALL) -> Plot:
    """Values are multiples of `step`, if given. The outer half percent on each side is cut."""
    known = {name: values[np.isfinite(values)] for name, values in groups.items()}
    ends = [np.quantile(v, [0.005, 0.995], method="nearest") for v in known.values() if len(v)]
    low, high = (np.min(ends), np.max(ends)) if ends else (0.0, 1.0)
    width = (high - low) / _BINS or step or 1.0
    if step:  # bins that held unequal numbers of possible values would show a false comb
        width = np.ceil(width / step - 1e-9) * step
    edges = low - step / 2 + width * np.arange(np.floor((high - low + step / 2) / width) + 2)
    shares = {name: np.histogram(v, edges)[0] / max(len(v), 1) for name, v in known.items()}
    parts, top = key(
        _legend([(n, c, False) for n, c in zip(known, PALETTE, strict=False)]), size[0]
    )
    x_span, y_span = (edges[0], edges[-1]), extent(*shares.values(), zero=True)
    axes = Axes(size, top, x_span, y_span, ticks(x_span, 6, least=step), ticks(y_span, 5, True))
    parts += axes.parts
    xs = axes.x(edges)
    for own, colour in zip(shares.values(), PALETTE, strict=False):
        tops = zip(xs[:-1], xs[1:], axes.y(own), strict=True)
        if len(shares) == 1:
            d = "".join(
                f"M{a + 0.5:.1f} {axes.bottom:g}V{y:.1f}H{b - 0.5:.1f}V{axes.bottom:g}"
                for a, b, y in tops
            )
            parts.append(tag("path", d=d, fill=colour, opacity=0.85))
        else:
            d = f"M{xs[0]:.1f} {axes.bottom:g}" + "".join(f"V{y:.1f}H{b:.1f}" for _, b, y in tops)
            style = {"fill": colour, "fill_opacity": 0.1, "stroke": colour, "stroke_width": 1.6}
            parts.append(tag("path", d=f"{d}V{axes.bottom:g}", **style))
    return Plot(
        title, *size, parts, pd.DataFrame(shares, pd.IntervalIndex.from_breaks(edges, "left"))
    )


def bars(
    title: str, names: Sequence[str], shares: Mapping[str, Reals], width: float = SMALL[0]
) -> Plot:
    """One row for each name, and in it one bar for each series."""
    data = shown = pd.DataFrame(dict(shares), list(names))
    if len(names) > _BARS + 1:
        common = data.index.isin(data.sum(axis=1).nlargest(_BARS).index)
        rest = data[~common].sum().to_frame(f"{len(names) - _BARS} others").T
        shown = pd.concat([data[common], rest])
    parts, top = key(_legend([(n, c, False) for n, c in zip(shares, PALETTE, strict=False)]), width)
    left = min(max(map(len, shown.index)) * LETTER, width / 3) + 15
    thick = 18 if len(shares) == 1 else 12
    scale, pitch = (width - left - 44) / (shown.max().max() or 1), thick * len(shares) + 8
    for row, (name, own) in enumerate(zip(shown.index, shown.to_numpy(), strict=True)):
        y = top + 4 + row * pitch
        parts.append(
            text(left - 8, y + pitch / 2, name, left - 14.5, text_anchor="end", opacity=0.8)
        )
        for at, (share, colour) in enumerate(zip(own.tolist(), PALETTE, strict=False)):
            length, level = share * scale, y + at * thick
            parts += [
                tag(
                    "rect",
                    x=left,
                    y=level,
                    width=length,
                    height=thick - 2,
                    rx=2,
                    fill=colour,
                    opacity=0.85,
                ),
                text(
                    left + length + 5,
                    level + thick / 2 + 3,
                    percent(share),
                    opacity=0.65,
                    font_size=10,
                ),
            ]
    return Plot(title, width, top + 4 + len(shown) * pitch, parts, data)


def percent(share: float) -> str:
    return f"{share:.1%}" if 0 < share < 0.01 else f"{share:.0%}"


@dataclass(frozen=True)
class Interval:
    series: str
    estimate: float
    low: float
    high: float
    inner: float = 1.0  # the share of its length that is drawn thick


@dataclass(frozen=True)
class Comparison:
    outcome: str
    contrast: str
    ratio: bool
    intervals: Sequence[Interval]


def forest(title: str, comparisons: Sequence[Comparison], width: float = 980) -> Plot:
    """Outcomes have different units, so each has its own scale about the line of no effect."""
    series = list(dict.fromkeys(i.series for c in comparisons for i in c.intervals))
    colours = dict(zip(series, PALETTE, strict=False))
    parts, y = key(_legend([(name, colour, False) for name, colour in colours.items()]), width)
    middle, reach, rows = width * 0.55, width * 0.19, []
    parts.append(text(middle, y + 10, "no effect", text_anchor="middle", opacity=0.65))
    parts.append(text(width, y + 10, "estimate (95% interval)", text_anchor="end", opacity=0.65))
    top = y = y + 18
    for c in comparisons:
        ends = np.array([(i.estimate, i.low, i.high) for i in c.intervals]).reshape(-1, 3)
        like = np.abs(ends[np.isfinite(ends)]).max(initial=0).clip(max=1 if c.ratio else None)
        ends = np.log(ends) if c.ratio else ends
        ends *= reach / (np.abs(ends[np.isfinite(ends)]).max(initial=0) or 1)
        height = max(22 * len(c.intervals) + 14, 52)
        parts += [
            tag("path", d=f"M0 {y}H{width}", stroke="currentColor", opacity=0.1),
            text(0, y + height / 2 - 3, c.outcome, width * 0.29, font_size=13, font_weight=600),
            text(0, y + height / 2 + 13, c.contrast, width * 0.35, opacity=0.65),
        ]
        for at, (i, (centre, low, high)) in enumerate(zip(c.intervals, middle + ends, strict=True)):
            level = y + height / 2 + 22 * (at - (len(c.intervals) - 1) / 2)
            words = "{} ({} to {})".format(
                *(number(v, 3, like) for v in (i.estimate, i.low, i.high))
            )
            parts.append(text(width, level + 4, words, text_anchor="end", font_size=13))
            rows.append((c.outcome, c.contrast, i.series, i.estimate, i.low, i.high))
            if np.isfinite([centre, low, high]).all():
                half = (high - low) / 2 * i.inner
                marks = (
                    tag("path", d=f"M{low:.1f} {level}H{high:.1f}", stroke_width=1.5),
                    tag("path", d=f"M{centre - half:.1f} {level}h{2 * half:.1f}", stroke_width=5),
                    tag("circle", cx=centre, cy=level, r=5, fill="#fff", stroke_width=2.5),
                )
                parts.append(tag("g", *marks, stroke=colours[i.series]))
        y += height
    line = f"M{middle:.1f} {top}V{y}"
    parts.insert(0, tag("path", d=line, stroke="currentColor", opacity=0.4, stroke_dasharray="3 3"))
    names = ["outcome", "contrast", "series", "estimate", "low", "high"]
    return Plot(title, width, y + 2, parts, pd.DataFrame(rows, columns=names))


def heatmap(title: str, matrix: pd.DataFrame, groups: Sequence[str], side: float = 380) -> Plot:
    """Values from -1 to 1. Rows and columns are alike, and each run of `groups` is labelled."""
    left, cell = 104, side / max(len(matrix), 1)
    shades = np.nan_to_num(np.rint(matrix.to_numpy().clip(-1, 1) * _SHADES * 2)).astype(int)
    paths = []
    for shade in np.unique(shades[shades != 0]).tolist():
        d = "".join(f"M{x} {y}h1" for y, x in np.argwhere(shades == shade).tolist())
        paths.append(tag("path", d=d, stroke=PALETTE[shade < 0], opacity=abs(shade) / _SHADES / 2))
    place = f"translate({left} {cell / 2:.3f}) scale({cell:.4f})"
    parts = [tag("g", *paths, transform=place, shape_rendering="crispEdges")]
    starts = [at for at, name in enumerate(groups) if not at or name != groups[at - 1]]
    rules, free = f"M{left} 0h{side}v{side}H{left}z", -10.0
    for start, end in zip(starts, [*starts[1:], len(groups)], strict=False):
        rules += f"M{left} {start * cell:.1f}h{side}M{left + start * cell:.1f} 0v{side}"
        if (y := (start + end) * cell / 2 + 4) >= free:
            parts.append(
                text(left - 6, max(y, 9), groups[start], left - 6, text_anchor="end", opacity=0.7)
            )
            free = y + 11
    parts.append(tag("path", d=rules, stroke="currentColor", fill="none", opacity=0.14))
    for step in range(-_SHADES, _SHADES + 1):
        box = {"x": left + side / 2 + step * 8 - 4, "y": side + 10, "width": 8, "height": 9}
        parts.append(tag("rect", **box, fill=PALETTE[step < 0], opacity=abs(step) / _SHADES))
    parts.append(text(left + side / 2 - 90, side + 19, "\u22121", text_anchor="end", opacity=0.65))
    parts.append(text(left + side / 2 + 90, side + 19, "+1", opacity=0.65))
    return Plot(title, left + side + 1, side + 24, parts, matrix)
