"""Commands on a site's own data."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from fedvambn.cli import options
from fedvambn.cli.output import show, show_json, show_table, tell
from fedvambn_shared.errors import FedvambnError

if TYPE_CHECKING:
    from fedvambn_client.reading import ReadOptions


@options.reads_data
def check(
    study: options.StudyFile,
    data: Annotated[
        list[Path], Argument(help="The site's table, several to join, or a folder with --map.")
    ],
    out: Annotated[Path | None, Option(help="Write the cleaned table here.")] = None,
    wide: options.Wide = False,
    as_json: options.AsJson = False,
    *,
    how: "ReadOptions",
) -> None:
    """Check a site's table against the study. Spends no privacy, and shows patient data."""
    from fedvambn import checking
    from fedvambn.inputs import protect_inputs
    from fedvambn_client.reading import join

    try:
        source = data[0] if len(data) == 1 else join(*data)
        checked = checking.check(study, source, **how)
        if out is not None:
            protect_inputs(out, [study, source], how)
            checked.save(out, wide)
    except FedvambnError as error:
        if as_json:
            show_json({"ok": False, "problems": error.problems})
        raise
    summary = checked.summary()
    if as_json:
        show_json({"ok": True, "problems": [], **summary})
    else:
        cells = checked.reading.cohort.study.cells
        unit = cells.unit if cells else "patient"
        show(f"{checked.patients:,} {unit}s fit the study {summary['study']}.")
        if visits := summary["visits"]:
            show("Seen at " + ", ".join(f"{visit}: {count:,}" for visit, count in visits.items()))
        header = ("Variable", "Observed", "Missing", "Clipped", "Values")
        show_table(header, map(_row, summary["variables"]), left=(0, 4))
        for note in checked.notes:
            tell(note)
    also = "" if out is None else f", and so is {out}"
    tell(f"This output is patient data{also}. Keep it at the site.")


def draft(
    dictionary: Annotated[
        Path, Argument(help="A REDCap data dictionary, VAMBN's grouping file, or a data file.")
    ],
    out: Annotated[Path, Option(help="Where to write the study file.")],
    visits: Annotated[str, Option(metavar="A,B,C", help="The visits, in time order.")] = "",
    events: Annotated[Path | None, Option(help="REDCap's instrument-event mapping.")] = None,
    blacklist: Annotated[Path | None, Option(help="VAMBN's, if not beside the grouping.")] = None,
    whitelist: Annotated[Path | None, Option(help="VAMBN's, if not beside the grouping.")] = None,
    as_json: options.AsJson = False,
    encoding: options.Encoding = "utf-8",
) -> None:
    """Draft a study file. Of a data file it uses the column names, and never the values."""
    from fedvambn import drafting
    from fedvambn_shared.study.loading import BLANK

    text = drafting.draft(
        dictionary,
        out,
        visits=[visit.strip() for visit in visits.split(",") if visit.strip()],
        events=events,
        blacklist=blacklist,
        whitelist=whitelist,
        encoding=encoding,
    )
    blanks = text.count(f'"{BLANK}"')
    if as_json:
        show_json({"out": str(out), "blanks": blanks})
    else:
        todo = (
            f'Replace each "{BLANK}" ({blanks:,}) from the protocol, and check'
            if blanks
            else "Check"
        )
        show(f"Wrote {out}. {todo} the roles.")


def _row(variable: dict[str, Any]) -> tuple[str, ...]:
    values = ", ".join(f"{level}: {count:,}" for level, count in variable.get("levels", {}).items())
    if "median" in variable:
        values = "{least:.10g} to {greatest:.10g}, median {median:.10g}".format(**variable)
    observed, missing, clipped = (variable[key] for key in ("observed", "missing", "clipped"))
    share = f" ({missing / (observed + missing):.0%})" if missing else ""
    return variable["name"], f"{observed:,}", f"{missing:,}{share}", f"{clipped:,}", values
