"""How a patient's hidden score, about standard normal, becomes a recorded value.

A shape takes the same random draws whatever the scores are, so that a trial can be run again
with only the treatment changed.
"""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy import special

Floats = NDArray[np.float64]


class Shape(Protocol):
    def declaration(self) -> dict[str, Any]:
        """The variable's entry in a study file."""

    def record(self, score: Floats, rng: np.random.Generator) -> Floats: ...


@dataclass(frozen=True)
class Bell:
    """A real number; skewed, in two humps, or often rounded to a multiple of `heap`."""

    centre: float
    spread: float
    range: tuple[float, float]
    decimals: int = 0
    skew: float = 0.0
    split: float = 0.0
    heap: float = 0.0

    def declaration(self) -> dict[str, Any]:
        return {"type": "real", "range": self.range, "decimals": self.decimals}

    def record(self, score: Floats, rng: np.random.Generator) -> Floats:
        bent = np.sinh(np.arcsinh(score) + self.skew) + self.split * np.tanh(4 * score)
        values = _heaped(self.centre + self.spread * bent, self.heap, rng)
        return np.clip(values.round(self.decimals), *self.range)


@dataclass(frozen=True)
class Skewed:
    """A number with a long right tail. The lowest share `zeros` of patients have exactly 0."""

    median: float
    log_spread: float
    range: tuple[float, float]
    decimals: int = 1
    zeros: float = 0.0
    heap: float = 0.0

    def declaration(self) -> dict[str, Any]:
        kind = "real" if self.zeros else "positive"
        return {"type": kind, "range": self.range, "decimals": self.decimals}

    def record(self, score: Floats, rng: np.random.Generator) -> Floats:
        tail = score + 0.15 * np.maximum(score, 0) ** 2
        values = _heaped(self.median * np.exp(self.log_spread * tail), self.heap, rng)
        values[special.ndtr(score) < self.zeros] = 0.0
        return np.clip(values.round(self.decimals), *self.range)


@dataclass(frozen=True)
class Count:
    """Negative binomial with extra `zeros`; with `ceiling`, counted down from `highest`."""

    mean: float
    dispersion: float
    highest: int
    zeros: float = 0.0
    ceiling: bool = False

    def declaration(self) -> dict[str, Any]:
        return {"type": "count", "range": (0, self.highest)}

    def record(self, score: Floats, rng: np.random.Generator) -> Floats:
        size = 1 / self.dispersion
        below = special.betainc(size, np.arange(self.highest) + 1, size / (size + self.mean))
        quantile = special.ndtr(-score if self.ceiling else score)
        counts = np.searchsorted(self.zeros + (1 - self.zeros) * below, quantile).astype(float)
        return self.highest - counts if self.ceiling else counts


@dataclass(frozen=True)
class Grades:
    """Levels that rise with the score. Two make a yes-or-no answer."""

    shares: dict[str, float]

    def declaration(self) -> dict[str, Any]:
        kind = "ordinal" if len(self.shares) > 2 else "categorical"
        return {"type": kind, "levels": list(self.shares)}

    def record(self, score: Floats, rng: np.random.Generator) -> Floats:
        below = np.cumsum(list(self.shares.values()))
        return np.searchsorted(below[:-1] / below[-1], special.ndtr(score)).astype(float)


@dataclass(frozen=True)
class Choice:
    """Unordered levels, each with its share at a score of 0 and its own slope in log odds."""

    shares: dict[str, float]
    slopes: tuple[float, ...]

    def declaration(self) -> dict[str, Any]:
        return {"type": "categorical", "levels": list(self.shares)}

    def record(self, score: Floats, rng: np.random.Generator) -> Floats:
        appeal = np.log(list(self.shares.values())) + np.outer(score, self.slopes)
        chosen: NDArray[np.intp] = np.argmax(appeal + rng.gumbel(size=appeal.shape), axis=1)
        return chosen.astype(float)


def yes_no(share: float) -> Grades:
    return Grades({"no": 1 - share, "yes": share})


def _heaped(values: Floats, heap: float, rng: np.random.Generator) -> Floats:
    if not heap:
        return values
    return np.where(rng.random(len(values)) < 0.6, heap * np.round(values / heap), values)
