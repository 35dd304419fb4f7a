"""The catalogue's pages: no scripts, nothing fetched from elsewhere, and all text escaped."""

import shlex
from collections.abc import Iterable, Sequence
from html import escape

from fedvambn_server.catalogue.entry import Entry
from fedvambn_shared.deployment.seal import MODEL_FILE, SUFFIX
from fedvambn_shared.deployment.wording import variable_rows

_STYLE = """
:root { color-scheme: light dark; font: 16px/1.5 system-ui, sans-serif }
body { max-width: 56rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; width: 100% }
th, td { text-align: left; vertical-align: top; padding: .3rem .8rem .3rem 0 }
tr { border-bottom: 1px solid #8884 }
pre { background: #8882; padding: .8rem; white-space: pre-wrap }
pre, code { overflow-wrap: anywhere }
"""


class Html(str):
    """Text that is markup already. Any other is escaped wherever it is put."""


def _tag(name: str, *content: object, href: str | None = None) -> Html:
    inner = "".join(part if isinstance(part, Html) else escape(str(part)) for part in content)
    link = "" if href is None else f' href="{escape(href)}"'
    return Html(f"<{name}{link}>{inner}</{name}>")


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Html:
    head = _tag("tr", *(_tag("th", name) for name in header))
    return _tag("table", head, *(_tag("tr", *(_tag("td", c) for c in row)) for row in rows))


def _page(title: str, *body: Html) -> str:
    return "\n".join(
        [
            '<!doctype html><html lang="en"><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            *(_tag("title", title), _tag("style", Html(_STYLE)), _tag("h1", title), *body),
            "</html>\n",
        ]
    )


def index_page(publisher: str, signer: str, entries: Sequence[Entry]) -> str:
    rows = [
        (
            _tag("a", entry.title, href=f"{entry.seal.name}/index.html"),
            f"{entry.patients:,}",
            len(entry.privacy.sites),
            f"{entry.privacy.epsilon:g}",
            entry.published,
        )
        for entry in entries
    ]
    header = ("Model", "Patients (noisy)", "Sites", "Epsilon", "Published")
    return _page(
        f"Models of {publisher}",
        _tag("p", "Each was fitted under differential privacy, and draws virtual patients."),
        _table(header, rows) if rows else _tag("p", "Nothing is published yet."),
        _tag("p", "They are signed with the key ", _tag("code", signer), "."),
    )


def model_page(entry: Entry) -> str:
    privacy, seal = entry.privacy, entry.seal
    stages = []
    for stage in dict.fromkeys(release.stage for release in privacy.releases):
        releases = [release for release in privacy.releases if release.stage == stage]
        share = sum(release.rho or 0 for release in releases) / (privacy.rho or 1)
        numbers = sum(release.size for release in releases)
        stages.append((stage, len(releases), f"{numbers:,}", f"{share:.1%}"))
    return _page(
        entry.title,
        _tag(
            "p",
            f"Published by {entry.publisher} on {entry.published}. Fitted to about "
            f"{entry.patients:,} patients (a noisy count) at {', '.join(privacy.sites)}. ",
            _tag("a", "All models", href="../index.html"),
        ),
        _tag("h2", "Draw virtual patients"),
        _tag("pre", f"fedvambn sample {shlex.quote(entry.link)} -n 1000 --out virtual.csv"),
        _tag("pre", f"import fedvambn\npatients = fedvambn.load({entry.link!r}).sample(1000)"),
        _tag("h2", "Privacy"),
        _tag(
            "p",
            f"Epsilon {privacy.epsilon:g}, delta {privacy.delta:g}, for each patient with all of "
            "their visits. That covers everything that left the sites, and holds against the "
            f"coordinator together with any {privacy.colluders} of the other sites. Using the "
            "model spends nothing more. The noise makes it less exact than the data.",
        ),
        _table(("Stage", "Rounds", "Numbers released", "Share of the budget"), stages),
        _tag("h2", f"The study: {entry.study.name}"),
        _table(("Variable", "Module", "Values", "Visits"), variable_rows(entry.study)),
        _tag("h2", "Cite"),
        _tag("pre", entry.citation),
        _tag("h2", "Files"),
        _tag(
            "ul",
            _tag("li", _tag("a", MODEL_FILE, href=MODEL_FILE), f", {seal.size:,} bytes"),
            _tag("li", "SHA-256: ", _tag("code", seal.sha256)),
            _tag(
                "li",
                _tag("a", "Signature", href=MODEL_FILE + SUFFIX),
                " by the key ",
                _tag("code", seal.signer),
            ),
            _tag("li", _tag("a", "This page as JSON", href="entry.json"), ", with every release"),
        ),
    )
