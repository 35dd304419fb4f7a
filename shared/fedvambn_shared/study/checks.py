"""What a study must satisfy beyond the shape of its fields."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import islice
from typing import TYPE_CHECKING

from fedvambn_shared.spelling import quoted, suggestion
from fedvambn_shared.study import graph, limits
from fedvambn_shared.study.rows import row_mistakes

if TYPE_CHECKING:
    from fedvambn_shared.study.schema import Endpoint, Module, Study, Variable

_JOINERS = dict.fromkeys((0x200C, 0x200D))  # invisible, but part of Persian words and of emoji


class Mistakes(ValueError):
    """Carries a study's mistakes through pydantic."""

    def __init__(self, problems: list[str]) -> None:
        super().__init__("\n".join(problems))
        self.problems = problems


def mistakes(study: Study, set_aside: frozenset[str]) -> list[str]:
    """Each mistake, as `place: cause and remedy`, up to one more than are reported.

    `set_aside` names modules and variables that were too malformed to be part of `study`.
    They have been reported already, so that their absence is no further mistake.
    """
    return list(_size(study)) or list(islice(_contents(study, set_aside), limits.MISTAKES + 1))


def _contents(study: Study, set_aside: frozenset[str]) -> Iterator[str]:
    yield from _header(study)
    yield from _windows(study)
    yield from _names(study)
    if not study.modules and not set_aside:
        yield "modules: there are none. Add a [modules.NAME] table with its variables."
    for name, module in study.modules.items():
        yield from _module(study, f"modules.{name}", module)
        if not module.variables and not set_aside:
            yield f"modules.{name}: it has no variables. Add some, or remove the module."
    yield from row_mistakes(study, set_aside)
    yield from _effects(study, set_aside)
    yield from _texts("endpoints", study.endpoints)
    for name, endpoint in study.endpoints.items():
        if name in study.variables or "@" in name:
            yield f"endpoints.{name}: the name could be taken for a column's. Give it its own."
        if not {endpoint.time, endpoint.event} & set_aside:
            yield from _endpoint(study, f"endpoints.{name}", endpoint)
    if len(study.effects) <= limits.EFFECTS < len(study.comparisons):
        yield (
            f"endpoints: with the effects they make over {limits.EFFECTS} comparisons. "
            "Declare fewer of either."
        )
    if all(column.visit is None or column.visit in study.visits for column in study.columns):
        yield from _edges(study, set_aside)


def _size(study: Study) -> Iterator[str]:
    modules = study.modules.values()
    columns = [
        (len(v.visits or m.visits) or 1)
        * max(len(v.levels) - 1 if v.type == "categorical" else 1, 1)
        for m in modules
        for v in m.variables.values()
    ]
    for what, size, limit in (
        ("variables", len(columns), limits.VARIABLES),
        (
            "variables (a categorical one counts its levels less 1) times visits",
            sum(columns),
            limits.COLUMNS,
        ),
        ("modules times visits", sum(len(m.visits) or 1 for m in modules), limits.BLOCKS),
    ):
        if size > limit:
            yield f"modules: {size:,} {what} exceed the limit of {limit:,}. Leave some out."


def _texts(place: str, texts: Iterable[str]) -> Iterator[str]:
    for text, times in Counter(list(texts)).items():
        if not text or text != text.strip() or not text.translate(_JOINERS).isprintable():
            yield (
                f"{place}: {quoted(text)} is empty, or has outer spaces or unprintable "
                "characters. Write it plainly."
            )
        if times > 1:
            yield f"{place}: {quoted(text)} is used {times} times. Give each its own name."


def _header(study: Study) -> Iterator[str]:
    yield from _texts("name", [study.name])
    yield from _texts("visits", study.visits)
    if study.visits and study.visit is None:
        yield 'visit: it is missing. Name the column that holds the visit, as in visit = "visit".'
    if study.visit is not None and not study.visits:
        yield "visits: there are none. List them in time order, or remove the key visit."


