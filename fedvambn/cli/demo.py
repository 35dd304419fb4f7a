"""The demo command."""

from pathlib import Path
from typing import Annotated

from typer import Option

import fedvambn
from fedvambn.cli import options
from fedvambn.cli.output import progress_bar, show, show_json, show_table


def demo(
    epsilon: Annotated[float, Option(help="The privacy budget of the fit.")] = 3.0,
    out: Annotated[
        Path | None, Option(help="A folder for the study, its data, the model and a cohort.")
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Fit a simulated trial across three sites, and compare real with virtual patients."""
    if not as_json:
        show("Fitting a simulated Parkinson's trial at three sites. All its patients are made up.")
    with progress_bar() as progress:
        result = fedvambn.demo(epsilon, out, progress)
    if as_json:
        figures = result.figures.astype(object).where(result.figures.notna(), None)
        show_json(
            {
                "simulated": True,
                "epsilon": epsilon,
                "figures": figures.to_dict("index"),
                "errors": result.errors,
            }
        )
        return
    patient = result.model.study.patient
    real, virtual = (table[patient].nunique() for table in (result.real, result.virtual))
    show(f"The sites sent only masked, noisy sums. {result.model.promise()}")
    if out is not None:
        show(f"The study, its data, the model and the virtual patients are in {out}.")
    show_table(
        ("", f"Real ({real:,})", f"Virtual ({virtual:,})"),
        ((name, f"{a:.2f}", f"{b:.2f}") for name, a, b in result.figures.itertuples()),
    )
