"""The frame of a page, and the blocks that fill it."""

from collections.abc import Sequence
from dataclasses import dataclass

from fedvambn_server.report.style import STYLE
from fedvambn_shared.drawing.canvas import Plot
from fedvambn_shared.drawing.markup import Html, joined, tag

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


@dataclass(frozen=True)
class Section:
    name: str  # in the menu
    heading: str
    lead: str
    content: Sequence[Html]


def page(title: str, header: Html, sections: Sequence[Section], warning: str | None = None) -> str:
    anchors = [section.name.lower().replace(" ", "-") for section in sections]
    links = (tag("a", s.name, href=f"#{a}") for s, a in zip(sections, anchors, strict=True))
    body = (
        tag("section", tag("h2", s.heading), tag("p", s.lead), *s.content, id=anchor)
        for s, anchor in zip(sections, anchors, strict=True)
    )
    top = [tag("div.warning", warning)] * bool(warning)
    top += [tag("nav", tag("div", *links))] * (len(sections) > 1)
    return "\n".join(
        [
            '<!doctype html><html lang="en"><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
            tag("title", f"{warning.partition(':')[0]}: {title}" if warning else title),
            tag("style", Html(STYLE)),
            tag("header", tag("div", header)),
            tag("div.top", *top),
            tag("main", *body),
            "</html>\n",
        ]
    )


def tiles(*figures: tuple[str, str]) -> Html:
    return tag("div.tiles", *(tag("div.tile", tag("b", n), tag("small", w)) for n, w in figures))


def card(heading: str, *content: object) -> Html:
    return tag("div.card", tag("h3", heading), *content)


def pair(*cards: Html) -> Html:
    return tag("div.pair", *cards)


def shown(plot: Plot) -> Html:
    return card(plot.title, plot.svg)


def wide(plot: Plot) -> Html:
    """On a narrow screen it scrolls, where shrinking would make it illegible."""
    return tag("div.scroll", plot.svg)


def chip(grade: str, words: str = "") -> Html:
    return tag(f"span.chip.{grade}", words or grade)


def folded(summary: str, *content: Html) -> Html:
    return tag("details", tag("summary", summary), joined(*content))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
