"""One variable's distribution at each visit, from noisy means of functions of its cells.

The log share of a cell is a smooth curve, plus roughness, heaps at round numbers, and a tilt for
each visit. Each part has a Gaussian prior whose strength the readings choose, by their evidence.
The fit is the posterior mode, by Gauss-Newton steps.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_factor, cho_solve
from scipy.special import ndtri, softmax

from fedvambn_server.estimation.families import nearest_member
from fedvambn_shared.likelihoods import Family, Likelihood, Number, Reals

MOST_STEPS = 30
ZOOM = 3.0  # the most by which the prior narrows at a time


@dataclass(frozen=True)
class Readings:
    """Reading i is sum over visits t of weights[i, t] * (tables[i] @ shares[t]), plus noise."""

    weights: Reals
    tables: Reals
    values: Reals
    variances: Reals


@dataclass(frozen=True)
class _Part:
    """Log shares gain visits @ theta @ cells.T times a strength; theta is standard normal."""

    visits: Reals
    cells: Reals  # one dimension stands for a diagonal matrix
    strengths: tuple[float, ...] = (1.0,)  # the first is the likeliest, the last the least

    def design(self, slopes: Reals) -> Reals:
        pooled = np.einsum("itc,tk->ikc", slopes, self.visits, optimize=len(self.visits) > 1)
        spread = pooled * self.cells if self.cells.ndim == 1 else pooled @ self.cells
        return np.asarray(spread.reshape(len(slopes), -1))

    def effect(self, theta: Reals) -> Reals:
        theta = theta.reshape(self.visits.shape[1], -1)
        return self.visits @ (theta * self.cells if self.cells.ndim == 1 else theta @ self.cells.T)


def first_guess(likelihood: Likelihood) -> Reals:
    """The shares to expect from the declared range alone."""
    if not isinstance(likelihood, Number):
        return np.full(likelihood.size, 1 / likelihood.size)
    place, width = _places(likelihood)
    return np.asarray(softmax(np.log(width) - 2 * ((place - 0.45) / 0.5) ** 2))


def pile_cells(number: Number) -> NDArray[np.intp]:
    """Where values may pile up: the range's ends, and zero."""
    return np.unique(np.r_[0, number.size - 1, np.flatnonzero(number.starts == 0)])


def heaps(number: Number) -> Reals:
    """Which cells are multiples of 10, 5 and 2 of the last decimal: rows of 0 and 1."""
    if number.size < 30 or number.widths.max() > 1:
        return np.zeros((0, number.size))
    return np.array([number.starts % step == 0 for step in (10, 5, 2)], float)


def waves(shares: Reals, count: int) -> Reals:
    """Cosines of a value's quantile, averaged over each cell; nearly orthonormal under `shares`."""
    edges = np.r_[0, np.cumsum(shares)]
    turns = np.pi * np.arange(1, count + 1)[:, None]
    middles = (edges[1:] + edges[:-1]) / 2
    return np.asarray(np.sqrt(2) * np.cos(turns * middles) * np.sinc(turns * shares / 2 / np.pi))


def estimate_shares(
    likelihood: Likelihood, readings: Readings, guess: Reals, piles: Reals, patients: float
) -> Reals:
    """Visits by cells. `guess` is the pooled estimate so far; `piles` the mass known to pile up."""
    visits = readings.weights.shape[1]
    if not isinstance(likelihood, Number):
        parts = [
            _Part(np.ones((visits, 1)), np.full(likelihood.size, 2.0)),
            *_tilts(visits, np.eye(likelihood.size), (0.3, 0.1, 0.8, 3.0)),
        ]
        return _posterior_mode(np.zeros(likelihood.size), parts, readings)
    centre, spread = _centre_and_spread(likelihood, guess, piles)
    for _ in range(4):
        base, parts = _number_prior(likelihood, centre, spread, guess, piles, patients, visits)
        shares = _posterior_mode(base, parts, readings)
        guess = shares.mean(0)
        # The prior is placed on the values, so it follows if they turn out to lie elsewhere.
        moved, now = _centre_and_spread(likelihood, guess, piles)
        if abs(moved - centre) < 0.3 * now and abs(np.log(now / spread)) < 0.25:
            break
        centre, spread = moved, max(now, spread / ZOOM)
    return shares


