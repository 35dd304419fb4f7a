"""Learns the trend and each score's kernel from one release of changes between rows."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.optimize import nnls

from fedvambn_server.sites import Sites
from fedvambn_shared.course.process import DAY_QUANTILES, Course, arm_tables, split_questions
from fedvambn_shared.generation.generator import Generator
from fedvambn_shared.inference.intervals import FAR, moments
from fedvambn_shared.inference.latent import latent_of
from fedvambn_shared.likelihoods import MISSING, Reals
from fedvambn_shared.statistics import Changes, Statistic
from fedvambn_shared.statistics.changes import COUNT_WEIGHT, TREND_WEIGHT
from fedvambn_shared.statistics.lookups import Lookups

OCTAVES = 8  # the shortest kernel is the span of days halved so many times
STRETCHES = 4  # of the trend, each with about as many rows
RISE, ARM_RISE = 0.35, 0.15  # expected of a score over one stretch: by all, and by an arm alone
WEIGHT_DOUBT = 0.15
MISFIT = 0.03  # the least relative error of a mean difference

# Half the variance of the difference of two standard normal scores: 1 less their correlation.
_APART = np.geomspace(1e-6, 1, 31)


class _Scale:
    """A question's normal scores, and their mean absolute difference at each of _APART."""

    def __init__(self, generator: Generator, q: int, normals: Reals) -> None:
        latent, question = latent_of(generator), generator.questions[q]
        mean = latent.chances @ latent.means[:, q]
        self.spread = np.sqrt(
            latent.covariance[q, q] + latent.chances @ (latent.means[:, q] - mean) ** 2
        )
        cuts = ((latent.cuts[q] - mean) / self.spread).clip(-8, 8)
        edges = np.r_[-FAR, cuts, FAR]
        scores = moments(edges[:-1], np.maximum(edges[1:], edges[:-1] + 1e-6))[1].clip(-3, 3)
        self.field, self.seen = question.field, question.answers != MISSING
        self.table = scores[question.answers] * self.seen
        first, other = normals
        second = np.outer(1 - _APART, first) + np.outer(np.sqrt(1 - (1 - _APART) ** 2), other)
        before, after = (scores[np.searchsorted(cuts, x)] for x in (first, second))
        self.curve = np.maximum.accumulate(np.abs(after - before).mean(1)) + 1e-6 * np.sqrt(_APART)
        self.gain = float(np.mean(before * first))  # how far the table moves with the score

    def apart(self, difference: Reals) -> Reals:
        return np.asarray(np.interp(difference, self.curve, np.sqrt(_APART)) ** 2)


