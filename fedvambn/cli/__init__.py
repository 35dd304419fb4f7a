"""The command line. Commands import what they need when they run, so that help is instant."""

import os
import signal
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from fedvambn.cli import (
    auditing,
    coordinator,
    data,
    demo,
    forecasting,
    models,
    patients,
    questions,
    reporting,
    site,
)
from fedvambn.cli.output import tell
from fedvambn_shared.errors import FedvambnError

# Pretty tracebacks would print local variables, and those hold patients' values.
app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(demo.demo)
app.command()(data.draft)
app.command()(data.check)
app.command()(forecasting.forecast)
app.command()(models.fit)
app.command()(models.sample)
app.command()(models.inspect)
app.command()(reporting.report)
app.command()(questions.effects)
app.command()(questions.power)
app.command()(questions.add_features)
app.command()(questions.log_likelihood)
app.command()(patients.impute)
app.command()(patients.embed)
app.command()(patients.predict)
app.command()(questions.export)
app.command()(auditing.audit)
app.add_typer(site.app, name="site")
app.add_typer(coordinator.app, name="coordinator")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"fedvambn {version('fedvambn')}")
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Differentially private virtual patients from hospitals that never pool their data."""


def main() -> None:
    # On these small matrices more threads gain nothing, and on a busy machine they cost much.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    # Leave through the `finally` blocks, which remove half-written files.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app(prog_name="fedvambn")
    except FedvambnError as error:
        for problem in error.problems:
            tell(problem, "Error:")
        sys.exit(1)
    except OSError as error:  # a full disk, for one
        tell(f"{error}. Mend that and run the command again.", "Error:")
        sys.exit(1)
