"""From an attack's scores, with and without a planted patient, to a lower bound on epsilon.

A higher score says that the patient is there. Each bound is wrong with at most the chance `risk`.
"""

import math

import numpy as np
from scipy import optimize, special, stats

from fedvambn_shared.likelihoods import Reals

_HELD_OUT = 5  # one trial in so many serves only to choose the threshold


def bound_by_counts(present: Reals, absent: Reals, delta: float, risk: float) -> float:
    """For independent trials of any distribution.

    Under (epsilon, delta), a threshold's rate of hits is at most e^epsilon times its rate of false
    alarms, plus delta.
    """
    (early_in, late_in), (early_out, late_out) = (
        np.split(scores, [len(scores) // _HELD_OUT]) for scores in (present, absent)
    )
    thresholds = np.quantile(early_out, 1 - np.geomspace(0.5, 1 / len(early_out), 50))
    best = thresholds[_at_thresholds(early_in, early_out, thresholds, delta, risk / 10).argmax()]
    return float(_at_thresholds(late_in, late_out, np.array([best]), delta, risk)[0])


def bound_by_shift(present: Reals, absent: Reals, copies: int, delta: float, risk: float) -> float:
    """For Gaussian scores, which `copies` of a patient shift that many times as far as one does.

    It needs far fewer trials than `bound_by_counts`, and comes closer to the true epsilon.
    """
    freedom = len(present) + len(absent) - 2
    squares = present.var() * len(present) + absent.var() * len(absent)
    error = math.sqrt(squares / freedom * (1 / len(present) + 1 / len(absent)))
    least_shift = present.mean() - absent.mean() - stats.t.isf(risk / 2, freedom) * error
    if least_shift <= 0:
        return 0.0
    most_spread = math.sqrt(squares / stats.chi2.ppf(risk / 2, freedom))
    return gaussian_epsilon(float(least_shift / copies / max(most_spread, 1e-9)), delta)


def gaussian_epsilon(shift: float, delta: float) -> float:
    """The exact epsilon of two unit normals that lie `shift` apart."""
    shift = min(shift, 1e3)  # far past any epsilon that can be claimed

    def excess(epsilon: float) -> float:
        hits = special.ndtr(shift / 2 - epsilon / shift)
        alarms = special.log_ndtr(-shift / 2 - epsilon / shift)
        return float(hits - math.exp(epsilon + alarms) - delta)

    return float(optimize.brentq(excess, 0, shift * (shift + 20))) if excess(0) > 0 else 0.0


def _at_thresholds(
    present: Reals, absent: Reals, thresholds: Reals, delta: float, risk: float
) -> Reals:
    """By Clopper and Pearson's exact limits on both rates."""
    hits, alarms = (
        len(scores) - np.searchsorted(np.sort(scores), thresholds, "right")
        for scores in (present, absent)
    )
    least = np.nan_to_num(stats.beta.ppf(risk / 2, hits, len(present) - hits + 1), nan=0.0)
    most = np.nan_to_num(stats.beta.isf(risk / 2, alarms + 1, len(absent) - alarms), nan=1.0)
    return np.asarray(np.log(np.maximum((least - delta) / most, 1)))
