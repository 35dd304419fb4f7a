"""A site's own mapping: how its tables differ from what the study declares."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StrictBool, ValidationError

from fedvambn_client.reading.cells import meaning
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.spelling import quoted, suggestion
from fedvambn_shared.study import Study
from fedvambn_shared.study.loading import describe, place, read_toml
from fedvambn_shared.study.schema import Bound, Code

Codes = Annotated[
    tuple[Code, ...], BeforeValidator(lambda v: v if isinstance(v, list | tuple) else [v])
]


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Condition(_Frozen):
    """Met by a cell that is one of `values`, or a number from `least` to `most`."""

    values: Codes = ()
    least: Bound | None = None
    most: Bound | None = None


Filter = dict[
    str,
    Annotated[Condition, BeforeValidator(lambda v: v if isinstance(v, Mapping) else {"values": v})],
]


class TableRules(_Frozen):
    """What may differ between a site's tables. The study's names are always on the left."""

    sheet: str | None = None
    encoding: str | None = None
    decimal: Literal[".", ","] | None = None
    columns: dict[str, str] = {}
    wide: str | None = None
    visit: Code | None = None  # of all the rows
    day: str | None = None
    date: str | None = None
    start: str | None = None
    date_format: str | None = None
    levels: dict[str, dict[str, Codes]] = {}
    missing_in: dict[str, Codes] = {}
    factors: dict[str, Annotated[Bound, Field(gt=0)]] = {}
    offsets: dict[str, Bound] = {}
    cuts: dict[str, tuple[Bound, ...]] = {}
    keep: Filter = {}
    drop: Filter = {}


class TableEntry(TableRules):
    file: str | None = None
    roster: StrictBool | None = None  # whether only this table's patients count


class SiteMapping(TableRules):
    missing: Codes = ()
    clip: Codes = ()
    absent: Codes = ()
    tables: tuple[TableEntry, ...] = ()

    def rules_of(self, entry: TableEntry) -> TableEntry:
        """The table's own rules, on top of those for all tables."""
        merged = {}
        for key in TableRules.model_fields:
            general, own = getattr(self, key), getattr(entry, key)
            merged[key] = general | own if isinstance(own, dict) else own or general
        return entry.model_copy(update=merged)


MappingLike = SiteMapping | Mapping[str, Any] | Path | str


def parse_mapping(given: MappingLike | None) -> tuple[str, SiteMapping]:
    """The mapping, after what to call it in messages."""
    source = "The mapping"
    if isinstance(given, Path | str):
        source, given = str(given), read_toml(given, "mapping")
        if "mapping" in given or "coordinator" in given:  # a site's settings
            given = given.get("mapping")
    try:
        return source, SiteMapping.model_validate(given or {})
    except ValidationError as invalid:
        keys = [*SiteMapping.model_fields, "file", "roster", *Condition.model_fields]
        problems = [
            f"{place(e['loc'])}: unknown key here. {suggestion(str(e['loc'][-1]), keys)}"
            if e["type"] == "extra_forbidden"
            else describe(e)
            for e in invalid.errors()
        ]
        raise FedvambnError(*(f"{source}: {problem}" for problem in problems)) from invalid


def load_mapping(study: Study, given: MappingLike | None) -> SiteMapping:
    source, mapping = parse_mapping(given)
    if problems := list(_mistakes(study, mapping)):
        raise FedvambnError(*(f"{source}: {problem}" for problem in dict.fromkeys(problems)))
    return mapping


def _unknown(key: str, names: Iterable[str], known: Collection[str], what: str) -> Iterator[str]:
    for name in names:
        if name not in known:
            yield f"{key}: the study has no {what} {quoted(name)}. {suggestion(name, known)}"


def _mistakes(study: Study, mapping: SiteMapping) -> Iterator[str]:
    columns = dict.fromkeys([*study.variables, *(column.label for column in study.columns)])
    numbers = [name for name, variable in study.variables.items() if variable.range]
    levels = {name: v.levels for name, v in study.variables.items() if v.levels}
    keys = [study.patient]
    if study.visit is not None:
        levels[study.visit] = study.visits
        keys.append(study.visit)
    yield from _unknown("absent", mapping.absent, {**columns, **study.modules}, "variable")
    yield from _unknown("clip", mapping.clip, study.variables, "variable")
    for rules in map(mapping.rules_of, mapping.tables or [TableEntry()]):
        yield from _unknown("columns", rules.columns, dict.fromkeys(keys) | columns, "column")
        yield from _unknown("missing_in", rules.missing_in, study.variables, "variable")
        yield from _unknown("factors", rules.factors, numbers, "numeric variable")
        yield from _unknown("offsets", rules.offsets, numbers, "numeric variable")
        for name, cuts in rules.cuts.items():
            count = len(study.variables[name].levels) - 1 if name in study.variables else 0
            if count < 1 or len(cuts) != count or list(cuts) != sorted(set(cuts)):
                yield (
                    f"cuts.{name}: it takes a variable with levels, and in rising order the "
                    "highest number of each level but the last."
                )
        yield from _unknown("levels", rules.levels, levels, "variable with levels")
        for name in rules.levels.keys() & levels.keys():
            yield from _unknown(f"levels.{name}", rules.levels[name], levels[name], "level")
            meant: dict[str | float, str] = {}
            for level, spellings in rules.levels[name].items():
                for text in spellings:
                    if meant.setdefault(meaning(text), level) != level:
                        yield f"levels.{name}: {quoted(text)} stands for two levels. Keep one."
        yield from _timing(study, rules)


def _timing(study: Study, rules: TableRules) -> Iterator[str]:
    if rules.visit is not None:
        yield from _unknown("visit", [rules.visit], study.visits, "visit")
    if rules.wide is not None and not ("{variable}" in rules.wide and "{visit}" in rules.wide):
        yield 'wide: it needs both places, as in wide = "{variable}_{visit}".'
    if (rules.day or rules.date) and not study.windows:
        yield "day and date need the study's [windows], and it has none. Add them there."
    if rules.date and not rules.start:
        yield (
            "date: name the column that holds each patient's day 0, as in start = "
            f'"ENROLLED". To count from their first date, write start = "{rules.date}".'
        )