def _windows(study: Study) -> Iterator[str]:
    yield from _visits("windows", tuple(study.windows), study.visits, "study")
    before = None
    for visit in (visit for visit in study.visits if visit in study.windows):
        first, last = (window := study.windows[visit]).range
        if not first <= window.day <= last:
            yield f"windows.{visit}: its day {window.day} is not in its range. Write [first, last]."
        if before is not None and first <= study.windows[before].range[1]:
            yield f"windows.{visit}: it starts before the window of {before} has ended. Move it."
        before = visit


def _names(study: Study) -> Iterator[str]:
    variables = [name for module in study.modules.values() for name in module.variables]
    keys = [study.patient] if study.visit is None else [study.patient, study.visit]
    yield from _texts("modules", study.modules)
    yield from _texts("patient, visit and variables", keys + variables)
    for name in [*study.modules, *variables]:
        if "@" in name:
            yield f"modules: {quoted(name)} holds '@', which marks a visit. Rename it."


def _visits(place: str, visits: tuple[str, ...], known: tuple[str, ...], of: str) -> Iterator[str]:
    yield from _texts(place, visits)
    for visit in visits:
        if visit not in known:
            yield f"{place}: {quoted(visit)} is no visit of the {of}. {suggestion(visit, known)}"


def _module(study: Study, place: str, module: Module) -> Iterator[str]:
    if module.role == "treatment" and module.randomised is None:
        yield (
            f"{place}: a treatment must say whether it was assigned at random, because a wrong "
            "guess would bias every effect. Add randomised = true or randomised = false."
        )
    if module.role != "treatment" and module.randomised is not None:
        yield f"{place}.randomised: only a treatment can be randomised. Remove the key."
    yield from _visits(f"{place}.visits", module.visits, study.visits, "study")
    for name, variable in module.variables.items():
        here = f"{place}.variables.{name}"
        if variable.visits and not module.visits:
            yield (
                f"{here}: it has visits, but its module is measured once per patient. Give the "
                "module its visits, and keep once-only variables in a module of their own."
            )
        else:
            yield from _visits(f"{here}.visits", variable.visits, module.visits, "module")
        levelled = variable.type in ("ordinal", "categorical")
        yield from (_levels if levelled else _number)(here, variable)


def _levels(place: str, variable: Variable) -> Iterator[str]:
    if len(variable.levels) < 2:
        yield (
            f"{place}: it needs at least two levels. Taking them from the data would reveal rare "
            'answers. List them from the protocol, as in levels = ["no", "yes"].'
        )
    if variable.range is not None or variable.decimals:
        yield f"{place}: a variable with levels has no range or decimals. Remove them."
    yield from _texts(f"{place}.levels", variable.levels)
    yield from _texts(f"{place}.codes", variable.codes)
    if variable.codes and len(variable.codes) != len(variable.levels):
        yield f"{place}.codes: there must be one for each level, in the levels' order."
    for code, level in zip(variable.codes, variable.levels, strict=False):
        if code != level and code in variable.levels:
            yield f"{place}.codes: {quoted(code)} is also another level. Rename that level."


def _number(place: str, variable: Variable) -> Iterator[str]:
    if variable.levels or variable.codes:
        yield f"{place}: a number has no levels. Remove them, or make it ordinal or categorical."
    if variable.counted and variable.decimals:
        yield f"{place}: a count has no decimals. Remove them, or make it real or positive."
    if variable.range is None:
        yield (
            f"{place}: it has no range. Taking one from the data would reveal extreme patients. "
            "Add range = [lowest, highest] from the protocol."
        )
        return
    (low, high), (first, last) = variable.range, variable.steps
    if low >= high:
        yield f"{place}.range: {low:g} is not below {high:g}. Write [lowest, highest]."
    elif first >= last:
        yield (
            f"{place}.range: it holds fewer than two values with {variable.decimals} decimals. "
            "Widen it, or allow more decimals."
        )
    if low < 0 and variable.type != "real":
        yield f"{place}.range: a {variable.type} variable cannot be {low:g}. Make it real."
    if low > 0 and variable.type in ("binomial", "zero-inflated"):
        yield f"{place}.range: a {variable.type} variable starts at 0. Write [0, {high:g}]."
    if max(abs(first), abs(last)) > 10**limits.DIGITS:
        yield (
            f"{place}.range: its values need more than {limits.DIGITS} digits. "
            "Use a larger unit or fewer decimals."
        )


