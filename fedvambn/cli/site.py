"""`fedvambn site`: the commands of a hospital's operator."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from fedvambn.cli import options
from fedvambn.cli.output import show, show_json, show_table, tell
from fedvambn.cli.service import local_time, until_stopped
from fedvambn_shared.errors import FedvambnError

if TYPE_CHECKING:
    from fedvambn_client.reading import ReadOptions

app = typer.Typer(no_args_is_help=True, help="Take part in fits as a hospital.")

Folder = Annotated[Path, Option("--dir", envvar="FEDVAMBN_SITE", help="The site's folder.")]
_HERE = Path("site")


@app.command()
def init(
    name: Annotated[str, Option(help="The site's name. It is public.")],
    cohort: Annotated[str, Option(help="The patients whose budget the ledger keeps.")],
    cap: Annotated[float, Option(help="The epsilon that they may spend over all studies.")],
    data: Annotated[Path, Option(help="Their data file, or a folder of tables.")],
    coordinator: Annotated[Path, Option(metavar="CARD", help="The coordinator's card.")],
    delta: Annotated[float, Option(help="The delta of the cap.")] = 1e-5,
    folder: Folder = _HERE,
) -> None:
    """Make the site's keys, settings and ledger, and its identity card."""
    from fedvambn import site
    from fedvambn_shared.deployment.cards import CoordinatorCard

    card = site.init(
        folder, name=name, cohort=cohort, cap=cap, data=data, coordinator=coordinator, delta=delta
    )
    theirs = CoordinatorCard.read(coordinator)
    show(f"Made the site {card.name!r} in {folder}. Its card, {folder / 'site.card'}, is public:\n")
    show(card.model_dump_json(indent=1))
    show(f"\nFingerprint: {card.fingerprint}")
    show(f"Coordinator: {theirs.name} at {theirs.address}, fingerprint {theirs.fingerprint}")
    show("\nSend the card to the coordinator and, directly, to the other sites.")
    show("Next: `fedvambn site confirm` with their cards, and `fedvambn site run`.")
    if not data.exists():
        tell(f"There is no file {data} yet. `fedvambn site approve` will need it.")


@app.command()
def confirm(
    cards: Annotated[list[Path], Argument(help="Cards that came from those sites themselves.")],
    folder: Folder = _HERE,
) -> None:
    """Vouch that other sites are real, so that this one can share the noise with them."""
    from fedvambn import site

    for card in site.confirm(folder, *cards):
        show(f"Confirmed {card.name}, fingerprint {card.fingerprint}")
    tell("Check each fingerprint with that site itself. The coordinator's word is not enough.")
    for plan in site.status(folder)["plans"]:
        if plan["state"] == "open" and plan["full_noise"]:
            tell(f"Plan {plan['id'][:8]} was approved before, so it still gets the full noise.")


@app.command()
@options.reads_data
def approve(
    plan: Annotated[Path, Argument(help="The plan file from the coordinator.")],
    data: Annotated[Path | None, Option(help="Another table than that in site.toml.")] = None,
    yes: Annotated[bool, Option("--yes", help="Approve without asking.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only check, and show the page.")] = False,
    folder: Folder = _HERE,
    *,
    how: "ReadOptions",
) -> None:
    """Check the data, show what a plan would do, and on your word freeze the data for it."""
    from fedvambn import site
    from fedvambn.cli.approval import show_review

    review = site.review(folder, plan, data, **how)
    show_review(review)
    for note in review.reading.notes:  # they may quote values, so they are not part of the page
        tell(note)
    for other in site.status(folder)["plans"]:
        if other["state"] == "open" and other["study"] == review.terms.study.name:
            tell(
                f"Plan {other['id'][:8]} of this study is still open. If this one replaces it, "
                f"free its budget with `fedvambn site withdraw {other['id'][:8]}`."
            )
    if dry_run:
        return
    if not yes:
        _ask("Approve this plan?", "Nothing was approved")
    site.approve(review)
    show(f"\nApproved plan {review.terms.id[:8]}. `fedvambn site run` answers for it.")


@app.command()
def run(folder: Folder = _HERE) -> None:
    """Dial out to the coordinator and answer for approved plans, until stopped."""
    with until_stopped():
        from fedvambn import site

        site.run(folder)


