"""What a model's report says."""

import math
from collections.abc import Sequence

from scipy.special import ndtr

from fedvambn_server.report import graphs, variables
from fedvambn_server.report.layout import (
    Section,
    card,
    chip,
    counted,
    folded,
    page,
    pair,
    shown,
    tiles,
    wide,
)
from fedvambn_server.report.overview import Overview
from fedvambn_server.report.reliability import GRADES, LOSSES, SHIFTS
from fedvambn_shared.deployment.wording import variable_rows
from fedvambn_shared.drawing import cohorts as plots
from fedvambn_shared.drawing.charts import forest, percent
from fedvambn_shared.drawing.markup import Html, joined, table, tag

NO_PRIVACY = "NO PRIVACY: this model and its virtual patients are patient data. Do not share."

_STAGES = {
    "census": "Size, dropout and gaps",
    "marginals": "Each variable's distribution",
    "moments": "Correlations and effects",
    "hivae": "Each module's autoencoder",
    "network": "Links between modules",
}
_EDGES_LISTED = 3000


def report(
    overview: Overview,
    title: str | None = None,
    byline: object = "",
    first: Sequence[Section] = (),
    last: Sequence[Section] = (),
) -> str:
    """One page that needs no other file."""
    virtual = {"virtual": overview.virtual}
    described = Section(
        "Variables",
        "The virtual patients",
        f"Drawn from the model: {len(overview.virtual):,} patients who never existed."
        + " Courses are of those measured at each visit, so dropout can bend them."
        * bool(overview.study.visits),
        [*variables.modules(overview, virtual, virtual), _dictionary(overview)],
    )
    sections = [*first, *effects(overview), network(overview), *follow_up(overview, virtual)]
    sections += [described, *reliability(overview), privacy(overview), *last]
    title = title or overview.study.name
    warning = None if overview.private else NO_PRIVACY
    return page(title, header(overview, "Model report", title, byline), sections, warning)


def header(overview: Overview, kind: str, title: str, byline: object) -> Html:
    model, study, record = overview.model, overview.study, overview.model.privacy
    size = counted(len(study.modules), "module")
    size += f", {counted(len(study.visits), 'visit')}" * bool(study.visits)
    figures = [
        (f"{max(round(model.patients), 0):,}", "patients" + " (a noisy count)" * overview.private),
        (f"{len(record.sites):,}", "site" if len(record.sites) == 1 else "sites"),
        (f"{len(study.variables):,}", f"variables in {size}"),
    ]
    if overview.private:
        good = sum(own.distribution == GRADES[0] for own in overview.reliability.values())
        figures.append((f"ε = {record.epsilon:g}", f"privacy budget, δ = {record.delta:g}"))
        figures.append(
            (f"{good:,} of {len(study.variables):,}", "distributions clear of the noise")
        )
    said = "Made from released figures alone. Reading or sharing it spends no privacy."
    return joined(
        tag("p", f"fedvambn · {kind}"),
        tag("h1", title),
        tag("p", byline or (said if overview.private else "Fitted without noise.")),
        tiles(*figures),
    )


def effects(overview: Overview) -> list[Section]:
    study = overview.study
    if not study.effects:
        return []
    lead = "The comparisons that the study declared before the fit."
    if overview.private:
        lead += (
            " The thick part of each interval comes from the sampling of patients, and the thin "
            "part is what the privacy noise adds."
        )
    groups = dict.fromkeys(study.columns[study.position(effect.group)] for effect in study.effects)
    if chosen := [group.label for group in groups if not study.modules[group.module].randomised]:
        lead += f" Groups of {', '.join(chosen)} were not randomised, and may differ in other ways."
    plot = forest("Effects", overview.comparisons())
    return [Section("Effects", "Effects", lead, [tag("div.card", wide(plot))])]


def network(overview: Overview) -> Section:
    model, strengths = overview.model, overview.strengths
    lead = (
        f"Each dot is a module{' at a visit' * bool(overview.study.visits)}, and each arrow a "
        "dependence, which need not be a cause. Point at a dot to see its own arrows."
    )
    if overview.searches:
        lead += (
            f" An edge's strength is the share of {overview.searches:,} searches that find it when "
            "sampling and noise are drawn anew: thick is strong, dashed is under half."
        )
    if any(own.correlations == GRADES[-1] for own in overview.reliability.values()):
        lead += " Noise hides many links here, so a missing arrow is no evidence of independence."
    ranked = sorted(strengths.items(), key=lambda item: -item[1])[:_EDGES_LISTED]
    rows = [
        (*map(graphs.spoken, edge), "\u2013" if math.isnan(share) else percent(share))
        for edge, share in ranked
    ]
    which = "All" if len(rows) == len(strengths) else "The strongest"
    listed = folded(
        f"{which} {counted(len(rows), 'edge')}, with those of missing values",
        table(("From", "To", "Strength"), rows, [2]),
    )
    picture = wide(graphs.through_time(model, strengths))
    box = Html('<input type="checkbox">')
    switch = tag(
        "label", box, " Also draw weak edges, and those that repeat a link over a longer time"
    )
    content = [tag("div.card.graph", *[switch] * ('class="more"' in picture), picture, listed)]
    if graphs.is_crowded(model):
        caption = tag("figcaption", "From the row to the column. The larger the dot, the stronger.")
        matrix = graphs.between_modules(model, strengths)
        content.append(card(matrix.title, caption, wide(matrix)))
    return Section("Network", "What depends on what", lead, content)