def _places(number: Number) -> tuple[Reals, Reals]:
    """Each cell's middle and width on the variable's scale, as shares of the range."""
    edges = number.scale(np.r_[number.starts, number.starts[-1] + 1] - 0.5)
    edges = (edges - edges[0]) / (edges[-1] - edges[0])
    return (edges[1:] + edges[:-1]) / 2, np.maximum(np.diff(edges), 1e-18)


def _centre_and_spread(number: Number, shares: Reals, piles: Reals) -> tuple[float, float]:
    _, width = _places(number)
    rest = np.cumsum(np.r_[0, np.where(piles > 0, 0, shares) + 1e-9 * width])
    low, centre, high = np.interp([0.1, 0.5, 0.9], rest / rest[-1], np.cumsum(np.r_[0, width]))
    return float(centre), float(high - low) / 2.56


def _number_prior(
    number: Number,
    centre: float,
    spread: float,
    guess: Reals,
    piles: Reals,
    patients: float,
    visits: int,
) -> tuple[Reals, list[_Part]]:
    place, width = _places(number)
    z = (place - centre) / spread
    smooth = softmax(np.log(width) - 5.5 * np.log1p(z**2 / 9))  # tails a little heavier than normal
    if isinstance(number, Family):
        member, piles = nearest_member(number, guess, piles)
        smooth = 0.98 * member + 0.02 * smooth  # no value is ruled out by its family
    base = np.log(np.maximum(smooth * max(1 - piles.sum(), 0.02), piles) + 1e-300)
    near = np.arcsinh(z)
    turns = np.arange(1, 41)
    cosines = np.cos(np.outer(near.clip(-3.5, 3.5) + 3.5, turns) * np.pi / 7)
    bell = np.c_[0.5 * near, 0.15 * near**2, 0.1 * near**3, 0.1 * np.minimum(z**2, 30)]
    # Roughness is finer where values crowd, which the variable's own scale may not show.
    rough = np.c_[cosines, waves(0.8 * guess + 0.2 * smooth, len(turns)).T / np.sqrt(2)]
    every = np.ones((visits, 1))
    score = ndtri((np.cumsum(guess) - guess / 2).clip(0.01, 0.99))
    tilt = np.c_[score, 0.3 * score**2, waves(guess, 16)[2:].T * 0.6 / turns[2:16], piles > 0]
    bends = 0.5 * cosines / (1 + (turns / 3.5) ** 2)
    trust = 0.25 if isinstance(number, Family) else 1.0
    parts = [
        _Part(every, np.c_[bell, trust * bends, 1.5 * _each(piles > 0)]),
        _Part(every, rough / np.sqrt(25 + np.r_[turns, turns] ** 2), (0.2, 0.7, 2.0)),
        _Part(every, 1 / np.sqrt(patients * smooth + 4)),  # a finite sample is rough by itself
        _Part(every, np.ones(number.size), (0.03, 0.3, 1.0, 2.5)),
        *_tilts(visits, tilt, (0.25, 0.1, 0.6, 2.0)),
    ]
    if isinstance(number, Family):
        parts.append(_Part(every, bends, (0.0, 1.0)))  # where the readings show another shape
    if len(round_numbers := heaps(number)):
        parts.append(_Part(every, round_numbers.T, (0.05, 1.5)))
    return base, parts


def _each(chosen: NDArray[np.bool_]) -> Reals:
    return np.asarray(np.arange(len(chosen))[:, None] == np.flatnonzero(chosen), float)