def _effects(study: Study, set_aside: frozenset[str]) -> Iterator[str]:
    columns = {column.label: column for column in study.columns}
    for number, effect in enumerate(study.effects, 1):
        place = f"effect of {quoted(effect.group)} on {quoted(effect.outcome)}"
        for label in (effect.outcome, effect.group):
            if label not in columns and label.partition("@")[0] not in set_aside:
                yield f"{place}: there is no column {quoted(label)}. {suggestion(label, columns)}"
        if effect.outcome == effect.group:
            yield f"{place}: the outcome is the group itself. Name another column."
        if effect.contrast[0] == effect.contrast[1]:
            yield f"{place}: the contrast names one level twice. Name two."
        if effect in study.effects[: number - 1]:
            yield f"{place}: it is declared twice. Remove one."
        if effect.group not in columns:
            continue
        group = columns[effect.group].variable
        if group.type not in ("ordinal", "categorical"):
            yield f"{place}: the group is a number. Name an ordinal or categorical column."
            continue
        for level in effect.contrast:
            if level not in group.levels:
                yield f"{place}: {quoted(level)} is no level. {suggestion(level, group.levels)}"


def _endpoint(study: Study, place: str, endpoint: Endpoint) -> Iterator[str]:
    once = {column.name: column.variable for column in study.columns if column.visit is None}
    for key, name, levelled in (("time", endpoint.time, False), ("event", endpoint.event, True)):
        fitting = [other for other, variable in once.items() if bool(variable.levels) == levelled]
        if name not in fitting:
            sort = "variable with levels" if levelled else "number"
            hint = suggestion(name, fitting)
            yield f"{place}.{key}: {quoted(name)} is no once-only {sort}. {hint}"
            return
    levels = once[endpoint.event].levels
    for level in endpoint.events:
        if level not in levels:
            yield f"{place}.events: {quoted(level)} is no level. {suggestion(level, levels)}"
    if len(levels) > 2 and not endpoint.events:
        yield f"{place}: {endpoint.event} has over two levels. List those that count in events."
    if study.visits and endpoint.fatal is None:
        yield f"{place}: say whether no visit can follow the event. Add fatal = true or false."
    times = list(endpoint.visit_times)
    if endpoint.fatal and (len(times) != len(study.visits) or times != sorted(times)):
        yield (
            f"{place}.visit_times: a fatal event needs the planned time of each of the "
            f"{len(study.visits)} visits. List them in order, in the unit of {endpoint.time}."
        )


def _edges(study: Study, set_aside: frozenset[str]) -> Iterator[str]:
    modules = {name: name for name in study.modules}
    modules |= {block.name: block.module for block in graph.blocks(study)}
    for key, pairs in (("require", study.edges.require), ("forbid", study.edges.forbid)):
        for end in dict.fromkeys(end for pair in pairs for end in pair):
            if end not in modules and end.partition("@")[0] not in set_aside:
                yield f"edges.{key}: there is no module {quoted(end)}. {suggestion(end, modules)}"
    forbidden = graph.forbidden_edges(study)
    order: TopologicalSorter[str] = TopologicalSorter()
    for start, end in study.edges.require:
        if start not in modules or end not in modules or modules[start] in set_aside:
            continue
        place = f"edges.require: {start} -> {end}"
        edges = graph.required_by(study, start, end)
        if study.modules[modules[end]].randomised:
            yield f"{place} points into a randomised treatment, which has no causes. Remove it."
        elif not edges and not set_aside:  # a module may have lost all its variables
            yield f"{place} goes back in time or joins a module to itself. Reverse or remove it."
        elif forbidden.intersection(edges):
            yield f"{place} is also forbidden. Keep one of the two."
        for source, target in edges:
            order.add(target, source)
    try:
        order.prepare()
    except CycleError as error:
        yield f"edges.require: {' -> '.join(error.args[1])} is a cycle. Remove one of its edges."
