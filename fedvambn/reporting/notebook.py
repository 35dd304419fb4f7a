"""A model as a notebook shows it. Nothing here draws patients, so it is quick."""

from fedvambn_server.report.layout import counted
from fedvambn_server.report.overview import Overview
from fedvambn_server.report.reliability import GRADES
from fedvambn_server.uncertainty.effects import estimate
from fedvambn_server.uncertainty.replica import replica_of
from fedvambn_shared.drawing.canvas import number
from fedvambn_shared.drawing.markup import table, tag
from fedvambn_shared.model import Model

_NAMED = 6
_EFFECTS = 10


def summary(model: Model, promise: str) -> str:
    overview, study, rows = Overview(model), model.study, []
    for name, module in study.modules.items():
        names = list(module.variables)
        own = [overview.reliability[variable] for variable in names]
        grades = [each.distribution for each in own]
        rows.append(
            (
                name,
                module.role,
                ", ".join(names[:_NAMED])
                + f" and {len(names) - _NAMED} more" * (len(names) > _NAMED),
                len(module.visits) or "once",
                ", ".join(f"{grades.count(grade)} {grade}" for grade in GRADES if grade in grades),
                own[0].correlations,
            )
        )
    effects = []
    for effect in study.effects[:_EFFECTS]:
        row = estimate(replica_of(model), effect).row()
        centre, low, high = (number(float(str(row[key]))) for key in ("estimate", "low", "high"))
        effects.append(
            (effect.outcome, " minus ".join(effect.contrast), centre, f"{low} to {high}")
        )
    size = (
        f"{'About ' * overview.private}{max(round(model.patients), 0):,} patients at "
        f"{counted(len(model.privacy.sites), 'site')}; {counted(len(model.edges), 'edge')}."
    )
    return str(
        tag(
            "div",
            tag("h3", study.name),
            tag(
                "p",
                tag("b", promise, style=None if overview.private else "color:#d1293d"),
                " ",
                size,
            ),
            table(("Module", "Role", "Variables", "Visits", "Distributions", "Correlations"), rows),
            *[table(("Outcome", "Contrast", "Effect", "95% interval"), effects)] * bool(effects),
            tag(
                "p",
                "Try ",
                tag("code", ".sample(1000)"),
                ", ",
                tag("code", ".effects()"),
                " or ",
                tag("code", ".report()"),
                ".",
            ),
        )
    )
