"""Commands that make, use and describe a model."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import fedvambn
from fedvambn.cli import options
from fedvambn.cli.output import progress_bar, show, show_json, show_table, tell

if TYPE_CHECKING:
    from fedvambn_client.reading import ReadOptions


@options.reads_data
def fit(
    study: options.StudyFile,
    data: Annotated[list[Path], Argument(help="One table, or folder of tables, for each site.")],
    out: Annotated[Path, Option(help="Where to write the model.")],
    epsilon: Annotated[float | None, Option(help="The privacy budget of the whole fit.")] = None,
    delta: Annotated[float, Option(help="Keep it well below 1 / patients.")] = 1e-5,
    no_privacy: Annotated[
        bool, Option("--no-privacy", help="Add no noise. The model is then patient data.")
    ] = False,
    split_by: Annotated[
        str | None, Option(metavar="COLUMN", help="Each of its values is a site, and is public.")
    ] = None,
    as_json: options.AsJson = False,
    *,
    how: "ReadOptions",
) -> None:
    """Fit a model across sites whose tables are all on this machine."""
    with progress_bar() as progress:
        model = fedvambn.fit(
            study,
            data,
            epsilon=epsilon,
            delta=delta,
            no_privacy=no_privacy,
            split_by=split_by,
            out=out,
            progress=progress,
            notify=tell,
            **how,
        )
    if as_json:
        show_json(model.inspect())
    else:
        show(f"Wrote {out}. {model.promise()}")
    if model.private:
        tell(
            "Repeated fits on the same patients add up their privacy loss, and fit keeps no count."
        )


def sample(
    model: options.ModelFile,
    n: Annotated[int, Option("-n", "--patients", help="How many virtual patients.")],
    out: Annotated[Path, Option(help="Where to write them: .csv, .tsv, .parquet or .xlsx.")],
    seed: Annotated[int | None, Option(help="The same seed gives the same patients.")] = None,
    do: options.Do = None,
    given: options.Given = None,
    arm: options.Arm = None,
    cohorts: Annotated[
        int | None, Option(help="Draw so many cohorts from the parameters' uncertainty.")
    ] = None,
    day: Annotated[
        list[float] | None,
        Option(help="In a study with `time`, give each patient a row on it. May be repeated."),
    ] = None,
    wide: options.Wide = False,
    as_json: options.AsJson = False,
) -> None:
    """Draw virtual patients from a model. Spends no privacy."""
    from fedvambn.inputs import protect_inputs

    protect_inputs(out, [model])
    notes: list[str] = []
    with progress_bar() as progress:
        loaded = fedvambn.load(model, progress)
        loaded.sample_to_file(
            *(out, n, seed, progress),
            do=do or (),
            given=given or (),
            arms=arm or (),
            cohorts=cohorts,
            days=day or None,
            wide=wide,
            notify=notes.append,
        )
    for note in notes:
        tell(note)
    if as_json:
        facts = {"out": str(out), "patients": n, "seed": seed, "private": loaded.private}
        show_json(facts | {"cohorts": cohorts or 1, "notes": notes})
    else:
        several = f"{cohorts} cohorts of " if cohorts else ""
        show(f"Wrote {several}{n:,} virtual patients to {out}. {loaded.promise()}")


def inspect(model: options.ModelFile, as_json: options.AsJson = False) -> None:
    """Show a model's privacy record and graph."""
    with progress_bar() as progress:
        loaded = fedvambn.load(model, progress)
    facts = loaded.inspect()
    if as_json:
        show_json(facts)
        return
    show(f"Study: {facts['study']}")
    show(loaded.promise())
    show(f"Patients: {facts['patients']:,}{' (a noisy count)' if loaded.private else ''}")
    show(f"Sites: {', '.join(facts['sites'])}")
    show_table(
        ("Stage", "Rounds", "Numbers released", "Share of the budget"),
        (
            (
                stage["name"],
                f"{stage['rounds']:,}",
                f"{stage['numbers']:,}",
                f"{stage['rho'] / facts['rho']:.1%}" if loaded.private else "-",
            )
            for stage in facts["stages"]
        ),
    )
    parents: dict[str, list[str]] = {}
    for source, target in facts["edges"]:
        parents.setdefault(target, []).append(source)
    show(f"Edges: {len(facts['edges']):,}")
    if parents:
        rows = ((target, ", ".join(sources)) for target, sources in parents.items())
        show_table(("Node", "Depends on"), rows, left=(0, 1))
