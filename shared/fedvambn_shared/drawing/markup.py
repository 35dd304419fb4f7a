"""Markup in which all text is escaped, unless it was itself built here."""

from collections.abc import Collection, Iterable, Sequence
from html import escape


class Html(str):
    """Text that is markup already. Any other is escaped wherever it is put."""


def _escaped(value: object) -> str:
    text = f"{round(value, 2):g}" if isinstance(value, float) else str(value)
    if not text.isprintable():  # XML has no way to write most control characters
        text = "".join(c if c.isprintable() or c == "\n" else " " for c in text)
    return escape(text)


def joined(*content: object) -> Html:
    return Html("".join(part if isinstance(part, Html) else _escaped(part) for part in content))


def tag(name: str, /, *content: object, **attributes: object) -> Html:
    """`name` may end in classes, as in "p.note". In attributes, "_" stands for "-"."""
    name, *classes = name.split(".")
    attributes["class"] = " ".join(classes) or None
    written = "".join(
        f' {key.replace("_", "-")}="{_escaped(value)}"'
        for key, value in attributes.items()
        if value is not None
    )
    return Html(f"<{name}{written}>{joined(*content)}</{name}>")


def table(
    header: Sequence[str], rows: Iterable[Sequence[object]], numbers: Collection[int] = ()
) -> Html:
    """The columns in `numbers` are aligned to the right."""

    def row(kind: str, cells: Sequence[object]) -> Html:
        return tag("tr", *(tag(kind + ".n" * (at in numbers), c) for at, c in enumerate(cells)))

    body = tag("tbody", *(row("td", cells) for cells in rows))
    return tag("div.scroll", tag("table", tag("thead", row("th", header)), body))
