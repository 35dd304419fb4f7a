"""The study as frozen values. Every way of making a `Study` runs all of its checks."""

import math
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictBool,
    StrictInt,
    ValidationInfo,
    model_validator,
)

from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.spelling import quoted, suggestion
from fedvambn_shared.study import limits
from fedvambn_shared.study.checks import Mistakes, mistakes

Role = Literal["baseline", "history", "treatment", "biomarker", "outcome", "imaging", "endpoint"]
VariableType = Literal[
    "real", "positive", "count", "ordinal", "categorical", "beta", "binomial", "zero-inflated"
]

Text = Annotated[str, Field(max_length=limits.TEXT)]
# Levels and visits may be written as numbers, and are text from then on.
Code = Annotated[Text, BeforeValidator(lambda v: str(v) if isinstance(v, int | float) else v)]
Visits = Annotated[tuple[Code, ...], Field(max_length=limits.VISITS, fail_fast=True)]
Bound = Annotated[float, Field(strict=True, allow_inf_nan=False)]
Pairs = Annotated[tuple[tuple[Text, Text], ...], Field(max_length=limits.EDGES)]


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


def _default_decimals(fields: dict[str, Any]) -> int:
    """Enough for a thousand steps across the range, and to write both of its ends."""
    if fields.get("type") not in ("real", "positive", "beta") or fields.get("range") is None:
        return 0
    low, high = fields["range"]
    for_steps = math.ceil(3 - math.log10(high - low)) if 0 < high - low < math.inf else 0
    for_ends = (-int(Decimal(repr(end)).normalize().as_tuple().exponent) for end in (low, high))
    return min(max(0, for_steps, *for_ends), limits.DECIMALS)


class Variable(_Frozen):
    """A number has a `range` and `decimals`; an ordinal or categorical variable has `levels`.

    The range of a `positive` variable may start at 0. Empty `visits` means those of the module.
    `codes` are what a table may hold in place of the levels, in their order.
    """

    type: VariableType
    range: tuple[Bound, Bound] | None = None
    decimals: int = Field(default_factory=_default_decimals, strict=True, ge=0, le=limits.DECIMALS)
    levels: tuple[Code, ...] = Field(default=(), max_length=limits.LEVELS, fail_fast=True)
    codes: tuple[Code, ...] = Field(default=(), max_length=limits.LEVELS, fail_fast=True)
    visits: Visits = ()
    label: Text | None = None
    unit: Text | None = None

    @property
    def counted(self) -> bool:
        """Whether its type admits whole numbers only."""
        return self.type in ("count", "binomial", "zero-inflated")

    @property
    def steps(self) -> tuple[int, int]:
        """The least and greatest value that can be written, in units of the last decimal."""
        if self.range is None:
            return 0, len(self.levels) - 1
        low, high = (Decimal(repr(end)).scaleb(self.decimals) for end in self.range)
        return math.ceil(low), math.floor(high)


class Module(_Frozen):
    """Variables that are modelled together. Empty `visits` means once per patient."""

    role: Role
    randomised: StrictBool | None = None
    visits: Visits = ()
    repeated: StrictBool = False  # measured in each row of a study with `time` or `cells`
    variables: dict[Text, Variable] = Field(max_length=limits.VARIABLES)


class Effect(_Frozen):
    """The mean of the column `outcome` in the first level of `contrast`, minus the second."""

    outcome: Text
    group: Text
    contrast: tuple[Code, Code]


class Endpoint(_Frozen):
    """The variable `time` is when follow-up ended, and `event` says why.

    `events` are the levels that are events; of two, the second by default. A `fatal` event ends the
    visits, which fall at `visit_times`, in the unit of `time`.
    """

    time: Text
    event: Text
    events: tuple[Code, ...] = Field(default=(), max_length=limits.LEVELS, fail_fast=True)
    fatal: StrictBool | None = None
    visit_times: tuple[Bound, ...] = Field(default=(), max_length=limits.VISITS, fail_fast=True)


class Window(_Frozen):
    """A visit's planned day, and the first and last day that still count as it."""

    day: StrictInt
    range: tuple[StrictInt, StrictInt]


