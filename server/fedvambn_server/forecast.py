"""The errors to expect from a fit, from public facts alone.

The formulas follow how the stages spread their noise. Their constants, which stand for how strong
correlations usually are, are fitted to simulated studies by benchmarks/calibration.py.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from fedvambn_server import budget
from fedvambn_server.estimation.effects import Comparisons
from fedvambn_server.estimation.marginals import Marginals
from fedvambn_shared.errors import FedvambnError
from fedvambn_shared.layout import layout_of
from fedvambn_shared.likelihoods import Reals
from fedvambn_shared.privacy.accounting import EPSILON_RANGE, noise_level, rho_for
from fedvambn_shared.study import Study

MOST_PATIENTS, MOST_SITES = 10**9, 10_000
SIGNAL = 1.0  # a question's squared correlations with other variables, summed
# Noise dominates where it takes this share of the correlations' size, or this marginal error.
MOST_LOST, MOST_MARGINAL = 0.6, 0.12


@dataclass(frozen=True)
class Constants:
    chance: float = 0.115  # scales the real sample's own sampling variance
    fading: float = 1.38  # how much weaker correlations are for variables with many visits
    lasting: float = 0.0821  # a variable's squared correlation with its other visits
    noise: float = 0.26  # scales the variance of a reading
    steepness: float = 0.57  # of the loss as the noise passes the signal
    misfit: float = 0.0193  # the correlation error that the model's own form leaves
    number: float = 0.502  # a marginal's error, per unit of blur
    levels: float = 0.241
    power: float = 0.795
    visits: float = 0.503  # the further blur of each visit's own distribution
    pair_marginal: float = 1.98
    pair_sampling: float = 0.48


@dataclass(frozen=True)
class Errors:
    """As `fedvambn_shared.fidelity` measures them; `lost` is the noise's part of `correlation`."""

    marginal: float
    correlation: float
    pairs: float
    lost: float

    @property
    def drowned(self) -> bool:
        return self.lost > MOST_LOST or self.marginal > MOST_MARGINAL


@dataclass(frozen=True)
class Forecast:
    overall: Errors
    modules: dict[str, Errors]
    effect: float | None  # the noise in a declared effect, in standard errors of the real study
    advice: tuple[str, ...]

    def warning(self) -> str | None:
        if not self.overall.drowned:
            return None
        return " ".join(
            [
                "Noise will dominate this fit: expect a correlation error of about "
                f"{self.overall.correlation:.1f} (1 is no better than unrelated variables) and a "
                f"marginal error of {self.overall.marginal:.2f}. Nothing is spent yet.",
                *self.advice,
            ]
        )


class Outlook:
    """A study's expected errors, as a function of its patients and noise."""

    def __init__(self, study: Study, constants: Constants = Constants()) -> None:
        self.study, self.constants = study, constants
        variables = study.variables.values()
        self.visits = np.array(list(Counter(column.name for column in study.columns).values()))
        self.levels = np.array([len(variable.levels) for variable in variables])
        nominal = np.array([variable.type == "categorical" for variable in variables])
        self.questions = np.where(nominal, np.maximum(self.levels - 1, 1), 1)

    def errors(self, patients: float, noise: float) -> Iterator[Errors]:
        """For the whole study, then for each module."""
        shares, c = budget.shares_for(self.study, noise, patients), self.constants
        marginal = self._marginals(noise / patients / np.sqrt(shares.marginals))
        signal, lost, sampling, unseen = self._correlations(patients, noise, shares)
        sizes = [len(module.variables) for module in self.study.modules.values()]
        everyone = np.arange(sum(sizes))
        cells = np.where(self.levels, self.levels, 5)
        table = np.sqrt(cells * np.average(cells, weights=self.visits) / patients)
        for own in [everyone, *np.split(everyone, np.cumsum(sizes)[:-1])]:
            total = signal[own].sum() + 1e-12
            missed = lost[own].sum() + c.misfit**2 * total + unseen[own].sum()
            mean = float(np.average(marginal[own], weights=self.visits[own]))
            chance = float(np.average(table[own], weights=self.visits[own]))
            yield Errors(
                mean,
                min(float(np.sqrt(missed / (total + sampling[own].sum()))), 1),
                c.pair_marginal * mean + c.pair_sampling * chance / 4,
                float(np.sqrt(lost[own].sum() / total)),
            )

    def _marginals(self, unit: float) -> Reals:
        c, answers = self.constants, np.sqrt(np.maximum(self.levels - 1, 1))
        blur = unit * np.sqrt(np.where(self.levels, answers, 3).sum())
        blur *= 1 + c.visits * np.log(self.visits)
        error = np.where(self.levels, c.levels * answers, c.number) * blur**c.power
        return np.asarray(0.003 + 0.5 * np.tanh(2 * error))

    def _correlations(self, patients: float, noise: float, shares: budget.Shares) -> Reals:
        """Sums of squares over each variable's correlations: their true size, the noise's error,
        the real sample's own chance part, and how much of that a fit does not follow."""
        c = self.constants
        visits, kind = np.unique(self.visits, return_inverse=True)
        tracks = np.bincount(kind, self.questions)
        cost = (1 + visits) / (2 * visits)
        spread = (tracks @ np.sqrt(visits * cost)) ** 2 / 2
        variance = (noise / patients) ** 2 / sum(shares.product_rounds(0.1)) * spread
        variance = c.noise * variance * np.sqrt(np.outer(cost / visits, cost / visits))
        square = SIGNAL / (tracks.sum() + 3) / np.outer(visits, visits) ** c.fading
        odds = (variance / square) ** c.steepness
        gone, entries = odds / (1 + odds), np.outer(visits, visits * tracks)
        pooled = budget.pools_visits(int(tracks @ visits), noise, patients)
        followed = (1 - gone) / (np.outer(visits, visits) if pooled else 1)
        chance = c.chance / patients
        own = visits * (visits - 1)  # a variable with itself: strong, and cheap to measure
        rows = [
            (square * entries).sum(1) + c.lasting * own,
            (square * entries * gone).sum(1) + 0.1 * c.lasting * own * np.diag(gone),
            chance * entries.sum(1),
            chance * (entries * (1 - followed)).sum(1),
        ]
        return np.asarray(np.array(rows)[:, kind] * self.questions)


