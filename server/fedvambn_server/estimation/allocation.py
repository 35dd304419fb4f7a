"""How one round's budget is divided among the quantities that it could measure."""

import numpy as np
from scipy.optimize import brentq

from fedvambn_shared.likelihoods import Reals


def precisions(importance: Reals, variance: Reals, cost: Reals, budget: float) -> Reals:
    """The precisions that minimise sum(importance / (1 / variance + precision)).

    A unit of precision costs `cost`, the mean square of a patient's entry, and `budget` is spent.
    A quantity that is already known well enough gets none.
    """
    worth = np.sqrt(importance / cost)

    def spread(log_level: float) -> Reals:
        return np.asarray(np.maximum(np.exp(log_level) * worth - 1 / variance, 0))

    level = brentq(lambda level: float(spread(level) @ cost) - budget, -60, 80, xtol=1e-10)
    found = spread(level)
    # With next to no budget, rounding may leave nothing: then measure the most needed.
    return found if found.any() else (worth * variance == (worth * variance).max()) * budget / cost
