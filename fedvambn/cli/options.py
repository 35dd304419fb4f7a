"""Arguments and options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

if TYPE_CHECKING:
    from fedvambn_client.reading import ReadOptions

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


def read_options(
    missing: Missing, clip: Clip, decimal: Decimal, encoding: str, mapping: Map = None
) -> "ReadOptions":
    return {
        "mapping": mapping,
        "missing": missing or (),
        "clip": clip or (),
        "decimal": decimal,
        "encoding": encoding,
    }
