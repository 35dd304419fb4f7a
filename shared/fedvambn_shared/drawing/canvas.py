"""What all plots share: the palette, text, axes and the finished picture."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from fedvambn_shared.drawing.markup import Html, tag
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.files import atomic_path
from fedvambn_shared.likelihoods import Reals

# Distinct for colour-blind readers, and legible on white and on black.
PALETTE = ("#2f6fde", "#e8762c", "#14a085", "#b45fc4", "#c9a100", "#4fb0d8", "#d9486e", "#7d8798")
FONT = "Inter, system-ui, sans-serif"
LETTER = 6.3  # the usual width of a character, in pixels

Span = tuple[float, float]


@dataclass(frozen=True, repr=False, eq=False)
class Plot:
    """A picture that shows itself in a notebook. `data` holds the numbers that it draws."""

    title: str
    width: float
    height: float
    parts: Sequence[Html]
    data: pd.DataFrame

    @property
    def svg(self) -> Html:
        return tag(
            "svg",
            *self.parts,
            xmlns="http://www.w3.org/2000/svg",
            viewBox=f"0 0 {self.width:g} {self.height:g}",
            width=self.width,
            height=self.height,
            role="img",
            aria_label=self.title,
            font_family=FONT,
            font_size=11,
            fill="currentColor",
        )

    def headed(self, warning: str | None) -> "Plot":
        """With its title drawn above it, and a warning below, to stand outside a page."""
        width = max(self.width, 7.6 * len(self.title), LETTER * len(warning or ""))
        parts = [
            text(0, 14, self.title, font_size=13, font_weight=600),
            tag("g", *self.parts, transform="translate(0 26)"),
            text(0, self.height + 42, warning or "", fill="#d1293d", font_weight=600),
        ]
        return Plot(self.title, width, self.height + (48 if warning else 28), parts, self.data)

    def save(self, path: Path | str) -> None:
        if Path(path).suffix.lower() != ".svg":
            raise FedvambnError(f"A plot is SVG, so {path} must end in .svg. Rename it.")
        with atomic_path(Path(path)) as part:
            part.write_text(self.svg, encoding="utf-8")

    def _repr_html_(self) -> str:
        return str(self.svg)

    def __repr__(self) -> str:
        return f"<Plot of {self.title}>"


def text(x: float, y: float, words: str, room: float = math.inf, **style: object) -> Html:
    """Words that need more than `room` pixels are cut, and shown whole under the pointer."""
    if len(words) * LETTER <= room:
        return tag("text", words, x=x, y=y, **style)
    return tag(
        "text",
        words[: max(int(room / LETTER) - 1, 1)] + "…",
        tag("title", words),
        x=x,
        y=y,
        **style,
    )


def number(value: float, digits: int = 3, like: float = 0) -> str:
    """For reading: a few significant digits, or the decimals that `like` would get."""
    if not math.isfinite(value):
        return "\u2013"
    size = math.floor(math.log10(abs(like or value))) if like or value else 0
    written = f"{value:,.{max(digits - 1 - size, 0)}f}" if -6 < size < 9 else f"{value:.2g}"
    return written.replace("-", "\u2212")


def ticks(span: Span, most: int = 5, percent: bool = False, least: float = 0) -> dict[float, str]:
    """Round numbers within the span, at least `least` apart."""
    rough = max((span[1] - span[0]) / most, least)
    unit = 10.0 ** math.floor(math.log10(rough))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
    found = np.arange(math.ceil(span[0] / step - 1e-9), span[1] / step + 1e-9) * step + 0.0
    scale, sign = (100, "%") if percent else (1, "")
    places = max(-math.floor(math.log10(step * scale) + 1e-9), 0)
    return {v: f"{v * scale:,.{places}f}{sign}".replace("-", "\u2212") for v in found.tolist()}


def extent(*arrays: ArrayLike, zero: bool = False) -> Span:
    values = np.concatenate([np.zeros(int(zero)), *(np.ravel(array) for array in arrays)])
    values = values[np.isfinite(values)]
    low, high = (float(values.min()), float(values.max())) if len(values) else (0.0, 1.0)
    margin = (high - low) * 0.06 or abs(high) * 0.1 or 1.0
    return (0.0 if zero and low == 0 else low - margin), high + margin


def key(entries: Sequence[tuple[str, str, bool]], width: float) -> tuple[list[Html], float]:
    """A legend of (name, colour, dashed) at the top of a plot, and its height."""
    parts, x, y = [], 0.0, 10
    for name, colour, dashed in entries:
        room = min(len(name) * LETTER, 150)
        if x and x + 20 + room > width:
            x, y = 0.0, y + 15
        dashes = "4 3" if dashed else None
        line = f"M{x:.0f} {y - 4}h14"
        parts.append(tag("path", d=line, stroke=colour, stroke_width=2.5, stroke_dasharray=dashes))
        parts.append(text(x + 18, y, name, room, opacity=0.8))
        x += room + 28
    return parts, y + 8 if entries else 0


class Axes:
    """A framed area that turns values into pixels."""

    def __init__(
        self,
        size: Span,
        top: float,
        x_span: Span,
        y_span: Span,
        x_ticks: Mapping[float, str],
        y_ticks: Mapping[float, str],
    ) -> None:
        self.x_span, self.y_span = x_span, y_span
        self.left = min(max(map(len, y_ticks.values()), default=0) * LETTER, 90) + 13
        self.right, self.top, self.bottom = size[0] - 14, top + 6, size[1] - 20
        room = min(max(map(len, x_ticks.values()), default=1) * LETTER, 72) + 6
        every = math.ceil(len(x_ticks) * room / (self.right - self.left + room / 2)) or 1
        grid = "".join(f"M{self.left:.0f} {self.y(v):.1f}H{self.right:.0f}" for v in y_ticks)
        beside = (
            text(self.left - 6, float(self.y(v)) + 4, t, self.left - 12.5)
            for v, t in y_ticks.items()
        )
        below = (
            text(
                min(float(self.x(v)), size[0] - min(len(t) * LETTER, room) / 2),
                size[1] - 5,
                t,
                room,
            )
            for v, t in list(x_ticks.items())[::every]
        )
        self.parts = [
            tag("path", d=grid, stroke="currentColor", opacity=0.1),
            tag("g", *beside, text_anchor="end", opacity=0.65),
            tag("g", *below, text_anchor="middle", opacity=0.65),
        ]

    def x(self, values: ArrayLike) -> Reals:
        return np.asarray(np.interp(np.asarray(values), self.x_span, (self.left, self.right)))

    def y(self, values: ArrayLike) -> Reals:
        return np.asarray(np.interp(np.asarray(values), self.y_span, (self.bottom, self.top)))

    def points(self, xs: ArrayLike, ys: ArrayLike) -> list[str]:
        """Those that are known."""
        pairs = zip(self.x(xs).tolist(), self.y(ys).tolist(), strict=True)
        return [f"{x:.1f} {y:.1f}" for x, y in pairs if not math.isnan(y)]
