"""Between (epsilon, delta) and zero-concentrated privacy, whose rho adds up over rounds.

Neighbouring data differ by one patient, added or removed with all of their visits. The conversion
is that of Canonne, Kamath and Steinke (2020), "The Discrete Gaussian for Differential Privacy".
"""

import math
from collections.abc import Callable

from fedvambn_shared.errors import FedvambnError

EPSILON_RANGE = (0.01, 1000.0)
DELTA_RANGE = (1e-30, 0.01)

# One patient's vector is at most this long, in steps of the integer grid.
CLIP_STEPS = 2**20


def epsilon_for(rho: float, delta: float) -> float:
    """The smallest epsilon that rho-zCDP guarantees at this delta."""
    if rho == 0:
        return 0.0
    surprise = -math.log(delta)

    # Every Renyi order 1 + x gives a valid bound. The best is where the bound stops falling.
    def falling(log_x: float) -> bool:
        x = math.exp(log_x)
        return rho * x * x < surprise - math.log1p(x)

    x = math.exp(_last_true(falling, -40.0, surprise))
    return max(0.0, (1 + x) * rho + (surprise - math.log1p(x)) / x - math.log1p(1 / x))


def rho_for(epsilon: float, delta: float) -> float:
    """The largest rho that stays within (epsilon, delta)."""
    problems = []
    if not EPSILON_RANGE[0] <= epsilon <= EPSILON_RANGE[1]:
        problems.append(
            f"Epsilon is {epsilon:g}, but must be between {EPSILON_RANGE[0]:g} and "
            f"{EPSILON_RANGE[1]:g}. Smaller is more private; 1 is a common choice."
        )
    if not DELTA_RANGE[0] <= delta <= DELTA_RANGE[1]:
        problems.append(
            f"Delta is {delta:g}, but must be between {DELTA_RANGE[0]:g} and {DELTA_RANGE[1]:g}. "
            "Choose it well below one over the number of patients, such as 1e-5."
        )
    if problems:
        raise FedvambnError(*problems)
    rho = _last_true(lambda rho: epsilon_for(rho, delta) <= epsilon, 0.0, 2 * epsilon + 1)
    # Sites check this figure on their own machines, whose logarithms may round differently.
    return rho * (1 - 1e-10)


def variance_share(sites: int, colluders: int) -> float:
    """The part of the variance that each site adds, so that the honest ones add all of it."""
    return 1 / max(sites - colluders, 1)


def noise_level(rho: float, sites: int, colluders: int, wary: int = 0) -> float:
    """The standard deviation of all sites' noise in a sum with clip 1 that costs rho.

    `wary` of the sites could not confirm who the others are, and add the whole variance each.
    """
    shares = (sites - wary) * variance_share(sites, colluders) + wary
    return math.sqrt(shares / (2 * rho))


def _last_true(holds: Callable[[float], bool], low: float, high: float) -> float:
    for _ in range(70):
        middle = (low + high) / 2
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low
