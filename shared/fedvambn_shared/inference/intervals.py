"""A standard normal that is known to lie between two bounds, also far out in a tail."""

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri, ndtri_exp

from fedvambn_shared.likelihoods import Reals

FAR = 1e3  # stands for no bound
_NARROW = 1e-3
_UNDERFLOW = -35


def _mirrored(low: Reals, high: Reals) -> tuple[Reals, Reals, Reals]:
    """The interval on the side of zero where the normal's tail keeps its digits."""
    sign = np.where(low + high > 0, -1.0, 1.0)
    return sign, np.minimum(sign * low, sign * high), np.maximum(sign * low, sign * high)


def moments(low: Reals, high: Reals) -> tuple[Reals, Reals, Reals]:
    """The log of the interval's probability, and the mean and variance within it."""
    sign, a, b = _mirrored(low, high)
    below = log_ndtr(b)
    log_mass = below + np.log(-np.expm1(np.minimum(log_ndtr(a) - below, -1e-300)))
    narrow = b - a < _NARROW
    scale = np.where(narrow, 0, log_mass) + np.log(2 * np.pi) / 2
    at_a, at_b = np.exp(-a * a / 2 - scale), np.exp(-b * b / 2 - scale)
    mean = np.where(narrow, (a + b) / 2, at_a - at_b)
    variance = np.where(narrow, (b - a) ** 2 / 12, 1 + a * at_a - b * at_b - mean**2)
    return log_mass, sign * mean, variance.clip(1e-10, 1)


def quantile(low: Reals, high: Reals, share: Reals) -> Reals:
    """The point with this share of the interval's probability below it."""
    sign, a, b = _mirrored(low, high)
    share = np.where(sign > 0, share, 1 - share).clip(1e-9, 1 - 1e-9)
    point = np.asarray(ndtri(ndtr(a) * (1 - share) + ndtr(b) * share))
    if (b < _UNDERFLOW).any():  # logs take three times as long
        point = ndtri_exp(np.logaddexp(log_ndtr(a) + np.log1p(-share), log_ndtr(b) + np.log(share)))
    return np.asarray(sign * point.clip(a, b))


def share_below(low: Reals, high: Reals, point: Reals) -> Reals:
    """The inverse of `quantile`. A point outside the interval counts as its nearer end."""
    return np.asarray(np.exp(moments(low, point.clip(low, high))[0] - moments(low, high)[0]))
