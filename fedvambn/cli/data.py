"""Commands on a site's own data."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from fedvambn.cli import options
from fedvambn.cli.output import show, show_json, show_table, tell
from fedvambn_shared.errors import FedvambnError


def check(
    study: options.StudyFile,
    data: Annotated[Path, Argument(help="The site's table (CSV).")],
    out: Annotated[Path | None, Option(help="Write the cleaned table here.")] = None,
    as_json: options.AsJson = False,
    missing: options.Missing = None,
    clip: options.Clip = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = "utf-8",
) -> None:
    """Check a site's table against the study. Spends no privacy, and shows patient data."""
    from fedvambn import checking
    from fedvambn.inputs import protect_inputs

    try:
        how = options.read_options(missing, clip, decimal, encoding)
        checked = checking.check(study, data, **how)
        if out is not None:
            protect_inputs(out, [study, data])
            checked.save(out)
    except FedvambnError as error:
        if as_json:
            show_json({"ok": False, "problems": error.problems})
        raise
    summary = checked.summary()
    if as_json:
        show_json({"ok": True, "problems": [], **summary})
    else:
        show(f"{checked.patients:,} patients fit the study {summary['study']}.")
        if visits := summary["visits"]:
            show("Seen at " + ", ".join(f"{visit}: {count:,}" for visit, count in visits.items()))
        header = ("Variable", "Observed", "Missing", "Values")
        show_table(header, map(_row, summary["variables"]), left=(0, 3))
        for note in checked.notes:
            tell(note)
    also = "" if out is None else f", and so is {out}"
    tell(f"This output is patient data{also}. Keep it at the site.")


def _row(variable: dict[str, Any]) -> tuple[str, ...]:
    values = ", ".join(f"{level}: {count:,}" for level, count in variable.get("levels", {}).items())
    if "median" in variable:
        values = "{least:.10g} to {greatest:.10g}, median {median:.10g}".format(**variable)
    return variable["name"], f"{variable['observed']:,}", f"{variable['missing']:,}", values
