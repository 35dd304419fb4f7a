"""The command that writes a model's report."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import fedvambn
from fedvambn.cli import options
from fedvambn.cli.output import progress_bar, show, show_json, tell

if TYPE_CHECKING:
    from fedvambn_client.reading import ReadOptions


@options.reads_data
def report(
    model: options.ModelFile,
    out: Annotated[Path, Option(help="Where to write the page (HTML).")],
    real: Annotated[
        Path | None,
        Option(metavar="DATA", help="Compare with these patients. The page is then patient data."),
    ] = None,
    test: Annotated[
        Path | None, Option(metavar="DATA", help="Patients to whom the model was not fitted.")
    ] = None,
    searches: Annotated[
        int | None, Option(help="Behind the edge strengths. By default 5 to 200, by size.")
    ] = None,
    as_json: options.AsJson = False,
    *,
    how: "ReadOptions",
) -> None:
    """Write one page on a model: its privacy, effects, graph and patients. Spends no privacy."""
    with progress_bar() as progress:
        made = fedvambn.report(
            model,
            out,
            real=real,
            test=test,
            searches=searches,
            progress=progress,
            notify=tell,
            **how,
        )
    if as_json:
        figures = {} if real is None else made.figures().dropna().to_dict()
        show_json({"out": str(out), "patient_data": bool(made.warning), "figures": figures})
    else:
        show(f"Wrote {out}. Open it in a browser; it needs no network.")
    if made.warning:
        tell(made.warning)
