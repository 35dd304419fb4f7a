"""Real patients under a model: the features that they lack, and how well they fit it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtri

from fedvambn_shared.cohort import Cohort
from fedvambn_shared.generation.generator import Generator
from fedvambn_shared.inference.intervals import FAR
from fedvambn_shared.inference.interventions import changed, intervene
from fedvambn_shared.inference.latent import REACH, Latent
from fedvambn_shared.inference.posterior import Posterior, condition
from fedvambn_shared.inference.statements import Setting
from fedvambn_shared.likelihoods import MISSING, Number, Reals

UNUSUAL = 0.01  # the share of the model's own patients whose values are so far out together


def drawn(
    cohort: Cohort,
    posterior: Posterior,
    count: int,
    rng: np.random.Generator,
    settings: Sequence[Setting] = (),
) -> Iterator[Reals]:
    """Patients by columns, `count` times: a draw for each blank, after any interventions."""
    latent = posterior.latent
    # Each draw has its own stream, so that one seed pairs the draws with and without settings.
    for scores, own in zip(posterior.each_draw(rng, count), rng.spawn(count), strict=True):
        if settings:
            yield _intervened(cohort, latent, scores, settings, own)
        else:
            values = latent.layout.decode(latent.cells(scores, False), own).values
            yield np.where(np.isnan(cohort.values), values, cohort.values)


def _intervened(
    cohort: Cohort,
    latent: Latent,
    scores: Reals,
    settings: Sequence[Setting],
    rng: np.random.Generator,
) -> Reals:
    """A known number moves by as much as the model moves it."""
    # Interventions reach a visit whether or not the patient has a row for it.
    cohort = replace(cohort, attended=np.ones_like(cohort.attended))
    before = changed(latent, scores, intervene(latent, (), scores, cohort), rng, gaps=False).values
    known = replace(cohort, values=np.where(np.isnan(cohort.values), before, cohort.values))
    change = intervene(latent, settings, scores, known)
    after = changed(latent, scores, change, rng, gaps=False).values
    levelled = np.array([bool(column.variable.levels) for column in cohort.study.columns])
    moved = np.where(levelled & (after != before), after, known.values + (after - before))
    return change.written(replace(known, values=moved)).values


def outside(cohort: Cohort, posterior: Posterior) -> NDArray[np.bool_]:
    """Whether a value is beyond the model's patients, or all are unlikely to go together."""
    distance, usual = posterior.surprise()
    found = distance > chdtri(np.maximum(usual, 1), UNUSUAL)
    latent = posterior.latent
    cells = latent.layout.encode(cohort)
    spread = np.sqrt(latent.covariance.diagonal() + latent.means.var(0))
    for field in latent.layout.column_fields:
        for q in () if latent.layout.fields[field].discrete else latent.questions.of_field[field]:
            low, high = latent.bounds(q, cells[field])
            found |= np.maximum(low, -high) > REACH * spread[q]
    return np.asarray(found)


def log_likelihoods(generator: Generator, cohort: Cohort, patients: float) -> Reals:
    """The log probability of each whole record, gaps included, at the declared decimals."""
    questions, parts = generator.questions, [np.zeros(0)]
    for part, posterior in condition(generator, cohort, gaps=True, reach=FAR):
        total, cells = posterior.log_probability.copy(), questions.layout.encode(part)
        for field, own, asked, shares in zip(
            questions.layout.fields, cells, questions.of_field, questions.ranking, strict=True
        ):
            if isinstance(field.likelihood, Number):
                total -= np.log(field.likelihood.widths[own]) * (own != MISSING)
            elif not asked:
                # A gap that the model rules out counts as if half a patient had had it.
                total -= np.log(2 * patients) * ((own != MISSING) & (shares[own] == 0))
        parts.append(total)
    return np.concatenate(parts)
