"""What the report says at a site, with real patients beside the virtual ones."""

import math

import numpy as np

from fedvambn.reporting import likeness
from fedvambn.reporting.comparison import PATIENT_DATA, Comparison
from fedvambn_server.report import sections, variables
from fedvambn_server.report.layout import Section, card, counted, page, pair, shown, tiles, wide
from fedvambn_shared.drawing.canvas import number
from fedvambn_shared.drawing.charts import percent
from fedvambn_shared.drawing.markup import table, tag

_ERRORS = {
    "marginal": "Distributions: the largest gap between shares, averaged over columns",
    "missing": "Missing values: the gap in their share",
    "correlation": "Correlations: the error relative to their size (1 is as if unrelated)",
    "pairs": "Two-way tables: total variation",
    "effect": "Declared effects: the error in real standard errors",
}


def report(comparison: Comparison) -> str:
    overview, study = comparison.overview, comparison.real.study
    overview.progress("comparing", 0.0)
    parts = [_agreement(comparison)]
    if study.effects:
        lead = "The model speaks for all sites, and the real and decoded patients for this one."
        parts.append(
            Section("Effects", "Effects", lead, [tag("div.card", wide(comparison.effects()))])
        )
    parts += [_correlations(comparison), _closeness(comparison)]
    parts += sections.follow_up(overview, comparison.followed)
    lead = "Means, gaps and grey bands are the virtual patients'. Real courses are dashed."
    cards = variables.modules(overview, comparison.cohorts, comparison.followed)
    parts.append(Section("Variables", "Real, decoded and virtual patients", lead, cards))
    parts += [
        sections.network(overview),
        *sections.reliability(overview),
        sections.privacy(overview),
    ]
    byline = f"Compared with {counted(len(comparison.real), 'real patient')}"
    byline += "." if comparison.test is None else f" and {len(comparison.test):,} test patients."
    header = sections.header(overview, "Site report", study.name, byline)
    return page(study.name, header, parts, PATIENT_DATA)


def _agreement(comparison: Comparison) -> Section:
    errors, auc, near = comparison.errors, comparison.auc, comparison.nearness
    told = f"real-or-virtual AUC ({auc['low']:.2f} to {auc['high']:.2f}); 0.5 is chance"
    if math.isnan(auc["auc"]):
        told = f"a real-or-virtual classifier needs {likeness.FEWEST} real patients"
    rows = [
        (words, *(number(own[key], 2) for own in errors.values()))
        for key, words in _ERRORS.items()
        if key in errors["virtual"]
    ]
    lead = (
        "Virtual patients come from the model alone. Decoded patients are the real ones, passed "
        "through each module's autoencoder: they show what its few latent numbers keep without the "
        "network's help. Gaps, arms and the outcomes of declared effects bypass it. A small site "
        "differs from the model by chance, and by differing from the other sites."
    )
    twins = f"; {percent(near.twins)} of real patients have a twin" * (near.twins > 0)
    figures = tiles(
        (number(errors["virtual"]["marginal"], 2), "error of the distributions"),
        (number(errors["virtual"]["correlation"], 2), "error of the correlations"),
        (number(auc["auc"], 2), told),
        (f"{near.copies:,}", f"copies of a real patient in {near.compared:,} virtual ones{twins}"),
    )
    head = ("Distance from the real patients; 0 is none", *map(str.capitalize, errors))
    content = [figures, tag("div.card", table(head, rows, range(1, 4)))]
    return Section("Agreement", "How close the model comes", lead, content)


def _correlations(comparison: Comparison) -> Section:
    matrices, errors = comparison.correlations(), comparison.errors
    drawn = matrices["real"].data.index.get_level_values("column").nunique()
    total = len(comparison.real.study.columns)
    which = "each variable at each visit" if drawn == total else f"{drawn} of {total:,} columns"
    lead = (
        f"Rank correlations between {which}; blank where too few patients have both. Over all "
        f"columns the relative error is {number(errors['virtual']['correlation'], 2)} for virtual "
        f"patients, and {number(errors['decoded']['correlation'], 2)} for decoded ones."
    )
    return Section("Correlations", "Correlations", lead, [pair(*map(shown, matrices.values()))])


def _closeness(comparison: Comparison) -> Section:
    near, scores = comparison.nearness, comparison.likelihoods
    distances, likelihood = comparison.distances(), comparison.likelihood()
    lengths = [
        (name, f"{len(own):,}", *map(number, np.quantile(own, [0.05, 0.5], method="nearest")))
        for name, own in near.distances.items()
    ]
    means = [
        (name, f"{len(own):,}", number(own.mean(), 4), number(own.std(ddof=1) / len(own) ** 0.5, 2))
        for name, own in scores.items()
    ]
    copies = (
        f"{percent(near.copies / near.compared)} of the virtual patients equal a real one in every "
        f"column. So do {percent(near.twins)} of the real patients, by chance."
    )
    overfit = (
        "Give --test, with patients whom the model never saw, to set them beside the real ones."
        if comparison.test is None
        else "A model that overfits scores the patients it was fitted to above the test patients."
    )
    cards = pair(
        card(
            distances.title,
            distances.svg,
            table(("From", "Patients", "Closest 5%", "Median"), lengths, [1, 2, 3]),
            tag("small", copies),
        ),
        card(
            likelihood.title,
            likelihood.svg,
            table(("Of", "Patients", "Mean", "Standard error"), means, [1, 2, 3]),
            tag("small", overfit),
        ),
    )
    lead = (
        "Virtual patients should lie no closer to the real ones than these lie to each other. "
        "These checks can expose a leak, but only the privacy record bounds one."
    )
    return Section("Closeness", "Does the model remember anyone?", lead, [cards])
