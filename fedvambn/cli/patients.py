"""Commands that apply a model to a site's own patients. What they write is patient data."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import fedvambn
from fedvambn.cli import options
from fedvambn.cli.output import progress_bar, show, show_json, show_table, tell
from fedvambn_shared.errors import FedvambnError

if TYPE_CHECKING:
    from fedvambn.subtyping import Subtypes
    from fedvambn_client.reading import ReadOptions

Patients = Annotated[Path, Argument(help="Your patients. It may lack some of the model's columns.")]


@options.reads_data
def impute(
    model: options.ModelFile,
    data: Patients,
    out: Annotated[Path, Option(help="Where to write the filled table.")],
    draws: Annotated[
        int | None, Option(help="Write the rows so many times, with draws and not the best guess.")
    ] = None,
    seed: Annotated[int | None, Option(help="The same seed gives the same draws.")] = None,
    as_json: options.AsJson = False,
    *,
    how: "ReadOptions",
) -> None:
    """Fill in a table's blanks from each patient's other variables and visits."""
    from fedvambn.inputs import protect_inputs
    from fedvambn.questions.imputation import impute
    from fedvambn_shared.writing import write_tables

    protect_inputs(out, [model, data], how)
    with progress_bar() as progress:
        fitted = fedvambn.load(model, progress).fitted
        filled = impute(fitted, data, draws, seed, tell, progress, **how)
        write_tables(fitted.study, filled.tables(), out)
    facts = {"patients": len(filled.blank), "filled": filled.count(), "draws": draws}
    what = f"{facts['filled']:,} blanks filled with {'draws' if draws else 'best guesses'}"
    _finish(out, facts, what, as_json)


@options.reads_data
def embed(
    model: options.ModelFile,
    data: Patients,
    out: Annotated[Path, Option(help="Where to write the codes.")],
    clusters: Annotated[
        bool, Option("--clusters", help="Find subtypes, and say what marks each.")
    ] = False,
    count: Annotated[int | None, Option(help="How many subtypes, if you know.")] = None,
    plot: Annotated[Path | None, Option(help="Where to draw them (PNG, SVG or PDF).")] = None,
    umap: Annotated[bool, Option("--umap", help="Lay out the picture with UMAP.")] = False,
    seed: Annotated[int, Option(help="The same seed gives the same subtypes.")] = 0,
    as_json: options.AsJson = False,
    *,
    how: "ReadOptions",
) -> None:
    """Write each patient's or cell's codes, and with --clusters their subtype."""
    from fedvambn.inputs import protect_inputs
    from fedvambn.subtyping.picture import check_picture
    from fedvambn_shared.writing import write_tables

    if not clusters and (count is not None or plot):
        raise FedvambnError("--count and --plot are about subtypes. Add --clusters.")
    if umap and not plot:
        raise FedvambnError("--umap lays out a picture. Name its file with --plot.")
    protect_inputs(out, [model, data], how)
    if plot:
        check_picture(plot, umap)
        protect_inputs(plot, [model, data, out], how)
    with progress_bar() as progress:
        loaded = fedvambn.load(model, progress)
        unit = "cells" if loaded.study.cells else "patients"
        progress("encoding", 0.0)
        found = loaded.subtypes(data, count, seed, notify=tell, **how) if clusters else None
        table = found.table if found else loaded.embed(data, notify=tell, **how)
        write_tables(loaded.study, [table], out)
        if found and plot:
            found.draw(plot, umap, seed)
            tell(f"{plot} shows real {unit}, and is patient data.")
    facts: dict[str, Any] = {unit: len(table), "columns": list(table.columns)}
    if found:
        marks = found.marks.astype(object).where(found.marks.notna(), None).to_dict("records")
        facts |= {"sizes": list(found.sizes.values()), "marks": marks}
        if not as_json:
            _show_subtypes(found, marks, unit)
    _finish(out, facts, f"the codes of {len(table):,} {unit}", as_json)


@options.reads_data
def predict(
    model: options.ModelFile,
    data: Patients,
    target: Annotated[
        list[str], Option(help="Such as 'event', 'cd4@W96' or 'cd4@W96<200'. May be repeated.")
    ],
    out: Annotated[Path, Option(help="Where to write the predictions.")],
    through: Annotated[
        str | None, Option(metavar="VISIT", help="Use only what was known by this visit, or day.")
    ] = None,
    day: Annotated[
        list[float] | None,
        Option(help="When to predict a repeated variable, in a study with time. May be repeated."),
    ] = None,
    as_json: options.AsJson = False,
    *,
    how: "ReadOptions",
) -> None:
    """Give each patient's probability of a level, or their distribution of a number."""
    from fedvambn.inputs import protect_inputs
    from fedvambn_shared.writing import write_tables

    protect_inputs(out, [model, data], how)
    with progress_bar() as progress:
        loaded = fedvambn.load(model, progress)
        progress("predicting", 0.0)
        table = loaded.predict(data, target, through=through, days=day or None, notify=tell, **how)
        write_tables(loaded.study, [table], out)
    facts = {"patients": len(table), "columns": list(table.columns)}
    _finish(out, facts, f"predictions for {len(table):,} patients", as_json)


def _finish(out: Path, facts: dict[str, Any], what: str, as_json: bool) -> None:
    if as_json:
        show_json({"out": str(out)} | facts)
    else:
        show(f"Wrote {out}: {what}.")
    tell(f"{out} is patient data. Keep it at the site.")


def _show_subtypes(found: "Subtypes", marks: list[dict[Any, Any]], unit: str) -> None:
    if len(found.sizes) == 1:
        show(f"No subtypes stand apart among these {unit}. --count divides them all the same.")
        return
    for subtype, size in found.sizes.items():
        show(f"Subtype {subtype}: {size:,} {unit}")
        rows = []
        for mark in (mark for mark in marks if mark["subtype"] == subtype):
            level = mark["level"]
            name = f"{mark['column']}, median" if level is None else f"{mark['column']} = {level}"
            sides = (format(mark[side], ".0%" if level else "g") for side in ("within", "others"))
            rows.append((name, *sides, f"{mark['difference']:+.1f}"))
        show_table(("Marked by", "Within", "Others", "Difference (SD)"), rows)
