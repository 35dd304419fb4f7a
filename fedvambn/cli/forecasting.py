"""The command that tells what a fit will be worth."""

from typing import Annotated

from typer import Option

import fedvambn
from fedvambn.cli import options
from fedvambn.cli.output import show, show_json, show_table


def forecast(
    study: options.StudyFile,
    patients: Annotated[int, Option(help="About how many, at all sites together.")],
    sites: Annotated[int, Option(help="How many sites.")],
    epsilon: Annotated[float, Option(help="The privacy budget of the whole fit.")],
    delta: Annotated[float, Option(help="Keep it well below 1 / patients.")] = 1e-5,
    as_json: options.AsJson = False,
) -> None:
    """Show the errors to expect from a fit, and what would help. Spends no privacy."""
    facts = fedvambn.forecast(study, patients=patients, sites=sites, epsilon=epsilon, delta=delta)
    if as_json:
        show_json(facts)
        return
    rows = [*facts["modules"], facts | {"module": "(all)", "drowned": facts["noise_dominates"]}]
    show("Errors to expect; 0 is a copy of the real patients.")
    show_table(
        ("Module", "Marginal", "Correlation", "Pairs", "Noise"),
        (
            (
                row["module"],
                f"{row['marginal']:.3f}",
                f"{row['correlation']:.2f}",
                f"{row['pairs']:.3f}",
                "drowns it" if row["drowned"] else "bearable",
            )
            for row in rows
        ),
    )
    show("A correlation error of 1 is no better than unrelated variables.")
    if facts["effect"] is not None:
        show(
            f"The noise in a declared effect will be about {facts['effect']:.2g} standard errors "
            "of the real study, and more for a rare outcome."
        )
    for line in facts["advice"]:
        show(f"- {line}")
