"""What users write after --do and --given, checked against the study."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation

import numpy as np
from numpy.typing import NDArray

from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.likelihoods import Reals
from fedvambn_shared.spelling import quoted, suggestion
from fedvambn_shared.study import Study
from fedvambn_shared.study.schema import Column

# One statement, several, or {"arm": "ZDV"} for "arm=ZDV".
Statements = str | Iterable[str] | Mapping[str, object]
Run = tuple[int, int]  # the first and last of a variable's steps

_OPERATOR = re.compile(r"(?=(\+=|-=|!=|<=|>=|==|=|<|>))")


@dataclass(frozen=True)
class Setting:
    text: str
    column: int
    amount: float  # the value or its position among the levels; with `shift`, what is added
    shift: bool


@dataclass(frozen=True)
class Condition:
    """All that is asked of one column. A blank meets no condition."""

    text: str
    column: int
    runs: tuple[Run, ...]
    per_unit: float

    def holds(self, values: Reals) -> NDArray[np.bool_]:
        steps = np.rint(values[:, self.column] * self.per_unit)
        return np.asarray(np.any([(a <= steps) & (steps <= b) for a, b in self.runs], axis=0))


def listed(statements: Statements) -> list[str]:
    if isinstance(statements, Mapping):
        return [f"{label}={value}" for label, value in statements.items()]
    return [statements] if isinstance(statements, str) else list(map(str, statements))


def columns_named(study: Study, label: str) -> list[int]:
    """A variable without a visit stands for all of its visits."""
    found = [at for at, column in enumerate(study.columns) if column.name == label]
    return found or [study.position(label)]


def settings(study: Study, statements: Statements, option: str = "--do") -> list[Setting]:
    found: dict[int, Setting] = {}
    for text in listed(statements):
        place = f"{option} {quoted(text)}"
        label, operator, value = _split(study, place, text, ("=", "+=", "-="))
        for at in columns_named(study, label):
            if at in found:
                raise FedvambnError(f"{place}: {quoted(found[at].text)} sets it too. Keep one.")
            amount = _amount(place, study.columns[at], operator, value)
            found[at] = Setting(text, at, amount, operator != "=")
    return list(found.values())


def conditions(study: Study, statements: Statements, option: str = "--given") -> list[Condition]:
    found: dict[int, Condition] = {}
    for text in listed(statements):
        place = f"{option} {quoted(text)}"
        label, operator, value = _split(study, place, text, ("=", "!=", "<", "<=", ">", ">="))
        at, *others = columns_named(study, label)
        column = study.columns[at]
        if others:
            raise FedvambnError(f"{place}: {label} has several visits. Name one: {column.label}.")
        runs = [(a, b) for a, b in _runs(place, column, operator, value) if a <= b]
        if not runs:
            raise FedvambnError(f"{place}: no value meets it. {_declared(column)}")
        if earlier := found.get(at):
            pairs = ((max(a, c), min(b, d)) for a, b in runs for c, d in earlier.runs)
            if not (runs := [(a, b) for a, b in pairs if a <= b]):
                raise FedvambnError(f"{place}: it contradicts {quoted(earlier.text)}. Drop one.")
            text = f"{earlier.text}, {text}"
        found[at] = Condition(text, at, tuple(sorted(runs)), 10.0**column.variable.decimals)
    return list(found.values())


def level_of(place: str, column: Column, text: str) -> int:
    levels = column.variable.levels
    if text not in levels:
        raise FedvambnError(
            f"{place}: {quoted(text)} is no level of {column.name}. {suggestion(text, levels)}"
        )
    return levels.index(text)


def _split(study: Study, place: str, text: str, operators: tuple[str, ...]) -> tuple[str, str, str]:
    """Names and levels may hold signs themselves, so the split is where a known name ends."""
    known = {*study.variables, *(column.label for column in study.columns)}
    splits = [
        (text[: m.start()].strip(), m[1].replace("==", "="), text[m.end(1) :].strip())
        for m in _OPERATOR.finditer(text)
    ]
    label, operator, value = next((s for s in splits if s[0] in known), [*splits, ("",) * 3][0])
    if operator and label not in known:
        hint = suggestion(label, sorted(known))
        raise FedvambnError(f"{place}: the study has no variable {quoted(label)}. {hint}")
    if operator not in operators or not value:
        raise FedvambnError(
            f"{place}: write a variable, one of {' '.join(operators)}, and a value. "
            "In a shell, put it all in quotes."
        )
    return label, operator, value


def _amount(place: str, column: Column, operator: str, value: str) -> float:
    variable = column.variable
    if operator == "=":
        return float(_step(place, column, value) / 10.0**variable.decimals)
    if variable.type == "categorical":
        raise FedvambnError(f"{place}: the levels of {column.name} have no order. Set one with =.")
    steps, (first, last) = _steps(place, column, value), variable.steps
    if steps % 1 if abs(steps) <= last - first else True:
        raise FedvambnError(f"{place}: no value can move by {value}. {_declared(column)}")
    return float(steps) / 10.0**variable.decimals * (1 if operator == "+=" else -1)


def _runs(place: str, column: Column, operator: str, value: str) -> Iterator[Run]:
    variable = column.variable
    first, last = variable.steps
    if operator in ("=", "!="):
        parts = [value] if value in variable.levels else value.split("|")
        named = sorted({_step(place, column, part.strip()) for part in parts})
        if operator == "=":
            yield from zip(named, named, strict=True)
        else:
            ends = zip([first - 1, *named], [*named, last + 1], strict=True)
            yield from ((before + 1, after - 1) for before, after in ends)
        return
    if variable.type == "categorical":
        raise FedvambnError(f"{place}: the levels of {column.name} have no order. Use = or !=.")
    steps = level_of(place, column, value) if variable.levels else _steps(place, column, value)
    yield {
        "<": (first, min(math.ceil(steps) - 1, last)),
        "<=": (first, min(math.floor(steps), last)),
        ">": (max(math.floor(steps) + 1, first), last),
        ">=": (max(math.ceil(steps), first), last),
    }[operator]


def _step(place: str, column: Column, value: str) -> int:
    if column.variable.levels:
        return level_of(place, column, value)
    steps, (first, last) = _steps(place, column, value), column.variable.steps
    if not first <= steps <= last or steps % 1:
        raise FedvambnError(f"{place}: {column.name} cannot be {value}. {_declared(column)}")
    return int(steps)


def _steps(place: str, column: Column, value: str) -> Decimal:
    try:
        number = Decimal(value)
    except InvalidOperation:
        number = Decimal("nan")
    if not number.is_finite() or abs(number.adjusted()) > 20:
        raise FedvambnError(f"{place}: {quoted(value)} is not a usable number. Write one like 2.5.")
    return number.scaleb(column.variable.decimals)


def _declared(column: Column) -> str:
    variable = column.variable
    if variable.range is None:
        return f"The levels of {column.name} are {quoted(', '.join(variable.levels))}."
    low, high = variable.range
    return f"The range of {column.name} is {low:g} to {high:g}, with {variable.decimals} decimals."