def _tilts(visits: int, cells: Reals, strengths: tuple[float, ...]) -> list[_Part]:
    """Visits drift like a random walk, with a little of their own."""
    if visits == 1:
        return []
    walk = np.c_[np.tri(visits, visits - 1, -1) * np.sqrt(3 / visits), 0.25 * np.eye(visits)]
    directions, sizes, _ = np.linalg.svd(walk - walk.mean(0), full_matrices=False)
    return [_Part((directions * sizes)[:, :-1], cells, strengths)]


def _posterior_mode(base: Reals, parts: list[_Part], readings: Readings) -> Reals:
    weights, tables = readings.weights, readings.tables
    change = np.zeros((weights.shape[1], len(base)))
    start = softmax(base)
    size = (tables**2 @ start - (tables @ start) ** 2 + 1e-3 * np.ptp(tables, axis=1) ** 2) * (
        np.abs(weights).sum(1) ** 2
    )
    choice, level = [0] * len(parts), 0
    thetas: list[Reals] = [np.zeros(1)] * len(parts)  # times their strengths

    def cost(change: Reals, thetas: list[Reals]) -> float:
        miss = readings.values - (weights * (tables @ softmax(base + change, axis=1).T)).sum(1)
        prior = sum((t**2).sum() / (s + 1e-12) for t, s in zip(thetas, strengths, strict=True))
        return float(miss**2 @ (1 / variances) + prior)

    # Readings are trusted by degrees, since exact ones would make the first steps overshoot.
    for step in range(MOST_STEPS):
        slack = max(0.15 * 0.45**level, 3e-4) ** 2 * size
        variances = readings.variances + slack
        shares = softmax(base + change, axis=1)
        means = tables @ shares.T
        slopes = weights[:, :, None] * shares * (tables[:, None, :] - means[:, :, None])
        target = readings.values - (weights * means).sum(1) + (slopes * change).sum((1, 2))
        designs = [part.design(slopes) for part in parts]
        grams = [design @ design.T for design in designs]
        if step in (2, 4, 7, 12):
            choice = _likeliest(parts, choice, grams, variances, target)
        strengths = [part.strengths[c] ** 2 for part, c in zip(parts, choice, strict=True)]
        dual = cho_solve(_factor(grams, strengths, variances), target, check_finite=False)
        wanted = [dual @ design * s for design, s in zip(designs, strengths, strict=True)]
        move = np.sum([p.effect(t) for p, t in zip(parts, wanted, strict=True)], axis=0) - change
        moved = np.abs(softmax(base + change + move, axis=1) - shares).sum(1).max() / 2
        # Shares are exponentials, so a whole step can land far off, where no slope leads back.
        now = cost(change, thetas)
        for pace in 0.5 ** np.arange(12) / max(1, moved / 0.25):
            trial = [t + pace * (w - t) for t, w in zip(thetas, wanted, strict=True)]
            if cost(change + pace * move, trial) < now:
                change, thetas = change + pace * move, trial
                break
        level += pace > 0.2
        if step >= 4 and moved < 0.004 and (level > 8 or (slack < readings.variances / 4).all()):
            break
    return np.asarray(softmax(base + change, axis=1))


def _factor(grams: list[Reals], strengths: list[float], variances: Reals) -> tuple[Reals, bool]:
    total = np.diag(variances) + sum(s * gram for s, gram in zip(strengths, grams, strict=True))
    return cho_factor(total, lower=True, check_finite=False)


def _likeliest(
    parts: list[_Part], choice: list[int], grams: list[Reals], variances: Reals, target: Reals
) -> list[int]:
    def evidence(trial: list[int]) -> float:
        strengths = [part.strengths[c] ** 2 for part, c in zip(parts, trial, strict=True)]
        factor = _factor(grams, strengths, variances)
        misfit = target @ cho_solve(factor, target, check_finite=False) / 2
        return float(-misfit - np.log(np.diag(factor[0])).sum() - 0.7 * sum(trial))

    for at, part in enumerate(parts):
        if len(part.strengths) > 1:
            trials = [[*choice[:at], c, *choice[at + 1 :]] for c in range(len(part.strengths))]
            choice = max(trials, key=evidence)
    return choice