class CountMatrix(_Frozen):
    """Each row is a cell, with a count for each of `genes`. `unit` is whom privacy protects.

    `library` names the variable that is their sum, and `batch` one whose levels are batches.
    """

    unit: Literal["patient", "cell"] | None = None
    genes: tuple[Text, ...] = Field(max_length=limits.GENES, fail_fast=True)
    library: Text
    batch: Text | None = None
    latents: StrictInt = Field(default=10, ge=1, le=32)


class Edges(_Frozen):
    """Pairs of (from, to); each end is `module` or `module@visit`."""

    require: Pairs = ()
    forbid: Pairs = ()


@dataclass(frozen=True)
class Column:
    """One variable at one visit, or once per patient if `visit` is None."""

    label: str
    name: str
    visit: str | None
    module: str
    variable: Variable


class Study(_Frozen):
    """The order of modules and variables fixes that of `columns`: never sort a study's keys."""

    name: Text
    patient: Text
    visit: Text | None = None
    visits: Visits = ()
    windows: dict[Text, Window] = Field(default={}, max_length=limits.VISITS)
    time: Text | None = None  # the variable that holds each row's day, in place of visits
    cells: CountMatrix | None = None
    modules: dict[Text, Module] = Field(max_length=limits.MODULES)
    effects: tuple[Effect, ...] = Field(default=(), max_length=limits.EFFECTS)
    endpoints: dict[Text, Endpoint] = Field(default={}, max_length=limits.ENDPOINTS)
    edges: Edges = Edges()

    @model_validator(mode="after")
    def _check(self, info: ValidationInfo) -> Self:
        if found := mistakes(self, (info.context or {}).get("set_aside", frozenset())):
            raise Mistakes(found)
        return self

    @cached_property
    def variables(self) -> dict[str, Variable]:
        """Every variable by its name, in the order of a table's columns."""
        return {n: v for module in self.modules.values() for n, v in module.variables.items()}

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        """Every variable at each of its visits, ordered by module, variable and visit."""
        order = {visit: index for index, visit in enumerate(self.visits)}
        found = []
        for module_name, module in self.modules.items():
            for name, variable in module.variables.items():
                visits = sorted(variable.visits or module.visits, key=lambda v: order.get(v, -1))
                found += [Column(f"{name}@{v}", name, v, module_name, variable) for v in visits]
                if not visits:
                    found.append(Column(name, name, None, module_name, variable))
        return tuple(found)

    @cached_property
    def comparisons(self) -> tuple[Effect, ...]:
        """The effects, then their contrasts in each endpoint's time and event: all are measured."""
        labels = [label for end in self.endpoints.values() for label in (end.event, end.time)]
        more = (
            effect.model_copy(update={"outcome": label})
            for effect in self.effects
            for label in labels
            if effect.group not in labels
        )
        return tuple(dict.fromkeys([*self.effects, *more]))

    @property
    def by_rows(self) -> bool:
        """Whether a patient has any number of rows, of which `columns` describe one."""
        return self.time is not None or self.cells is not None

    @cached_property
    def repeated(self) -> tuple[int, ...]:
        """The positions of the columns that differ between such rows."""
        return tuple(at for at, c in enumerate(self.columns) if self.modules[c.module].repeated)

    @cached_property
    def row_names(self) -> tuple[str, ...]:
        """What such a row holds: the columns, then the genes."""
        return (*(c.label for c in self.columns), *(self.cells.genes if self.cells else ()))

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {column.label: index for index, column in enumerate(self.columns)}

    def position(self, label: str) -> int:
        """Where the column `name` or `name@visit` stands in `columns`."""
        if label not in self._positions:
            raise FedvambnError(
                f"The study has no column {quoted(label)}. {suggestion(label, self._positions)}"
            )
        return self._positions[label]

    @cached_property
    def _json(self) -> str:
        return self.model_dump_json()

    # Dictionaries compare without their order and have no hash; the JSON has both.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Study) and self._json == other._json

    def __hash__(self) -> int:
        return hash(self._json)
