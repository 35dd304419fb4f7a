"""Commands that put questions to a model. None of them spends privacy."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import fedvambn
from fedvambn.cli import options
from fedvambn.cli.output import progress_bar, show, show_json, show_table, tell

if TYPE_CHECKING:
    from fedvambn_client.reading import ReadOptions

_OUTCOME = "A column, such as cd4@W20, or an endpoint's name."


def effects(
    model: options.ModelFile,
    outcome: Annotated[str | None, Option(help=_OUTCOME)] = None,
    group: Annotated[str | None, Option(help="The variable whose levels are compared.")] = None,
    contrast: Annotated[
        tuple[str, str] | None, Option(metavar="FIRST SECOND", help="Two levels of the group.")
    ] = None,
    adjusted: Annotated[
        bool, Option("--adjusted", help="Set the group, as --do does, to allow for confounders.")
    ] = False,
    as_json: options.AsJson = False,
) -> None:
    """Estimate the declared effects, or another, with 95% intervals that include the noise."""
    loaded = fedvambn.load(model)
    rows = loaded.effects(outcome, group, contrast, adjusted=adjusted, notify=tell).to_dict(
        "records"
    )
    if as_json:
        show_json(rows)
        return
    show(loaded.promise())
    if not rows:
        show("The study declares no effects. Ask for one with --outcome and --group.")
        return
    show_table(
        ("Outcome", "Groups", "Measure", "Estimate", "95% interval", "p"),
        (
            (
                row["outcome"],
                f"{row['group']}: {' vs '.join(row['contrast'])}",
                row["measure"],
                f"{row['estimate']:.3g}",
                f"{row['low']:.3g} to {row['high']:.3g}",
                f"{row['p']:.3f}" if row["p"] >= 0.001 else "<0.001",
            )
            for row in rows
        ),
        left=(0, 1, 2),
    )
    for outcome, names in dict.fromkeys(
        (r["outcome"], ", ".join(r["adjusted_for"] or ())) for r in rows
    ):
        if names:
            show(f"The effect on {outcome} is adjusted for {names}.")


def power(
    model: options.ModelFile,
    outcome: Annotated[str, Option(help=_OUTCOME)],
    n: Annotated[int, Option("-n", "--patients", help="In both arms together.")],
    arm: options.Arm = None,
    given: options.Given = None,
    effect: Annotated[
        float | None, Option(help="The difference or hazard ratio to detect, if not the model's.")
    ] = None,
    alpha: Annotated[float, Option(help="The level of the two-sided test.")] = 0.05,
    as_json: options.AsJson = False,
) -> None:
    """Give the power of a trial of two arms, and the size that it needs."""
    loaded = fedvambn.load(model)
    found: dict[str, Any] = loaded.power(
        outcome, arm or (), n, given=given or (), effect=effect, alpha=alpha, notify=tell
    )
    if as_json:
        show_json(found)
        return
    show(loaded.promise())
    show(f"{outcome}, {' vs '.join(found['arms'])}: {found['measure']} {found['effect']:.3g}")
    show(
        f"Power with {n:,} patients, {found['analysed']:.0%} with the outcome: {found['power']:.1%}"
    )
    for wanted in (80, 90):
        size = found[f"patients_for_{wanted}"]
        show(f"Patients for {wanted}% power: {f'{size:,}' if size else 'more than any trial has'}")


@options.reads_data
def add_features(
    model: options.ModelFile,
    data: Annotated[Path, Argument(help="Another study's patients.")],
    features: Annotated[str, Option(help="What to add, such as 'cd4@W20,event'.")],
    out: Annotated[Path, Option(help="Where to write the wider table.")],
    draws: Annotated[int | None, Option(help="Write the rows so many times.")] = None,
    seed: Annotated[int | None, Option(help="The same seed gives the same draws.")] = None,
    do: options.Do = None,
    given: Annotated[
        list[str] | None,
        Option(metavar="FACT", help="True of all these patients, if DATA lacks it: 'arm=placebo'."),
    ] = None,
    as_json: options.AsJson = False,
    *,
    how: "ReadOptions",
) -> None:
    """Draw, for real patients, features that only the model's study measured."""
    from fedvambn.inputs import protect_inputs
    from fedvambn.questions.features import Widening
    from fedvambn_shared.writing import write_tables

    protect_inputs(out, [model, data], how)
    notes: list[str] = []
    with progress_bar() as progress:
        fitted = fedvambn.load(model, progress).fitted
        found = Widening(
            *(fitted, data, features, draws, seed, do or (), given or (), notes.append, progress),
            **how,
        )
        write_tables(fitted.study, found.tables(), out)
    for note in [*notes, f"{out} is patient data. Keep it where {data} is kept."]:
        tell(note)
    if as_json:
        facts = {"out": str(out), "patients": found.patients, "outside": len(found.outside)}
        show_json(facts | {"draws": draws or 1, "shared": found.shared, "notes": notes})
    else:
        show(f"Wrote {found.patients:,} patients to {out}, drawn given {', '.join(found.shared)}.")