def forecast(
    study: Study, patients: int, sites: int, epsilon: float, delta: float = 1e-5
) -> Forecast:
    if not (1 <= patients <= MOST_PATIENTS and 1 <= sites <= MOST_SITES):
        raise FedvambnError(
            f"Cannot forecast for {patients:,} patients at {sites:,} sites. Give 1 to "
            f"{MOST_PATIENTS:,} patients in all, and 1 to {MOST_SITES:,} sites."
        )
    outlook, noise = Outlook(study), noise_level(rho_for(epsilon, delta), sites, 1)
    overall, *modules = outlook.errors(patients, noise)
    advice = tuple(_advice(outlook, patients, sites, epsilon, delta))
    by_name = dict(zip(study.modules, modules, strict=True))
    return Forecast(overall, by_name, _effect(study, patients, noise), advice)


def _effect(study: Study, patients: int, noise: float) -> float | None:
    if not study.effects:
        return None
    marginals = Marginals(layout_of(study))
    guessed = marginals.guess_patients(300, np.random.default_rng(0))
    whole = Comparisons(marginals.layout, marginals.shares, guessed).noise_in_errors(
        noise, patients
    )
    return float(whole / np.sqrt(budget.effects_share(whole)))


def _advice(
    outlook: Outlook, patients: int, sites: int, epsilon: float, delta: float
) -> Iterator[str]:
    """What would lift the study clear of the noise or, if it is clear, halve the noise's part."""

    def errors(more: float = 1, looser: float = 1) -> Errors:
        noise = noise_level(rho_for(min(epsilon * looser, EPSILON_RANGE[1]), delta), sites, 1)
        return next(outlook.errors(patients * more, noise))

    now = errors()
    if now.lost < 0.1 and not now.drowned:
        return

    def enough(then: Errors) -> bool:
        return not then.drowned if now.drowned else then.lost <= now.lost / 2

    aim = "stop the noise from dominating" if now.drowned else "halve what the noise costs"
    if more := _least(lambda factor: enough(errors(more=factor))):
        yield f"About {_rounded(patients * more):,.0f} patients would {aim}."
    looser = _least(lambda factor: enough(errors(looser=factor)))
    if looser and epsilon * looser <= 20:
        yield f"Epsilon {_rounded(epsilon * looser):g} would {aim}, at a cost in privacy."
    if len(outlook.study.variables) > 10:
        yield (
            "Leave out variables, or merge rare levels: with half as many, each correlation has "
            "half the noise."
        )
    if sites in (2, 3):
        yield (
            f"{sites} sites add {sites / (sites - 1) - 1:.0%} more noise variance than one trusted "
            "curator would; that falls as more sites join."
        )


def _least(holds: Callable[[float], bool]) -> float | None:
    return next((float(f) for f in np.geomspace(1.1, 10_000, 90) if holds(f)), None)


def _rounded(number: float) -> float:
    """Upwards, to two digits."""
    step = 10 ** (np.floor(np.log10(number)) - 1)
    return float(np.ceil(number / step) * step)
