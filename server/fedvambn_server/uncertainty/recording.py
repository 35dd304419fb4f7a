"""Keeps in the model what the releases said before any shrinking, and how noisy that was."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from scipy.special import ndtri

from fedvambn_server.estimation.correlations import UNMEASURED
from fedvambn_server.estimation.draft import Draft
from fedvambn_server.estimation.marginals import Marginals
from fedvambn_server.estimation.terms import Terms
from fedvambn_server.uncertainty.differences import (
    difference,
    field_of,
    sides_of,
    span_of,
    values_of,
)
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.generation.questions import Questions
from fedvambn_shared.likelihoods import MISSING, Reals
from fedvambn_shared.model import Model

_PATIENTS = 2**15
_WIDEST_SHIFT = 0.3  # of a variable's normal score, where nothing measured it


@dataclass(frozen=True)
class Readings:
    tracks: Reals  # one number: how many tracks the terms join
    terms: Reals  # measured terms by (kind, first track, second track, mean product, its noise)
    # Effects are in units of their outcome's span, so that no unit of measure makes them huge.
    effects: Reals  # the study's comparisons by (estimate, sampling variance)
    effect_noise: Reals  # the covariance of their noise
    shifts: Reals  # for each question, the variance that noise leaves in its mean normal score

    def arrays(self) -> Mapping[str, Reals]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def of(cls, model: Model) -> Self:
        """The file may come from anyone."""
        found = {f.name: model.readings.get(f.name, np.zeros(0)).astype(float) for f in fields(cls)}
        own, count = cls(**found), len(model.study.comparisons)
        shapes = [own.tracks.shape, own.terms.shape[1:], own.effects.shape, own.effect_noise.shape]
        if (
            shapes != [(1,), (5,), (count, 2), (count, count)]
            or own.shifts.shape != (len(model.generator.questions),)
            or any((part < 0).any() for part in (own.effects[:, 1], own.terms[:, 4], own.shifts))
            or np.linalg.eigvalsh(own.effect_noise).min(initial=0) < -1e-9
            or model.patients < 1
        ):
            raise FedvambnError(
                "The model's record of its own noise is missing or damaged, so no interval or edge "
                "strength can be given. Get a new copy from whoever made it."
            )
        return own


def record(draft: Draft) -> Readings:
    correlations, terms = draft.correlations, draft.correlations.terms
    products = correlations.readings * terms.scale, correlations.noise * terms.scale**2
    measured = np.column_stack([identities(terms), *products])[correlations.noise < UNMEASURED / 2]
    effects, noise = _effects(draft)
    shifts = _shifts(draft.marginals, draft.questions)
    return Readings(np.array([1.0 * len(terms.visits)]), measured, effects, noise, shifts)


def identities(terms: Terms) -> Reals:
    """Terms by (kind, first track, second track)."""
    kinds = enumerate(terms.kinds.values())
    return np.vstack([np.c_[np.full(len(k.first), 1.0 * at), k.first, k.second] for at, k in kinds])


def _effects(draft: Draft) -> tuple[Reals, Reals]:
    """Each comparison in the virtual patients, plus what its release says that they miss."""
    if draft.effects is None:
        return np.zeros((0, 2)), np.zeros((0, 0))
    (comparisons, release), layout = draft.effects, draft.questions.layout
    cells = draft.virtual.cells[:, :_PATIENTS]
    mean, variance = release.means(cells, draft.patients)
    missed = mean - comparisons.statistic.of_cells(cells).mean(1, dtype=float)
    pairs = [(a[0], b[0]) for a, b in zip(comparisons.groups, comparisons.outcomes, strict=True)]
    rows, mixes = [], np.zeros((len(layout.study.comparisons), len(pairs)))
    for effect, mix in zip(layout.study.comparisons, mixes, strict=True):
        group, outcome = field_of(layout, effect.group), field_of(layout, effect.outcome)
        own = [k for k, pair in enumerate(pairs) if pair == (group, outcome)]
        contrasts = np.array([comparisons.groups[k][1] for k in own])
        both = (cells[[group, outcome]] != MISSING).all(0)
        seen = (np.bincount(cells[group, both], minlength=contrasts.shape[1]) + 1) / len(both)
        levels = layout.study.columns[layout.study.position(effect.group)].variable.levels
        first, second = (np.array(levels) == level for level in effect.contrast)
        # The entries' weights under which each group's mean counts as the contrast asks.
        root = np.sqrt(seen)
        mix[own] = np.linalg.lstsq((contrasts * root).T, (1.0 * first - second) / root)[0]
        mix /= np.ptp(comparisons.outcomes[own[0]][1])
        span = span_of(layout, effect.outcome)
        virtual = difference(
            sides_of(layout, cells, effect), values_of(layout, cells, effect.outcome)
        )
        sampling = virtual.influence.var() / draft.patients
        if min(seen[first | second]) * draft.patients < 1:
            sampling = span**2 / 4  # a group without patients tells nothing
        estimate = np.clip(virtual.value + span * mix @ missed, -span, span)
        rows.append((estimate / span, sampling / span**2))
    return np.array(rows), mixes * variance @ mixes.T


def _shifts(marginals: Marginals, questions: Questions) -> Reals:
    """From the information that the probes of each field hold on a shift of its scores."""
    layout, reach, found = questions.layout, marginals.reach(), np.zeros(len(questions))
    for track, own in enumerate(layout.tracks):
        asked = [f for f in own if questions.of_field[f]]
        for turn, q in enumerate(questions.of_field[asked[0]] if asked else ()):
            shares = np.mean([marginals.shares[f] for f in asked], axis=0)
            information = np.eye(len(own)) / _WIDEST_SHIFT**2
            for probes, _, variance in marginals.readings.get(track, ()):
                slopes = probes.tables @ _shifted(questions, q, shares)
                rows = probes.weights * reach[own] * slopes[:, None]
                information += rows.T / variance @ rows
            variances = dict(zip(own, np.linalg.inv(information).diagonal(), strict=True))
            for f in asked:
                found[questions.of_field[f][turn]] = variances[f]
    return found


def _shifted(questions: Questions, question: int, cell_shares: Reals) -> Reals:
    """How fast each cell's share grows as a question's score rises."""
    answers, shares = questions[question].answers, questions[question].shares(cell_shares)
    density = np.exp(-(ndtri(np.r_[0, np.cumsum(shares)].clip(0, 1)) ** 2) / 2) / np.sqrt(2 * np.pi)
    return np.where(answers == MISSING, 0, cell_shares * (-np.diff(density) / shares)[answers])
