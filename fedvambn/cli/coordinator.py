"""`fedvambn coordinator`: the commands of whoever runs a study across hospitals."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from fedvambn.cli import options
from fedvambn.cli.output import progress_bar, show, show_json, show_table, tell
from fedvambn.cli.service import local_time, log_to_terminal, until_stopped

app = typer.Typer(no_args_is_help=True, help="Run fits across hospitals, and publish the models.")

Folder = Annotated[
    Path, Option("--dir", envvar="FEDVAMBN_COORDINATOR", help="The coordinator's folder.")
]
_HERE = Path("coordinator")
_GIVEN = "Instead of an authority of its own"


@app.command()
def init(
    name: Annotated[str, Option(help="Who coordinates. Sites and researchers see it.")],
    address: Annotated[str, Option(metavar="URL", help="Such as https://example.org:8443.")],
    catalogue: Annotated[
        str | None,
        Option(metavar="URL", help="Where researchers find models. By default on port 8444."),
    ] = None,
    certificate: Annotated[
        Path | None, Option(help="The server's certificate chain (PEM).", rich_help_panel=_GIVEN)
    ] = None,
    key: Annotated[Path | None, Option(help="Its key (PEM).", rich_help_panel=_GIVEN)] = None,
    ca: Annotated[
        Path | None, Option(help="Its issuer, unless that is public.", rich_help_panel=_GIVEN)
    ] = None,
    folder: Folder = _HERE,
) -> None:
    """Make the coordinator's keys, certificate authority and settings, and its card."""
    from fedvambn import coordinator

    card = coordinator.init(
        folder,
        name=name,
        address=address,
        catalogue=catalogue,
        certificate=certificate,
        key=key,
        ca=ca,
    )
    show(f"Made the coordinator {card.name!r} in {folder}, fingerprint {card.fingerprint}")
    show(f"Send {folder / 'coordinator.card'} to each site, which sends its own card back.")
    show("Next: `fedvambn coordinator enrol` with those cards.")


@app.command()
def enrol(
    cards: Annotated[list[Path], Argument(help="The sites' cards.")], folder: Folder = _HERE
) -> None:
    """Let sites connect."""
    from fedvambn import coordinator

    for card in coordinator.enrol(folder, *cards):
        show(f"Enrolled {card.name}, fingerprint {card.fingerprint}")


@app.command()
def propose(
    study: options.StudyFile,
    epsilon: Annotated[float, Option(help="The privacy budget of the whole fit.")],
    delta: Annotated[float, Option(help="Keep it well below 1 / patients.")] = 1e-5,
    site: Annotated[
        list[str] | None, Option(metavar="NAME", help="Only these sites. May be repeated.")
    ] = None,
    colluders: Annotated[
        int, Option(help="How many sites may side with the coordinator. More add noise.")
    ] = 1,
    out: Annotated[Path | None, Option(help="Also write the plan file here.")] = None,
    folder: Folder = _HERE,
) -> None:
    """Draw up a plan, for the sites' operators to approve."""
    from fedvambn import coordinator
    from fedvambn_shared.deployment.keys import fingerprint

    plan = coordinator.propose(
        folder, study, epsilon=epsilon, delta=delta, sites=site or (), colluders=colluders, out=out
    )
    sites = ", ".join(member.label for member in plan.terms.sites)
    show(f"Proposed plan {plan.terms.id[:8]} at epsilon {epsilon:g} to {sites}.")
    show(f"Fingerprint: {fingerprint(plan.terms.digest())}")
    show(f"Send each site {out or plan.proposal} for `fedvambn site approve`.")
    show("`fedvambn forecast` tells from the expected number of patients whether it is worth it.")
    show("Next: `fedvambn coordinator run --rehearse`, which spends nothing, then `run`.")
    for earlier in coordinator.status(folder)["plans"][-2:-1]:
        if earlier["state"] != "finished":
            tell(
                f"This is a new plan, which every site must approve. To go on with the one before, "
                f"run `fedvambn coordinator run {earlier['id'][:8]}`. Otherwise the sites that "
                "approved that one should withdraw from it."
            )