@app.command()
def status(folder: Folder = _HERE, as_json: options.AsJson = False) -> None:
    """Show the connection, the plans and the budget that is left."""
    from fedvambn import site

    facts = site.status(folder)
    if as_json:
        show_json(facts)
        return
    show(f"Site {facts['name']}, fingerprint {facts['fingerprint']}")
    if facts["since"]:
        state = "Connected" if facts["connected"] else "Not connected"
        show(f"{state} to {facts['coordinator']} since {local_time(facts['since'])}.")
        if not facts["connected"]:
            show("The coordinator listens only while it runs a plan.")
    else:
        show("Starting." if facts["running"] else "Not running. `fedvambn site run` starts it.")
    if facts["problem"]:
        show(facts["problem"])
    show(f"Confirmed sites: {', '.join(facts['confirmed']) or 'none'}")
    show(
        f"Cohort {facts['cohort']!r}: epsilon {facts['committed']:.3g} of {facts['cap']:g} is "
        f"spent or set aside. A plan of up to {facts['left']:.3g} would still fit."
    )
    if facts["plans"]:
        rows = (
            (
                p["id"][:8],
                p["study"],
                p["state"],
                str(p["rounds"]),
                *_figures(p["spent"], p["epsilon"]),
            )
            for p in facts["plans"]
        )
        show_table(("Plan", "Study", "State", "Rounds", "Spent", "Epsilon"), rows, left=(0, 1, 2))


@app.command()
def ledger(
    out: Annotated[Path | None, Option(help="Write it as CSV instead.")] = None,
    folder: Folder = _HERE,
    as_json: options.AsJson = False,
) -> None:
    """List every release, with its cost."""
    from fedvambn import site

    table = site.ledger(folder, out)
    if as_json:
        show_json(table.to_dict("records"))
    elif out is not None:
        show(f"Wrote {len(table):,} releases to {out}.")
    elif table.empty:
        show("Nothing has been released.")
    else:
        rows = (
            (
                *(local_time(row["time"])[:-3], row["plan"][:8], str(row["round"]), row["stage"]),
                *(f"{row['size']:,}", *_figures(row["cohort_epsilon"])),
            )
            for row in table.to_dict("records")
        )
        header = ("Time", "Plan", "Round", "Stage", "Numbers", "Epsilon so far")
        show_table(header, rows, left=(0, 1, 3))


@app.command()
def withdraw(
    plan: Annotated[str | None, Argument(help="Its id, if more than one is open.")] = None,
    yes: Annotated[bool, Option("--yes", help="Withdraw without asking.")] = False,
    folder: Folder = _HERE,
) -> None:
    """End a plan for good, at every site, and erase its snapshot."""
    from fedvambn import site
    from fedvambn_client.operation.decisions import open_plan
    from fedvambn_client.operation.folder import SiteFolder

    terms = open_plan(SiteFolder.open(folder), plan)
    if not yes:
        question = f"Plan {terms.id[:8]} ends for all sites, and cannot resume. Withdraw?"
        _ask(question, "Nothing was withdrawn")
    ended = site.withdraw(folder, terms.id)
    show(f"Withdrew from plan {ended[:8]}. What it did not spend is free again.")


@app.command()
def recover(
    restored: Annotated[
        bool | None,
        Option(
            "--restored/--moved",
            help="From a backup, which ends its open plans; or only moved, and no copy has run.",
            show_default=False,
        ),
    ] = None,
    folder: Folder = _HERE,
) -> None:
    """Say what became of a folder that was restored, copied or moved."""
    from fedvambn import site

    if restored is None:
        raise FedvambnError(
            "Say what happened: --restored if the folder came from a backup, which ends its open "
            "plans, or --moved if it was only moved and no copy of it has run."
        )
    site.recover(folder, restored=restored)
    if restored:
        show("Plans that were open have ended, and count in full.")
        tell("If plans were approved after the backup, lower the cap in site.toml by their cost.")
    else:
        show("The site can run again.")


def _ask(question: str, otherwise: str) -> None:
    if not sys.stdin.isatty():
        raise FedvambnError(f"{otherwise}, as there is no terminal to ask. Add --yes.")
    if not typer.confirm(question, err=True):
        raise FedvambnError(f"{otherwise}.")


def _figures(*epsilons: float) -> list[str]:
    return [f"{epsilon:.3g}" for epsilon in epsilons]
