"""The catalogue's pages: no scripts, nothing fetched from elsewhere, and all text escaped."""

import shlex
from collections.abc import Sequence

from fedvambn_server.catalogue.entry import Entry
from fedvambn_server.report.layout import Section, card, page, pair
from fedvambn_shared.deployment.seal import MODEL_FILE, SUFFIX
from fedvambn_shared.drawing.markup import joined, table, tag
from fedvambn_shared.model import Model


def index_page(publisher: str, signer: str, entries: Sequence[Entry]) -> str:
    rows = [
        (
            tag("a", entry.title, href=f"{entry.seal.name}/index.html"),
            f"{entry.patients:,}",
            len(entry.privacy.sites),
            f"{entry.privacy.epsilon:g}",
            entry.published,
        )
        for entry in entries
    ]
    header = ("Model", "Patients (noisy)", "Sites", "Epsilon", "Published")
    listed = table(header, rows, range(1, 5)) if rows else "Nothing is published yet."
    content = [
        tag("div.card", listed),
        tag("p", "They are signed with the key ", tag("code", signer), "."),
    ]
    lead = "Each was fitted under differential privacy, and draws virtual patients."
    title = f"Models of {publisher}"
    return page(title, tag("h1", title), [Section("Models", "Published models", lead, content)])


def model_page(entry: Entry, model: Model) -> str:
    """The model's report, with how to load, cite and verify it."""
    from fedvambn_server.report.overview import Overview  # slow to import
    from fedvambn_server.report.sections import report

    seal = entry.seal
    use = pair(
        card(
            "On the command line",
            tag("pre", f"fedvambn sample {shlex.quote(entry.link)} -n 1000 --out virtual.csv"),
        ),
        card(
            "In Python",
            tag("pre", f"import fedvambn\npatients = fedvambn.load({entry.link!r}).sample(1000)"),
        ),
    )
    files = tag(
        "ul",
        tag("li", tag("a", MODEL_FILE, href=MODEL_FILE), f", {seal.size:,} bytes"),
        tag("li", "SHA-256: ", tag("code", seal.sha256)),
        tag(
            "li",
            tag("a", "Signature", href=MODEL_FILE + SUFFIX),
            " by the key ",
            tag("code", seal.signer),
        ),
        tag("li", tag("a", "The entry as JSON", href="entry.json"), ", with every release"),
    )
    cite = pair(card("Cite", tag("pre", entry.citation)), card("Files", files))
    return report(
        Overview(model),
        entry.title,
        joined(
            f"Published by {entry.publisher} on {entry.published}. ",
            tag("a", "All models", href="../index.html"),
        ),
        [Section("Use", "Draw virtual patients", "Using the model spends no privacy.", [use])],
        [Section("Cite", "Cite and verify", "The link loads this very file or nothing.", [cite])],
    )