def learn_course(
    generator: Generator,
    sites: Sites,
    share: float,
    rows: Reals,
    slots_for: Callable[[Statistic], int],
    rng: np.random.Generator,
) -> Course:
    normals = rng.standard_normal((2, 6000))
    scales = [_Scale(generator, q, normals) for q in split_questions(generator.questions)[1]]
    days = _day_quantiles(generator)
    knots = np.unique(days[:: (DAY_QUANTILES - 1) // STRETCHES].astype(np.float32))
    lengths = np.ptp(days) * 2.0 ** np.arange(1 - OCTAVES, 1) if len(knots) > 1 else np.zeros(0)
    statistic = Changes(
        slots=1,
        scores=Lookups.of((scale.field, scale.table) for scale in scales),
        seen=Lookups.of((scale.field, scale.seen) for scale in scales),
        usual=np.array([np.interp(0.3, _APART, scale.curve) for scale in scales]),
        gaps=np.r_[lengths[:1] / 2, lengths[:-1]],
        groups=Lookups.of(arm_tables(generator.questions)),
        knots=knots,
    )
    statistic = statistic.model_copy(update={"slots": max(slots_for(statistic), 2)})
    # Every estimate is a ratio, so a clip that bites only changes how the patients are weighted.
    bins = min(1 + float(rows @ np.arange(len(rows))), len(lengths) + 1)
    clip = float(np.sqrt(bins * len(scales)) * (0.35 if sites.noise else 10))
    total, noise = sites.ask("course", statistic, share, clip), sites.noise * clip / np.sqrt(share)
    parts = np.split(total, np.cumsum([a * b for a, b in statistic.shapes])[:-1])
    sums, counts, cross, square = map(np.reshape, parts, statistic.shapes)
    counts = counts / COUNT_WEIGHT

    groups = 1 + len(statistic.groups.fields)
    paired = counts.sum(0).clip(1e-9)
    gains = np.array([s.gain / s.spread for s in scales]) * np.sqrt(paired / paired.max()).clip(0.3)
    trend = _trend(cross / TREND_WEIGHT, square / TREND_WEIGHT, gains, groups, noise / TREND_WEIGHT)
    guess = np.r_[0.4, np.arange(len(lengths)) * 0.0125, 0.25]
    weights = np.tile(guess[:, None] / guess.sum(), len(scales))
    trend = trend.reshape(groups, len(knots) - 1, len(scales))
    course = Course(generator, rows, days, knots.astype(float), trend, lengths, weights)

    gaps = np.r_[0, lengths / np.sqrt(2)]  # in the middle of each bin
    design = 1 - course.kernels(np.r_[0, gaps])[:, 0, 1:].T
    readings = _readings(course, scales, gaps, sums, counts, statistic.usual, noise)
    for _ in range(2):  # the second time, each is shrunk to what the scores have in common
        centre = weights.mean(1)
        weights = np.array([_weights(design, *reading, centre) for reading in readings]).T
    return replace(course, weights=weights)


def _day_quantiles(generator: Generator) -> Reals:
    layout = generator.questions.layout
    if layout.study.time is None:
        return np.zeros(DAY_QUANTILES)
    field = layout.column_fields[layout.study.position(layout.study.time)]
    latent, (q,) = latent_of(generator), generator.questions.of_field[field]
    scores = latent.wander(4000, np.random.default_rng(0))[q] + latent.chances @ latent.means[:, q]
    middles = (np.arange(DAY_QUANTILES) + 0.5) / DAY_QUANTILES
    cells = np.searchsorted(latent.cuts[q], np.quantile(scores, middles))
    return np.asarray(layout.fields[field].likelihood.centres[cells])


def _trend(cross: Reals, square: Reals, gains: Reals, groups: int, noise: float) -> Reals:
    """Terms by questions: a Bayesian regression within patients, which dropout does not bend."""
    values, vectors = np.linalg.eigh((square + square.T) / 2)
    square = vectors * values.clip(0) @ vectors.T
    prior = np.r_[RISE, np.full(groups - 1, ARM_RISE)].repeat(len(square) // groups) ** 2
    found = []
    for gain, own in zip(gains, cross.T, strict=True):
        slopes = gain * square
        # The terms' own products are noisy too, which adds to the doubt.
        doubt = 0.15 * abs(gain) * square + (noise**2 * (1 + prior.sum()) + 1e-6) * np.eye(len(own))
        found.append(prior * (slopes @ np.linalg.solve(slopes * prior @ slopes + doubt, own)))
    return np.array(found).T


def _readings(
    course: Course,
    scales: list[_Scale],
    gaps: Reals,
    sums: Reals,
    counts: Reals,
    usual: np.typing.NDArray[np.float32],
    noise: float,
) -> list[tuple[Reals, Reals]]:
    """For each question and bin, the share of its rest that changes over the gap, and its error."""
    starts = [np.minimum(course.days, course.days[-1] - gap) for gap in gaps]
    moves = [course.drift(t + gap) - course.drift(t) for t, gap in zip(starts, gaps, strict=True)]
    drift = np.array([course.latent.chances @ (move**2).mean(1) / 2 for move in moves])
    enough = counts > max(2.5 * noise / COUNT_WEIGHT, 2.5)
    counts = np.where(enough, counts, 1)
    means = usual + sums / counts
    # The differences of a score with few answers are mostly zero, and otherwise large.
    coarse = np.array([max(1 - scale.gain, 0) for scale in scales])
    sampling = ((np.abs(means) + 1 / counts) * coarse + means**2 / 2) / counts
    noisy = (noise / counts) ** 2 * (1 + ((means - usual) / COUNT_WEIGHT) ** 2)
    errors = np.sqrt(sampling + noisy + (MISFIT * means) ** 2)
    found = []
    for q, (scale, rest) in enumerate(zip(scales, course.rest.diagonal().clip(1e-9), strict=True)):
        mean, error = means[:, q].clip(0, scale.curve[-1]), errors[:, q]
        low, middle, high = (scale.apart(mean + k * error) * scale.spread**2 for k in (-2, 0, 2))
        doubt = np.maximum(np.maximum(high - middle, middle - low) / 2, 1e-6) + 0.3 * drift[:, q]
        change = (middle - drift[:, q]).clip(0.2 * middle)
        found.append((change / rest, np.where(enough[:, q], doubt / rest, np.inf)))
    return found


def _weights(design: Reals, change: Reals, error: Reals, centre: Reals) -> Reals:
    """Shares that add up to 1, by least squares with a prior around `centre`."""
    whole, weights = 300.0, centre
    for _ in range(3):  # the prior has heavy tails, or it would smear a kernel of one length
        doubt = np.hypot(WEIGHT_DOUBT, weights - centre)
        left = [design / error[:, None], np.diag(1 / doubt)[1:], whole + 0 * centre]
        right = np.r_[change / error, (centre / doubt)[1:], whole]
        weights = nnls(np.vstack(left), right, maxiter=1000)[0]
    # A process taken for smoother than it is overshoots, so what may be new in a row is kept.
    weights[-1] = max(weights[-1], min(error.min(), 0.1), 1e-5)
    return np.asarray(weights / weights.sum())