@app.command()
def run(
    plan: Annotated[str | None, Argument(help="The plan's id. By default the latest.")] = None,
    rehearse: Annotated[
        bool, Option("--rehearse", help="On made-up patients: no approval, and no budget spent.")
    ] = False,
    folder: Folder = _HERE,
) -> None:
    """Start the SuperLink and its proxy, run or resume a plan, and stop them."""
    from fedvambn import coordinator

    log_to_terminal()
    if rehearse:
        with progress_bar() as progress:
            report = coordinator.rehearse(folder, plan, progress)
        show(
            f"The rehearsal worked: {report.rounds} rounds in {report.seconds:.0f} s, on made-up "
            "patients. Nothing was spent."
        )
        if report.wary:
            show(
                f"For a better model, have {', '.join(report.wary)} confirm the other sites' cards "
                "before approving."
            )
        return
    try:
        with progress_bar() as progress:
            model = coordinator.run(folder, plan, progress)
    except KeyboardInterrupt:
        tell("The same command resumes the run, and spends nothing twice.", "Stopped.")
        raise
    plans = coordinator.status(folder)["plans"]
    (path,) = (each["model"] for each in plans if each["id"] == model.fitted.privacy.plan)
    show(f"The model is {path}. {model.promise()}")
    show("Next: give that file to `fedvambn inspect`, and to `fedvambn coordinator publish`.")


@app.command()
def status(folder: Folder = _HERE, as_json: options.AsJson = False) -> None:
    """Show the sites and plans, and who is awaited since when."""
    from fedvambn import coordinator

    facts = coordinator.status(folder)
    if as_json:
        show_json(facts)
        return
    show(f"Coordinator {facts['name']} at {facts['address']}, fingerprint {facts['fingerprint']}")
    if facts["sites"]:
        rows = ((site["name"], site["fingerprint"]) for site in facts["sites"])
        show_table(("Enrolled site", "Fingerprint"), rows, left=(0, 1))
    else:
        show("No site is enrolled.")
    for plan in facts["plans"]:
        step = f" Now: {plan['step']}." if plan["step"] else ""
        show(
            f"Plan {plan['id'][:8]} ({plan['study']}, epsilon {plan['epsilon']:g}): "
            f"{plan['state']}, {plan['rounds']} rounds done.{step}"
        )
        for label, wait in plan["awaited"].items():
            show(f"  Awaited since {local_time(wait['since'])}: {label} {wait['reason']}.")
        if plan["problem"] or plan["model"]:
            show(f"  {plan['problem'] or plan['model']}")
    for link in facts["published"]:
        show(f"Published: {link}")


@app.command()
def publish(
    model: Annotated[Path | None, Argument(help="A model file; else the latest plan's.")] = None,
    name: Annotated[str | None, Option(help="Its part of the address, for good.")] = None,
    title: Annotated[str | None, Option(help="The heading of its page.")] = None,
    cite: Annotated[str | None, Option(help="Authors, year and title, for citing it.")] = None,
    folder: Folder = _HERE,
    as_json: options.AsJson = False,
) -> None:
    """Sign a private model and add it to the catalogue."""
    from fedvambn import coordinator

    entry = coordinator.publish(folder, model, name=name, title=title, cite=cite)
    if as_json:
        show_json({"page": entry.address, "link": entry.link, **entry.seal.model_dump()})
        return
    show(f"Published {entry.title!r} as {entry.link}")
    show(f"Run `fedvambn coordinator serve`, or copy {folder / 'catalogue'} to any web server.")


@app.command()
def serve(folder: Folder = _HERE) -> None:
    """Serve the catalogue, read-only, until stopped."""
    with until_stopped():
        from fedvambn import coordinator

        coordinator.serve(folder)