@options.reads_data
def log_likelihood(
    model: options.ModelFile,
    data: Annotated[list[Path], Argument(help="Tables to compare, such as training and test.")],
    out: Annotated[Path | None, Option(help="Where to write each patient's figure.")] = None,
    as_json: options.AsJson = False,
    *,
    how: "ReadOptions",
) -> None:
    """Give the mean log-likelihood of each table's patients."""
    from fedvambn.inputs import protect_inputs
    from fedvambn.questions import unused
    from fedvambn_shared.writing import write_tables

    if out is not None:
        protect_inputs(out, [model, *data], how)
    loaded = fedvambn.load(model)
    tables, rows = [], list[dict[str, Any]]()
    for path in data:
        table = loaded.log_likelihood(path, notify=tell, **how)
        own = table.iloc[:, -1].to_numpy(float)
        error = float(own.std(ddof=1) / len(own) ** 0.5) if len(own) > 1 else None
        rows.append({"data": str(path), "patients": len(own), "mean": own.mean(), "error": error})
        tables.append(table.assign(**{unused("data", table.columns): str(path)}))
    if out is not None:
        write_tables(loaded.study, tables, out)
    tell("These figures come from real patients without noise. They are patient data.")
    if as_json:
        show_json(rows)
        return
    show_table(
        ("Data", "Patients", "Log-likelihood per patient", "Standard error"),
        (
            (r["data"], f"{r['patients']:,}", f"{r['mean']:.2f}", f"{r['error'] or 0:.2f}")
            for r in rows
        ),
    )


def export(
    model: options.ModelFile,
    form: Annotated[str, Option("--format", help="graphml, cytoscape, dot, bnlearn or pgmpy.")],
    out: Annotated[Path, Option(help="Where to write the graph.")],
    searches: Annotated[
        int | None, Option(help="Behind the edge strengths. By default 5 to 1,000, by size.")
    ] = None,
    seed: Annotated[int, Option(help="Of the bootstrap.")] = 0,
    as_json: options.AsJson = False,
) -> None:
    """Write a model's graph, with the strength of each edge, for another program."""
    from fedvambn.inputs import protect_inputs

    protect_inputs(out, [model])
    with progress_bar() as progress:
        loaded = fedvambn.load(model, progress)
        made = loaded.export(form, out, searches, seed, progress)
    edges = len(loaded.fitted.edges)
    if as_json:
        show_json(
            {
                "out": str(out),
                "format": form,
                "edges": edges,
                "searches": made,
                "private": loaded.private,
            }
        )
    else:
        strengths = f", with strengths from {made:,} searches" if made else ""
        show(f"Wrote {edges:,} edges to {out}{strengths}. {loaded.promise()}")
