"""A card for each variable, grouped by module."""

import numpy as np

from fedvambn_server.report.layout import chip, counted
from fedvambn_server.report.overview import Overview
from fedvambn_server.report.reliability import GRADES
from fedvambn_shared.drawing import cohorts as plots
from fedvambn_shared.drawing.canvas import Plot, number
from fedvambn_shared.drawing.charts import percent
from fedvambn_shared.drawing.markup import Html, tag
from fedvambn_shared.study import Column

_OPEN = 40  # variables; a larger study is folded by module
_DRAWN = 500  # beyond these, variables get a card without plots


def modules(overview: Overview, spread: plots.Cohorts, followed: plots.Cohorts) -> list[Html]:
    """Distributions are those of `spread`, and courses those of `followed`."""
    study, cards = overview.study, dict[str, Html]()
    columns: dict[str, list[Column]] = {}
    for column in study.columns:
        columns.setdefault(column.name, []).append(column)
    for name, own in columns.items():
        overview.progress("drawing", len(cards) / len(columns))
        figures = _figures(overview, own, spread, followed) if len(cards) < _DRAWN else []
        cards[name] = _card(overview, own, figures)
    if len(cards) <= _OPEN:  # cards of one height look best together
        groups = (
            [cards[n] for n in cards if (len(columns[n]) > 1) == many] for many in (True, False)
        )
        return [tag("div.cards", *group) for group in groups if group]
    found: list[Html] = []
    for name, module in study.modules.items():
        grades = [overview.reliability[variable].distribution for variable in module.variables]
        when = counted(len(module.visits), "visit") if module.visits else "measured once"
        summary = tag(
            "summary",
            name,
            tag("small", f"{module.role} · {counted(len(grades), 'variable')} · {when}"),
            *(chip(g, f"{grades.count(g)} {g}") for g in GRADES[1:] if g in grades),
        )
        own_cards = tag("div.cards", *(cards[variable] for variable in module.variables))
        found.append(tag("details.module", summary, own_cards, open=None if found else ""))
    return found


def _figure(caption: str, plot: Plot) -> Html:
    return tag("figure", tag("figcaption", caption), plot.svg)


def _figures(
    overview: Overview, columns: list[Column], spread: plots.Cohorts, followed: plots.Cohorts
) -> list[Html]:
    study, first = overview.study, columns[0]
    arm = None if overview.arm in columns else overview.arm
    # Arms are worth telling apart only in what is measured after they have parted.
    later = first.visit not in (None, *study.visits[:1]) or (
        study.modules[first.module].role in ("endpoint", *["outcome"] * (not study.visits))
    )
    by = arm if later and len(spread) == 1 and len(columns) == 1 else None
    caption = "" if first.visit is None else f"At {first.visit}"
    if by is not None:
        caption = f"{caption}, by {by.label}" if caption else f"By {by.label}"
    figures = [_figure(caption, plots.distribution(spread, first, by))]
    if len(columns) > 1:
        course = plots.course(followed, columns, arm)
        caption = course.title.removesuffix(f" of {first.name}").removesuffix(f" in {first.name}")
        figures.append(
            _figure(caption + "; grey is the middle half" * (not first.variable.levels), course)
        )
    return figures


def _card(overview: Overview, columns: list[Column], figures: list[Html]) -> Html:
    first, virtual = columns[0], overview.virtual
    variable, grade = first.variable, overview.reliability[first.name].distribution
    values = virtual.values[:, overview.study.position(first.label)]
    if first.visit is not None:
        values = values[virtual.attended[:, overview.study.visits.index(first.visit)]]
    seen = values[~np.isnan(values)]
    label = variable.label if (variable.label or "").lower() != first.name.lower() else ""
    facts = [label or "", "" if len(seen) else "never measured"]
    if len(seen) and not variable.levels:
        facts.append(f"mean {number(seen.mean())} {variable.unit or ''}".strip())
        facts.append(f"SD {number(seen.std())}")
    if 0 < len(seen) < 0.995 * len(values):
        facts.append(f"{percent(1 - len(seen) / len(values))} missing")
    heading = tag(
        "h3", first.name, chip(grade) if grade != GRADES[0] else tag("small", first.module)
    )
    return tag(
        "div.card",
        heading,
        tag("small", " · ".join(filter(None, facts)) or variable.type),
        *figures,
    )
