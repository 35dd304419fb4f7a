"""Arguments and options that several commands share."""

from collections.abc import Callable
from inspect import Signature, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

_READING = "How to read the data"

StudyFile = Annotated[Path, Argument(metavar="STUDY", help="The study file (TOML).")]
ModelFile = Annotated[str, Argument(metavar="MODEL", help="A model file, or its address.")]
AsJson = Annotated[bool, Option("--json", help="Print only JSON on standard output.")]
Wide = Annotated[bool, Option("--wide", help="Write one row per patient, with NAME@VISIT columns.")]
Do = Annotated[
    list[str] | None,
    Option(
        metavar="CHANGE", help="Set or shift a variable: 'arm=ZDV', 'age+=20'. May be repeated."
    ),
]
Given = Annotated[
    list[str] | None,
    Option(metavar="CONDITION", help="Only such patients: 'sex=f', 'age>=65'. May be repeated."),
]
Arm = Annotated[
    list[str] | None,
    Option(metavar="CHANGE", help="One arm of a trial, as for --do, or 'none'. Repeat it."),
]
Map = Annotated[
    list[Path] | None,
    Option(
        "--map",
        metavar="FILE",
        help="The site's own names, codes, units and filters (TOML). In a fit, one for each site.",
        rich_help_panel=_READING,
    ),
]
Missing = Annotated[
    list[str] | None,
    Option(
        metavar="CODE",
        help="A code for a missing value: 999, or 'age,weight=999'. May be repeated.",
        rich_help_panel=_READING,
    ),
]
Clip = Annotated[
    list[str] | None,
    Option(
        metavar="VARIABLE",
        help="Its values outside the range are real: clip them all. May be repeated.",
        rich_help_panel=_READING,
    ),
]
Decimal = Annotated[
    str | None,
    Option(metavar="MARK", help="The decimal mark, '.' or ','.", rich_help_panel=_READING),
]
Encoding = Annotated[str, Option(metavar="NAME", help="Such as cp1252.", rich_help_panel=_READING)]


def reads_data(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options on how to read a table. The command gets them together, as `how`."""

    def with_options(
        *,
        mapping: Map = None,
        missing: Missing = None,
        clip: Clip = None,
        decimal: Decimal = None,
        encoding: Encoding = "utf-8",
        **own: Any,
    ) -> None:
        listed = {"mapping": mapping, "missing": missing or (), "clip": clip or ()}
        command(**own, how=listed | {"decimal": decimal, "encoding": encoding})

    # Typer reads a command's options from these.
    parameters = [*signature(command).parameters.values()][:-1]
    parameters += [*signature(with_options).parameters.values()][:-1]
    vars(with_options)["__signature__"] = Signature(parameters)
    with_options.__annotations__ = {p.name: p.annotation for p in parameters}
    with_options.__name__, with_options.__doc__ = command.__name__, command.__doc__
    return with_options
