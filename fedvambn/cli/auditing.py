"""The command that attacks the privacy claim."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import fedvambn
from fedvambn.cli import options
from fedvambn.cli.output import progress_bar, show, show_json, show_table, tell
from fedvambn_shared.errors import FedvambnError

if TYPE_CHECKING:
    from fedvambn_client.reading import ReadOptions

_CODE, _MODEL = "To audit the installed code", "To test a model for membership"


@options.reads_data
def audit(
    study: Annotated[
        Path | None, Argument(help="The study whose requests to replay; a small one if absent.")
    ] = None,
    epsilon: Annotated[float | None, Option(help="The claim.", rich_help_panel=_CODE)] = None,
    delta: Annotated[float, Option(help="The claim's delta.", rich_help_panel=_CODE)] = 1e-5,
    sites: Annotated[int, Option(help="One of them colludes.", rich_help_panel=_CODE)] = 3,
    trials: Annotated[int, Option(help="Plans run by each attack.", rich_help_panel=_CODE)] = 200,
    model: Annotated[str | None, Option(help="A model file.", rich_help_panel=_MODEL)] = None,
    members: Annotated[
        Path | None, Option(help="Patients whom it was fitted to.", rich_help_panel=_MODEL)
    ] = None,
    others: Annotated[
        Path | None, Option(help="Patients held out at random.", rich_help_panel=_MODEL)
    ] = None,
    confidence: Annotated[float, Option(help="Of the bounds or intervals.")] = 0.95,
    as_json: options.AsJson = False,
    *,
    how: "ReadOptions",
) -> None:
    """Attack the installed code, or a model, to test the privacy claim. Spends no privacy."""
    if model and members and others and epsilon is None and study is None:
        found = fedvambn.audit_membership(model, members, others, confidence=confidence, **how)
        if as_json:
            show_json(found.to_dict("records"))
        else:
            show_table(
                ("Attack", "AUC", f"{100 * confidence:g}% interval", "Most that privacy allows"),
                (
                    (
                        r["attack"],
                        f"{r['auc']:.3f}",
                        f"{r['low']:.3f} to {r['high']:.3f}",
                        f"{r['ceiling']:.3f}",
                    )
                    for r in found.to_dict("records")
                ),
            )
            show("An AUC of 0.5 is chance; 1 finds every member.")
        tell("This output is computed from patient data without noise. Keep it at the site.")
        return
    if epsilon is None or model or members or others:
        raise FedvambnError(
            "Give either --epsilon, to audit the installed code, or all of --model, --members and "
            "--others, to test a model."
        )
    with progress_bar() as progress:
        found = fedvambn.audit(
            study,
            epsilon=epsilon,
            delta=delta,
            sites=sites,
            trials=trials,
            confidence=confidence,
            progress=progress,
        )
    if as_json:
        show_json(found.to_dict("records"))
    else:
        show_table(
            ("Attack", "Assumes", "Guesses", "Epsilon is at least"),
            (
                (r["attack"], r["assumes"], f"{r['guesses']:,}", f"{r['lower_bound']:.3g}")
                for r in found.to_dict("records")
            ),
            left=(0, 1),
        )
    result = (
        f"With {100 * confidence:g}% confidence epsilon is at least "
        f"{found['lower_bound'].max():.3g}, and the claim is {epsilon:g}."
    )
    if found["refuted"].any():
        raise FedvambnError(
            f"{result} The claim is refuted. Do not use this installation on patients: install "
            "fedvambn again, and if the audit still fails, report it as SECURITY.md describes."
        )
    if not as_json:
        show(f"{result} It stands.")