def follow_up(overview: Overview, cohorts: plots.Cohorts) -> list[Section]:
    study, arm, drawn = overview.study, overview.arm, []
    lead = ""
    if len(study.visits) > 1:
        drawn += [plots.dropout(cohorts, arm), plots.dropout(cohorts, arm, attending=True)]
        lead = "A patient is still in the study until the last visit at which they are seen. "
    drawn += [plots.survival(cohorts, name, arm) for name in study.endpoints]
    lead += "Times to an event are Kaplan-Meier curves. " * bool(study.endpoints)
    lead += f"These are the {' and '.join(cohorts)} patients."
    heading = " and ".join(
        ["dropout"] * (len(study.visits) > 1) + ["survival"] * bool(study.endpoints)
    )
    content = [pair(*map(shown, drawn))]
    return [Section("Follow-up", heading.capitalize(), lead, content)] if drawn else []


def _dictionary(overview: Overview) -> Html:
    rows = table(("Variable", "Module", "Values", "Visits"), variable_rows(overview.study))
    return tag("div.card", folded(f"The study's variables: {overview.study.name}", rows))


def reliability(overview: Overview) -> list[Section]:
    if not overview.private:
        return []
    rows = []
    for name, module in overview.study.modules.items():
        own = {variable: overview.reliability[variable] for variable in module.variables}
        spreads = []
        for grade in GRADES:
            named = [variable for variable in own if own[variable].distribution == grade]
            words = f" {', '.join(named)}" if grade != GRADES[0] else ""
            spreads += [tag("div", chip(grade, f"{len(named)} {grade}"), words)] * bool(named)
        first = next(iter(own.values()))
        shift = f"±{max(each.shift for each in own.values()):.2f}"
        links = joined(chip(first.correlations), f" {percent(first.lost)}")
        rows.append((name, joined(*spreads), shift, links))
    lead = (
        "Noise shifts each variable's distribution, and blurs its correlations with the others. A "
        f"distribution is good if the likely shift is under {SHIFTS[0]} standard deviations, and "
        f"unreliable above {SHIFTS[1]}. Correlations are good if the error expected for a study of "
        f"this size is under {LOSSES[0]:.0%} of their size, and unreliable above {LOSSES[1]:.0%}. "
        "The model then shrinks them, so a missing link is no evidence that there is none."
    )
    head = ("Module", "Distributions", "Largest shift, in SD", "Correlations, and their error")
    content = [tag("div.card", table(head, rows, [2, 3]))]
    return [Section("Reliability", "What the noise leaves unreliable", lead, content)]


def privacy(overview: Overview) -> Section:
    record = overview.model.privacy
    if record.rho is None or record.epsilon is None:
        lead = (
            "No noise was added. Rare patients may show in this page, in the model and in its "
            "virtual patients. Keep all three where the data are kept."
        )
        return Section("Privacy", "This model has no privacy", lead, [])
    others = min(record.colluders, len(record.sites) - 1)
    allies = f", even together with any {others} of the other sites" * (others > 0)
    # Both figures are rounded up. The second is the best test between two Gaussians.
    times = math.ceil(10 * math.exp(min(record.epsilon, 600))) / 10
    times = times if times < 10 else float(math.ceil(times))
    guess = math.ceil(100 * ndtr(math.sqrt(record.rho / 2)))
    claims = [
        (
            "One patient's influence is bounded.",
            "Leaving out any one patient, with all of their visits, makes no result more than "
            f"{times:,.12g} times as likely or as unlikely, but for a chance of {record.delta:g}.",
        ),
        (
            "Who took part is hard to tell."
            if guess <= 75
            else "At this budget the bound is weak.",
            "An attacker who knows all the other patients, and guesses at even odds whether one "
            f"more took part, is right at most about {guess}% of the time. A coin gets 50%.",
        ),
        ("Sites sent only noisy sums.", f"The promise holds against the coordinator{allies}."),
        (
            "What it does not cover.",
            "Facts about groups, a person who is at two sites, the study file, and other analyses "
            "of the same patients, whose losses add to this one.",
        ),
    ]
    words = tag("ul", *(tag("li", tag("b", head), " ", body) for head, body in claims))
    rows = [
        (
            joined(tag("b", stage.name), tag("div.soft", _STAGES.get(stage.name, ""))),
            f"{stage.rounds:,}",
            f"{stage.numbers:,}",
            joined(
                tag("progress", value=(stage.rho or 0) / record.rho),
                f" {(stage.rho or 0) / record.rho:.1%}",
            ),
        )
        for stage in record.stages()
    ]
    spent = table(("Stage", "Rounds", "Numbers", "Share"), rows, [1, 2, 3])
    small = tag(
        "small", f"Sites: {', '.join(record.sites)}. Plan {record.plan}, zCDP rho {record.rho:.4g}."
    )
    return Section(
        "Privacy",
        "Privacy",
        f"Epsilon {record.epsilon:g}, delta {record.delta:g}, for everything that left the sites. "
        "This is the model's own record: trust it as far as you trust where the file came from.",
        [pair(card("In plain words", words), card("Where the budget went", spent)), small],
    )
